//! Gives every file that the suite used an origin.
//!
//! ```text
//! opens        watches which files are opened
//! used         makes one list of the files that were opened, imported or mapped
//! classifier   gives each of them the first origin that fits, and `unknown` if none does
//! snapshots    looks at what the run wrote, once the sandbox is gone
//! ```

mod classifier;
mod clones;
mod opens;
mod places;
mod snapshots;
mod used;

use std::path::Path;

use self::classifier::Classifier;
pub use self::opens::Opens;
pub use self::snapshots::add_snapshots;
pub use self::used::Sightings;
use crate::preflight::Inputs;
use common::Result;
use model::facts::Unknown;
use model::origins::{FlawedFile, Origins};
use model::{Flaw, Loaded, Origin, Run};
use tools::language::SandboxView;
use tools::packages::{Traced, UsedFile};
use verdict::redact::Scope;

/// Call this after the run, while the sandbox is still there.
pub fn trace(
    inputs: &Inputs,
    view: &SandboxView,
    seen: Sightings,
    run: &mut Run,
    unknown: &mut Vec<Unknown>,
) {
    let files = used::list(inputs, view, &seen, run.reads_error.is_none());
    match origins_of(inputs, view, &seen, &files, &mut run.loaded) {
        Ok(origins) => run.origins = Some(origins),
        Err(error) => unknown.push(Unknown {
            reason: format!("cannot tell where the files that the suite used came from: {error}"),
            cure: error.cure.or(Some("make it readable, or reinstall its package".into())),
        }),
    }
}

fn origins_of(
    inputs: &Inputs,
    view: &SandboxView,
    seen: &Sightings,
    files: &[UsedFile],
    loaded: &mut Loaded,
) -> Result<Origins> {
    let mut origins = Origins { unobserved: seen.opens.unobserved.clone(), ..Origins::default() };
    for (file, traced) in Classifier::new(inputs, view.plan, seen).classify(files, loaded)? {
        let Traced { origin, flaw, source, mut entry } = traced;
        *origins.counts.entry(origin).or_default() += 1;
        if let Some(flaw) = flaw {
            if let Some(entry) = &mut entry {
                inputs.invocation.redactor.text(entry, Scope::Patterns);
            }
            let (path, source) = match (flaw, source) {
                // The cure is to delete the file that is named, and here that is a link to the used one.
                (Flaw::HashInName, Some(link)) => (recorded(inputs, &link), None),
                (_, source) => {
                    (recorded(inputs, &file.host), source.map(|it| recorded(inputs, &it)))
                }
            };
            origins.flawed.insert(FlawedFile { flaw, path, source, entry });
        }
        let is_hashed_elsewhere = || {
            file.is_mapped
                || inputs.tree.kept.contains(&file.host)
                || seen.read.contains(&file.host)
        };
        if matches!(origin, Origin::Kept | Origin::Shared) && !is_hashed_elsewhere() {
            origins.accepted.insert(recorded(inputs, &file.host), file.hash()?);
        }
    }
    Ok(origins)
}

/// A path as the record has it.
fn recorded(inputs: &Inputs, file: &Path) -> String {
    let mut name = inputs.invocation.context.name(file);
    inputs.invocation.redactor.text(&mut name, Scope::Patterns);
    name
}

fn is_named_in_keep(Inputs { invocation, tree, .. }: &Inputs, file: &Path) -> bool {
    tree.keep.covers(&invocation.context.project, file)
}
