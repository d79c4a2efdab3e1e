//! What `setup.command` sees of the work tree.
//!
//! Under every command it sees none of the ignored files, apart from environments and golden
//! artifacts. A build tool that found an old product would call it up to date by its mtime, without
//! opening its sources, and nothing would then show that the build depends on them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::preflight::{Inputs, work_tree};
use checkout::{Audit, Selection, Visibility};
use common::pattern::PathPatterns;
use common::{Error, Result};
use files::Walk;
use model::facts::Git;
use project::TOOLS;

pub struct SetupView {
    pub hidden: BTreeSet<PathBuf>,
    /// The work tree just before the build. None outside git, where nothing is ignored.
    pub audit: Option<Audit>,
}

impl SetupView {
    pub fn of(inputs: &Inputs) -> Result<Self> {
        let Inputs { invocation, suite, artifacts, tree, .. } = inputs;
        let (context, root) = (&invocation.context, invocation.root());
        let mut audit = match work_tree::audit(context, invocation.policy) {
            (Git::Unknown(unknown), _) => {
                return Err(Error::host(unknown.reason).with_cure(unknown.cure));
            }
            (_, None) => return Ok(Self { hidden: tree.hidden.clone(), audit: None }),
            (_, Some(audit)) => audit,
        };
        let out = invocation.out.as_ref().map(|out| out.path.as_path());
        if let Some(out) = out {
            audit.exempt(out);
        }
        let mut whole = artifacts.places_in(root);
        audit.untracked.retain(|file| !file.ancestors().any(|part| whole.contains(part)));
        whole.extend(audit.untracked.iter().chain(&context.config).cloned());
        whole.extend(work_tree::dependencies(&audit, suite, root));
        let keep = &PathPatterns::default();
        let selection = Selection { whole: &whole, keep, base: &context.project, never: out };
        let mut hidden = Visibility::of(&mut audit, &selection)?.hidden;
        hidden.extend(tree.hidden.iter().cloned());
        // A folder that stays for the suite only because of its ignored files is left empty here.
        hidden.extend(tree.omitted.hidden.iter().cloned());
        audit.watch.start();
        Ok(Self { hidden, audit: Some(audit) })
    }

    /// The project's own files.
    pub fn sources(&self, root: &Path) -> Vec<PathBuf> {
        match &self.audit {
            Some(audit) => {
                audit.committed.named(|_| true).chain(audit.untracked.iter().cloned()).collect()
            }
            None => sources_outside_git(root),
        }
    }
}

pub fn sources_outside_git(root: &Path) -> Vec<PathBuf> {
    let is_no_source = |place: &Path| {
        TOOLS.is_named_cache(place)
            || TOOLS.holds_dependencies(place)
            || evidence::holds_evidence(place)
    };
    let files = Walk::new(root).skipping(is_no_source).list_files().unwrap_or_default();
    files.into_iter().map(|file| file.path).collect()
}
