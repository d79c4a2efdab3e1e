//! Judges the files that a suite used by where they came from.

use std::collections::BTreeSet;

use super::Problem;
use common::count;
use common::digest::short;
use model::{Code, Run};

pub fn problems(run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(modified_packages(run));
    let unhashed = &run.loaded.unhashed;
    if !unhashed.is_empty() {
        let message = format!(
            "{} in a site folder could not be hashed as it was loaded, and may have been patched",
            count(unhashed.len(), "library")
        );
        let cure =
            "use `--capture seccomp`, which reads each library before the suite can replace it";
        problems.push(Problem::new(Code::CaptureDisturbed, message).paths(unhashed).cure(cure));
    }

    problems
}

fn modified_packages(run: &Run) -> Option<Problem> {
    let modified: Vec<_> = run.loaded.modified.iter().filter(|file| !file.allowed).collect();
    let first = modified.first()?;
    let owners: BTreeSet<_> = modified.iter().map(|file| file.distribution.as_str()).collect();
    let message = format!(
        "the suite loaded {} that changed since the install of {}",
        count(modified.len(), "file"),
        Vec::from_iter(owners).join(", ")
    );
    let entry = serde_json::Value::from(format!("{}@{}", first.name, short(&first.sha256)));
    let cure = format!("reinstall it; `python.allow_modified = [{entry}]` accepts this very patch");
    let paths = modified.iter().map(|file| &file.path);
    Some(Problem::new(Code::ModifiedPackage, message).paths(paths).cure(cure))
}
