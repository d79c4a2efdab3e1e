//! Builds the project with `setup.command`, in a sandbox in which no test runs. What the command
//! wrote becomes a layer under the suite, and is kept for as long as all that it depends on is the same.

mod building;
mod dependencies;
mod kept;
mod key;
mod products;
mod relocation;
mod signature;
mod usage;
mod view;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::building::{Builder, Ended};
use self::dependencies::{BuildInputs, FinishedBuild};
use self::kept::KeptSetups;
use self::key::SetupKey;
use self::usage::Usage;
use self::view::SetupView;
use crate::preflight::Inputs;
use crate::request::SetupRequest;
use checkout::Variant;
use common::shell_word;
use files::cache::{CacheVersion, TREE};
use files::{OrCannot, path};
use model::Isolation;
use model::facts::{Failure, Preflight};
use model::plan::Plan;
use model::setup::{BuiltFiles, SetupFacts, SetupRun};

/// A build of the project as it is.
pub struct Build {
    pub files: Arc<BuiltFiles>,
    /// The files and folders that it depends on, sorted. Most runs never look one up.
    dependencies: Vec<PathBuf>,
    pub run: SetupRun,
    /// It keeps other runs from removing the files.
    _version: Option<CacheVersion>,
}

/// What the hints need to know of a build that failed.
pub struct FailedBuild {
    pub plan: Plan,
    pub hidden: BTreeSet<PathBuf>,
    pub isolation: Isolation,
    pub missed_the_network: bool,
}

pub enum SetupOutcome {
    Built(Box<Build>),
    Failed(Box<FailedBuild>),
}

/// Finds the kept build, or else makes one.
pub fn provide(
    inputs: &Inputs,
    request: &SetupRequest,
    preflight: &mut Preflight,
) -> Result<(SetupFacts, SetupOutcome), Failure> {
    let _span = tracing::debug_span!("setup").entered();
    let invocation = inputs.invocation;
    // Where the checkout's copy has a path of its own, the suite must have it at the same one.
    let slot = inputs.slot_folder(1);
    let key = SetupKey::of(inputs, request, preflight);
    let kept = KeptSetups::of(inputs, &slot);
    let reason = match kept.find(&key) {
        Ok(build) => {
            let facts = SetupFacts { run: build.run.clone(), golden_repairs: Vec::new() };
            return Ok((facts, SetupOutcome::Built(Box::new(build))));
        }
        Err(reason) => reason.map_or(String::new(), |reason| format!(" again, because {reason}")),
    };
    let mut words = Vec::from_iter(request.command.iter().map(path::text));
    invocation.redactor.words(&mut words);
    let words = Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ");
    report::say(&format!("sealrun: setting up{reason}: {words}"));

    let view = SetupView::of(inputs)?;
    let plan = inputs.setup_plan(request, &slot, &view.hidden);
    let folder = invocation.folder.scratch().join("setup");
    let builder = Builder {
        inputs,
        plan: &plan,
        slot: &slot,
        folder: &folder,
        evidence: &invocation.folder.evidence(),
        is_quiet: false,
    };
    let mut usage = Usage::begin();
    let Ended { facts, products, isolation, missed_the_network, notices } =
        builder.run(Some(&mut usage))?;
    let has_failed = verdict::setup::has_failed(&invocation.rules(), &facts);
    let Some(products) = products.filter(|_| !has_failed) else {
        // Otherwise the suite's own sandbox gives them.
        preflight.notices.extend(notices);
        let failed = FailedBuild { plan, hidden: view.hidden, isolation, missed_the_network };
        return Ok((facts, SetupOutcome::Failed(Box::new(failed))));
    };
    let finished =
        FinishedBuild { inputs, plan: &plan, view: &view, usage: &usage, products: &products };
    let BuildInputs { paths, signatures } = finished.dependencies(preflight);
    let (files, version) = kept
        .keep(&folder, key, &facts.run, products, signatures)
        .cannot("keep what `setup.command` built")?;
    let run = facts.run.clone();
    let build = Build {
        files: Arc::new(files),
        dependencies: Vec::from_iter(paths),
        run,
        _version: version,
    };
    Ok((facts, SetupOutcome::Built(Box::new(build))))
}

/// A build of patched code, for one attempt.
pub struct PatchedBuild<'a> {
    pub slot: &'a Path,
    /// A free path for the files.
    pub folder: &'a Path,
    pub evidence: &'a Path,
    pub is_quiet: bool,
}

impl Build {
    /// Whether a build of the patched code could come out otherwise.
    pub fn is_affected_by(&self, root: &Path, variant: &Variant) -> bool {
        let is_dependency =
            |path: &Path| self.dependencies.binary_search_by(|it| it.as_path().cmp(path)).is_ok();
        variant.changed.iter().any(|name| {
            let host = root.join(name);
            files::present(&host) != files::present(&variant.folder.join(name))
                || host.ancestors().any(is_dependency)
        })
    }

    /// Builds on the plan that `patch` makes of the usual one. There are no files if the command
    /// failed.
    pub fn again(
        &self,
        inputs: &Inputs,
        request: &SetupRequest,
        PatchedBuild { slot, folder, evidence, is_quiet }: PatchedBuild,
        patch: impl FnOnce(&Plan) -> common::Result<Plan>,
    ) -> Result<(SetupFacts, Option<BuiltFiles>), Failure> {
        if !is_quiet {
            report::say("sealrun: setting up again, for this code");
        }
        let hidden = SetupView::of(inputs)?.hidden;
        let mut plan = patch(&inputs.setup_plan(request, slot, &hidden))?;
        // Broken code may loop for ever, also where the profile sets no limit.
        let limit = Duration::try_from_secs_f64(60.0 + 10.0 * self.run.seconds).ok();
        plan.timeout = plan.timeout.or(limit);
        let builder = Builder { inputs, plan: &plan, slot, folder, evidence, is_quiet };
        let Ended { facts, products, .. } = builder.run(None)?;
        let Some(mut products) = products else { return Ok((facts, None)) };
        // The work tree may have its own products of the unpatched code, among its ignored files.
        let is_ignored = |file: &&PathBuf| file.ancestors().any(|part| hidden.contains(part));
        products.deleted.extend(self.files.files.iter().filter(is_ignored).cloned());
        let listed = products::list(&folder.join(TREE), products.deleted);
        Ok((facts, Some(listed.cannot("list what `setup.command` built")?.files)))
    }
}
