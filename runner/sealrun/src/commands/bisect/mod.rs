//! `sealrun bisect`: finds the tests that break a test, or that it needs.

mod experiment;
mod search;

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use self::experiment::{Experiments, Others, Stopped, fails_in};
use super::run::{Repetition, run_series};
use common::{Error, Result};
use files::{path, state};
use model::facts::Attempts;
use model::{BisectKind, Bisection, Mode, Run, SandboxPath, TestId};
use project::Context;
use session::{Invocation, Options, Request, Session};
use tools::runners::RunnerOptions;
use verdict::judgement;

/// How often a result must come out the same, for the test not to be called flaky.
const REPEATS: u32 = 4;
/// How many of a test's neighbours are tried one by one, when no group has an effect.
const NEIGHBOURS: usize = 16;

pub fn run(options: Options, wanted: &str) -> Result<u8> {
    let invocation = Invocation::new(Request::new(Mode::Bisect, options))?;
    session::carry_out(&invocation, |session| {
        report::say("sealrun: the suite in its own order");
        let runner_options =
            RunnerOptions { in_order: true, keep_going: true, ..RunnerOptions::default() };
        let (mut attempts, extra_results) = run_series(session, Repetition::Once, runner_options);
        let whole = attempts
            .series
            .iter()
            .find_map(|attempt| attempt.unredacted.clone().or(attempt.run.clone()));
        match whole.filter(|run| judgement::judge(run).has_ended_by_itself()) {
            Some(_) if extra_results.is_none() => attempts.unsupported = Some("`bisect`"),
            Some(whole) => match identify(wanted, &whole) {
                Ok(test) => bisect(session, &whole, test, &mut attempts),
                Err(error) => attempts.failure = Some(error.into()),
            },
            None => {}
        }
        attempts
    })
}

fn ids(run: &Run) -> impl Iterator<Item = &TestId> {
    run.tests.iter().map(|test| &test.id).chain(&run.unfinished)
}

/// The one test whose id is `wanted`, or ends with it.
fn identify(wanted: &str, whole: &Run) -> Result<TestId> {
    let wanted = wanted.trim().trim_start_matches("./");
    let ends_with_it = |id: &str| {
        id.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
    };
    let exact = ids(whole).find(|id| id.as_str() == wanted);
    let mut found = Vec::from_iter(
        ids(whole)
            .filter(|id| exact.is_none() && (ends_with_it(id) || ends_with_it(id.function())))
            .chain(exact),
    );
    found.dedup();
    match found[..] {
        [only] if whole.tests.iter().any(|test| test.id == *only && test.outcome.is_skip()) => {
            Err(Error::usage(format!("{only} is skipped or expected to fail"))
                .cure("name a test that should pass"))
        }
        [only] => Ok(only.clone()),
        [] => {
            let nearest = ids(whole).min_by_key(|id| strsim::levenshtein(id, wanted));
            Err(Error::usage(format!("the suite has no test {wanted}"))
                .with_cure(nearest.map(|id| format!("did you mean {id}?"))))
        }
        [first, ..] => Err(Error::usage(format!("{wanted} could be any of {} tests", found.len()))
            .cure(format!("give a whole id, such as {first}"))),
    }
}

fn bisect(session: &Session, whole: &Run, test: TestId, attempts: &mut Attempts) {
    sandbox::hold_interruptions();
    let mut found = Bisection {
        test: test.clone(),
        kind: BisectKind::Unfinished,
        culprits: Vec::new(),
        paths: Vec::new(),
        across_runs: false,
        is_smallest: false,
        attempts: 0,
    };
    let mut experiments =
        Experiments { session, attempts, test: &test, whole, made: 0, last: Duration::ZERO };
    // A search that was stopped keeps what it has found.
    let _ = search(&mut experiments, &mut found);
    found.attempts = experiments.made;
    attempts.bisection = Some(found);
}

/// The groups to try before the test, the likeliest first. A test that cleans up can hide the effect
/// of another, so the order is varied, and at last the nearest tests are tried by themselves.
fn groups(whole: &Run, test: &TestId) -> Vec<(Vec<TestId>, Others)> {
    let mut seen = HashSet::new();
    let all: Vec<_> =
        ids(whole).filter(|id| id.file().is_some() && seen.insert(*id)).cloned().collect();
    let position = all.iter().position(|id| id == test).unwrap_or(0);
    let others: Vec<_> = all.iter().filter(|id| *id != test).cloned().collect();
    let mut nearest = Vec::from_iter(all.iter().enumerate().filter(|(_, id)| *id != test));
    nearest.sort_by_key(|(index, _)| index.abs_diff(position));
    let in_one_run =
        [all[..position].to_vec(), others.clone(), others.iter().rev().cloned().collect()];
    let mut groups = Vec::from_iter(in_one_run.map(|tests| (tests, Others::InSameRun)));
    groups.push((all.clone(), Others::InEarlierRun));
    groups.extend(
        nearest.iter().take(NEIGHBOURS).map(|(_, id)| (vec![(*id).clone()], Others::InSameRun)),
    );
    let mut tried = HashSet::new();
    groups.retain(|(tests, place)| {
        !tests.is_empty() && tried.insert((tests.clone(), *place == Others::InSameRun))
    });
    groups
}

fn search(
    experiments: &mut Experiments,
    found: &mut Bisection,
) -> std::result::Result<(), Stopped> {
    let (whole, test) = (experiments.whole, experiments.test);
    let steps = |tests: usize| tests.max(1).ilog2() + 2 * REPEATS + 2;
    let fails_alone =
        experiments.fails_after(&[], Others::InSameRun, steps(whole.tests.len()))? != Some(false);
    // Whether the test ends as `fails` says each time.
    let is_steady = |experiments: &mut Experiments, others: &[TestId], place, fails, later: u32| {
        for left in (0..REPEATS).rev() {
            if experiments.fails_after(others, place, left + later)?.unwrap_or(true) != fails {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let mut telling = None;
    for (tests, place) in groups(whole, test) {
        if experiments.fails_after(&tests, place, steps(tests.len()))? == Some(!fails_alone) {
            telling = Some((tests, place));
            break;
        }
    }
    let Some((tests, place)) = telling else {
        let agrees = fails_in(whole, test).is_none_or(|fails| fails == fails_alone);
        found.kind = match (
            agrees && is_steady(experiments, &[], Others::InSameRun, fails_alone, 0)?,
            fails_alone,
        ) {
            (false, _) => BisectKind::Flaky,
            (true, true) => BisectKind::FailsAlone,
            (true, false) => BisectKind::Passes,
        };
        return Ok(());
    };
    found.kind = if fails_alone { BisectKind::Needs } else { BisectKind::Polluted };
    (found.culprits, found.across_runs) = (tests, place == Others::InEarlierRun);
    search::narrow(&mut found.culprits, |some| {
        Ok(experiments.fails_after(some, place, steps(some.len()))? == Some(!fails_alone))
    })?;
    if !is_steady(experiments, &found.culprits, place, !fails_alone, REPEATS + 2)?
        || !is_steady(experiments, &[], Others::InSameRun, fails_alone, 2)?
    {
        (found.kind, found.culprits, found.across_runs) = (BisectKind::Flaky, Vec::new(), false);
        return Ok(());
    }
    found.is_smallest = true;

    let files = experiments.files_changed_by(&found.culprits)?;
    let files_suffice = found.across_runs
        || !files.changed.is_empty()
            && experiments.fails_after(&found.culprits, Others::InEarlierRun, 0)?
                == Some(!fails_alone);
    // A file that C code or another process opens is only known to be among the changed ones.
    let named = if files.opened.is_empty() && files_suffice { files.changed } else { files.opened };
    found.paths =
        named.iter().map(|file| name(&experiments.session.invocation.context, file)).collect();
    Ok(())
}

fn name(context: &Context, file: &SandboxPath) -> String {
    let file: &Path = file.as_inside();
    let in_home = state::home()
        .and_then(|home| Some(format!("~/{}", path::text(file.strip_prefix(home).ok()?))));
    in_home
        .filter(|_| !file.starts_with(&context.checkout.root))
        .unwrap_or_else(|| context.name(file))
}
