//! `sealrun prove --auto`: makes small changes to the code, and finds those that no test notices.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::candidates::{Candidate, LineMap};
use super::sources::Source;
use super::trials::{TrialResult, Trials};
use super::{candidates, sources};
use crate::commands::run::{Repetition, run_series};
use common::{Error, Result, count, parallel};
use files::OrCannot;
use model::facts::Attempts;
use model::{Mode, Mutant, MutantKind, MutantOutcome};
use report::Progress;
use session::{Invocation, Options, Request, Session};
use tools::runners::{ExtraResults, RunnerOptions};
use verdict::redact::Scope;

/// How often the tests that caught mutants must pass on the code as it is.
const CHECKS: usize = 6;

pub struct AutoFlags {
    pub since: Option<String>,
    pub budget: Option<Duration>,
    pub jobs: Option<NonZero<usize>>,
    /// Patterns for the files to mutate.
    pub mutate: Vec<String>,
    /// Patterns for the files that are tests.
    pub tests: Vec<String>,
}

pub fn run(options: Options, flags: &AutoFlags) -> Result<u8> {
    let deadline = flags.budget.and_then(|budget| Instant::now().checked_add(budget));
    let invocation = Invocation::new(Request::new(Mode::Prove, options))?;
    let sources = sources::find(&invocation.context, flags)?;
    session::carry_out(&invocation, |session| {
        report::say("sealrun: the baseline");
        let runner_options =
            RunnerOptions { mutate: sources.keys().cloned().collect(), ..RunnerOptions::default() };
        let (mut attempts, extra_results) = run_series(session, Repetition::Once, runner_options);
        let has_passed = attempts.runs().any(|run| run.exit_code == 0);
        match extra_results
            .filter(|extra_results| extra_results.has_all_mutations || sources.is_empty())
        {
            _ if attempts.failure.is_some() => {}
            None => attempts.unsupported = has_passed.then_some("`prove --auto`"),
            Some(extra_results)
                if verdict::is_good_baseline(
                    &invocation.rules(),
                    session.gpu(),
                    &attempts.series,
                ) =>
            {
                let search = Search { session, flags, deadline, sources: &sources };
                if let Err(error) = search.carry_out(&extra_results, &mut attempts) {
                    attempts.failure = Some(error.into());
                }
            }
            Some(_) => {}
        }
        attempts
    })
}

struct Search<'a> {
    session: &'a Session<'a>,
    flags: &'a AutoFlags,
    deadline: Option<Instant>,
    sources: &'a BTreeMap<String, Source>,
}

impl Search<'_> {
    fn carry_out(&self, extra_results: &ExtraResults, attempts: &mut Attempts) -> Result<()> {
        let Some(baseline) = attempts.series.first().and_then(|attempt| attempt.run.as_ref())
        else {
            return Ok(());
        };
        // The runner knows its tests by their real ids.
        let baseline = attempts.series[0].unredacted.as_ref().unwrap_or(baseline);
        let map = LineMap::new(baseline, extra_results);
        let all = candidates::list(self.sources, extra_results, &map)?;
        if all.is_empty() && self.flags.since.is_none() {
            return Err(Error::usage("there is no function to make mutants of")
                .cure("name the project's code with `--mutate`, if it lies among the tests"));
        }
        sandbox::hold_interruptions();
        let trials = Trials::new(self.session, &map, baseline);
        let results = self.judge_all(&trials, &all);

        let mut mutants = Vec::new();
        let unreached = unreached_functions(all.iter().zip(results.iter().copied()));
        for (candidate, result) in all.iter().zip(results) {
            // A function that no test reaches is listed once.
            let mutation = candidate.mutation;
            if mutation.kind == MutantKind::Body
                || !unreached.contains(&(&mutation.place.file, mutation.function))
            {
                mutants.push((describe(candidate, result, &map), candidate));
            }
        }
        mutants.sort_by_key(|(_, Candidate { mutation, .. })| {
            (&mutation.place.file, mutation.place.line)
        });
        let survivors =
            mutants.iter_mut().filter(|(mutant, _)| mutant.outcome == MutantOutcome::Survived);
        for (number, (mutant, candidate)) in (1..).zip(survivors) {
            let (invocation, name) = (self.session.invocation, format!("survivors/{number}.diff"));
            let file = invocation.folder.evidence().join(mutant.patch.insert(name));
            files::write_atomically(
                &file,
                &invocation.redactor.bytes(&candidate.patch(), Scope::Pieces),
            )
            .cannot_at("write", &file)?;
        }
        let state = std::mem::take(&mut *trials.state());
        attempts.notices.extend(state.unreliable.iter().map(|test| {
            format!("{} caught nothing, because it is flaky or depends on other tests; `sealrun bisect` says which", map.tests[*test].id)
        }));
        (attempts.patched, attempts.failure) = (state.facts, state.failure);
        attempts.interrupted_by = sandbox::interruption();
        attempts.mutants = Some(mutants.into_iter().map(|(mutant, _)| mutant).collect());
        Ok(())
    }

    fn jobs(&self) -> usize {
        let cores = std::thread::available_parallelism().ok();
        match (self.session.shared_by_attempts(), self.flags.jobs) {
            (Some(what), Some(jobs)) if jobs.get() > 1 => {
                report::warn(&format!(
                    "attempts run one at a time, because they would share {what}"
                ));
                1
            }
            (Some(_), _) => 1,
            (None, jobs) => jobs.or(cores).map_or(1, NonZero::get),
        }
    }

    /// Tries each mutant, then checks the tests that caught them, and tries again those that an
    /// unreliable test caught.
    fn judge_all<'a>(&self, trials: &Trials<'a>, all: &[Candidate<'a>]) -> Vec<TrialResult> {
        let (jobs, mut pending) = (self.jobs(), Vec::from_iter(0..all.len()));
        let results = Mutex::new(vec![TrialResult::from(MutantOutcome::NotRun); all.len()]);
        let so_far = || results.lock().unwrap_or_else(PoisonError::into_inner);
        let bodies = all
            .iter()
            .enumerate()
            .filter(|(_, candidate)| candidate.mutation.kind == MutantKind::Body);
        let bodies: BTreeMap<_, _> = bodies
            .map(|(index, Candidate { mutation, .. })| {
                ((&mutation.place.file, mutation.function), index)
            })
            .collect();
        let mut checked = BTreeSet::new();
        report::say(&format!("sealrun: {}, {jobs} at a time", count(all.len(), "mutant")));
        loop {
            let progress = Progress::new(pending.len(), "mutants", self.deadline);
            parallel::map_on(jobs, &pending, |index| {
                let (candidate, mutation) = (&all[*index], all[*index].mutation);
                let body = bodies
                    .get(&(&mutation.place.file, mutation.function))
                    .map(|body| so_far()[*body].outcome);
                let result = if mutation.excuse.is_some() {
                    MutantOutcome::Excused.into()
                } else if body == Some(MutantOutcome::Unreached)
                    || trials.map.tests_for(mutation).is_empty()
                {
                    MutantOutcome::Unreached.into()
                } else if trials.must_stop() || self.is_out_of_time(trials, &so_far(), jobs) {
                    return;
                } else {
                    trials.judge(candidate)
                };
                if result.outcome == MutantOutcome::Survived {
                    let mut line =
                        format!("survived  {}  {}", mutation.place, mutation.description);
                    self.session.invocation.redactor.text(&mut line, Scope::Pieces);
                    progress.say(&line);
                }
                so_far()[*index] = result;
                progress.step();
            });
            drop(progress);

            let unreliable = || trials.state().unreliable.clone();
            let catchers = &(&catchers(&so_far()) - &checked) - &unreliable();
            if !catchers.is_empty() && !trials.must_stop() {
                report::say(
                    "sealrun: checking that the tests which caught mutants pass without them",
                );
                // In the reverse order, a test that needs an earlier one fails.
                let orders = [
                    Vec::from_iter(catchers.iter().copied()),
                    catchers.iter().rev().copied().collect(),
                ];
                let rounds = Vec::from_iter(orders.iter().cycle().take(CHECKS));
                let passed = parallel::map_on(jobs, &rounds, |tests| {
                    !trials.must_stop() && trials.check(tests)
                });
                checked.extend(catchers.iter().filter(|_| !passed.contains(&false)));
            }
            let (unreliable, mut results) = (unreliable(), so_far());
            pending = (0..all.len())
                .filter(|index| results[*index].by.is_some_and(|test| unreliable.contains(&test)))
                .collect();
            pending.iter().for_each(|index| results[*index] = MutantOutcome::NotRun.into());
            if trials.must_stop()
                || pending.is_empty()
                    && catchers.difference(&unreliable).all(|test| checked.contains(test))
            {
                return results.clone();
            }
        }
    }

    /// Whether the rest of the budget is needed for checking the tests that have caught mutants.
    fn is_out_of_time(&self, trials: &Trials, results: &[TrialResult], jobs: usize) -> bool {
        self.deadline.is_some_and(|deadline| {
            let catchers = Vec::from_iter(catchers(results));
            let checking = if catchers.is_empty() {
                0.0
            } else {
                trials.seconds(&catchers) * CHECKS.div_ceil(jobs) as f64
            };
            deadline.saturating_duration_since(Instant::now()).as_secs_f64() <= checking
        })
    }
}

fn catchers(results: &[TrialResult]) -> BTreeSet<usize> {
    results.iter().filter_map(|result| result.by).collect()
}

fn unreached_functions<'a>(
    all: impl Iterator<Item = (&'a Candidate<'a>, TrialResult)>,
) -> BTreeSet<(&'a String, u32)> {
    let bodies = all.filter(|(candidate, result)| {
        candidate.mutation.kind == MutantKind::Body && result.outcome == MutantOutcome::Unreached
    });
    bodies
        .map(|(Candidate { mutation, .. }, _)| (&mutation.place.file, mutation.function))
        .collect()
}

fn describe(
    Candidate { mutation, .. }: &Candidate,
    TrialResult { outcome, by, remark }: TrialResult,
    map: &LineMap,
) -> Mutant {
    let mut place = mutation.place.clone();
    if !matches!(outcome, MutantOutcome::Survived | MutantOutcome::Unreached) {
        place.lines.clear();
    }
    Mutant {
        location: place.to_string(),
        kind: mutation.kind,
        description: mutation.description.clone(),
        outcome,
        caught_by: by.map(|test| map.tests[test].id.clone()),
        message: mutation
            .excuse
            .clone()
            .filter(|reason| !reason.is_empty())
            .or(remark.map(String::from)),
        patch: None,
        place,
    }
}
