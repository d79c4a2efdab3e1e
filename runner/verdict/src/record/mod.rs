//! `record.json`: the facts of a run, and the problems found in them.
//!
//! Field names and values are a contract. Add to them; never rename or remove one. A field that
//! an earlier release did not write needs `serde(default)`.

mod assembly;
mod merge;
mod redaction;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::recorded::Recorded;
use crate::{Problem, Rules};
use common::Sha256;
use model::comparison::{Base, Finding};
use model::explanation::Explanation;
use model::policy::Policy;
use model::setup::SetupRun;
use model::ties::{Tie, TreeId};
use model::{
    Bisection, CheckoutState, Code, Environment, Golden, Gpu, GpuMode, GpuUse, Hollow,
    ImageReference, Isolation, Mode, Mutant, OtherHost, Part, PassRate, Proof, Run, RunId,
    RunnerWording, Series, Shard, Terms,
};

pub use self::assembly::Heading;
pub use self::merge::merge;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub schema: u32,
    /// The version of sealrun that wrote this.
    pub sealrun: String,
    pub id: RunId,
    pub mode: Mode,
    pub complete: bool,
    pub started: String,
    pub commit: Option<String>,
    /// The id of that commit's tree, under `verify`. Other commands test the work tree as it is.
    #[serde(default)]
    pub tree: Option<String>,
    /// A digest of that tree without the files that `checkout.omit` names, where that key is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree_without_omitted: Option<Sha256>,
    /// What keeps this evidence from standing for another commit. Null where that was not watched.
    #[serde(default)]
    pub ties: Option<Vec<Tie>>,
    pub profile: String,
    pub command: Vec<String>,
    pub cwd: String,
    /// Present where the run was made with `--on`. In a merged record it is the first shard's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<OtherHost>,
    /// How the profile resolved, and what flags changed about it.
    #[serde(default)]
    pub terms: Option<Terms>,
    pub problems: Vec<Problem>,
    pub notices: Vec<String>,
    pub hints: Vec<String>,
    pub isolation: Isolation,
    /// Null where the suite ran on the host's system folders.
    #[serde(default)]
    pub image: Option<ImageReference>,
    pub gpu: Gpu,
    pub checkout: CheckoutState,
    pub golden: Vec<Golden>,
    /// What built the project. In a merged record it is the first shard's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<SetupRun>,
    /// What the environment said before the run. Each run has what was really `loaded`.
    #[serde(default)]
    pub environment: Option<Environment>,
    /// The names of the variables that the suite was given.
    pub variables: Vec<String>,
    /// What sealrun itself added to the suite.
    pub injected: Vec<String>,
    /// How the runs after the first were made.
    pub series: Series,
    pub runs: Vec<Run>,
    /// Under `--repeat`, how often each test passed.
    pub pass_rates: Vec<PassRate>,
    /// Present where this is only a part of the suite.
    #[serde(default)]
    pub shard: Option<Shard>,
    /// The shards that `merge` made this from.
    #[serde(default)]
    pub merged: Vec<Part>,
    /// What `prove` found. `runs` then holds its baseline.
    #[serde(default)]
    pub proofs: Vec<Proof>,
    /// What `--base` compared the commit with.
    #[serde(default)]
    pub base: Option<Base>,
    /// The ways in which the commit lets more through than that base.
    #[serde(default)]
    pub weakened: Vec<Finding>,
    /// What the audit found.
    #[serde(default)]
    pub hollow: Vec<Hollow>,
    /// What `prove --auto` found. `runs` then holds its baseline.
    #[serde(default)]
    pub mutants: Option<Vec<Mutant>>,
    /// What `bisect` found. `runs` then holds the suite in its own order.
    #[serde(default)]
    pub bisect: Option<Bisection>,
    /// What `explain` found. `runs` then holds the suite as it ran sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
}

impl Record {
    /// What the verdict needs, to be derived again.
    pub fn recorded(&self, runner: &'static RunnerWording) -> Recorded<'_> {
        let rules = Rules {
            policy: Policy::of(self.mode),
            terms: self.terms.as_ref(),
            unredacted: None,
            series: self.series,
            is_shard: self.shard.is_some(),
            predates_gpu_use: self.gpu.usage.is_none(),
            limits: self.isolation.limits,
            // These two can only refuse a run, and a refused run has no facts to judge again.
            is_live: false,
            allows_ci: true,
            runner,
        };
        Recorded { rules, record: self }
    }

    /// The record as it would be if `verify` had been given these `ids` too.
    pub fn with_accepted(mut self, ids: &[String]) -> Self {
        let had_only_findings = !self.problems.is_empty()
            && self.problems.iter().all(|problem| problem.code == Code::Weakened);
        crate::base::mark_accepted(&mut self.weakened, ids);
        if had_only_findings && !self.weakened.is_empty() {
            self.problems = Vec::from_iter(crate::base::problem(&self.weakened));
            self.complete = self.problems.is_empty();
        }
        self
    }

    pub fn tree_id(&self) -> Option<TreeId> {
        TreeId::recorded(self.tree.as_ref(), self.tree_without_omitted.as_ref())
    }

    pub fn started_at(&self) -> Option<std::time::SystemTime> {
        humantime::parse_rfc3339(&self.started).ok()
    }

    /// What the runs show of the use of a real GPU, also in a record from before `gpu.use`.
    pub fn gpu_use(&self) -> GpuUse {
        let usage = |run| crate::gpu::use_in(self.terms.as_ref(), &self.gpu, run);
        self.runs.iter().map(usage).min().unwrap_or(GpuUse::None)
    }

    /// Whether the stub GPU had a part in this, by the profile or in any other way.
    pub fn used_the_stub(&self) -> bool {
        self.gpu.mode == GpuMode::Stub
            || self.runs.iter().flat_map(|run| &run.libraries).any(|library| library.stub)
    }
}
