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
pub fn blame(changes: &[ArtifactChange], damaged: impl Iterator<Item = SandboxPath>) -> Blame {
    let mut blame = Blame::default();
    for file in damaged.map(|file| path::text(file.as_inside())) {
        let mut suspects = Vec::from_iter(changes.iter().filter(|it| it.changed.contains(&file)));
        let is_certain =
            |change: &&ArtifactChange| !change.parallel || change.written.contains(&file);
        if suspects.iter().any(is_certain) {
            suspects.retain(is_certain);
        } else {
            blame.is_guess |= suspects.len() > 1;
            if suspects.iter().any(|change| change.spawned) {
                suspects.retain(|change| change.spawned);
            }
        }
        for change in suspects {
            blame.is_guess |= change.tests.len() > 1;
            blame.tests.extend(change.tests.iter().cloned());
        }
    }
    blame
}
