//! The problems with golden artifacts.

use super::Problem;
use common::{count, digest, shell_word};
use model::Code;
use model::facts::{
    GoldenDamage, GoldenMismatch, GoldenRepair, HOW_TO_GET, MismatchKind, RepairOutcome,
};

pub fn mismatch(
    GoldenMismatch { name, path, typed_path, files, kind }: &GoldenMismatch,
) -> Problem {
    let add = format!("`sealrun golden add {}`", shell_word(typed_path));
    let (message, cure) = match kind {
        MismatchKind::Nowhere => (
            format!("the golden artifact `{name}` is neither at {path} nor in the store"),
            HOW_TO_GET.to_owned(),
        ),
        MismatchKind::MutableFilesNotStored => (
            format!(
                "the store lacks {} of `{name}` as the manifest has it",
                count(files.len(), "mutable file")
            ),
            format!("{add} accepts what is there now; or {HOW_TO_GET}"),
        ),
        MismatchKind::DiffersFromDvc { declared_in } => (
            format!("{path} does not have the hash that {declared_in} gives for it"),
            "`dvc checkout` brings that version back; `dvc commit` accepts this one".to_owned(),
        ),
        MismatchKind::Differs { is_stored } => {
            let back = if *is_stored {
                format!(
                    "`sealrun golden restore {}` brings the saved version back",
                    shell_word(name)
                )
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

pub fn damage(
    GoldenDamage { name, is_dvc_data, files, tests, is_guess }: &GoldenDamage,
) -> Problem {
    let number = count(files.len(), "file");
    let doubt = if *is_guess {
        "; the tests named were running at the time, and may not all be at fault"
    } else {
        ""
    };
    let message = format!(
        "the suite changed {number} of the golden artifact `{name}`, and yours is intact{doubt}"
    );
    let problem = Problem::new(Code::GoldenDamaged, message).paths(files).tests(tests.clone());
    if *is_dvc_data {
        return problem.cure("have the test work on a temporary copy; if this was a training, `sealrun take` copies it out");
    }
    problem.cure(format!(
        "have the test work on a temporary copy; `sealrun golden add --mutable GLOB` declares \
         files that may change, and `sealrun run --retrain {}` is for a training",
        shell_word(name)
    ))
}

pub fn repair(GoldenRepair { name, files, outcome }: &GoldenRepair) -> Problem {
    let restore = |version: &str| {
        format!(
            "`sealrun golden restore {} --version {}`",
            shell_word(name),
            digest::short(version)
        )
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
