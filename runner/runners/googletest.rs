//! GoogleTest and CTest, which mark a disabled test only with an attribute.

use super::Runner;
use super::junit::{Dialect, Element};
use crate::model::Outcome;

pub struct GoogleTest;

impl Runner for GoogleTest {
    fn dialect(&self) -> Option<&dyn Dialect> {
        Some(self)
    }
}

impl Dialect for GoogleTest {
    fn outcome(&self, element: &Element) -> Option<Outcome> {
        let is_disabled = matches!(element.get("status"), Some("notrun" | "disabled" | "skipped"));
        (element.tag == "testcase" && is_disabled).then_some(Outcome::Skipped)
    }
}
