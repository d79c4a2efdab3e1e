//! The tracked files that `checkout.omit` keeps from the suite.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::request::Invocation;
use checkout::{Audit, Omission};
use common::{Error, Result};
use files::path;

/// Every path is absolute.
#[derive(Default)]
pub struct OmittedFiles {
    /// Whether the key is set, even if it matches nothing in this commit.
    pub is_set: bool,
    /// The commit's entries, of which a submodule is one.
    pub entries: BTreeSet<PathBuf>,
    /// The same, with a folder in place of its files where nothing else in it is shown.
    pub hidden: BTreeSet<PathBuf>,
    /// One of them that sealrun itself has held a file of the suite against.
    pub compared: OnceLock<PathBuf>,
}

impl OmittedFiles {
    /// `shown` are the paths that the suite sees though the commit lacks them.
    pub fn find<'a>(
        omission: &Omission,
        root: &Path,
        audit: &'a Audit,
        shown: impl Iterator<Item = &'a PathBuf>,
    ) -> Self {
        let Some(tree) = audit.committed.tree_at(root).filter(|_| omission.is_set()) else {
            return Self::default();
        };
        let hidden = omission.hidden(tree, shown.filter_map(|it| it.strip_prefix(root).ok()));
        let entries = tree.names().filter(|name| omission.covers(name));
        Self {
            is_set: true,
            entries: entries.map(|name| root.join(name)).collect(),
            hidden: hidden.into_iter().map(|name| root.join(name)).collect(),
            compared: OnceLock::new(),
        }
    }

    pub fn covers(&self, file: &Path) -> bool {
        self.is_set && file.ancestors().any(|part| self.entries.contains(part))
    }

    /// Otherwise an edit to one of these `rules`, or to a link that leads to one, would need no new run.
    pub fn require_none_of(
        &self,
        rules: impl Iterator<Item = PathBuf>,
        invocation: &Invocation,
    ) -> Result<()> {
        if !self.is_set {
            return Ok(());
        }
        for rule in rules {
            let resolved = path::resolve(&rule);
            let mut steps = resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]);
            if let Some(file) = steps.find(|step| self.covers(step)) {
                let name = invocation.context.name(file);
                let message = format!("`checkout.omit` covers {name}, which decides the verdict");
                return Err(Error::usage(message).cure("narrow the pattern, or move that file"));
            }
        }
        Ok(())
    }
}
