//! What the stages of a run found out. Nothing here says whether it is a problem.
//!
//! Paths are text, as the record has them: relative to the checkout's root where they lie in it.

use super::comparison::Comparison;
use super::explanation::Explanation;
use super::locks::LockMismatch;
use super::setup::SetupFacts;
use super::ties::{Tie, TreeId};
use super::{
    Bisection, CheckoutState, Environment, Golden, Gpu, GpuProbe, ImageReference, Isolation,
    Mutant, Proof, Run, TestId,
};
use common::{Error, Sha256};

/// A fact that could not be established. It never counts as the good answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    pub reason: String,
    pub cure: Option<String>,
}

impl Unknown {
    pub fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), cure: None }
    }
}

impl From<Error> for Unknown {
    fn from(error: Error) -> Self {
        Self { reason: error.message, cure: error.cure }
    }
}

/// Everything that one command found out.
#[derive(Default)]
pub struct Facts {
    pub preflight: Preflight,
    /// None where there is no `setup.command`, or the command ended before it.
    pub setup: Option<SetupFacts>,
    pub attempts: Attempts,
    /// None where the checkout was not watched to the end.
    pub checkout_changes: Option<CheckoutChanges>,
}

/// What was settled before the first sandbox.
#[derive(Default)]
pub struct Preflight {
    pub image: Option<ImageReference>,
    /// The variables that could inject code or options.
    pub overrides: Vec<String>,
    /// None if an error came first.
    pub git: Option<Git>,
    pub commit: Option<String>,
    pub tree: Option<TreeId>,
    pub checkout: CheckoutState,
    /// A Python environment among the untracked files.
    pub untracked_environment: Option<String>,
    pub golden: Vec<Golden>,
    pub golden_mismatches: Vec<GoldenMismatch>,
    /// The variable which says that this is CI.
    pub ci_variable: Option<&'static str>,
    pub missing_secrets: Vec<String>,
    /// The entries of `host.share` that this host lacks.
    pub missing_shares: Vec<String>,
    /// Start-up code that no package installed, and that the suite would see.
    pub stray_startup_files: Vec<String>,
    /// Importable code from outside the checkout that cannot be hidden.
    pub outside_code: Vec<String>,
    /// Test settings in the folders above the checkout's copy, where they cannot be hidden.
    pub inherited_files: Vec<String>,
    pub lock_mismatches: Vec<LockMismatch>,
    /// Committed links into git's own folder, to content that nothing vouches for.
    pub unverified_links: Vec<String>,
    pub unknown: Vec<Unknown>,
    pub gpu: Gpu,
    /// What sealrun adds to the suite.
    pub injected: Vec<String>,
    pub notices: Vec<String>,
}

/// Whether the work tree could be compared with a commit.
pub enum Git {
    NoRepository,
    Unknown(Unknown),
    /// The results are in [`Preflight::commit`] and [`Preflight::checkout`].
    Audited,
}

/// An artifact that the suite cannot get as its manifest has it.
pub struct GoldenMismatch {
    pub name: String,
    pub path: String,
    /// The path as it must be typed in the current folder.
    pub typed_path: String,
    pub files: Vec<String>,
    pub kind: MismatchKind,
}

/// The cure for an artifact that is neither in the work tree nor in the store.
pub const HOW_TO_GET: &str = "where it is whole, run `sealrun golden push` to a remote, or `sealrun \
                              golden export FILE` for `sealrun golden import FILE` here; or point \
                              SEALRUN_STORE at a store that has it, or train it and run `sealrun \
                              golden add`";

pub enum MismatchKind {
    /// It is neither in the work tree nor in the store.
    Nowhere,
    /// Mutable files have changed, and the store lacks the manifest's.
    MutableFilesNotStored,
    Differs {
        /// Whether the store has the manifest's version.
        is_stored: bool,
    },
    /// It is DVC's, and differs from the hash in this file.
    DiffersFromDvc { declared_in: String },
}

/// The runs of the suite.
#[derive(Default)]
pub struct Attempts {
    /// Those on the code as it is.
    pub series: Vec<AttemptFacts>,
    /// Those on other code or tests. What their tests did is in `proofs` or `comparison`.
    pub patched: Vec<AttemptFacts>,
    pub proofs: Vec<Proof>,
    /// Present under `prove --auto`, once it is known what mutants there are.
    pub mutants: Option<Vec<Mutant>>,
    pub bisection: Option<Bisection>,
    pub explanation: Option<Explanation>,
    /// What was asked for and the suite's runner cannot do, such as "`bisect`".
    pub unsupported: Option<&'static str>,
    /// The signal that ended a search among many attempts.
    pub interrupted_by: Option<i32>,
    pub notices: Vec<String>,
    /// Present under `--base`.
    pub comparison: Option<Comparison>,
    /// The error that ended the command early, before or during the attempts.
    pub failure: Option<Failure>,
}

impl Attempts {
    pub fn runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.series.iter().filter_map(|attempt| attempt.run.as_ref())
    }
}

/// One sandbox's facts. An error leaves the later ones empty.
#[derive(Default)]
pub struct AttemptFacts {
    /// None if no sandbox started.
    pub isolation: Option<Isolation>,
    /// The names of the suite's variables.
    pub variables: Vec<String>,
    /// How many devices CUDA had in the sandbox, if it was asked.
    pub cuda_devices: Option<u32>,
    /// What the observer saw of the probe that asked.
    pub gpu_probe: Option<GpuProbe>,
    /// It has been redacted, so that it is judged as the record will have it.
    pub run: Option<Run>,
    /// The same before redaction, if that changed the id of a test or the path of a library.
    pub unredacted: Option<Run>,
    pub environment: Option<Environment>,
    pub lock_mismatches: Vec<LockMismatch>,
    pub golden_damage: Vec<GoldenDamage>,
    /// The name and the new version of each artifact that the suite rewrote.
    pub golden_rewrites: Vec<(String, Sha256)>,
    pub golden_repairs: Vec<GoldenRepair>,
    /// The files that were loaded from the checkout itself and not from its copy.
    pub originals_used: Vec<String>,
    /// Start-up code of an interpreter that the preflight did not know of.
    pub stray_startup_files: Vec<String>,
    /// Whether the kernel counted a packet that had no route.
    pub missed_the_network: bool,
    /// What keeps the evidence from standing for another commit. None if that was not watched.
    pub ties: Option<Vec<Tie>>,
    /// What could not be observed.
    pub unknown: Vec<Unknown>,
    /// What could not be kept, of the evidence or of the suite's files. No further run follows.
    pub not_kept: Vec<Unknown>,
    /// Whether files that the suite wrote are still in the scratch folder, which must then stay.
    pub is_scratch_needed: bool,
    pub notices: Vec<String>,
}

/// The changes that the suite made to its own view of an artifact.
pub struct GoldenDamage {
    pub name: String,
    pub is_dvc_data: bool,
    pub files: Vec<String>,
    pub tests: Vec<TestId>,
    /// Whether some of the tests may only have been running at the time.
    pub is_guess: bool,
}

/// The changes to a real artifact that could not be hidden, which sealrun then tried to undo.
pub struct GoldenRepair {
    pub name: String,
    pub files: Vec<String>,
    pub outcome: RepairOutcome,
}

pub enum RepairOutcome {
    Restored {
        /// The version that holds what the run left.
        rescued: Option<Sha256>,
    },
    Failed {
        cause: String,
        /// The version that holds the artifact as it was.
        original: Sha256,
    },
}

/// How the real checkout changed while the suite ran.
pub struct CheckoutChanges {
    pub paths: Vec<String>,
    pub has_head_moved: Result<bool, Unknown>,
}

/// An error that ended a command early.
#[derive(Debug)]
pub struct Failure {
    pub stage: Stage,
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    FindingImage,
    SupplyingGolden,
    FindingGpu,
    StartingSandbox,
    Other,
}

impl Stage {
    pub fn failed(self, error: Error) -> Failure {
        Failure { stage: self, error }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Stage::Other.failed(error)
    }
}
