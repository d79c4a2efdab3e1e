//! `--base`: gathers what a change did to the rules and the tests that judge it.

mod base_run;
mod change;
mod confirming;
mod extra_attempts;
mod kept;
mod mutants;
mod old_tests;
mod repeats;
mod rules;

use std::path::PathBuf;
use std::time::Duration;

use self::change::{ChangedFiles, Side};
use self::extra_attempts::{Abandoned, ExtraAttempts};
use self::mutants::MutantComparer;
use self::old_tests::OldTests;
use super::prove::edits::keep_patch;
use common::{Error, Result};
use model::comparison::{BaseProperties, BaseRuns, BaseTests, Comparison};
use model::facts::Attempts;
use project::{Context, configuration};
use session::Session;
use tools::runners::ExtraResults;
use tools::runners::comparing::ChangedTestFiles;
use verdict::base::{ChangedTests, has_unlisted_tests, needs_properties, usual_budget};
use verdict::judgement::{self, Fault};

/// What the command line says about the base.
#[derive(Clone)]
pub struct BaseFlags {
    pub revision: String,
    pub accepted: Vec<String>,
    pub budget: Option<Duration>,
    pub evidence: Option<PathBuf>,
}

pub struct ChangeFromBase {
    pub files: ChangedFiles,
    flags: BaseFlags,
    profile: String,
}

impl ChangeFromBase {
    pub fn new(context: &Context, profile: &str, flags: BaseFlags) -> Result<Self> {
        if context.checkout.repository.is_none() {
            return Err(Error::usage("`--base` needs a git checkout"));
        }
        let omit = configuration::load(context.config.as_deref(), profile)?.omit;
        let (rules, omission) = (rules::files(context, profile)?, context.omission(&omit)?);
        let files = ChangedFiles::new(context, &flags.revision, &rules, &omission)?;
        Ok(Self { files, flags, profile: profile.to_owned() })
    }

    /// What the change's own run must be given, if its tests are to be compared.
    pub fn outlines(&self) -> Result<Option<ChangedTestFiles>> {
        if self.files.touches_tests() {
            self.files.test_files(Side::Change).map(Some)
        } else {
            Ok(None)
        }
    }

    /// The comparison, before any of the base's tests has run.
    pub fn compare_rules(&self, context: &Context) -> Result<Comparison> {
        let files = &self.files;
        Ok(Comparison {
            commit: files.commit.clone(),
            tree: files.tree.clone(),
            old: rules::at_commit(context, &files.repository, &files.commit, &self.profile)?,
            new: rules::now(context, &self.profile)?,
            tests: if files.touches_tests() { BaseTests::NotRun } else { BaseTests::Unchanged },
            properties: None,
            content: files.digest_of(&files.changed),
            test_content: files.digest_of(files.tests.iter().chain(files.settings.keys())),
            accepted: self.flags.accepted.clone(),
        })
    }

    /// Adds the comparison to the change's own `attempts`, making further ones if need be.
    pub fn compare(
        &self,
        session: &Session,
        extra_results: Option<&ExtraResults>,
        attempts: &mut Attempts,
    ) {
        let mut comparison = match self.compare_rules(&session.invocation.context) {
            Ok(comparison) => comparison,
            Err(error) => {
                attempts.failure.get_or_insert(error.into());
                return;
            }
        };
        let run = attempts.runs().next().filter(|run| judgement::judge(run).has_run_every_test());
        if let (Some(run), None) = (run, &attempts.failure) {
            let modules_only_gain = extra_results.and_then(|extra| extra.has_only_added_tests);
            if self.files.touches_tests()
                && self.files.only_adds_tests(modules_only_gain)
                && !has_unlisted_tests(&comparison)
            {
                let new = extra_results.map(|extra| extra.new_functions.clone());
                comparison.tests = BaseTests::OnlyAdded(new.unwrap_or_default());
            }
            let extra = ExtraAttempts::new(session, run);
            let ending = self.compare_runs(&extra, &mut comparison);
            let facts = extra.into_facts();
            attempts.patched.extend(facts);
            attempts.interrupted_by = sandbox::interruption();
            if let Err(Abandoned::Failure(failure)) = ending {
                attempts.failure = Some(failure);
            }
        }
        attempts.comparison = Some(comparison);
    }

    fn compare_runs(
        &self,
        attempts: &ExtraAttempts,
        comparison: &mut Comparison,
    ) -> Result<(), Abandoned> {
        let has_properties = attempts.of_change.all_properties().next().is_some();
        let needs_old_tests = matches!(comparison.tests, BaseTests::NotRun);
        if has_properties || needs_old_tests || self.flags.evidence.is_some() {
            let named = self.flags.evidence.as_deref();
            comparison.properties =
                base_run::evidence(attempts.session, &self.files.commit, named)?;
        }
        if needs_old_tests {
            let runs = self.compare_tests(attempts, comparison)?;
            if let Some(run) = runs.on_old_code.as_ref().filter(|_| !runs.had_another_model) {
                comparison
                    .properties
                    .get_or_insert_with(|| BaseProperties { run: run.clone(), evidence: None });
            }
            comparison.tests = BaseTests::Ran(Box::new(runs));
        }
        if comparison.properties.is_none() && needs_properties(&comparison.new) {
            let base = base_run::run(&self.files, comparison, attempts, true)?;
            comparison.properties =
                base.map(|base| BaseProperties { run: base.run, evidence: None });
        }
        Ok(())
    }

    fn compare_tests(
        &self,
        attempts: &ExtraAttempts,
        comparison: &Comparison,
    ) -> Result<BaseRuns, Abandoned> {
        let files = &self.files;
        let budget = self.flags.budget.unwrap_or_else(|| usual_budget(attempts.of_change));
        let (old_tests, first) = OldTests::run(files, attempts)?;
        let repeats = repeats::repeat(files, &old_tests, &first, attempts, budget)?;
        let judged = judgement::judge(&first.run);
        let has_passed = judged.has_run_every_test()
            && judged.failed_tests().all(|id| repeats.flaky.contains(id));
        // Evidence says how each test ended, and not what it checks.
        let has_loaded = judged.has_run_every_test()
            && judged.culprits.iter().all(|it| it.fault == Fault::Failed);
        let mut runs =
            BaseRuns { flaky: repeats.flaky, causes: repeats.causes, ..BaseRuns::default() };
        if base_run::has_same_code(files, comparison) {
            runs.on_old_code = Some(first.run.clone());
        } else if !has_passed {
            if has_loaded && let Some(base) = &comparison.properties {
                runs.on_old_code = Some(base.run.clone());
            } else if let Some(base) = base_run::run(files, comparison, attempts, false)? {
                (runs.on_old_code, runs.had_another_model) = (Some(base.run), !base.is_whole);
            }
        }

        let changed = ChangedTests::between(&first.run.tests, attempts.of_change);
        let can_choose_tests = first.extra_results.is_some();
        let search = MutantComparer {
            attempts,
            old_tests: &old_tests,
            changed: &changed,
            budget,
            can_choose_tests,
        };
        runs.mutants = kept::or_search(files, &search)?;
        for escape in &runs.mutants.escapes {
            keep_patch(attempts.session.invocation, &escape.patch, escape.diff.as_bytes())?;
        }
        Ok(BaseRuns { on_new_code: first.run, renames: old_tests.renames, ..runs })
    }
}
