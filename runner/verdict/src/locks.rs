//! Judges how environments differ from the lock files.

use super::Problem;
use common::{Error, count};
use model::Code;
use model::locks::{LockFault, LockMismatch, LockStage};

const OR_ANOTHER: &str = "`python.lock` in sealrun.toml names another file, or is false for none";

fn message(LockMismatch { lock, environment, packages, fault, .. }: &LockMismatch) -> String {
    let number = count(packages.len(), "package");
    match fault {
        LockFault::Imports => {
            format!("the project's code imports {number} from {environment} that {lock} lacks")
        }
        LockFault::PythonPackages | LockFault::NodeModules => {
            format!("{environment} differs from {lock} in {number}")
        }
    }
}

fn cure(LockMismatch { lock, sync, fault, stage, .. }: &LockMismatch) -> String {
    let install = match stage {
        LockStage::AfterSetup => format!("run `{sync}`, or have `setup.command` do so"),
        LockStage::AsRun | LockStage::BeforeWrapper => format!("run `{sync}`"),
    };
    match fault {
        LockFault::PythonPackages => format!("{install}; {OR_ANOTHER}"),
        LockFault::NodeModules => install,
        LockFault::Imports => format!(
            "add each to the project's dependencies and to {lock}, or import it under `try` if the \
             code can do without it; {OR_ANOTHER}"
        ),
    }
}

fn with_example(mismatch: &LockMismatch) -> String {
    format!(
        "{}, such as {}",
        message(mismatch),
        mismatch.packages.first().map_or("", String::as_str)
    )
}

pub fn judge(found: &[LockMismatch], problems: &mut Vec<Problem>, notices: &mut Vec<String>) {
    for mismatch in found.iter().filter(|it| it.stage != LockStage::BeforeWrapper) {
        if mismatch.is_binding {
            let problem = Problem::new(Code::LockMismatch, message(mismatch));
            problems.push(problem.paths(&mismatch.packages).cure(cure(mismatch)));
        } else {
            notices.push(format!(
                "{}; it is not the project's .venv, so that counts only if `python.lock` names the file",
                with_example(mismatch)
            ));
        }
    }
}

/// What will be a problem after the run, unless the command itself installs the packages.
pub fn warnings(found: &[LockMismatch]) -> impl Iterator<Item = Error> {
    found.iter().filter(|it| it.stage == LockStage::BeforeWrapper).map(|mismatch| {
        let unless = "`verify` will not be complete unless the command installs what is locked";
        Error::refused(format!("{}; {unless}", with_example(mismatch))).cure(cure(mismatch))
    })
}
