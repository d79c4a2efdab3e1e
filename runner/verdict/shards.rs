//! Joins the records of a suite's shards, and judges whether they make the whole of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::expect::duplicates;
use crate::model::{Code, Coverage, GpuMode, Mode, Part, Run, Series, Shard};
use crate::record::{Problem, Record};
use crate::util::text::count;

fn problem(message: String) -> Problem {
    Problem::new(Code::Shard, message)
}

/// Whether `parts` are each shard once, and all complete.
pub fn coverage(parts: &[Part]) -> Vec<Problem> {
    let Some(total) = parts.iter().map(|part| part.shard.total).max() else { return Vec::new() };
    let times =
        |index: u32| parts.iter().filter(|part| part.shard == Shard { index, total }).count();
    // No more are listed than a forged total could make us count.
    let those =
        |is_so: fn(usize) -> bool| (1..=total.min(10_000)).filter(|it| is_so(times(*it))).collect();
    let faults: [(Vec<u32>, &str); 4] = [
        (those(|times| times == 0), "missing"),
        (those(|times| times > 1), "given more than once"),
        (
            parts.iter().filter(|it| it.shard.total != total).map(|it| it.shard.index).collect(),
            "of another total",
        ),
        (parts.iter().filter(|it| !it.complete).map(|it| it.shard.index).collect(), "not complete"),
    ];
    let describe = |(indices, what): (Vec<u32>, &str)| {
        let list = indices.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        let (noun, verb) = if indices.len() == 1 { ("shard", "is") } else { ("shards", "are") };
        problem(format!("{noun} {list} of {total} {verb} {what}"))
            .cure("verify each shard once, and merge them again")
    };
    faults.into_iter().filter(|(indices, _)| !indices.is_empty()).map(describe).collect()
}

/// What all shards must agree on.
fn terms(record: &Record) -> [(&'static str, String); 7] {
    let terms = record.terms.as_ref().map(|terms| (&terms.project, &terms.digest));
    let golden: Vec<_> = record.golden.iter().map(|it| (&it.name, &it.digest)).collect();
    [
        ("commit", format!("{:?}", record.commit)),
        ("profile", format!("{:?}", (&record.profile, terms, record.gpu.mode))),
        ("golden artifacts", format!("{golden:?}")),
        ("command", format!("{:?}", (&record.command, &record.cwd))),
        ("image", format!("{:?}", record.image.as_ref().map(|image| &image.digest))),
        ("kind of run", format!("{:?}", (record.mode, record.series, record.runs.len()))),
        ("tests that it collected", format!("{:?}", record.runs.first().map(|run| &run.divided))),
    ]
}

fn disagreements(shards: &[(Part, &Record)]) -> Vec<Problem> {
    let (first, expected) = (shards[0].0.shard, terms(shards[0].1));
    let mut problems = Vec::new();
    // One that was refused has no run to differ in, and is reported as not complete.
    for (part, record) in shards.iter().skip(1).filter(|(_, record)| !record.runs.is_empty()) {
        let differing = terms(record).into_iter().zip(&expected).filter(|(a, b)| a != *b);
        let what: Vec<_> = differing.map(|((name, _), _)| name).collect();
        problems.extend((!what.is_empty()).then(|| {
            problem(format!(
                "shard {} differs from shard {first} in the {}",
                part.shard,
                what.join(", ")
            ))
        }));
    }
    let by_shard: BTreeMap<_, BTreeSet<_>> = shards
        .iter()
        .filter_map(|(part, record)| Some((part.shard.index, record.runs.first()?)))
        .map(|(index, run)| (index, run.tests.iter().map(|test| &test.id).collect()))
        .collect();
    let twice = duplicates(by_shard.values().flatten().copied());
    // Other runners may give two tests one name, so there only a whole shard over again counts.
    let is_divided = shards[0].1.runs.first().is_some_and(|run| !run.divided.is_empty());
    let filled = by_shard.values().filter(|ids| !ids.is_empty());
    if !twice.is_empty()
        && (is_divided || filled.clone().count() > filled.collect::<BTreeSet<_>>().len())
    {
        let problem = problem(format!("{} ran in more than one shard", count(twice.len(), "test")));
        problems.push(
            problem.tests(twice).cure("have the command choose its tests by SEALRUN_SHARD_INDEX"),
        );
    }
    problems
}

fn join<T: Clone + Ord>(all: &mut Vec<T>, more: &[T]) {
    all.extend_from_slice(more);
    all.sort();
    all.dedup();
}

fn add_run(all: &mut Run, run: &Run) {
    all.exit_code = if all.exit_code == 0 { run.exit_code } else { all.exit_code };
    all.seconds += run.seconds;
    all.timed_out |= run.timed_out;
    all.interrupted_by = all.interrupted_by.or(run.interrupted_by);
    all.killed_for_memory = all.killed_for_memory.saturating_add(run.killed_for_memory);
    all.forks_denied = all.forks_denied.saturating_add(run.forks_denied);
    all.start_error = all.start_error.take().or_else(|| run.start_error.clone());
    all.report_error = all.report_error.take().or_else(|| run.report_error.clone());
    all.capture = all.capture.max(run.capture);
    all.capture_lost = all.capture_lost.saturating_add(run.capture_lost);
    all.capture_interrupted = all.capture_interrupted.saturating_add(run.capture_interrupted);
    all.cache_changes = all.cache_changes.saturating_add(run.cache_changes);
    all.tests.extend_from_slice(&run.tests);
    all.unfinished.extend_from_slice(&run.unfinished);
    all.survivors.extend_from_slice(&run.survivors);
    join(&mut all.changes, &run.changes);
    join(&mut all.libraries, &run.libraries);
    join(&mut all.properties, &run.properties);
    join(&mut all.loaded.interpreters, &run.loaded.interpreters);
    join(&mut all.loaded.plugins, &run.loaded.plugins);
    join(&mut all.loaded.distributions, &run.loaded.distributions);
    join(&mut all.loaded.modified, &run.loaded.modified);
    all.loaded.checked = all.loaded.checked.max(run.loaded.checked);
}

fn add(all: &mut Record, shard: &Record) {
    all.started = all.started.clone().min(shard.started.clone());
    if let Some((terms, theirs)) = all.terms.as_mut().zip(shard.terms.as_ref()) {
        join(&mut terms.departures, &theirs.departures);
    }
    if shard.isolation.level > all.isolation.level {
        all.isolation = shard.isolation.clone();
    }
    // Machines have different drivers. The record names one that the suite loaded.
    if shard.gpu.mode == GpuMode::Real
        && shard.runs.iter().any(|it| super::loaded_cuda(&shard.gpu, it))
    {
        all.gpu = crate::model::Gpu {
            devices: std::mem::take(&mut all.gpu.devices),
            ..shard.gpu.clone()
        };
    }
    for device in &shard.gpu.devices {
        if all.gpu.devices.iter().all(|known| known.uuid != device.uuid) {
            all.gpu.devices.push(device.clone());
        }
    }
    join(&mut all.notices, &shard.notices);
    join(&mut all.hints, &shard.hints);
    all.runs.iter_mut().zip(&shard.runs).for_each(|(all, run)| add_run(all, run));
}

/// One record for all `shards`, of which there is at least one. `coverage` gives the figures of
/// each run of the series over all of them. `unusable` are the problems with other evidence.
pub fn merge(
    mut shards: Vec<(Part, &Record)>,
    coverage: impl Fn(usize) -> Coverage,
    unusable: Vec<Problem>,
) -> Record {
    shards.sort_by_key(|(part, record)| (record.runs.is_empty(), part.shard.index));
    let mut all = shards[0].1.clone();
    shards.iter().skip(1).for_each(|(_, shard)| add(&mut all, shard));
    for (number, run) in (1..).zip(&mut all.runs) {
        run.coverage = run.coverage.as_ref().map(|_| coverage(number));
    }
    (all.shard, all.merged) = (None, shards.iter().map(|(part, _)| part.clone()).collect());
    if all.series == Series::Repeat {
        all.pass_rates = super::series::pass_rates(&all.runs);
    }
    all.problems = [unusable, disagreements(&shards), super::derive(&all)].concat();
    // A shard may have problems that its facts do not show.
    for (part, shard) in &shards {
        let new = shard
            .problems
            .iter()
            .filter(|it| all.problems.iter().all(|known| known.code != it.code));
        let message = |it: &Problem| format!("in shard {}, {}", part.shard, it.message);
        let new: Vec<_> = new.map(|it| Problem { message: message(it), ..it.clone() }).collect();
        all.problems.extend(new);
    }
    all.complete = all.mode == Mode::Verify && all.problems.is_empty();
    all
}
