//! Works out which tests changed a golden artifact, from what each of the runner's processes noticed.

use std::collections::BTreeSet;

use serde::Deserialize;

use files::path;
use model::{SandboxPath, TestId};

/// One process saw `changed` change while it ran `tests`.
#[derive(Deserialize)]
pub struct ArtifactChange {
    tests: Vec<TestId>,
    changed: BTreeSet<String>,
    /// Parallel workers all see every change. These are the ones that this process made itself.
    written: BTreeSet<String>,
    /// Whether it started a process meanwhile.
    spawned: bool,
    parallel: bool,
}

#[derive(Default)]
pub struct Blame {
    pub tests: BTreeSet<TestId>,
    /// Whether some of them may only have been running at the time.
    pub is_guess: bool,
}

/// The tests behind the changes to the absolute paths `damaged`.
pub fn blame(
    artifact_changes: &[ArtifactChange],
    damaged: impl Iterator<Item = SandboxPath>,
) -> Blame {
    let mut blame = Blame::default();
    for file in damaged.map(|file| path::text(file.as_inside())) {
        let present: Vec<_> =
            artifact_changes.iter().filter(|change| change.changed.contains(&file)).collect();
        let among = |chosen: &dyn Fn(&ArtifactChange) -> bool| {
            Some(present.iter().copied().filter(|change| chosen(change)).collect::<Vec<_>>())
                .filter(|changes| !changes.is_empty())
        };
        let certain = among(&|change| !change.parallel || change.written.contains(&file));
        blame.is_guess |= certain.is_none() && present.len() > 1;
        for change in
            certain.or_else(|| among(&|change| change.spawned)).unwrap_or_else(|| present.clone())
        {
            blame.is_guess |= change.tests.len() > 1;
            blame.tests.extend(change.tests.iter().cloned());
        }
    }
    blame
}
