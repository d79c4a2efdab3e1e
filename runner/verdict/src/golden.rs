//! The problems with golden artifacts.

use super::Problem;
use common::digest::short;
use common::{count, shell_word};
use model::Code;
use model::facts::{
    GoldenDamage, GoldenMismatch, GoldenRepair, HOW_TO_GET, MismatchKind, RepairOutcome,
};

pub fn mismatch(mismatch: &GoldenMismatch) -> Problem {
    let GoldenMismatch { name, path, typed_path, files, kind } = mismatch;
    let add = format!("`sealrun golden add {}`", shell_word(typed_path));
    let (message, cure) = match kind {
        MismatchKind::Nowhere => (
            format!("the golden artifact `{name}` is neither at {path} nor intact in the store"),
            HOW_TO_GET.to_owned(),
        ),
        MismatchKind::MutableFilesNotStored => {
            let number = count(files.len(), "mutable file");
            let message = format!("the store lacks {number} of `{name}` as the manifest has it");
            (message, format!("{add} accepts what is there now; or {HOW_TO_GET}"))
        }
        MismatchKind::DiffersFromDvc { declared_in } => (
            format!("{path} does not have the hash that {declared_in} gives for it"),
            "`dvc checkout` brings that version back; `dvc commit` accepts this one".to_owned(),
        ),
        MismatchKind::Differs { is_stored } => {
            let back = if *is_stored {
                let name = shell_word(name);
                format!("`sealrun golden restore {name}` brings the saved version back")
            } else {
                format!("for the manifest's version, {HOW_TO_GET}")
            };
            let number = count(files.len(), "file");
            (
                format!("the golden artifact `{name}` differs from its manifest in {number}"),
                format!("{back}; if this version is meant, {add} accepts it"),
            )
        }
    };
    Problem::new(Code::GoldenMismatch, message).paths(files).cure(cure)
}

pub fn damage(damage: &GoldenDamage) -> Problem {
    let GoldenDamage { name, is_dvc_data, files, tests, is_guess } = damage;
    let number = count(files.len(), "file");
    let doubt = if *is_guess {
        "; the tests named were running at the time, and may not all be at fault"
    } else {
        ""
    };
    let message = format!(
        "the suite changed {number} of the golden artifact `{name}`, and yours is intact{doubt}"
    );
    let if_meant = if *is_dvc_data {
        "if this was a training, `sealrun take` copies it out".to_owned()
    } else {
        format!(
            "`sealrun golden add --mutable GLOB` declares files that may change, and `sealrun run \
             --retrain {}` is for a training",
            shell_word(name)
        )
    };
    let cure = format!("have the test work on a temporary copy; {if_meant}");
    Problem::new(Code::GoldenDamaged, message).paths(files).tests(tests.clone()).cure(cure)
}

pub fn repair(GoldenRepair { name, files, outcome }: &GoldenRepair) -> Problem {
    let restore = |version: &str| {
        format!("`sealrun golden restore {} --version {}`", shell_word(name), short(version))
    };
    let (ending, cure) = match outcome {
        RepairOutcome::Restored { rescued } => {
            let rescued = rescued.as_ref().map_or(String::new(), |version| {
                format!("; {} brings back what the run left", restore(version))
            });
            let cure = format!("have the tests use no absolute path to it{rescued}");
            ("it has been restored".to_owned(), cure)
        }
        RepairOutcome::Failed { cause, original } => (
            format!("restoring it failed: {cause}"),
            format!("mend that, and run {}", restore(original)),
        ),
    };
    let number = count(files.len(), "file");
    let message = format!(
        "{number} of the real golden artifact `{name}` changed during the run, and {ending}"
    );
    Problem::new(Code::GoldenDamaged, message).paths(files).cure(cure)
}
