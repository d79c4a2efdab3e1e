//! `sealrun prove`: runs the suite as it is, and then once on each changed version of its code.

pub mod auto;
mod candidates;
mod sources;
mod trials;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::run::{Repetition, run_series};
use checkout::Variant;
use common::pattern::PathPatterns;
use common::{Error, Kind, Result};
use files::{OrCannot, path};
use model::facts::{AttemptFacts, Attempts};
use model::{Mode, PatchOutcome, Proof};
use project::TOOLS;
use session::{AttemptSpec, Invocation, Options, Request, Session, Writes};
use tools::runners::RunnerOptions;
use verdict::redact::Scope;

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
    let Invocation { context, out, folder: run, .. } = invocation;
    let usual = TOOLS.test_files();
    let tests = PathPatterns::new(if patches.tests.is_empty() { &usual } else { &patches.tests })
        .map_err(|cause| Error::usage(format!("bad `--tests` pattern: {cause}")))?;
    let stays = |name: &Path| {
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
        let scratch = run.scratch().join(&folder);
        let variant = match (file, &context.checkout.repository) {
            (Some(file), _) => apply(invocation, file, &run.evidence().join(&folder), &scratch),
            (None, Some(repository)) => Variant::of_revision(repository, &name, &stays, &scratch),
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

/// Applies the patch in `file`, and keeps a copy of it in the `evidence` folder.
fn apply(invocation: &Invocation, file: &Path, evidence: &Path, scratch: &Path) -> Result<Variant> {
    let patch = fs::read(file).map_err(|cause| Error::usage(cause.to_string()))?;
    let kept = evidence.join("patch.diff");
    files::write_atomically(&kept, &invocation.redactor.bytes(&patch, Scope::Pieces))
        .cannot_at("write", &kept)?;
    let patch = patch.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&patch);
    Variant::of_patch(invocation.root(), patch, scratch)
}

fn prove(session: &Session, prepared: Vec<(Proof, Option<Variant>)>) -> Attempts {
    let (proofs, variants): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();
    if variants.iter().all(Option::is_none) {
        return Attempts { proofs, ..Attempts::default() };
    }
    report::say("sealrun: the baseline");
    let mut attempts =
        Attempts { proofs, ..run_series(session, Repetition::Once, RunnerOptions::default()).0 };
    let rules = session.invocation.rules();
    if attempts.failure.is_none()
        && verdict::is_good_baseline(&rules, session.gpu(), &attempts.series)
    {
        try_each(session, &variants, &mut attempts);
    }
    attempts
}

fn try_each(session: &Session, variants: &[Option<Variant>], attempts: &mut Attempts) {
    let (invocation, Attempts { series, patched, proofs, failure, .. }) =
        (session.invocation, attempts);
    let Some(baseline) = series.first().and_then(|attempt| attempt.run.as_ref()) else { return };
    // Broken code may loop for ever, also where the profile sets no limit.
    let patience = Duration::from_secs_f64(20.0 + 10.0 * baseline.seconds);
    let usual = invocation.settings.timeout.map_or(patience, |own| own.min(patience));
    let timeout = invocation.request.options.timeout.unwrap_or(usual);
    let modules = Vec::from_iter(
        TOOLS.runner_names(|names| names.mutable_files).into_iter().map(String::from),
    );
    let modules = PathPatterns::new(&modules).unwrap_or_default();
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
