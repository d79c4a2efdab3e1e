//! Whether a record is the evidence that `gate` asks for.

use std::time::{Duration, SystemTime};

use crate::carrying::{CommitContent, CommitLikeness};
use common::digest::short;
use model::comparison::Base;
use model::policy::{Policy, Success};
use model::{GpuMode, GpuUse, Level, Terms};
use verdict::base::was_cut_short;
use verdict::record::Record;

/// How far ahead another machine's clock may be.
const SKEW: Duration = Duration::from_secs(3600);

/// Only a release that did not look for a context calls such a run complete.
pub const NO_GPU_USE: &str = "it shows neither a CUDA context nor a required `device` property, so \
                              it does not count as a run on a real GPU";

pub fn lacks_gpu_use(record: &Record) -> bool {
    let is_whole = record.complete && record.shard.is_none();
    is_whole && record.gpu.mode == GpuMode::Real && record.gpu_use() == GpuUse::None
}

/// Why `record` is not that of a whole, complete `verify` of its profile, if it is not.
pub fn general_objection(record: &Record) -> Option<String> {
    let departures = record.terms.as_ref().map_or(&[][..], |terms| &terms.departures);
    Some(if Policy::of(record.mode).success != Success::Complete {
        format!("it was made by `{}`", record.mode)
    } else if record.shard.is_some() {
        "it is one shard; `sealrun merge` joins them".into()
    } else if !record.complete {
        let codes = Vec::from_iter(record.problems.iter().map(|it| it.code.to_string()));
        let open = record.weakened.iter().filter(|finding| !finding.accepted);
        let lines: String = open.map(|it| format!("\n  {}  {}", it.id, it.message)).collect();
        format!("it is not complete ({}){lines}", codes.join(", "))
    } else if !departures.is_empty() {
        format!("it was made with {}", departures.join(", "))
    } else {
        return None;
    })
}

pub struct WantedEvidence {
    pub head: CommitContent,
    /// Whether no other commit may stand for `head`, or for `base`.
    pub is_exact: bool,
    pub profile: String,
    pub terms: Terms,
    pub isolation: Level,
    /// The commit that the run must have been compared with.
    pub base: Option<CommitContent>,
    /// Whether the tests differ from that commit's.
    pub needs_old_tests: bool,
    pub max_age: Option<Duration>,
    pub now: SystemTime,
}

impl WantedEvidence {
    /// Whether what `record` says of one of these commits also holds for the other.
    fn are_alike(&self, a: &CommitContent, b: &CommitContent, record: &Record) -> bool {
        a.likeness(b).is_some_and(|likeness| self.obstacle(likeness, record).is_none())
    }

    fn obstacle(&self, likeness: CommitLikeness, record: &Record) -> Option<String> {
        if self.is_exact && likeness != CommitLikeness::SameCommit {
            return Some("`--exact` asks for this very commit".into());
        }
        likeness.obstacle(record)
    }

    fn objection_to_commit(&self, record: &Record) -> Option<String> {
        let tested = CommitContent::tested_by(record);
        let of_commit = format!("it is of commit {}", short(&tested.commit));
        match tested.likeness(&self.head) {
            Some(likeness) => {
                let obstacle = self.obstacle(likeness, record)?;
                Some(format!("{of_commit}, {}, but {obstacle}", likeness.clause()))
            }
            None if tested.tree.is_none() && record.commit.is_some() => {
                Some(format!("{of_commit}, and the sealrun that made it did not record the tree"))
            }
            None => Some(of_commit),
        }
    }

    /// Whether `record` must have been compared with the base. After a merge the commit is its own
    /// base, and nothing can have changed.
    pub fn needs_base(&self, record: &Record) -> bool {
        let is_head = |base| !self.needs_old_tests && self.are_alike(base, &self.head, record);
        self.base.as_ref().is_some_and(|base| !is_head(base))
    }

    fn was_compared_with_base(&self, record: &Record) -> bool {
        let has_tests =
            |base: &Base| base.tests_ran || base.only_adds_tests || !self.needs_old_tests;
        let bases = CommitContent::base_of(record).zip(self.base.as_ref());
        record.base.as_ref().is_some_and(has_tests)
            && bases.is_some_and(|(theirs, own)| self.are_alike(&theirs, own, record))
    }

    /// The first reason why `record` will not do.
    pub fn objection(&self, record: &Record) -> Option<String> {
        let Some(terms) = &record.terms else {
            return Some("the sealrun that made it did not record how the profile resolved".into());
        };
        let is_weaker = record.isolation.level.is_none_or(|level| level > self.isolation);
        let is_real = record.gpu.mode == GpuMode::Real && !record.used_the_stub();
        let mutants = record.base.as_ref().and_then(|base| base.mutants.as_ref());
        let was_cut_short =
            mutants.zip(record.runs.first()).is_some_and(|(it, run)| was_cut_short(it, run));
        let needs_gpu = self.terms.gpu == GpuMode::Real;
        Some(if let Some(objection) = self.objection_to_commit(record) {
            objection
        } else if terms.project != self.terms.project {
            format!("it is of the project in {}", terms.project)
        } else if needs_gpu && !is_real && record.complete {
            "it was not made on a real GPU".into()
        } else if needs_gpu && lacks_gpu_use(record) {
            NO_GPU_USE.into()
        } else if record.profile != self.profile {
            format!("it is of profile {}", record.profile)
        } else if let Some(objection) = general_objection(record) {
            objection
        } else if terms.digest != self.terms.digest {
            "its profile resolved otherwise than it does here".into()
        } else if self.needs_base(record) && !self.was_compared_with_base(record) {
            let why = if self.needs_old_tests {
                "the tests have changed"
            } else {
                "a property has `worse_by`"
            };
            format!("{why}, and it was not made with this `--base`")
        } else if self.needs_base(record) && was_cut_short {
            "it was made with a `--budget` below the usual one, which ran out".into()
        } else if is_weaker {
            format!("its isolation was less than `{}`", self.isolation)
        } else {
            return self.objection_to_age(record);
        })
    }

    fn objection_to_age(&self, record: &Record) -> Option<String> {
        let (most, started) = (self.max_age?, &record.started);
        match record.started_at().filter(|time| *time <= self.now + SKEW) {
            Some(time) if self.now.duration_since(time).unwrap_or_default() <= most => None,
            Some(_) => {
                Some(format!("it is from {started}, over {} ago", humantime::format_duration(most)))
            }
            None => Some(format!("it is dated {started}, so a clock is wrong")),
        }
    }
}
