//! Judges how environments differ from the lock files.

use super::Problem;
use common::count;
use model::Code;
use model::locks::LockMismatch;

pub fn judge(found: &[LockMismatch], problems: &mut Vec<Problem>, notices: &mut Vec<String>) {
    for LockMismatch { lock, environment, packages, sync, is_binding } in found {
        let number = count(packages.len(), "package");
        let message = format!("{environment} differs from {lock} in {number}");
        if *is_binding {
            problems.push(Problem::new(Code::LockMismatch, message).paths(packages).cure(format!(
                "run `{sync}`; `python.lock` in sealrun.toml names another file, or is false for none"
            )));
        } else {
            notices.push(format!(
                "{message}, such as {}; it is not the project's .venv, so that counts only if \
                 `python.lock` names the file",
                packages.first().map_or("", String::as_str)
            ));
        }
    }
}
