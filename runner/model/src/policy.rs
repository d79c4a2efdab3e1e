//! What each mode shows, refuses and requires.
//!
//! This is the only place that tells `run`, `verify` and the other modes apart. The layers below the
//! commands ask the policy, and never the mode.

use super::Mode;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Whether the suite sees the files that git ignores, and mutable golden files as they are now.
    pub shows_ignored_files: bool,
    /// Whether it sees code from beyond the checkout and its environment: editable installs, the
    /// user's site folder and `PYTHONPATH`.
    pub shows_outside_code: bool,
    /// Whether it gets the caches that earlier runs wrote. Otherwise it gets only the bytecode that
    /// sealrun compiled itself.
    pub shows_earlier_caches: bool,
    /// Whether what the suite wrote, in the checkout and outside it, is held until the user takes
    /// or discards it. Otherwise its writes to the checkout go with the run's evidence.
    pub holds_writes: bool,

    /// Whether the work tree must be the commit, before the run and all through it.
    pub refuses_uncommitted_changes: bool,
    /// Otherwise an override variable is dropped, unless it is asked for by name.
    pub refuses_overrides: bool,
    pub refuses_golden_mismatch: bool,
    pub refuses_stray_startup_code: bool,

    /// Whether there must be a whole test report, in which some test ran.
    pub requires_report: bool,
    /// Whether `[expect]`, the plugin list and the use of the GPU are judged.
    pub requires_expectations: bool,
    /// Whether loaded files are compared with what their packages installed.
    pub requires_unmodified_packages: bool,

    /// Whether the tests are audited even without `expect.hollow`.
    pub requires_audit: bool,
    /// False where failing tests are what the command is about.
    pub requires_passing_tests: bool,
    /// False where a command that fails or hangs before any test is such a subject too.
    pub requires_working_command: bool,

    pub success: Success,
}

/// What exit status 0 means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Success {
    /// The command's own status was 0.
    CommandSucceeded,
    NoProblems,
    /// There are no problems, and the record says so with `complete`.
    Complete,
}

impl Policy {
    pub fn of(mode: Mode) -> Self {
        let run = Self {
            shows_ignored_files: true,
            shows_outside_code: true,
            shows_earlier_caches: false,
            holds_writes: false,
            refuses_uncommitted_changes: false,
            refuses_overrides: false,
            refuses_golden_mismatch: false,
            refuses_stray_startup_code: false,
            requires_report: false,
            requires_expectations: false,
            requires_unmodified_packages: false,
            requires_audit: false,
            requires_passing_tests: true,
            requires_working_command: true,
            success: Success::CommandSucceeded,
        };
        match mode {
            Mode::Run => Self { shows_earlier_caches: true, holds_writes: true, ..run },
            Mode::Prove => Self { requires_report: true, success: Success::NoProblems, ..run },
            Mode::Audit => Self { requires_audit: true, ..Self::of(Mode::Prove) },
            Mode::Bisect => {
                Self { requires_passing_tests: false, success: Success::NoProblems, ..run }
            }
            Mode::Explain => {
                Self { requires_working_command: false, ..Self::of(Mode::Bisect) }.as_verify_shows()
            }
            Mode::Verify => Self {
                shows_ignored_files: false,
                shows_outside_code: false,
                refuses_uncommitted_changes: true,
                refuses_overrides: true,
                refuses_golden_mismatch: true,
                refuses_stray_startup_code: true,
                requires_report: true,
                requires_expectations: true,
                requires_unmodified_packages: true,
                success: Success::Complete,
                ..run
            },
        }
    }

    /// The same, with all hidden that `verify` would hide once the work in progress is committed.
    pub fn as_verify_shows(self) -> Self {
        Self {
            shows_ignored_files: false,
            shows_outside_code: false,
            shows_earlier_caches: false,
            ..self
        }
    }
}
