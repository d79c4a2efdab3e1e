//! Finds a run's artifacts, sealrun's and DVC's, and fetches what the store lacks of them.

use super::Artifacts;
use super::dvc::DvcExtras;
use super::tracked::Tracked;
use crate::request::Invocation;
use checkout::Audit;
use common::{Result, count};
use golden::{Remote, RemoteAccess, Store};
use model::facts::Preflight;

impl Artifacts {
    pub fn gather(
        invocation: &Invocation,
        audit: Option<&Audit>,
        facts: &mut Preflight,
    ) -> Result<Self> {
        let Invocation { context, policy, settings, .. } = invocation;
        let (store, mut all) = (context.store()?, Vec::new());
        for artifact in context.project().artifacts(&store)? {
            all.push(Tracked::new(artifact, *policy, audit, &store, settings.remote.is_some())?);
        }
        let mut artifacts = Self { store, all, supplied: None, dvc: DvcExtras::default() };
        if let Some(audit) = audit {
            artifacts.add_dvc_data(context, *policy, audit, facts);
        }
        Ok(artifacts)
    }

    /// Gets from the remote what the suite needs and the store lacks. Returns notices.
    pub fn fetch(&self, invocation: &Invocation) -> Result<Vec<String>> {
        let (Some(address), store) = (&invocation.settings.remote, &self.store) else {
            return Ok(Vec::new());
        };
        let needed =
            Vec::from_iter(self.all.iter().filter(|tracked| tracked.needs_fetching(store)));
        if needed.is_empty() {
            return Ok(Vec::new());
        }
        let remote =
            Remote::open(address, &invocation.context.project, RemoteAccess::Read, report::warn)?;
        let fetch = |Tracked { artifact, .. }: &Tracked| {
            let (name, entries) = (&artifact.name, &artifact.manifest.entries);
            report::say(&format!("sealrun: fetching `{name}` from {}", remote.address));
            let moved =
                remote.pull(store, name, entries, |size, sha256| store.has(size, sha256))?;
            let files = count(moved.files, "file");
            Ok(format!("fetched {files} of `{name}` from {}", remote.address))
        };
        needed.into_iter().map(fetch).collect()
    }

    /// Adds to `facts` each artifact that the suite cannot get as its manifest has it.
    pub fn check(&mut self, invocation: &Invocation, facts: &mut Preflight) {
        for tracked in &mut self.all {
            let will_come =
                invocation.settings.remote.is_some() && tracked.needs_fetching(&self.store);
            let mismatch =
                if will_come { None } else { tracked.mismatch(&invocation.context, &self.store) };
            let (name, matches) = (&tracked.artifact.name, mismatch.is_none());
            tracing::debug!(
                ?name,
                matches,
                from_store = tracked.wanted.len(),
                "checked an artifact"
            );
            if mismatch.is_some() {
                tracked.wanted.clear();
            }
            facts.golden_mismatches.extend(mismatch);
        }
        facts.golden = self.described(&invocation.context);
    }
}

impl Tracked {
    fn needs_fetching(&self, store: &Store) -> bool {
        let lacking = || store.lacks(&self.artifact.manifest.entries);
        !self.wanted.is_empty() && lacking().iter().any(|name| self.wanted.contains(*name))
    }
}
