//! Maven, whose Surefire plugin writes one JUnit report for each class of tests.

use std::path::Path;

use super::{Runner, Suggestion};

const SUGGESTION: Suggestion = Suggestion {
    command: "mvn --offline --batch-mode test",
    junit: Some("**/target/surefire-reports/TEST-*.xml"),
    remark: Some("Run it once outside sealrun first, so that Maven has its dependencies."),
};

pub struct Maven;

impl Runner for Maven {
    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if project.join("pom.xml").exists() { Some(SUGGESTION) } else { None }
    }
}
