//! Adds the data that DVC tracks to a run's artifacts, and says what must be hidden in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::Artifacts;
use super::tracked::Tracked;
use checkout::Audit;
use common::{Error, count};
use files::path;
use golden::dvc::{self, DvcData, DvcOutput, DvcReader};
use model::facts::Preflight;
use model::policy::Policy;
use project::Context;

/// What DVC's files bring to a run besides artifacts.
#[derive(Default)]
pub struct DvcExtras {
    /// Each `dvc.yaml` that was read, and the files that gave its variables their values.
    pipeline_files: BTreeSet<PathBuf>,
    /// What lies in DVC's data without being covered by its hash.
    left_out: Vec<PathBuf>,
}

impl Artifacts {
    pub(super) fn add_dvc_data(
        &mut self,
        context: &Context,
        policy: Policy,
        audit: &Audit,
        facts: &mut Preflight,
    ) {
        let mut errors = Vec::new();
        let mut absent = Vec::new();
        for output in self.dvc_outputs(context, audit, &mut errors) {
            let name = context.name(&output.location);
            match output.read(&name) {
                Ok(Some(DvcData { artifact, condition, has_its_hash, left_out, obstacle })) => {
                    let tracked = Tracked::as_found(artifact, condition);
                    self.all.push(Tracked { matches_dvc: Some(has_its_hash), ..tracked });
                    self.dvc.left_out.extend(left_out);
                    errors.extend(obstacle);
                }
                Ok(None) => absent.push(name),
                Err(error) => errors.push(error),
            }
        }
        // One broken `.dvcignore` stops every file below it in the same way.
        let mut said = BTreeSet::new();
        for error in errors.into_iter().filter(|error| said.insert(error.message.clone())) {
            if policy.refuses_golden_mismatch {
                facts.unknown.push(error.into());
            } else {
                facts.notices.push(format!("{error}; `verify` would refuse to run"));
            }
        }
        if let Some(first) = absent.first() {
            let outputs = count(absent.len(), "output");
            facts.notices.push(format!(
                "the work tree lacks {outputs} of DVC's, such as {first}; `dvc pull` fetches them"
            ));
        }
    }

    /// The outputs for which neither a manifest nor the commit vouches, each once.
    fn dvc_outputs(
        &mut self,
        context: &Context,
        audit: &Audit,
        errors: &mut Vec<Error>,
    ) -> Vec<DvcOutput> {
        let own = self.locations();
        let mut reader = DvcReader::new(&context.checkout.root);
        let mut outputs: Vec<DvcOutput> = Vec::new();
        let mut positions: BTreeMap<PathBuf, usize> = BTreeMap::new();
        for file in audit.committed.named(dvc::is_declaration).filter(|file| file.is_file()) {
            for output in reader.outputs(&file).map_err(|it| errors.push(it)).unwrap_or_default() {
                let place = &output.location;
                let is_taken = own.iter().any(|it| it.starts_with(place) || place.starts_with(it));
                // With `cache: false`, git has the file.
                if is_taken
                    || audit.committed.contains(place)
                    || audit.committed.below(place).next().is_some()
                {
                    continue;
                }
                if let Some(position) = positions.get(place) {
                    errors.extend(outputs[*position].check_agrees_with(&output).err());
                } else {
                    positions.insert(place.clone(), outputs.len());
                    outputs.push(output);
                }
            }
        }
        self.dvc.pipeline_files = reader.consulted;
        outputs
    }

    pub fn dvc_pipeline_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.dvc.pipeline_files.iter()
    }

    /// What lies in DVC's data and is no part of it. A link that is a part must go on working, so
    /// what it leads to or passes through is spared, and so are the commit's files.
    pub fn outside_dvcs_hashes(&self, audit: &mut Audit) -> Vec<PathBuf> {
        if self.dvc.left_out.is_empty() {
            return Vec::new();
        }
        let needed = BTreeSet::from_iter(self.places());
        let mut hidden = BTreeSet::new();
        let mut undecided = self.dvc.left_out.clone();
        while let Some(place) = undecided.pop() {
            if needed.contains(&place) {
                continue;
            }
            let holds_needed = path::at_or_below(&needed, &place).next().is_some()
                || audit.committed.below(&place).next().is_some();
            if holds_needed && let Ok(children) = audit.watch.folder(&place) {
                undecided.extend(children);
            } else {
                hidden.insert(place);
            }
        }
        let is_outermost = |it: &&PathBuf| !it.ancestors().skip(1).any(|up| hidden.contains(up));
        hidden.iter().filter(is_outermost).cloned().collect()
    }
}
