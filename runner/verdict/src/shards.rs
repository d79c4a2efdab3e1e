//! Judges whether the shards of a suite make the whole of it.

use std::collections::{BTreeMap, BTreeSet};

use super::record::Record;
use super::recorded::Recorded;
use super::{Problem, recorded, series};
use common::{Error, count};
use model::expect::duplicates;
use model::{Code, Part, Shard};

const COLLECTED: &str = "tests that it collected";

/// Whether `parts` are each shard once, and all complete.
pub fn coverage(parts: &[Part]) -> Vec<Problem> {
    let Some(total) = parts.iter().map(|part| part.shard.total).max() else { return Vec::new() };
    let times = |index| parts.iter().filter(|part| part.shard == Shard { index, total }).count();
    // The limit keeps a forged total from making this count for ever.
    let indices = || 1..=total.min(10_000);
    let indices_of = |is_chosen: &dyn Fn(&Part) -> bool| -> Vec<u32> {
        parts.iter().filter(|part| is_chosen(part)).map(|part| part.shard.index).collect()
    };
    let mut problems = Vec::new();
    for (faulty, what) in [
        (indices().filter(|index| times(*index) == 0).collect(), "missing"),
        (indices().filter(|index| times(*index) > 1).collect(), "given more than once"),
        (indices_of(&|part| part.shard.total != total), "of another total"),
        (indices_of(&|part| !part.complete), "not complete"),
    ] {
        let list = faulty.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        let message = match faulty.len() {
            0 => continue,
            1 => format!("shard {list} of {total} is {what}"),
            _ => format!("shards {list} of {total} are {what}"),
        };
        let cure = "verify each shard once, and merge them again";
        problems.push(Problem::new(Code::Shard, message).cure(cure));
    }
    problems
}

/// What all shards must agree on.
fn shared_facts(record: &Record) -> [(&'static str, String); 7] {
    let terms = record.terms.as_ref().map(|terms| (&terms.project, &terms.digest));
    let golden: Vec<_> = record.golden.iter().map(|it| (&it.name, &it.digest)).collect();
    [
        ("commit", format!("{:?}", record.commit)),
        ("profile", format!("{:?}", (&record.profile, terms, record.gpu.mode))),
        ("golden artifacts", format!("{golden:?}")),
        ("command", format!("{:?}", (&record.command, &record.cwd))),
        ("image", format!("{:?}", record.image.as_ref().map(|image| &image.digest))),
        ("kind of run", format!("{:?}", (record.mode, record.series, record.runs.len()))),
        (COLLECTED, format!("{:?}", record.runs.first().map(|run| &run.divided))),
    ]
}

fn disagreements(shards: &[(Part, &Record)]) -> Vec<Problem> {
    let (Part { shard: first, .. }, first_record) = &shards[0];
    let expected = shared_facts(first_record);
    let mut problems = Vec::new();
    let mut tests_by_shard: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (Part { shard, .. }, record) in shards {
        // One that was refused has no run to differ in, and is reported as not complete.
        let Some(run) = record.runs.first() else { continue };
        tests_by_shard.insert(shard.index, run.tests.iter().map(|test| &test.id).collect());
        let differing = shared_facts(record).into_iter().filter(|fact| !expected.contains(fact));
        let what = differing.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        if !what.is_empty() {
            let message = format!("shard {shard} differs from shard {first} in the {what}");
            let mut problem = Problem::new(Code::Shard, message);
            if what == COLLECTED {
                problem = problem.cure(series::PIN_CHANGING_IDS);
            }
            problems.push(problem);
        }
    }
    let twice = duplicates(tests_by_shard.values().flatten().copied());
    // Other runners may give two tests one name, so there only a whole shard over again counts.
    let is_divided = first_record.runs.first().is_some_and(|run| !run.divided.is_empty());
    let mut seen = BTreeSet::new();
    let is_repeated = tests_by_shard.values().any(|ids| !ids.is_empty() && !seen.insert(ids));
    if !twice.is_empty() && (is_divided || is_repeated) {
        let message = format!("{} ran in more than one shard", count(twice.len(), "test"));
        let cure = "have the command choose its tests by SEALRUN_SHARD_INDEX";
        problems.push(Problem::new(Code::Shard, message).tests(twice).cure(cure));
    }
    problems
}

/// The problems of `all`, which was merged from `shards`. `unusable` says why other evidence was
/// left out.
pub fn judge(all: &Recorded, shards: &[(Part, &Record)], unusable: &[Error]) -> Vec<Problem> {
    let unusable = unusable.iter().map(|error| Problem::from_error(Code::Shard, error)).collect();
    let mut problems = [unusable, disagreements(shards), recorded::derive(all)].concat();
    // A shard may have problems that its recorded facts do not show.
    for (Part { shard, .. }, record) in shards {
        let is_new = |problem: &&Problem| problems.iter().all(|known| known.code != problem.code);
        let new: Vec<_> = record.problems.iter().filter(is_new).cloned().collect();
        problems.extend(new.into_iter().map(|problem| problem.within(&format!("shard {shard}"))));
    }
    problems
}
