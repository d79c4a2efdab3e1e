//! cargo-nextest, which writes a plain JUnit report once it is configured to.

use std::path::{Path, PathBuf};

use super::{Conventions, Runner, Suggestion};

const SUGGESTION: Suggestion = Suggestion {
    command: "cargo nextest run --offline",
    junit: Some("target/nextest/default/junit.xml"),
    remark: Some(r#"In .config/nextest.toml, set profile.default.junit.path = "junit.xml"."#),
};

const SETTINGS: &str = r#"# `sealrun verify` reads this report.
[profile.default.junit]
path = "junit.xml"
"#;

pub struct Nextest;

impl Runner for Nextest {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["nextest.toml"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if project.join("Cargo.toml").exists() { Some(SUGGESTION) } else { None }
    }

    fn report_settings(&self, project: &Path, command: &str) -> Option<(PathBuf, &'static str)> {
        let file = project.join(".config/nextest.toml");
        let starts_runner = command.split_whitespace().any(|word| word.ends_with("nextest"));
        if !starts_runner || command.contains("--config-file") || files::present(&file) {
            return None;
        }
        Some((file, SETTINGS))
    }
}
