//! Node's own runner, `node --test`, which writes a JUnit report only if it is asked to.

use std::path::Path;

use super::{ReportSetup, Runner, Suggestion, npm};
use files::{path, tree};

macro_rules! reporters {
    () => {
        "--test-reporter=spec --test-reporter-destination=stdout \
         --test-reporter=junit --test-reporter-destination=junit.xml"
    };
}

const SUGGESTION: Suggestion = Suggestion {
    command: concat!("node --test ", reporters!()),
    junit: Some("junit.xml"),
    remark: None,
};

/// Node takes an option that follows a path for another path, so none can be added to a command.
const SETUP: ReportSetup =
    ReportSetup { variable: "NODE_OPTIONS", value: reporters!(), junit: "junit.xml" };

pub struct NodeTest;

impl Runner for NodeTest {
    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        let is_used = match npm::test_script(project) {
            Some(script) => script.trim() == "node --test",
            None => has_tests(project),
        };
        if is_used { Some(SUGGESTION) } else { None }
    }

    fn report_setup(&self, project: &Path, command: &str) -> Option<ReportSetup> {
        let script = match Vec::from_iter(command.split_whitespace())[..] {
            ["npm" | "pnpm" | "yarn", "test"] | ["npm" | "pnpm" | "yarn", "run", "test"] => {
                npm::test_script(project)?
            }
            _ => command.to_owned(),
        };
        let mut words = script.split_whitespace();
        let is_node = |word: &str| matches!(path::name(Path::new(word)), "node" | "tsx");
        let starts_runner = words.any(is_node) && words.any(|word| word == "--test");
        // Each reporter needs a destination, so one of the command's own would not go with ours.
        if starts_runner && !script.contains("--test-reporter") { Some(SETUP) } else { None }
    }
}

/// Whether a script in the project's folder, or in its `test` folder, uses the runner.
fn has_tests(project: &Path) -> bool {
    let mut files =
        [project, &project.join("test")].map(tree::children_if_any).into_iter().flatten();
    files.any(|file| {
        let is_script = [".js", ".cjs", ".mjs"].iter().any(|end| path::name(&file).ends_with(end));
        is_script && String::from_utf8_lossy(&files::head(&file, 4096)).contains("node:test")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_starts_the_runner_and_has_no_reporter_gets_one() {
        let project =
            files::temporary_folder_in(&std::env::temp_dir()).expect("a temporary folder");
        for (command, script, is_suggested, is_set_up) in [
            ("npm test", "node --test", true, true),
            ("npm test", "tsc && node --import tsx --test test/*.ts", false, true),
            ("npm run test", "node --test --test-reporter=tap", false, false),
            ("npm test", "mocha", false, false),
            ("/usr/bin/node --test test", "mocha", false, true),
            ("cargo test --test node", "node --test", true, false),
            (SUGGESTION.command, "node --test", true, false),
        ] {
            let manifest = format!("\u{feff}{{\"scripts\": {{\"test\": \"{script}\"}}}}");
            std::fs::write(project.path().join("package.json"), manifest).expect("writable");
            assert_eq!(NodeTest.suggest(project.path()).is_some(), is_suggested, "{script}");
            let setup = NodeTest.report_setup(project.path(), command);
            assert_eq!(setup.is_some(), is_set_up, "{command}: {script}");
        }
    }
}
