//! cargo-nextest, which writes a plain JUnit report once it is configured to.

use std::path::Path;

use super::{Conventions, Runner, Suggestion};

pub struct Nextest;

impl Runner for Nextest {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["nextest.toml"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        project.join("Cargo.toml").exists().then_some(Suggestion {
            command: "cargo nextest run --offline",
            junit: Some("target/nextest/default/junit.xml"),
            remark: Some(
                r#"In .config/nextest.toml, set profile.default.junit.path = "junit.xml"."#,
            ),
        })
    }
}
