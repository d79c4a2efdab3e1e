//! Tries a mutant that the screening has flagged in fresh sandboxes, with the old tests and the new.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::extra_attempts::{ExtraAttempts, Stop};
use super::old_tests::OldTests;
use crate::commands::prove::edits;
use checkout::Variant;
use common::parallel;
use files::path;
use model::comparison::EscapedMutant;
use model::{GpuMode, Run, Test, TestId};
use tools::runners::RunnerOptions;
use tools::runners::comparing::CaughtMutant;
use verdict::base::ChangedTests;
use verdict::judgement;

/// After this many mutants that did not hold, a function is left to the text of its assertions.
const TRIES_PER_FUNCTION: usize = 3;

pub struct Suspicion<'a> {
    pub mutant: &'a CaughtMutant,
    /// The unchanged tests that reach the mutant, if it seems to get past those too.
    pub others: Option<&'a Vec<TestId>>,
}

#[derive(Clone, Copy)]
enum Form {
    Old,
    New,
}

pub struct Confirmation<'a> {
    pub attempts: &'a ExtraAttempts<'a>,
    pub old_tests: &'a OldTests<'a>,
    pub changed: &'a ChangedTests<'a>,
}

impl Confirmation<'_> {
    /// Finds one mutant for each old function that has any. The first is tried whatever time is `left`.
    pub fn of(&self, suspicions: &[Suspicion], left: Duration) -> Result<Vec<EscapedMutant>, Stop> {
        let started = Instant::now();
        let mut escapes = Vec::new();
        let mut tries: BTreeMap<String, usize> = BTreeMap::new();
        for (index, suspicion) in suspicions.iter().enumerate() {
            if index > 0 && started.elapsed() > left {
                break;
            }
            let tried = tries.entry(suspicion.mutant.caught_by.function().into()).or_default();
            if *tried >= TRIES_PER_FUNCTION {
                continue;
            }
            *tried += 1;
            if let Some(escape) = self.of_one(suspicion, escapes.len() + 1)? {
                let shown = escape.caught_by.iter().map(|id| id.function().to_owned());
                tries.extend(shown.map(|function| (function, TRIES_PER_FUNCTION)));
                escapes.push(escape);
            }
        }
        Ok(escapes)
    }

    fn of_one(&self, suspicion: &Suspicion, number: usize) -> Result<Option<EscapedMutant>, Stop> {
        let Suspicion { mutant, others } = suspicion;
        let session = self.attempts.session;
        // The runner has named the file, and a suite can write in the runner's place.
        let root = session.invocation.root();
        let file = root.join(&mutant.file);
        let is_own = file.starts_with(root) && path::resolve(&file).real == file;
        let original = if is_own { fs::read(&file).unwrap_or_default() } else { Vec::new() };
        if original.len() != mutant.size || !edits::fit(&mutant.edits, mutant.size) {
            return Ok(None);
        }
        let content = edits::applied(&original, &mutant.edits);

        let wanted: HashSet<_> = others.iter().copied().flatten().map(TestId::function).collect();
        let new_tests = Vec::from_iter(self.attempts.of_change.passed_tests().filter(|test| {
            self.changed.new.contains(test.id.function()) || wanted.contains(test.id.function())
        }));
        let old_tests = Vec::from_iter(self.changed.passing());
        // The old tests run twice, so that a flaky one does not seem to catch it.
        let forms = [(Form::New, &new_tests), (Form::Old, &old_tests), (Form::Old, &old_tests)];
        let jobs = if session.gpu().mode == GpuMode::None { forms.len() } else { 1 };
        let runs = parallel::map_on(jobs, &forms, |(form, tests)| {
            self.attempt(*form, tests, mutant, &content)
        });
        let runs: Vec<_> = runs.into_iter().collect::<Result<_, _>>()?;

        let passed: HashSet<_> = runs[0].passed_tests().map(|test| test.id.function()).collect();
        let gets_past = judgement::judge(&runs[0]).culprits.is_empty()
            && new_tests.iter().all(|test| passed.contains(test.id.function()));
        let [first, second] =
            [&runs[1], &runs[2]].map(|run| Vec::from_iter(judgement::judge(run).failed_tests()));
        let again = BTreeSet::from_iter(second.iter().map(|id| id.function()));
        let counts = |id: &&TestId| {
            again.contains(id.function())
                && (others.is_some() || self.changed.with_lost_checks.contains_key(id.function()))
        };
        let caught_by = Vec::from_iter(first.into_iter().filter(counts).cloned());
        if !gets_past || caught_by.iter().all(|id| id.function() != mutant.caught_by.function()) {
            return Ok(None);
        }
        Ok(Some(EscapedMutant {
            location: format!("{}:{}", mutant.file, mutant.line),
            description: mutant.description.clone(),
            diff: String::from_utf8_lossy(&edits::patch(&mutant.file, &original, &content)).into(),
            patch: format!("mutants/{number}.diff"),
            caught_by,
            passes_whole_suite: others.is_some(),
        }))
    }

    fn attempt(
        &self,
        form: Form,
        tests: &[&Test],
        mutant: &CaughtMutant,
        content: &[u8],
    ) -> Result<Run, Stop> {
        if tests.is_empty() {
            return Ok(Run::default());
        }
        let folder = self.attempts.folder();
        let mut variant = match form {
            Form::Old => self.old_tests.variant(&folder)?,
            Form::New => Variant::empty(&folder),
        };
        variant.put(self.attempts.session.invocation.root(), Path::new(&mutant.file), content)?;
        let only = Some(tests.iter().map(|test| test.id.clone()).collect());
        let timeout = self.attempts.time_limit(tests.iter().map(|test| test.seconds).sum());
        let options = RunnerOptions { only, ..RunnerOptions::default() };
        Ok(self.attempts.offline(Some(&variant), timeout, options)?.run)
    }
}
