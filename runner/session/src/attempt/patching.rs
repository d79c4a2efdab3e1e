//! Lays changed code over the checkout, for one attempt.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use super::Session;
use crate::planning::Slot;
use crate::preflight::Inputs;
use crate::setup::{PatchedBuild, SetupOutcome};
use checkout::Variant;
use common::status;
use files::{OrCannot, path, tree};
use model::Run;
use model::facts::{AttemptFacts, Failure};
use model::plan::Plan;

impl Session<'_> {
    /// The slot's plan with the variant's files, on a new build if they can change the build. None
    /// if that build failed: `facts` then have a run that did not start.
    pub(super) fn patched_plan(
        &self,
        slot: &Slot,
        variant: &Variant,
        evidence: &Path,
        is_quiet: bool,
        facts: &mut AttemptFacts,
    ) -> Result<Option<Plan>, Failure> {
        let inputs = &self.inputs;
        let patch = |plan: &Plan| {
            let mut plan = plan.clone();
            lay_over(inputs, &mut plan, variant).cannot("lay the patch over the checkout")?;
            Ok(plan)
        };
        lay_out(inputs, variant).cannot("lay the patch over the checkout")?;
        let (build, request) = match (&self.setup, &self.invocation.setup) {
            (Some(SetupOutcome::Built(build)), Some(request))
                if build.is_affected_by(self.invocation.root(), variant) =>
            {
                (build, request)
            }
            _ => return Ok(Some(patch(&slot.plan)?)),
        };
        let folder = &variant.folder.with_extension("built");
        let wanted = PatchedBuild { slot: &slot.folder, folder, evidence, is_quiet };
        let (setup, files) = build.again(inputs, request, wanted, patch)?;
        facts.golden_repairs = setup.golden_repairs;
        facts.ties = Some(setup.run.ties.clone());
        let failure = verdict::setup::failure_with_patch(&setup.run);
        if failure.is_some() {
            facts.run = Some(Run {
                exit_code: status::CANNOT_EXECUTE,
                interrupted_by: setup.run.interrupted_by,
                start_error: failure,
                ..Run::default()
            });
            return Ok(None);
        }
        // The cached bytecode was compiled from the other build's files.
        let rebuilt = inputs.plan(slot.folder.clone(), files.map(Arc::new));
        Ok(Some(patch(&rebuilt.plan)?))
    }
}

/// Puts the variant's files over the checkout's, and over all that the plan supplies.
fn lay_over(inputs: &Inputs, plan: &mut Plan, variant: &Variant) -> io::Result<()> {
    let root = inputs.invocation.root();
    let layer =
        plan.mounts.layer_at(root).ok_or_else(|| io::Error::other("the plan has no checkout"))?;
    for name in &variant.changed {
        let host = root.join(name);
        layer.hidden.extend(inputs.suite.installations.compiled_from(&host));
        if !files::present(&variant.folder.join(name)) {
            layer.hidden.insert(host);
        }
    }
    layer.supplied.insert(0, variant.folder.with_extension("supplied"));
    Ok(())
}

/// Makes a tree of the variant's files that mirrors the host's root.
fn lay_out(inputs: &Inputs, variant: &Variant) -> io::Result<()> {
    let root = inputs.invocation.root();
    let supplied_root = variant.folder.with_extension("supplied");
    let mut placed = std::collections::BTreeSet::new();
    let mut place = |from: &Path, host: &Path| {
        let to = path::under(&supplied_root, host);
        fs::create_dir_all(path::parent(&to)).and_then(|()| tree::remove(&to))?;
        if files::is_real_dir(from) { fs::create_dir(&to) } else { fs::hard_link(from, &to) }?;
        placed.insert(to);
        io::Result::Ok(())
    };
    // Later than any build product, so that make, cargo and Python's bytecode all notice.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    for name in &variant.changed {
        let (new, host) = (variant.folder.join(name), root.join(name));
        if files::present(&new) {
            // Cached bytecode cannot be hidden, and it tells sources apart only by the second.
            let after = fs::metadata(&host).map_or(0, |original| original.mtime() + 1);
            tree::set_mtime(
                &new,
                now.as_secs().cast_signed().max(after),
                now.subsec_nanos().into(),
            )?;
            place(&new, &host)?;
        }
    }
    golden::copy_parent_attributes(&supplied_root, root, &|copy| placed.contains(copy))
}
