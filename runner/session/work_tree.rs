//! Holds the work tree against the commit: what `verify` refuses, and what it hides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Job;
use super::artifacts::Artifacts;
use super::shared_paths::Suite;
use crate::checkout::{Audit, Caches, Selection, Thoroughness, Visibility, Watch};
use crate::evidence;
use crate::model::Code;
use crate::record::{Problem, Record};
use crate::toolchains::python;
use crate::util::error::{Error, Result};
use crate::util::files::{path, tree};
use crate::util::parallel;
use crate::util::pattern::PathPatterns;
use crate::util::text::count;

const OR_RUN: &str = "or use `sealrun run` to test work in progress";

#[derive(Default)]
pub struct WorkTree {
    /// The ignored files that the suite does not see.
    pub hidden: BTreeSet<PathBuf>,
    pub watch: Watch,
    commit: Option<String>,
}

impl WorkTree {
    pub fn gather(
        job: &Job,
        audit: Option<Audit>,
        artifacts: &Artifacts,
        suite: &mut Suite,
        record: &mut Record,
    ) -> Result<Self> {
        let Some(mut audit) = audit else {
            return Ok(Self::default());
        };
        if let Some(out) = job.out {
            audit.exempt(&out.path);
        }
        let mut whole = artifacts.places_in(&job.context.checkout.root);
        audit.untracked.retain(|file| !whole.iter().any(|artifact| file.starts_with(artifact)));
        // These decide what is tested, so an ignore rule does not excuse them from being committed.
        let rules = job
            .context
            .config
            .iter()
            .chain(&job.tests_file)
            .chain(artifacts.manifests())
            .flat_map(|file| [file.clone(), path::resolve(file).real]);
        audit
            .untracked
            .extend(rules.filter(|file| !audit.committed.contains(file)).collect::<Vec<_>>());
        record.commit.clone_from(&audit.commit);
        record.checkout.edited = job.names(&audit.edited);
        record.checkout.untracked = job.names(&audit.untracked);
        suite.add_environments(
            job,
            audit.extra.iter().filter(|extra| python::is_environment(extra)),
        );
        if !job.is_verify() {
            return Ok(Self { watch: audit.watch, commit: audit.commit, ..Self::default() });
        }

        refuse(&audit, job, record);
        let dependencies = dependencies(&audit, suite, &job.context.checkout.root);
        whole.extend(dependencies.iter().cloned());
        let keep = PathPatterns::new(&job.settings.keep).map_err(Error::usage)?;
        let selection = Selection {
            whole: &whole,
            keep: &keep,
            base: &job.context.project,
            never: job.out.map(|out| out.path.as_path()),
        };
        let Visibility { mut hidden, kept } = Visibility::of(&mut audit, &selection)?;
        // No installer puts a module there. With one, a folder that poses as a venv would be a
        // package.
        let loose = dependencies.iter().flat_map(|folder| tree::children_if_any(folder));
        hidden.extend(loose.filter(|file| {
            file.extension().is_some_and(|it| it == "py" || it == "pyc")
                && !file.parent().is_some_and(|it| it.ends_with("bin"))
        }));
        hidden.extend(artifacts.undeclared().filter(|path| !audit.committed.contains(path)));
        if record.problems.is_empty() && job.cwd.ancestors().any(|folder| hidden.contains(folder)) {
            return Err(Error::usage(format!(
                "the current folder {} is not in the commit, so `verify` hides it",
                job.context.name(&job.cwd)
            ))
            .cure("run it from a committed folder"));
        }
        for site in suite.pythons.iter().flat_map(|python| &python.sites) {
            // One that cannot be listed has nothing that the suite could import.
            let _ = audit.watch.folder(site);
        }
        record.checkout.hidden = job.names(&hidden);
        record.checkout.kept =
            kept.into_iter().map(|(file, sha256)| (job.context.name(&file), sha256)).collect();
        Ok(Self { hidden, watch: audit.watch, commit: audit.commit })
    }

    pub fn changed_meanwhile(&self, job: &Job) -> Option<Problem> {
        let is_editors = |name: &str| {
            name.starts_with('.') && name.ends_with(".swp")
                || name.starts_with(".#")
                || name.ends_with('~')
        };
        let is_harmless = |path: &Path| {
            Caches::is_named(path) || is_editors(path::name(path)) || evidence::holds_evidence(path)
        };
        let repository = job.context.checkout.repository.as_ref();
        let head = || repository.and_then(|repository| repository.head().ok()).flatten();
        let (head, changed) = parallel::both(head, || self.watch.changed(is_harmless));
        let message = match changed.len() {
            0 if head == self.commit => return None,
            0 => "HEAD moved during the run".to_owned(),
            number => format!(
                "{} changed during the run, so what it tested is not the commit",
                count(number, "path")
            ),
        };
        Some(
            Problem::new(Code::CheckoutChanged, message)
                .paths(job.names(&changed))
                .cure("run it again, and leave the checkout alone meanwhile"),
        )
    }
}

/// The installed dependencies in the checkout, which `verify` shows though they are ignored.
fn dependencies(audit: &Audit, suite: &Suite, root: &Path) -> BTreeSet<PathBuf> {
    let mut found: BTreeSet<_> = audit
        .extra
        .iter()
        .filter(|extra| python::is_environment(extra) || extra.ends_with("node_modules"))
        .cloned()
        .collect();
    // These include environments deep in an ignored folder, such as `.pixi` or `.direnv`.
    for prefix in suite.environments().filter(|prefix| prefix.starts_with(root)) {
        if prefix == root {
            found.extend(["pyvenv.cfg", "bin", "lib", "lib64"].map(|part| root.join(part)));
        } else {
            found.insert(prefix.clone());
        }
    }
    found
}

/// None where there is nothing to audit against. Only `verify` minds. `meanwhile` is done while git
/// works.
pub fn audit<T>(
    job: &Job,
    record: &mut Record,
    meanwhile: impl FnOnce(&mut Record) -> T,
) -> (Option<Audit>, T) {
    let thoroughness =
        if job.is_verify() { Thoroughness::Content } else { Thoroughness::TrustIndex };
    let repository = job.context.checkout.repository.as_ref();
    let audit = || repository.map(|repository| Audit::of(repository, thoroughness));
    let (audit, done) = parallel::both(audit, || meanwhile(record));
    match audit {
        Some(Ok(audit)) => return (Some(audit), done),
        Some(Err(error)) if job.is_verify() => {
            record.problems.push(Problem::from_error(Code::CollectionError, &error))
        }
        Some(Err(error)) => {
            record.notices.push(format!("the commit and edits are not recorded: {error}"))
        }
        None if job.is_verify() => record.problems.push(
            Problem::new(
                Code::Untracked,
                "this is not a git checkout, so there is no commit to verify",
            )
            .cure(format!("run `git init` and commit, {OR_RUN}")),
        ),
        None => {}
    }
    (None, done)
}

fn refuse(audit: &Audit, job: &Job, record: &mut Record) {
    if audit.commit.is_none() && audit.untracked.is_empty() {
        record.problems.push(
            Problem::new(Code::Untracked, "there is no commit to verify yet")
                .cure(format!("commit, {OR_RUN}")),
        );
    }
    if !audit.untracked.is_empty() {
        let them = if audit.untracked.len() == 1 { "it" } else { "them" };
        let is_loose = |it: &&PathBuf| python::is_environment(it) && audit.has_untracked_in(it);
        let cure = match audit.extra.iter().find(is_loose).map(|it| job.context.name(it)) {
            Some(environment) => format!(
                "add the environment {environment} to .gitignore, and commit or remove the rest, \
                 {OR_RUN}"
            ),
            None => format!("commit or remove {them}, {OR_RUN}"),
        };
        record.problems.push(
            Problem::new(
                Code::Untracked,
                format!("{} could change this run", count(audit.untracked.len(), "untracked file")),
            )
            .paths(&record.checkout.untracked)
            .cure(cure),
        );
    }
    if !audit.edited.is_empty() {
        record.problems.push(
            Problem::new(
                Code::Dirty,
                format!(
                    "the work tree differs from the commit in {}",
                    count(audit.edited.len(), "file")
                ),
            )
            .paths(&record.checkout.edited)
            .cure(format!(
                "commit or undo the edits, {OR_RUN}; where `git status` shows none, look for \
                 assume-unchanged, a sparse checkout or a clean filter"
            )),
        );
    }
    for submodule in job.names(&audit.absent_submodules) {
        record.notices.push(format!("the submodule {submodule} is not checked out"));
    }
}
