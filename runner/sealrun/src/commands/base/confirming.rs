//! Tries a mutant that the screening has flagged in fresh sandboxes, with the old tests and the new.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::extra_attempts::{Abandoned, ExtraAttempts};
use super::old_tests::OldTests;
use crate::commands::prove::edits;
use checkout::Variant;
use common::parallel;
use files::path;
use model::comparison::{EscapedMutant, MutantGap};
use model::{GpuMode, Run, Test, TestId};
use tools::runners::RunnerOptions;
use tools::runners::comparing::CaughtMutant;
use verdict::base::ChangedTests;
use verdict::judgement;

/// The screening misses what a function does while the tests are collected. Once this many of one
/// function's mutants have been refuted, that is taken to be the reason for its others.
const REFUTATIONS_PER_FUNCTION: usize = 3;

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

enum Answer {
    Escapes(EscapedMutant),
    /// A new test fails with it, or the old one does not.
    Refuted,
    Unclear,
}

#[derive(Default)]
pub struct Confirmed {
    pub escapes: Vec<EscapedMutant>,
    /// The old functions that have no escape, and a suspicion that is still open.
    pub open: BTreeMap<String, MutantGap>,
}

pub struct Confirmation<'a> {
    pub attempts: &'a ExtraAttempts<'a>,
    pub old_tests: &'a OldTests<'a>,
    pub changed: &'a ChangedTests<'a>,
}

impl Confirmation<'_> {
    /// Finds one mutant for each old function that has any. The first is tried whatever time is `left`.
    pub fn of(&self, suspicions: &[Suspicion], left: Duration) -> Result<Confirmed, Abandoned> {
        let started = Instant::now();
        let mut found = Confirmed::default();
        let mut shown = BTreeSet::new();
        let mut refutations = BTreeMap::new();
        for (index, suspicion @ Suspicion { mutant, .. }) in suspicions.iter().enumerate() {
            let function = mutant.caught_by.function();
            let refuted =
                refutations.entry((function, &mutant.file, mutant.first_line)).or_insert(0);
            if shown.contains(function)
                || found.open.contains_key(function)
                || *refuted >= REFUTATIONS_PER_FUNCTION
            {
                continue;
            }
            if index > 0 && started.elapsed() > left {
                found.open.insert(function.into(), MutantGap::Budget);
                continue;
            }
            match self.of_one(suspicion, found.escapes.len() + 1)? {
                Answer::Escapes(escape) => {
                    shown.extend(escape.caught_by.iter().map(|id| id.function().to_owned()));
                    found.escapes.push(escape);
                }
                Answer::Refuted => *refuted += 1,
                Answer::Unclear => found.open.extend([(function.into(), MutantGap::Unreliable)]),
            }
        }
        found.open.retain(|function, _| !shown.contains(function));
        Ok(found)
    }

    fn of_one(&self, suspicion: &Suspicion, number: usize) -> Result<Answer, Abandoned> {
        let Suspicion { mutant, others } = suspicion;
        let session = self.attempts.session;
        // The runner has named the file, and a suite can write in the runner's place.
        let root = session.invocation.root();
        let file = root.join(&mutant.file);
        let is_own = file.starts_with(root) && path::resolve(&file).real == file;
        let original = if is_own { fs::read(&file).unwrap_or_default() } else { Vec::new() };
        if original.len() != mutant.size || !edits::fit(&mutant.edits, mutant.size) {
            return Ok(Answer::Unclear);
        }
        let content = edits::applied(&original, &mutant.edits);

        let wanted: HashSet<_> = others.iter().copied().flatten().map(TestId::function).collect();
        let new_tests = Vec::from_iter(self.attempts.of_change.passed_tests().filter(|test| {
            self.changed.new.contains(test.id.function()) || wanted.contains(test.id.function())
        }));
        let new = self.attempt(Form::New, &new_tests, mutant, &content)?;
        if !judgement::judge(&new).culprits.is_empty() {
            return Ok(Answer::Refuted);
        }
        let passed: HashSet<_> = new.passed_tests().map(|test| test.id.function()).collect();
        if !new_tests.iter().all(|test| passed.contains(test.id.function())) {
            return Ok(Answer::Unclear);
        }

        // The test must catch it twice, so that it is not flaky, and once by itself, so that the catch is
        // not down to the order of the tests.
        let suspect = mutant.caught_by.function();
        let all = Vec::from_iter(self.changed.passing());
        let alone = Vec::from_iter(all.iter().copied().filter(|it| it.id.function() == suspect));
        let jobs = if session.gpu().mode == GpuMode::None { 2 } else { 1 };
        let runs = parallel::map_on(jobs, &[all, alone], |tests| {
            self.attempt(Form::Old, tests, mutant, &content)
        });
        let runs: Vec<_> = runs.into_iter().collect::<Result<_, _>>()?;
        let counts = |id: &&TestId| {
            let function = id.function();
            others.is_some()
                || function == suspect
                || self.changed.with_lost_checks.contains_key(function)
        };
        let caught_by =
            Vec::from_iter(judgement::judge(&runs[0]).failed_tests().filter(counts).cloned());
        match judgement::judge(&runs[1]).failed_tests().any(|id| id.function() == suspect) {
            true if caught_by.iter().any(|id| id.function() == suspect) => {}
            false if runs[1].passed_tests().next().is_some() => return Ok(Answer::Refuted),
            _ => return Ok(Answer::Unclear),
        }
        Ok(Answer::Escapes(EscapedMutant {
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
    ) -> Result<Run, Abandoned> {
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
