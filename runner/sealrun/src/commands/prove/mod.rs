//! `sealrun prove`: runs the suite as it is, and then once on each changed version of its code.

pub mod auto;
mod candidates;
pub mod edits;
mod search;
pub mod sources;
mod trials;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::edits::keep_patch;
use super::run::{Repetition, run_series};
use checkout::Variant;
use common::{Error, Kind, Result};
use files::path;
use model::facts::{AttemptFacts, Attempts};
use model::{Mode, PatchOutcome, Proof};
use project::TOOLS;
use session::{AttemptSpec, Invocation, Options, Request, Session, Writes};
use tools::runners::RunnerOptions;

/// What `prove` is to try.
pub struct Patches {
    pub files: Vec<PathBuf>,
    pub revisions: Vec<String>,
    /// Patterns for the files that are tests, which `--against` leaves as they are today.
    pub tests: Vec<String>,
}

pub fn run(options: Options, patches: &Patches) -> Result<u8> {
    let invocation = Invocation::new(Request::new(Mode::Prove, options))?;
    session::carry_out(&invocation, |session| match prepare(session.invocation, patches) {
        Ok(prepared) => prove(session, prepared),
        Err(error) => Attempts { failure: Some(error.into()), ..Attempts::default() },
    })
}

/// A proof that is yet to be tried for each patch, with its changed code if that could be made.
fn prepare(invocation: &Invocation, patches: &Patches) -> Result<Vec<(Proof, Option<Variant>)>> {
    let Invocation { context, out, .. } = invocation;
    let tests = sources::test_patterns(&patches.tests)?;
    let is_left_alone = |name: &Path| {
        let file = invocation.root().join(name);
        tests.matches(name)
            || context.config.as_ref() == Some(&file)
            || out.as_ref().is_some_and(|out| file.starts_with(&out.path))
    };

    let files = patches.files.iter().map(|file| (path::text(file), Some(file)));
    let revisions = patches.revisions.iter().map(|revision| (revision.clone(), None));
    let mut prepared = Vec::new();
    for (number, (name, file)) in (1..).zip(files.chain(revisions)) {
        let folder = format!("patch-{number}");
        let scratch = invocation.folder.scratch().join(&folder);
        let variant = match (file, &context.checkout.repository) {
            (Some(file), _) => apply(invocation, file, &folder, &scratch),
            (None, Some(repository)) => {
                Variant::of_revision(repository, &name, &is_left_alone, &scratch)
            }
            (None, None) => Err(Error::usage("this is not a git checkout")),
        };
        let (variant, outcome, message) = match variant {
            Err(error) if error.kind == Kind::Host => return Err(error),
            Err(error) => (None, PatchOutcome::NotApplied, Some(error.message)),
            Ok(variant) => (Some(variant), PatchOutcome::NotRun, None),
        };
        let proof = Proof {
            name: if file.is_some() { name } else { format!("the code of {name}") },
            files: variant.iter().flat_map(|variant| &variant.changed).map(path::text).collect(),
            outcome,
            caught_by: Vec::new(),
            message,
            folder,
        };
        prepared.push((proof, variant));
    }
    Ok(prepared)
}

/// Applies the patch in `file`, and keeps a copy of it in this `folder` of the evidence.
fn apply(invocation: &Invocation, file: &Path, folder: &str, scratch: &Path) -> Result<Variant> {
    let patch = fs::read(file).map_err(|cause| Error::usage(cause.to_string()))?;
    keep_patch(invocation, &format!("{folder}/patch.diff"), &patch)?;
    let patch = patch.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&patch);
    Variant::of_patch(invocation.root(), patch, scratch)
}

fn has_good_baseline(session: &Session, attempts: &Attempts) -> bool {
    verdict::is_good_baseline(&session.invocation.rules(), session.gpu(), &attempts.series)
}

fn prove(session: &Session, prepared: Vec<(Proof, Option<Variant>)>) -> Attempts {
    let (proofs, variants): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();
    if variants.iter().all(Option::is_none) {
        return Attempts { proofs, ..Attempts::default() };
    }
    report::say("sealrun: the baseline");
    let (mut attempts, _) = run_series(session, Repetition::Once, RunnerOptions::default());
    attempts.proofs = proofs;
    if attempts.failure.is_none() && has_good_baseline(session, &attempts) {
        try_each(session, &variants, &mut attempts);
    }
    attempts
}

fn try_each(session: &Session, variants: &[Option<Variant>], attempts: &mut Attempts) {
    let invocation = session.invocation;
    let Attempts { series, patched, proofs, failure, .. } = attempts;
    let Some(baseline) = series.first().and_then(|attempt| attempt.run.as_ref()) else { return };
    // Broken code may loop for ever, also where the profile sets no limit.
    let limit = Duration::from_secs_f64(20.0 + 10.0 * baseline.seconds);
    let usual = invocation.settings.timeout.map_or(limit, |own| own.min(limit));
    let timeout = invocation.request.options.timeout.unwrap_or(usual);
    let modules = sources::mutable_patterns();
    for (proof, variant) in proofs.iter_mut().zip(variants) {
        let Some(variant) = variant else { continue };
        report::say(&format!("sealrun: with {}", proof.name));
        let attempt = session.attempt(AttemptSpec {
            evidence: invocation.folder.evidence().join(&proof.folder),
            after: None,
            patch: Some(variant),
            timeout: Some(timeout),
            writes: Writes::Discard,
            runner_options: RunnerOptions::default(),
            is_brief: false,
        });
        if let Some(run) = &attempt.facts.run {
            verdict::proof::judge(baseline, run, proof);
        }
        // An installed copy of the package, say, would make every patch survive.
        let is_unused = |name: &PathBuf| {
            modules.matches(name) && !attempt.imported.contains(&invocation.root().join(name))
        };
        if proof.outcome == PatchOutcome::Survived
            && !attempt.imported.is_empty()
            && variant.changed.iter().all(is_unused)
        {
            let runner = TOOLS.language.wording().name;
            proof.message = Some(format!("{runner} never imported the files that it changes"));
        }
        let goes_on = attempt.allows_another();
        *failure = attempt.failure;
        patched.push(AttemptFacts { run: None, ..attempt.facts });
        if !goes_on {
            break;
        }
    }
}
