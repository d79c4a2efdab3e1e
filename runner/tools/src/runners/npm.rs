//! A `test` script in `package.json`, and what Node's runners have in common.

use std::path::Path;

use serde_json::Value;

use super::{Conventions, Runner, Suggestion};
use common::text::without_bom;

const SUGGESTION: Suggestion = Suggestion {
    command: "npm test",
    junit: Some("junit.xml"),
    remark: Some("Have it write a JUnit report, which `verify` needs."),
};

pub struct NpmScript;

impl Runner for NpmScript {
    fn conventions(&self) -> Conventions {
        Conventions { inherited_files: &["package.json", "node_modules"], ..Conventions::default() }
    }

    fn with_earlier_settings(&self, file: &Path, now: &str, before: &str) -> Option<String> {
        if !file.ends_with("package.json") {
            return None;
        }
        let read = |text| serde_json::from_str(without_bom(text)).ok().filter(Value::is_object);
        let (now, before) = (read(now)?, read(before)?);
        let mut earlier = now.clone();
        for place in ["/scripts/test", "/jest", "/mocha", "/ava"] {
            let (table, key) = place.rsplit_once('/')?;
            if let Some(table) = earlier.pointer_mut(table).and_then(Value::as_object_mut) {
                table.remove(key);
                table.extend(before.pointer(place).map(|value| (key.to_owned(), value.clone())));
            }
        }
        if earlier == now { None } else { Some(earlier.to_string()) }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if project.join("package.json").exists() { Some(SUGGESTION) } else { None }
    }
}

/// None also for the script that `npm init` writes, which only fails.
pub fn test_script(project: &Path) -> Option<String> {
    let manifest = files::head(&project.join("package.json"), 1 << 20);
    let manifest: Value =
        serde_json::from_str(without_bom(&String::from_utf8_lossy(&manifest))).ok()?;
    let script = manifest.pointer("/scripts/test")?.as_str()?;
    if script.contains("no test specified") { None } else { Some(script.to_owned()) }
}

pub fn depends_on(project: &Path, package: &str) -> bool {
    let manifest = files::head(&project.join("package.json"), 1 << 20);
    String::from_utf8_lossy(&manifest).contains(&format!("\"{package}\""))
}
