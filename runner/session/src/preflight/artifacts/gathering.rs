//! Finds a run's artifacts, sealrun's and DVC's, and fetches what the store lacks of them.

use std::collections::BTreeSet;

use super::Artifacts;
use super::tracked::Tracked;
use crate::request::Invocation;
use checkout::Audit;
use common::{Result, count};
use golden::{Remote, RemoteAccess, Store, dvc};
use model::facts::Preflight;
use model::policy::Policy;
use project::Context;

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
        if let Some(audit) = audit {
            add_dvc_data(context, *policy, audit, &mut all, facts);
        }
        Ok(Self { store, all, supplied: None })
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

fn add_dvc_data(
    context: &Context,
    policy: Policy,
    audit: &Audit,
    all: &mut Vec<Tracked>,
    facts: &mut Preflight,
) {
    let root = &context.checkout.root;
    let own = Vec::from_iter(all.iter().map(|tracked| tracked.artifact.location.clone()));
    let (mut seen, mut absent) = (BTreeSet::new(), Vec::new());
    let mut add = |output: dvc::DvcOutput| {
        let (place, name) = (&output.location, context.name(&output.location));
        let is_taken = own.iter().any(|other| other.starts_with(place) || place.starts_with(other));
        // With `cache: false`, git has the file.
        if is_taken
            || audit.committed.contains(place)
            || audit.committed.below(place).next().is_some()
            || !seen.insert(place.clone())
        {
            return Ok(());
        }
        match output.artifact(&name, root)? {
            Some((artifact, condition, is_right)) => all.push(Tracked {
                matches_dvc: Some(is_right),
                ..Tracked::as_found(artifact, condition)
            }),
            None => absent.push(name),
        }
        Result::Ok(())
    };
    for file in audit.committed.named(dvc::is_declaration).filter(|file| file.is_file()) {
        let outputs = match dvc::outputs(&file, root) {
            Err(_) if dvc::is_ignored(&file, root) => continue,
            Err(error) if policy.refuses_golden_mismatch => {
                facts.unknown.push(error.into());
                continue;
            }
            outputs => outputs,
        };
        // Data that cannot be checked stays hidden under `verify`, like any other ignored file.
        if let Err(error) = outputs.and_then(|all| all.into_iter().try_for_each(&mut add)) {
            facts
                .notices
                .push(format!("DVC's data could not be checked, so `verify` hides it: {error}"));
        }
    }
    if let Some(first) = absent.first() {
        let outputs = count(absent.len(), "output");
        facts.notices.push(format!(
            "the work tree lacks {outputs} of DVC's, such as {first}; `dvc pull` fetches them"
        ));
    }
}
