//! Judges whether the shards of a suite make the whole of it.

use std::collections::{BTreeMap, BTreeSet};

use super::recorded::Recorded;
use super::{Problem, recorded};
use common::{Error, count};
use model::expect::duplicates;
use model::{Code, Part, Shard};

fn problem(message: String) -> Problem {
    Problem::new(Code::Shard, message)
}

/// Whether `parts` are each shard once, and all complete.
pub(super) fn coverage(parts: &[Part]) -> Vec<Problem> {
    let Some(total) = parts.iter().map(|part| part.shard.total).max() else { return Vec::new() };
    let times =
        |index: u32| parts.iter().filter(|part| part.shard == Shard { index, total }).count();
    // No more are listed than a forged total could make us count.
    let those = |is_so: fn(usize) -> bool| {
        (1..=total.min(10_000)).filter(|index| is_so(times(*index))).collect()
    };
    let faults: [(Vec<u32>, &str); 4] = [
        (those(|times| times == 0), "missing"),
        (those(|times| times > 1), "given more than once"),
        (
            parts
                .iter()
                .filter(|part| part.shard.total != total)
                .map(|part| part.shard.index)
                .collect(),
            "of another total",
        ),
        (
            parts.iter().filter(|part| !part.complete).map(|part| part.shard.index).collect(),
            "not complete",
        ),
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
fn terms(record: &Recorded) -> [(&'static str, String); 7] {
    let terms = record.rules.terms.map(|terms| (&terms.project, &terms.digest));
    let golden: Vec<_> =
        record.golden.iter().map(|artifact| (&artifact.name, &artifact.digest)).collect();
    [
        ("commit", format!("{:?}", record.commit)),
        ("profile", format!("{:?}", (&record.profile, terms, record.gpu.mode))),
        ("golden artifacts", format!("{golden:?}")),
        ("command", format!("{:?}", (&record.command, &record.cwd))),
        ("image", format!("{:?}", record.image.as_ref().map(|image| &image.digest))),
        ("kind of run", format!("{:?}", (record.mode, record.rules.series, record.runs.len()))),
        ("tests that it collected", format!("{:?}", record.runs.first().map(|run| &run.divided))),
    ]
}

fn disagreements(shards: &[(Shard, Recorded)]) -> Vec<Problem> {
    let (first, expected) = (shards[0].0, terms(&shards[0].1));
    let mut problems = Vec::new();
    // One that was refused has no run to differ in, and is reported as not complete.
    for (shard, record) in shards.iter().skip(1).filter(|(_, record)| !record.runs.is_empty()) {
        let differing = terms(record).into_iter().zip(&expected).filter(|(a, b)| a != *b);
        let what: Vec<_> = differing.map(|((name, _), _)| name).collect();
        problems.extend((!what.is_empty()).then(|| {
            problem(format!(
                "shard {} differs from shard {first} in the {}",
                shard,
                what.join(", ")
            ))
        }));
    }
    let by_shard: BTreeMap<_, BTreeSet<_>> = shards
        .iter()
        .filter_map(|(shard, record)| Some((shard.index, record.runs.first()?)))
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

/// The problems of `all`, which was merged from `shards`. `unusable` says why other evidence was
/// left out.
pub fn judge(all: &Recorded, shards: &[(Shard, Recorded)], unusable: &[Error]) -> Vec<Problem> {
    let unusable = unusable.iter().map(|error| Problem::from_error(Code::Shard, error)).collect();
    let mut problems = [unusable, disagreements(shards), recorded::derive(all)].concat();
    // A shard may have problems that its recorded facts do not show.
    for (shard, record) in shards {
        let is_new = |problem: &&Problem| problems.iter().all(|known| known.code != problem.code);
        let new: Vec<_> = record.problems.iter().filter(is_new).cloned().collect();
        problems.extend(new.into_iter().map(|problem| problem.within(&format!("shard {shard}"))));
    }
    problems
}
