//! JUnit XML: reads the reports of runners, and writes one for the evidence.
//!
//! A report does not say who wrote it. So the corrections for one runner's reports are applied to
//! every report, and must leave those of other runners alone.

mod read;
mod status;
#[cfg(test)]
mod tests;
mod write;

pub use self::read::{is_other_xml, read};
pub use self::write::write;

/// The `type` of the `<skipped>` element that stands for an expected failure.
const XFAIL: &str = "pytest.xfail";
