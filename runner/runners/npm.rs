//! A `test` script in `package.json`, and what Node's runners have in common.

use std::path::Path;

use super::{Conventions, Runner, Suggestion};
use crate::util::files;

pub struct NpmScript;

impl Runner for NpmScript {
    fn conventions(&self) -> Conventions {
        Conventions { inherited_files: &["package.json", "node_modules"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        project.join("package.json").exists().then_some(Suggestion {
            command: "npm test",
            junit: Some("junit.xml"),
            remark: Some("Have it write a JUnit report, which `verify` needs."),
        })
    }
}

pub fn depends_on(project: &Path, package: &str) -> bool {
    let manifest = files::head(&project.join("package.json"), 1 << 20);
    String::from_utf8_lossy(&manifest).contains(&format!("\"{package}\""))
}
