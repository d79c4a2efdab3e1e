//! What a language checks of its installations, before a run and after it.

use std::path::{Path, PathBuf};

use crate::language::{ProjectView, SandboxView};
use crate::runners::Results;
use model::Run;
use model::facts::{AttemptFacts, Preflight, Unknown};
use model::locks::LockMismatch;
use model::plan::Abilities;

/// Holds the installations against the project's lock files, and looks for stray start-up code.
pub trait Checks {
    /// Adds to `facts` what can be told before the run. Returns what the sandbox is to hide.
    fn check_before(
        &mut self,
        project: &ProjectView,
        abilities: Abilities,
        facts: &mut Preflight,
    ) -> Vec<PathBuf>;

    /// Reads the lock files that count, and returns their paths. Call this before the check.
    fn read_locks(
        &mut self,
        project: &ProjectView,
        is_committed: &dyn Fn(&Path) -> bool,
        facts: &mut Preflight,
    ) -> Vec<PathBuf>;

    /// Adds to `run` and `facts` what the suite loaded, and how that differs from the lock files.
    fn check_after(
        &self,
        project: &ProjectView,
        sandbox: &SandboxView,
        results: &Results,
        run: &mut Run,
        facts: &mut AttemptFacts,
    );
}

/// What came of holding an ecosystem's packages against its lock files.
#[derive(Default)]
pub struct LockFindings {
    pub mismatches: Vec<LockMismatch>,
    pub unknown: Vec<Unknown>,
    pub notices: Vec<String>,
}
