//! `--base`: gathers what a change did to the rules and the tests that judge it.

mod rules;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use checkout::{Repository, Variant};
use common::pattern::PathPatterns;
use common::{Error, Result, digest};
use files::{OrCannot, path};
use model::Run;
use model::comparison::{BaseTests, Comparison};
use model::facts::Attempts;
use project::{Context, TOOLS};
use session::{AttemptSpec, Session, Writes};
use tools::runners::RunnerOptions;
use verdict::judgement::{self, Ruling};

/// What the command line says about the base.
#[derive(Clone)]
pub struct BaseFlags {
    pub revision: String,
    pub accepted: Vec<String>,
}

pub struct ChangeFromBase {
    repository: Repository,
    /// The merge base.
    pub commit: String,
    /// Every file that differs from the base, from the checkout's root. Files of rules are left out.
    changed: BTreeSet<PathBuf>,
    /// Those of them that are tests.
    tests: BTreeSet<PathBuf>,
    /// The files that hold a runner's settings among others, with the base's settings put back.
    settings: Vec<(PathBuf, String)>,
    accepted: Vec<String>,
    profile: String,
}

impl ChangeFromBase {
    pub fn new(context: &Context, profile: &str, flags: BaseFlags) -> Result<Self> {
        let root = &context.checkout.root;
        if context.checkout.repository.is_none() {
            return Err(Error::usage("`--base` needs a git checkout"));
        }
        let repository = Repository::at(root);
        let commit = repository.merge_base(&flags.revision)?;
        let mut changed = repository.changed_between(&commit, "HEAD")?;
        let rules = rules::files(context, profile)?;
        changed.retain(|name| !rules.contains(&root.join(name)));

        // In a monorepo, the settings in the folders above a project are its own too.
        let is_in_project = |name: &&PathBuf| {
            let file = root.join(name);
            file.starts_with(&context.project) || context.project.starts_with(path::parent(&file))
        };
        let patterns = PathPatterns::new(&TOOLS.test_files()).map_err(Error::usage)?;
        let (tests, others): (BTreeSet<_>, BTreeSet<_>) =
            changed.iter().filter(is_in_project).cloned().partition(|name| patterns.matches(name));
        let settings_files = TOOLS.runner_names(|names| names.inherited_files);
        let mut settings = Vec::new();
        for name in others.into_iter().filter(|name| settings_files.contains(&path::name(name))) {
            let text = |commit| {
                let content = repository.file_at(commit, &name)?.unwrap_or_default();
                Result::Ok(String::from_utf8_lossy(&content).into_owned())
            };
            let earlier = TOOLS.with_earlier_settings(&name, &text("HEAD")?, &text(&commit)?);
            settings.extend(earlier.map(|text| (name.clone(), text)));
        }
        let profile = profile.to_owned();
        Ok(Self { repository, commit, changed, tests, settings, accepted: flags.accepted, profile })
    }

    pub fn touches_tests(&self) -> bool {
        !self.tests.is_empty() || !self.settings.is_empty()
    }

    /// The content that the base has for the checkout's `file`.
    pub fn at_base(&self, file: &Path) -> Result<Option<Vec<u8>>> {
        self.repository.file_at(&self.commit, file)
    }

    /// The comparison, before any of the base's tests has run.
    pub fn compare_rules(&self, context: &Context) -> Result<Comparison> {
        Ok(Comparison {
            commit: self.commit.clone(),
            old: rules::at_commit(context, &self.repository, &self.commit, &self.profile)?,
            new: rules::now(context, &self.profile)?,
            tests: if self.touches_tests() { BaseTests::NotRun } else { BaseTests::Unchanged },
            accepted: self.accepted.clone(),
        })
    }

    /// Adds the comparison to the change's own `attempts`, running the base's tests if need be.
    pub fn compare(&self, session: &Session, attempts: &mut Attempts) -> Result<()> {
        attempts.comparison = Some(self.compare_rules(&session.invocation.context)?);
        let has_run =
            attempts.runs().next().is_some_and(|run| judgement::judge(run).has_run_every_test());
        if !self.touches_tests() || attempts.failure.is_some() || !has_run {
            return Ok(());
        }
        let scratch = session.invocation.folder.scratch();
        let short = digest::short(&self.commit);
        report::say(&format!("sealrun: the tests of the base, {short}, on the new code"));
        let mut variant = self.variant(self.tests.clone(), &scratch.join("base-tests"))?;
        for (name, text) in &self.settings {
            let file = variant.folder.join(name);
            files::write_atomically(&file, text.as_bytes()).cannot_at("write", &file)?;
            variant.changed.insert(name.clone());
        }
        let Some(on_new_code) = attempt(session, &variant, "base-tests", attempts) else {
            return Ok(());
        };

        let mut on_old_code = None;
        if judgement::judge(&on_new_code).ruling() != Ruling::Passed {
            report::say("sealrun: the same tests on the base's own code");
            // Without this run, each test that fails is taken to have passed at the base.
            if let Ok(variant) = self.variant(self.changed.clone(), &scratch.join("base")) {
                on_old_code = attempt(session, &variant, "base", attempts);
            }
        }
        if let Some(comparison) = &mut attempts.comparison {
            comparison.tests = BaseTests::Ran { on_new_code, on_old_code };
        }
        Ok(())
    }

    fn variant(&self, files: BTreeSet<PathBuf>, folder: &Path) -> Result<Variant> {
        Variant::of_files(&self.repository, &self.commit, files, folder).map_err(|error| {
            Error::refused(format!("cannot run the tests of the base: {error}"))
                .cure("fetch the base's files, as with `git lfs fetch`")
        })
    }
}

/// None if the run was interrupted, or could not be made.
fn attempt(
    session: &Session,
    variant: &Variant,
    folder: &str,
    attempts: &mut Attempts,
) -> Option<Box<Run>> {
    // An old test may loop for ever on new code, also where the profile sets no limit.
    let seconds = attempts.runs().next().map_or(0.0, |run| run.seconds);
    let fallback = Duration::from_secs_f64(600.0 + 10.0 * seconds);
    let limit = session.invocation.request.options.timeout.or(session.invocation.settings.timeout);
    let runner_options = RunnerOptions { outlines: true, keep_going: true, ..Default::default() };
    let mut attempt = session.attempt(AttemptSpec {
        evidence: session.invocation.folder.evidence().join(folder),
        after: None,
        patch: Some(variant),
        timeout: Some(limit.unwrap_or(fallback)),
        writes: Writes::Discard,
        runner_options,
        is_brief: false,
    });
    let is_usable = attempt.allows_another();
    let run = attempt.facts.run.take();
    attempts.patched.push(attempt.facts);
    attempts.failure = attempt.failure;
    if is_usable { run.map(Box::new) } else { None }
}
