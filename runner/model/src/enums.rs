//! The values that the record, the flags and the messages all spell in the same way.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have one spelling in records, flags and messages.
macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$inner])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

spelled!(Mode { Run, Verify, Prove, Audit, Bisect, Explain });
spelled!(Series { Once, Twice, Repeat });
spelled!(TiedCommand { Suite, Setup });
spelled!(TieCause {
    /// It opened a file of one of git's object stores.
    GitObjects,
    GitObjectsUnobserved,
    /// It opened git's index, which lists the files that `checkout.omit` hides.
    GitIndex,
    /// It used a product or an installed copy, which sealrun held against an omitted source.
    OmittedFile,
    OmittedFilesUnobserved,
});
spelled!(Code {
    Override,
    Untracked,
    Dirty,
    CheckoutChanged,
    StrayStartupCode,
    OriginalUsed,
    ModifiedPackage,
    LockMismatch,
    StaleBuild,
    UnknownOrigin,
    SetupFailed,
    Plugin,
    MissingSecret,
    LiveInCi,
    NoReport,
    NoTests,
    TestsFailed,
    UnexpectedSkip,
    HollowTest,
    TestSet,
    Property,
    Library,
    Coverage,
    Unread,
    Weakened,
    CaptureDisturbed,
    CollectionError,
    GoldenMismatch,
    GoldenDamaged,
    NotIdempotent,
    Flaky,
    Gpu,
    Shard,
    Patch,
    Survived,
    Unreached,
    NotProven,
    NoAnswer,
    Unsupported,
    Image,
    OutOfMemory,
    ProcessLimit,
    Timeout,
    Interrupted,
});
spelled!(
    /// Ordered from the most isolation to the least.
    #[derive(Default)]
    Level { Full, #[default] SharedProc, Guarded }
);
spelled!(Engine { Native, Youki });
spelled!(Workspace { Overlay, Copy });
spelled!(
    #[derive(Default)]
    Capture {
        Perf,
        Seccomp,
        #[default]
        Sample
    }
);
spelled!(
    #[derive(Default)]
    GpuMode {
        #[default]
        None,
        Stub,
        Real
    }
);
spelled!(
    /// Ordered from no evidence to the best. `reported` rests on the suite's `device` property.
    GpuUse { None, Reported, Context }
);
spelled!(
    /// Whether a process of the suite made a CUDA context. It is `unobservable` on a host that gives
    /// no sign of one, and `unknown` if events were lost, or if the probe did not try that sign.
    CudaContext { Seen, NotSeen, Unknown, Unobservable }
);
spelled!(
    /// What became of a patch. Only the first counts in its suite's favour.
    PatchOutcome { Caught, Survived, Hang, Broken, NotApplied, NotRun }
);
spelled!(
    /// Ordered from the surest to the most doubtful.
    HollowKind {
        SwallowedFailure,
        EmptyHelper,
        NeverAwaited,
        NoAssertionRan,
        ConstantAssertions,
        OnlyOwnCode,
        DeadAssertion,
        Unobserved,
        SelfComparison,
        AssertionNotRun,
        OnlyMocks,
        NoAssertion,
        NoProjectCode,
    }
);
spelled!(Strength { Strong, Advisory });
spelled!(
    /// In the order in which they are tried.
    MutantKind { Body, Boundary, Condition, Arithmetic, Return }
);
spelled!(
    /// With a `broken` mutant the command failed before any test ran, which proves nothing.
    MutantOutcome { Caught, Hang, Survived, Unreached, Excused, NotRun, Broken }
);
spelled!(NeedKind { Variable, Secret, Override, Path, IgnoredPath, Network, Port, Gpu });
spelled!(BisectKind { Polluted, Needs, FailsAlone, Flaky, Passes, Unfinished });
spelled!(
    /// `Refused` is by sealrun's proxy. An `Unreachable` place is allowed, and did not answer.
    ContactOutcome { Reached, Refused, Unreachable }
);
spelled!(
    /// Where a file that the suite used came from. `system` also stands for toolchains and their
    /// caches, an environment's scaffolding, and the files of git and of sealrun.
    Origin { Commit, Golden, Package, System, ContentAddressed, Setup, Kept, Shared, Run, Unknown }
);
spelled!(
    /// How a file fails what its origin holds it to.
    Flaw { Pointer, HashInName, Bytecode, StaleCopy, StaleProduct, Snapshot, Unaccounted }
);
spelled!(ChangeKind { Added, Modified, Deleted });
spelled!(
    /// Ordered from best to worst, so that a test's outcome is the worst of its phases.
    Outcome { Passed, Xfailed, Skipped, Failed, Error }
);

impl Outcome {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }

    pub fn is_skip(self) -> bool {
        matches!(self, Self::Skipped | Self::Xfailed)
    }
}
