//! For `doctor`, finds out whether the store or the remote could supply what the work tree lacks.

use super::Artifacts;
use super::tracked::Tracked;
use crate::request::Invocation;
use common::{Error, Result};
use files::disk;
use golden::{Remote, RemoteAccess};
use model::diagnosis::{Diagnosis, GoldenState, GoldenStatus, Subject};
use model::facts::{MismatchKind, Preflight};

impl Artifacts {
    /// A run finds that out by trying. What it would then refuse for goes into `facts`.
    pub fn diagnose(
        &self,
        invocation: &Invocation,
        facts: &mut Preflight,
        diagnosis: &mut Diagnosis,
    ) {
        for tracked in self.stored() {
            let (name, entries) = (&tracked.artifact.name, &tracked.artifact.manifest.entries);
            let is_refused = facts.golden_mismatches.iter().any(|mismatch| mismatch.name == *name);
            let mut wanted = entries.files().filter(|(file, ..)| tracked.wanted.contains(*file));
            let lacking =
                if tracked.is_absent { GoldenState::Missing } else { GoldenState::Differs };
            let state = if is_refused {
                lacking
            } else if wanted.all(|(.., sha256)| self.store.is_intact(sha256)) {
                let is_supplied = tracked.is_absent || tracked.instead_of.is_some();
                if is_supplied { GoldenState::InStore } else { GoldenState::Present }
            } else if is_in_remote(invocation, tracked).unwrap_or_else(|error| {
                diagnosis.lacks(Subject::Golden, &error, None);
                false
            }) {
                GoldenState::InRemote
            } else {
                let mismatch =
                    tracked.mismatch_of(&invocation.context, MismatchKind::Nowhere, Vec::new());
                facts.golden_mismatches.push(mismatch);
                lacking
            };
            let path = invocation.context.name(&tracked.artifact.location);
            diagnosis.golden.push(GoldenStatus { name: name.clone(), path, state });
        }
        if !diagnosis.golden.is_empty()
            && let Some(why) = disk::will_vanish(&self.store.root)
        {
            let error = Error::host(format!("the store {} {why}", self.store.root.display()))
                .cure("point SEALRUN_STORE at a disk that lasts, such as a mounted Drive");
            diagnosis.lacks(Subject::Golden, &error, None);
        }
    }
}

fn is_in_remote(invocation: &Invocation, Tracked { artifact, .. }: &Tracked) -> Result<bool> {
    let Some(address) = &invocation.settings.remote else { return Ok(false) };
    Remote::open(address, &invocation.context.project, RemoteAccess::Read, report::warn)?
        .has_version(&artifact.name, &artifact.manifest.entries)
}
