//! Runs the suite as it is, and then once on each variant of its code.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Facts, Job, execute, series};
use crate::checkout::Variant;
use crate::model::plan::{MountKind, Plan};
use crate::model::{Code, PatchOutcome, Proof};
use crate::record::Record;
use crate::util::error::{Error, OrCannot, Result};
use crate::util::files::{self, path, tree};
use crate::util::pattern::PathPatterns;
use crate::util::redact::Scope;
use crate::{evidence, golden, report, verdict};

/// What `--against` leaves as it is today, unless `--tests` says.
const USUAL_TESTS: [&str; 13] = [
    "tests",
    "test",
    "testing",
    "__tests__",
    "__snapshots__",
    "spec",
    "testdata",
    "test_*",
    "*_test.*",
    "*.test.*",
    "*.spec.*",
    "conftest.py",
    "pytest.ini",
];

/// What `prove` is to try.
#[derive(Clone, Default)]
pub struct Trials {
    pub files: Vec<PathBuf>,
    pub revisions: Vec<String>,
    /// Patterns for the files that are tests.
    pub tests: Vec<String>,
}

pub fn run(job: &Job, facts: &mut Facts, record: &mut Record) -> Result<()> {
    let variants = prepare(job, record)?;
    let mut result = Ok(());
    if variants.iter().any(Option::is_some) {
        report::say("sealrun: the baseline");
        series::run(job, facts, record)?;
        if record.problems.iter().all(|problem| problem.code == Code::GoldenDamaged) {
            result = try_each(job, facts, &variants, record);
        }
    }
    let has_others = !record.problems.is_empty();
    let judged =
        record.proofs.iter().filter(|proof| !(has_others && proof.outcome == PatchOutcome::NotRun));
    record.problems.extend(judged.filter_map(verdict::proof::problem));
    result
}

/// Enters a proof for each trial, and returns the variants that could be made.
fn prepare(job: &Job, record: &mut Record) -> Result<Vec<Option<Variant>>> {
    let (trials, checkout) = (&job.request.trials, &job.context.checkout);
    let usual = USUAL_TESTS.map(String::from);
    let tests = PathPatterns::new(if trials.tests.is_empty() { &usual } else { &trials.tests });
    let tests = tests.map_err(|cause| Error::usage(format!("bad `--tests` pattern: {cause}")))?;
    let own = |file: &Path| {
        job.context.config.as_deref() == Some(file)
            || job.out.is_some_and(|it| file.starts_with(&it.path))
    };
    let stays = |name: &Path| tests.matches(name) || own(&checkout.root.join(name));

    let mut variants = Vec::new();
    let patches = trials.files.iter().map(|file| (path::text(file), Some(file)));
    for (number, (name, patch)) in
        (1..).zip(patches.chain(trials.revisions.iter().map(|it| (it.clone(), None))))
    {
        let folder = format!("patch-{number}");
        let scratch = job.folder.scratch().join(&folder);
        let variant = match (patch, &checkout.repository) {
            (Some(file), _) => {
                fs::read(file).map_err(|cause| Error::usage(cause.to_string())).and_then(|patch| {
                    let kept = job.folder.evidence().join(&folder).join("patch.diff");
                    files::write_atomically(&kept, &job.redactor.bytes(&patch, Scope::Pieces))
                        .cannot_at("write", &kept)?;
                    Variant::of_patch(
                        &checkout.root,
                        patch.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&patch),
                        &scratch,
                    )
                })
            }
            (None, Some(repository)) => Variant::of_revision(repository, &name, &stays, &scratch),
            (None, None) => Err(Error::usage("this is not a git checkout")),
        };
        let (variant, message) = match variant {
            Err(error) if error.kind == crate::util::error::Kind::Host => return Err(error),
            Err(error) => (None, Some(error.message)),
            Ok(variant) => (Some(variant), None),
        };
        record.proofs.push(Proof {
            name: if patch.is_some() { name } else { format!("the code of {name}") },
            files: variant.iter().flat_map(|it| &it.changed).map(path::text).collect(),
            outcome: if variant.is_some() {
                PatchOutcome::NotRun
            } else {
                PatchOutcome::NotApplied
            },
            caught_by: Vec::new(),
            message,
            folder,
        });
        variants.push(variant);
    }
    Ok(variants)
}

fn try_each(
    job: &Job,
    facts: &mut Facts,
    variants: &[Option<Variant>],
    record: &mut Record,
) -> Result<()> {
    // Broken code may loop for ever, also where the profile sets no limit.
    let patience = Duration::from_secs_f64(20.0 + 10.0 * record.runs[0].seconds);
    let timeout = job
        .request
        .options
        .timeout
        .unwrap_or(facts.plan.timeout.map_or(patience, |it| it.min(patience)));
    let plain = Plan { timeout: Some(timeout), ..facts.plan.clone() };
    facts.is_patched = true;
    for (index, variant) in variants.iter().enumerate() {
        let Some(variant) = variant else { continue };
        report::say(&format!("sealrun: with {}", record.proofs[index].name));
        facts.plan = patched(job, &plain, variant).cannot("lay the patch over the checkout")?;
        let mut aside = record.clone();
        let (sandbox, _folders) = series::open(job, facts, None, &mut aside)?;
        let evidence = job.folder.evidence().join(&record.proofs[index].folder);
        let executed = execute::execute(job, facts, sandbox, evidence, &mut aside);
        record.problems.extend(facts.artifacts.repair_originals(job));
        let executed = executed?;
        let proof = &mut record.proofs[index];
        verdict::proof::judge(&record.runs[0], &executed.run, proof);
        // An installed copy of the package, say, would make every patch survive.
        let is_unused = |name: &PathBuf| {
            let file = facts.plan.place(&job.context.checkout.root.join(name));
            name.extension().is_some_and(|it| it == "py") && !executed.imported.contains(&file)
        };
        if proof.outcome == PatchOutcome::Survived
            && !executed.imported.is_empty()
            && variant.changed.iter().all(is_unused)
        {
            proof.message = Some("pytest never imported the files that it changes".into());
        }
        if executed.run.interrupted_by.is_some() {
            break;
        }
    }
    Ok(())
}

/// `plan`, with the variant's files over the checkout's and over what the store supplies.
fn patched(job: &Job, plan: &Plan, variant: &Variant) -> io::Result<Plan> {
    let (root, supplied_root) =
        (&job.context.checkout.root, variant.folder.with_extension("mirror"));
    let mut plan = plan.clone();
    let checkout = plan.mounts.iter_mut().find_map(|mount| match &mut mount.kind {
        MountKind::Layer(layer) if mount.target == *root => Some(layer),
        _ => None,
    });
    let layer = checkout.ok_or_else(|| io::Error::other("the plan has no checkout"))?;
    let mut placed = std::collections::BTreeSet::new();
    let mut place = |from: &Path, host: &Path| {
        let to = path::under(&supplied_root, host);
        fs::create_dir_all(path::parent(&to)).and_then(|()| tree::remove(&to))?;
        if files::is_real_dir(from) { fs::create_dir(&to) } else { fs::hard_link(from, &to) }?;
        placed.insert(to);
        io::Result::Ok(())
    };
    if let Some(supplied) = layer.supplied.as_ref().filter(|it| path::under(it, root).exists()) {
        for file in tree::leaves(&path::under(supplied, root))? {
            place(&file, &Path::new("/").join(file.strip_prefix(supplied).unwrap_or(&file)))?;
        }
    }
    // Later than any build product, so that make, cargo and Python's bytecode all notice.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    for name in &variant.changed {
        let (new, host) = (variant.folder.join(name), root.join(name));
        if files::present(&new) {
            tree::set_mtime(&new, now.as_secs().cast_signed(), now.subsec_nanos().into())?;
            place(&new, &host)?;
        } else {
            layer.hidden.insert(host.clone());
        }
        let stem = format!("{}.", path::text(host.file_stem().unwrap_or_default()));
        let compiled = tree::children_if_any(&host.with_file_name("__pycache__")).into_iter();
        layer.hidden.extend(compiled.filter(|file| path::name(file).starts_with(&stem)));
    }
    golden::copy_parent_attributes(&supplied_root, root, &|copy| placed.contains(copy))?;
    layer.supplied = Some(supplied_root);
    Ok(plan)
}

/// Keeps the whole table with the evidence.
pub fn keep_table(job: &Job, record: &Record) -> Result<()> {
    let file = job.folder.evidence().join(evidence::PROOFS);
    fs::write(&file, report::proof_table(record)).cannot_at("write", &file)
}
