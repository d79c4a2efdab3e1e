//! Helpers that touch no file and know nothing of test suites.

pub mod digest;
mod error;
pub mod parallel;
pub mod path;
pub mod pattern;
#[cfg(any(test, feature = "random-input"))]
pub mod random_input;
pub mod text;
mod text_id;

pub use self::digest::Sha256;
pub use self::error::{Error, Kind, Result, status};
pub use self::text::{REDACTED, count, shell_word};
