//! Which part of the suite `--shard` means.

use std::ffi::OsStr;

use common::{Error, Result};
use files::path;
use model::Shard;
use model::plan::Variables;

const MOST_SHARDS: u32 = 10_000;

#[derive(Clone, Copy)]
pub enum ShardChoice {
    Given(Shard),
    /// The scheduler's variables say which shard this is. The total may be given instead.
    Auto(Option<u32>),
}

pub fn parse(text: &str) -> Result<ShardChoice, &'static str> {
    let number = |text: &str| text.parse().ok().filter(|number| (1..=MOST_SHARDS).contains(number));
    let choice = match text.split_once('/') {
        None if text == "auto" => Some(ShardChoice::Auto(None)),
        None => None,
        Some(("auto", total)) => number(total).map(|total| ShardChoice::Auto(Some(total))),
        Some((index, total)) => {
            let pair = number(index).zip(number(total)).filter(|(index, total)| index <= total);
            pair.map(|(index, total)| ShardChoice::Given(Shard { index, total }))
        }
    };
    choice.ok_or("give I/N, counted from 1, or `auto`, or `auto/N`")
}

/// Each scheduler's variable for the index, the first index, and its variable for the total.
const SCHEDULERS: [(&str, u32, &str); 4] = [
    ("SLURM_ARRAY_TASK_ID", 0, "SLURM_ARRAY_TASK_COUNT"),
    // Kubernetes has no variable for the total.
    ("JOB_COMPLETION_INDEX", 0, "SEALRUN_SHARD_TOTAL"),
    ("CI_NODE_INDEX", 1, "CI_NODE_TOTAL"),
    ("BUILDKITE_PARALLEL_JOB", 0, "BUILDKITE_PARALLEL_JOB_COUNT"),
];

fn unclear<T>(why: String) -> Result<T> {
    Err(Error::usage(format!("`--shard auto` cannot tell which shard this is: {why}")).cure(
        "give `--shard I/N`, counted from 1, or `--shard auto/N` where only the total is missing",
    ))
}

impl ShardChoice {
    pub fn resolve(self, caller: &Variables) -> Result<Shard> {
        let given = match self {
            Self::Given(shard) => return Ok(shard),
            Self::Auto(total) => total,
        };
        let text = |name: &str| {
            caller.get(OsStr::new(name)).map(path::text).filter(|value| !value.is_empty())
        };
        let number = |name: &str| match text(name).map(|value| value.parse::<u32>()) {
            Some(Ok(number)) => Ok(number),
            Some(Err(_)) => unclear(format!("{name} is not a number")),
            None => unclear(format!("{name} is not set")),
        };
        let found: Vec<_> =
            SCHEDULERS.into_iter().filter(|(name, ..)| text(name).is_some()).collect();
        let (name, mut first, total_name) = match found[..] {
            [only] => only,
            [] => return unclear("this is no job array, indexed job or parallel job".into()),
            [(a, ..), (b, ..), ..] => return unclear(format!("both {a} and {b} are set")),
        };
        let total = match given {
            Some(given) if text(total_name).is_none() => given,
            _ => number(total_name)?,
        };
        if let Some(given) = given.filter(|given| *given != total) {
            return unclear(format!("{total_name} is {total}, and not {given}"));
        }
        let mut step = 1;
        if name.starts_with("SLURM") {
            let last = number("SLURM_ARRAY_TASK_MAX")?;
            first = number("SLURM_ARRAY_TASK_MIN")?;
            step = number("SLURM_ARRAY_TASK_STEP")?.max(1);
            // A list such as 1,3,7 reports a step of 1, so a task cannot know its place in it.
            let [first, last, step, total] = [first, last, step, total].map(u64::from);
            if last + step != first + total * step {
                return unclear("the array's indices are not an even range".into());
            }
        }
        match number(name)?.checked_sub(first) {
            Some(offset) if offset % step == 0 && offset / step < total && total <= MOST_SHARDS => {
                Ok(Shard { index: offset / step + 1, total })
            }
            _ => unclear(format!("{name} is not one of {total} counted from {first}")),
        }
    }
}

pub fn add_variables(env: &mut Variables, Shard { index, total }: Shard) {
    env.insert("SEALRUN_SHARD_INDEX".into(), index.to_string().into());
    env.insert("SEALRUN_SHARD_TOTAL".into(), total.to_string().into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::random_input::{for_each_seed, mangled};

    #[test]
    fn whatever_parses_is_a_shard_that_exists() {
        for_each_seed(|random| {
            let (index, total) = (random.u32(..12), random.u32(..12));
            let text = format!("{index}/{total}");
            assert_eq!(parse(&text).is_ok(), (1..=total).contains(&index));
            let text = mangled(random, text.as_bytes());
            if let Ok(ShardChoice::Given(shard)) = parse(&String::from_utf8_lossy(&text)) {
                assert!(
                    1 <= shard.index && shard.index <= shard.total && shard.total <= MOST_SHARDS
                );
            }
        });
    }
}
