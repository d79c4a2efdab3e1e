//! `sealrun bisect`: finds the tests that break a test, or that it needs.

mod experiment;

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use self::experiment::{Experiments, Placement, Stopped, fails_in, in_order};
use super::narrow::narrow;
use super::run::{Repetition, run_series};
use common::Error;
use files::{path, state};
use model::facts::Attempts;
use model::{BisectKind, Bisection, Mode, Run, TestId};
use project::Context;
use session::{Invocation, Options, Request, Session};
use verdict::judgement;

/// How often a result must come out the same, for the test not to be called flaky.
const REPEATS: u32 = 4;
/// How many of a test's neighbours are tried one by one, when no group has an effect.
const NEIGHBOURS: usize = 16;

pub fn run(options: Options, wanted: &str) -> Result<u8, Error> {
    let invocation = Invocation::new(Request::new(Mode::Bisect, options))?;
    session::carry_out(&invocation, |session| {
        report::say("sealrun: the suite in its own order");
        let (mut attempts, extra_results) = run_series(session, Repetition::Once, in_order());
        let first = attempts.series.first();
        let baseline = first.and_then(|it| it.unredacted.as_ref().or(it.run.as_ref())).cloned();
        match baseline.filter(|run| judgement::judge(run).has_ended_by_itself()) {
            Some(_) if extra_results.is_none() => attempts.unsupported = Some("`bisect`"),
            Some(baseline) => match identify(wanted, &baseline) {
                Ok(test) => bisect(session, &baseline, &test, &mut attempts),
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

/// Under `--dist loadgroup`, xdist adds `@` and a test's group to its id. `bisect` turns xdist off.
fn without_group(id: &str) -> &str {
    let name = id.rfind(']').or_else(|| id.find("::")).unwrap_or(0);
    id[name..].find('@').map_or(id, |start| &id[..name + start])
}

/// The one test whose id is `wanted`, or ends with it.
fn identify(wanted: &str, baseline: &Run) -> Result<TestId, Error> {
    let mut wanted = wanted.trim().trim_start_matches("./");
    if !ids(baseline).any(|id| id.ends_with(wanted)) {
        wanted = without_group(wanted);
    }
    let ends_with_it = |id: &str| {
        id.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
    };
    let is_match = |id: &&TestId| ends_with_it(id) || ends_with_it(id.function());
    let mut found = match ids(baseline).find(|id| id.as_str() == wanted) {
        Some(exact) => vec![exact],
        None => ids(baseline).filter(is_match).collect(),
    };
    found.dedup();
    match found[..] {
        [only] if baseline.tests.iter().any(|test| test.id == *only && test.outcome.is_skip()) => {
            Err(Error::usage(format!("{only} is skipped or expected to fail"))
                .cure("name a test that should pass"))
        }
        [only] => Ok(only.clone()),
        [] => {
            let nearest = ids(baseline).min_by_key(|id| strsim::levenshtein(id, wanted));
            Err(Error::usage(format!("the suite has no test {wanted}"))
                .with_cure(nearest.map(|id| format!("did you mean {id}?"))))
        }
        [first, ..] => Err(Error::usage(format!("{wanted} could be any of {} tests", found.len()))
            .cure(format!("give a whole id, such as {first}"))),
    }
}

fn bisect(session: &Session, baseline: &Run, test: &TestId, attempts: &mut Attempts) {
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
    let last_duration = Duration::ZERO;
    let mut experiments =
        Experiments { session, attempts, test, baseline, attempts_made: 0, last_duration };
    // A search that was stopped keeps what it has found.
    let _ = search(&mut experiments, &mut found);
    found.attempts = experiments.attempts_made;
    attempts.bisection = Some(found);
}

/// The groups to try before the test, the likeliest first. A test that cleans up can hide the effect
/// of another, so the order is varied, and at last the nearest tests are tried by themselves.
fn groups(baseline: &Run, test: &TestId) -> Vec<(Vec<TestId>, Placement)> {
    let mut seen = HashSet::new();
    let all: Vec<_> =
        ids(baseline).filter(|id| id.file().is_some() && seen.insert(*id)).cloned().collect();
    let position = all.iter().position(|id| id == test).unwrap_or(0);
    let others: Vec<_> = all.iter().filter(|id| *id != test).cloned().collect();
    let mut nearest = Vec::from_iter(all.iter().enumerate().filter(|(_, id)| *id != test));
    nearest.sort_by_key(|(index, _)| index.abs_diff(position));
    let mut groups = vec![
        (all[..position].to_vec(), Placement::InSameRun),
        (others.clone(), Placement::InSameRun),
        (others.into_iter().rev().collect(), Placement::InSameRun),
        (all.clone(), Placement::InEarlierRun),
    ];
    for (_, id) in nearest.into_iter().take(NEIGHBOURS) {
        groups.push((vec![id.clone()], Placement::InSameRun));
    }
    let mut tried = HashSet::new();
    groups.retain(|group| !group.0.is_empty() && tried.insert(group.clone()));
    groups
}

fn search(experiments: &mut Experiments, found: &mut Bisection) -> Result<(), Stopped> {
    use Placement::{InEarlierRun, InSameRun};
    let Experiments { baseline, test, .. } = *experiments;
    // This estimates how many experiments remain, for the time that is shown as left.
    let steps = |tests: usize| tests.max(1).ilog2() + 2 * REPEATS + 2;
    let fails_alone =
        experiments.fails_after(&[], InSameRun, steps(baseline.tests.len()))? != Some(false);
    // A group has an effect if the test ends after it in the other way than it does alone.
    let effect = Some(!fails_alone);
    // A result is steady if the test ends as `fails` says each time.
    let is_steady = |experiments: &mut Experiments, others: &[TestId], place, fails, later: u32| {
        for left in (0..REPEATS).rev() {
            if experiments.fails_after(others, place, left + later)?.unwrap_or(true) != fails {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let mut with_effect = None;
    for (tests, place) in groups(baseline, test) {
        if experiments.fails_after(&tests, place, steps(tests.len()))? == effect {
            with_effect = Some((tests, place));
            break;
        }
    }
    let Some((tests, place)) = with_effect else {
        let agrees = fails_in(baseline, test).is_none_or(|fails| fails == fails_alone);
        let is_flaky = !agrees || !is_steady(experiments, &[], InSameRun, fails_alone, 0)?;
        let steady = if fails_alone { BisectKind::FailsAlone } else { BisectKind::Passes };
        found.kind = if is_flaky { BisectKind::Flaky } else { steady };
        return Ok(());
    };
    found.kind = if fails_alone { BisectKind::Needs } else { BisectKind::Polluted };
    found.culprits = tests;
    found.across_runs = place == InEarlierRun;
    narrow(&mut found.culprits, |some| {
        Ok(experiments.fails_after(some, place, steps(some.len()))? == effect)
    })?;
    if !is_steady(experiments, &found.culprits, place, !fails_alone, REPEATS + 2)?
        || !is_steady(experiments, &[], InSameRun, fails_alone, 2)?
    {
        found.kind = BisectKind::Flaky;
        found.culprits.clear();
        found.across_runs = false;
        return Ok(());
    }
    found.is_smallest = true;

    let files = experiments.files_changed_by(&found.culprits)?;
    let files_suffice = found.across_runs
        || !files.changed.is_empty()
            && experiments.fails_after(&found.culprits, InEarlierRun, 0)? == effect;
    // A file that C code or another process opens is only known to be among the changed ones.
    let named = if files.opened.is_empty() && files_suffice { files.changed } else { files.opened };
    let context = &experiments.session.invocation.context;
    found.paths = named.iter().map(|file| name(context, file.as_inside())).collect();
    Ok(())
}

fn name(context: &Context, file: &Path) -> String {
    match state::home() {
        Some(home) if !file.starts_with(&context.checkout.root) => path::with_tilde(file, &home),
        _ => context.name(file),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_group_is_taken_off_an_id() {
        for (id, plain) in [
            ("a.py::test@group", "a.py::test"),
            ("test@group", "test"),
            ("a.py::test[b@c]@group@d", "a.py::test[b@c]"),
            ("a.py::test[b@c]", "a.py::test[b@c]"),
            ("@scope/a.py::test", "@scope/a.py::test"),
        ] {
            assert_eq!(super::without_group(id), plain);
        }
    }
}
