//! cargo-nextest, which writes a plain JUnit report once it is configured to.

use std::path::Path;

use super::{Conventions, Runner, Suggestion};

const SUGGESTION: Suggestion = Suggestion {
    command: "cargo nextest run --offline",
    junit: Some("target/nextest/default/junit.xml"),
    remark: Some(r#"In .config/nextest.toml, set profile.default.junit.path = "junit.xml"."#),
};

pub struct Nextest;

impl Runner for Nextest {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["nextest.toml"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if project.join("Cargo.toml").exists() { Some(SUGGESTION) } else { None }
    }
}
