//! Finds evidence of the base, or else runs the base's tests on its own code and golden artifacts.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use super::change::{ChangedFiles, Side};
use super::extra_attempts::{Abandoned, ExtraAttempts};
use crate::commands::named_evidence;
use checkout::Variant;
use common::{Error, Result, digest};
use files::{OrCannot, path};
use golden::{Entry, Store};
use model::comparison::{ArtifactRules, BaseProperties, BaseRules, Comparison};
use model::{Gpu, Run, Terms};
use project::Context;
use session::Session;
use tools::runners::RunnerOptions;
use verdict::record::Record;

const EVIDENCE_CURE: &str =
    "verify the base in this checkout first, or name its evidence with `--base-evidence`";

/// Why the values in `record` cannot stand for the base's.
fn objection(record: &Record, commit: &str, session: &Session) -> Option<String> {
    let invocation = session.invocation;
    let own = invocation.rules().terms;
    let is_comparable = |(theirs, own): (&Terms, &Terms)| {
        theirs.project == own.project && theirs.departures.is_empty() && own.departures.is_empty()
    };
    let hardware = |gpu: &Gpu| (gpu.mode, gpu.devices.first().map(|device| device.name.clone()));
    Some(if record.commit.as_deref() != Some(commit) {
        format!("it is not of the base, {}", digest::short(commit))
    } else if record.profile != invocation.request.options.profile {
        format!("it is of profile {}", record.profile)
    } else if !record.complete || record.shard.is_some() {
        "it is not of a complete `verify`".into()
    } else if !record.terms.as_ref().zip(own).is_some_and(is_comparable) {
        "it is of another project, or one of the two runs departs from the profile".into()
    } else if hardware(&record.gpu) != hardware(session.gpu()) {
        "it was made on another kind of GPU".into()
    } else {
        return None;
    })
}

/// The `named` evidence, or else the latest of this checkout's runs that verified the base.
pub fn evidence(
    session: &Session,
    commit: &str,
    named: Option<&Path>,
) -> Result<Option<BaseProperties>> {
    let open = |source: &Path| {
        let record = named_evidence::open(source)?.record;
        // What the base did to its own base has no bearing on its values.
        let ids = Vec::from_iter(record.weakened.iter().map(|finding| finding.id.clone()));
        let mut record = record.with_accepted(&ids);
        if let Some(why) = objection(&record, commit, session) {
            return Err(Error::refused(format!(
                "{} cannot stand for the base: {why}",
                source.display()
            ))
            .cure("name evidence of `verify` at the base, or leave `--base-evidence` out"));
        }
        Ok(record.runs.pop().map(|run| BaseProperties { run, evidence: Some(record.id) }))
    };
    if let Some(source) = named {
        return open(source);
    }
    let folders = session.invocation.context.runs().finished();
    // A record names its commit in its first lines, and to open all the evidence would take long.
    let may_fit = |source: &Path| {
        String::from_utf8_lossy(&files::head(&source.join(evidence::RECORD), 1024)).contains(commit)
    };
    let sources = folders.iter().map(|folder| folder.evidence()).filter(|source| may_fit(source));
    // Evidence that will not do only costs a run of the base.
    Ok(sources.into_iter().find_map(|source| open(&source).ok().flatten()))
}

/// The base's golden artifacts that the change does not have.
fn replaced_artifacts(comparison: &Comparison) -> Vec<&ArtifactRules> {
    let BaseRules::Read(old) = &comparison.old else { return Vec::new() };
    let is_kept = |old: &ArtifactRules| {
        comparison
            .new
            .artifacts
            .iter()
            .any(|new| new.version == old.version && new.path == old.path)
    };
    old.artifacts.iter().filter(|old| !is_kept(old)).collect()
}

/// Whether the base's own code and artifacts are the ones that the change has.
pub fn has_same_code(change: &ChangedFiles, comparison: &Comparison) -> bool {
    !change.touches_code() && replaced_artifacts(comparison).is_empty()
}

/// Puts the base's version of an artifact in the place of the change's.
fn put_back(
    context: &Context,
    store: &Store,
    old: &ArtifactRules,
    variant: &mut Variant,
) -> Result<()> {
    let ArtifactRules { name, path: place, version, .. } = old;
    let lacking = || {
        let short = digest::short(version);
        Error::refused(format!("the store lacks version {short} of `{name}`, which the base has"))
            .cure(format!("run `sealrun golden pull` at the base, or {EVIDENCE_CURE}"))
    };
    let _hold = store.hold();
    let entries = store.version(name, version)?.ok_or_else(lacking)?.entries;
    let location = context.project().locate(place).map_err(Error::usage)?;
    let top = context.checkout.relative(&location).ok_or_else(lacking)?;
    let in_checkout = |entry: &str| top.join(entry).components().collect::<std::path::PathBuf>();
    for artifact in context.project().artifacts(store)?.iter().filter(|it| it.location == location)
    {
        variant
            .changed
            .extend(artifact.manifest.entries.files().map(|(entry, ..)| in_checkout(entry)));
    }
    for (entry, kind) in &entries.0 {
        let copy = variant.folder.join(in_checkout(entry));
        let write = || -> io::Result<bool> {
            fs::create_dir_all(path::parent(&copy))?;
            match kind {
                // The commit has it already.
                _ if files::present(&copy) => Ok(true),
                Entry::Folder => Ok(true),
                Entry::Symlink { target } => symlink(target, &copy).map(|()| true),
                Entry::File { sha256, .. } => store.fetch(sha256, &copy),
            }
        };
        if !write().cannot_at("write", &copy)? {
            return Err(lacking());
        }
        if *kind != Entry::Folder {
            variant.changed.insert(in_checkout(entry));
        }
    }
    Ok(())
}

/// All that the base had, or an error if some of it is not at hand.
fn whole_base(
    change: &ChangedFiles,
    comparison: &Comparison,
    attempts: &ExtraAttempts,
) -> Result<Variant> {
    if let Some(file) = change.changed.iter().find(|name| golden::dvc::is_declaration(name)) {
        let message = format!("{} has changed, so the base had other data", file.display());
        return Err(Error::refused(message).cure(EVIDENCE_CURE));
    }
    let context = &attempts.session.invocation.context;
    let mut variant = change.as_at_base(change.changed.clone(), &attempts.folder())?;
    for artifact in replaced_artifacts(comparison) {
        put_back(context, &context.store()?, artifact, &mut variant)?;
    }
    Ok(variant)
}

pub struct BaseRun {
    pub run: Run,
    /// False if it had the change's golden artifacts or data.
    pub is_whole: bool,
}

/// Unless it `must_be_whole`, the run makes do with what is at hand, and there may be none.
pub fn run(
    change: &ChangedFiles,
    comparison: &Comparison,
    attempts: &ExtraAttempts,
    must_be_whole: bool,
) -> Result<Option<BaseRun>, Abandoned> {
    let (variant, is_whole) = match whole_base(change, comparison, attempts) {
        Ok(variant) => (variant, true),
        Err(error) if must_be_whole => return Err(error.into()),
        // Without this run, each test that fails is taken to have passed at the base.
        Err(_) => match change.as_at_base(change.changed.clone(), &attempts.folder()) {
            Ok(variant) => (variant, false),
            Err(_) => return Ok(None),
        },
    };
    report::say("sealrun: the tests of the base, on its own code");
    let outlines = if change.touches_tests() { Some(change.test_files(Side::Base)?) } else { None };
    let options = RunnerOptions { outlines, ..RunnerOptions::default() };
    Ok(Some(BaseRun { run: attempts.shown(&variant, "base", options)?.run, is_whole }))
}
