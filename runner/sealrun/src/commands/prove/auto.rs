//! `sealrun prove --auto`: makes small changes to the code, and finds those that no test notices.

use std::num::NonZero;
use std::time::{Duration, Instant};

use super::candidates::{Candidate, LineMap};
use super::search::MutantSearch;
use super::sources::SourceFiles;
use super::trials::{TrialResult, Trials};
use super::{candidates, sources};
use crate::commands::run::{Repetition, run_series};
use common::{Error, Result};
use model::facts::Attempts;
use model::{Mode, Mutant, MutantOutcome, config};
use session::{Invocation, Options, Request, Session};
use tools::runners::{ExtraResults, RunnerOptions};

/// The flags of `prove --auto`.
#[derive(clap::Args)]
pub struct AutoFlags {
    /// Make small changes to the Python code, and list those that no test notices
    #[arg(long, conflicts_with_all = ["patches", "revisions"])]
    pub auto: bool,
    /// Change only the lines that differ from the merge base of this commit and HEAD
    #[arg(long, value_name = "REV", requires = "auto")]
    pub since: Option<String>,
    /// Start no more mutants after about this long, such as 10m
    #[arg(long, value_name = "TIME", requires = "auto", value_parser = config::parse_timeout)]
    pub budget: Option<Duration>,
    /// How many mutants to try at a time [default: one for each core]
    #[arg(long, short, value_name = "N", requires = "auto")]
    pub jobs: Option<NonZero<usize>>,
    /// The files to change [default: the project's code, apart from its tests]
    #[arg(long, value_name = "GLOB", requires = "auto")]
    pub mutate: Vec<String>,
}

pub fn run(options: Options, flags: &AutoFlags, tests: &[String]) -> Result<u8> {
    let deadline = flags.budget.and_then(|budget| Instant::now().checked_add(budget));
    let invocation = Invocation::new(Request::new(Mode::Prove, options))?;
    let sources = sources::find(&invocation.context, flags, tests)?;
    session::carry_out(&invocation, |session| {
        report::say("sealrun: the baseline");
        let runner_options =
            RunnerOptions { mutate: sources.keys().cloned().collect(), ..RunnerOptions::default() };
        let (mut attempts, extra_results) = run_series(session, Repetition::Once, runner_options);
        if attempts.failure.is_some() {
            return attempts;
        }
        match extra_results.filter(|extra| extra.has_all_mutations || sources.is_empty()) {
            Some(extra) if super::has_good_baseline(session, &attempts) => {
                if let Err(error) =
                    search(session, flags, deadline, &sources, &extra, &mut attempts)
                {
                    attempts.failure = Some(error.into());
                }
            }
            None if attempts.runs().any(|run| run.exit_code == 0) => {
                attempts.unsupported = Some("`prove --auto`");
            }
            _ => {}
        }
        attempts
    })
}

fn search(
    session: &Session,
    flags: &AutoFlags,
    deadline: Option<Instant>,
    sources: &SourceFiles,
    extra_results: &ExtraResults,
    attempts: &mut Attempts,
) -> Result<()> {
    let Some(first) = attempts.series.first() else { return Ok(()) };
    // The runner knows its tests by their real ids.
    let Some(baseline) = first.unredacted.as_ref().or(first.run.as_ref()) else { return Ok(()) };
    let map = LineMap::new(baseline, extra_results);
    let candidates = candidates::list(sources, extra_results, &map)?;
    if candidates.is_empty() && flags.since.is_none() {
        return Err(Error::usage("there is no function to make mutants of")
            .cure("name the project's code with `--mutate`, if it lies among the tests"));
    }
    sandbox::hold_interruptions();
    let trials = Trials::new(session, &map, baseline);
    let mut results = MutantSearch::run(&trials, &candidates, jobs(session, flags), deadline);
    results.sort_by_key(|(it, _)| (&it.mutation.place.file, it.mutation.place.line));

    let mut mutants = Vec::new();
    let mut survivors = 0;
    for (candidate, result) in results {
        let mut mutant = describe(candidate, result, &map);
        if mutant.outcome == MutantOutcome::Survived {
            survivors += 1;
            let name = mutant.patch.insert(format!("survivors/{survivors}.diff"));
            super::edits::keep_patch(session.invocation, name, &candidate.patch())?;
        }
        mutants.push(mutant);
    }
    let state = std::mem::take(&mut *trials.state());
    for test in state.unreliable {
        attempts.notices.push(format!(
            "{} caught nothing, because it is flaky or depends on other tests; `sealrun bisect` \
             says which",
            map.tests[test].id
        ));
    }
    attempts.patched = state.facts;
    attempts.failure = state.failure;
    attempts.interrupted_by = sandbox::interruption();
    attempts.mutants = Some(mutants);
    Ok(())
}

fn jobs(session: &Session, flags: &AutoFlags) -> usize {
    let Some(shared) = session.shared_by_attempts() else {
        return flags.jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    };
    if flags.jobs.is_some_and(|jobs| jobs.get() > 1) {
        report::warn(&format!("attempts run one at a time, because they would share {shared}"));
    }
    1
}

fn describe(Candidate { mutation, .. }: &Candidate, result: TrialResult, map: &LineMap) -> Mutant {
    use MutantOutcome::{Broken, Survived, Unreached};
    let mut place = mutation.place.clone();
    if !matches!(result.outcome, Survived | Unreached | Broken) {
        place.lines.clear();
    }
    let excuse = mutation.excuse.clone().filter(|reason| !reason.is_empty());
    Mutant {
        location: place.to_string(),
        kind: mutation.kind,
        description: mutation.description.clone(),
        outcome: result.outcome,
        caught_by: result.by.map(|test| map.tests[test].id.clone()),
        message: excuse.or(result.remark.map(String::from)),
        patch: None,
        place,
    }
}
