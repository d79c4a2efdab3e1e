//! Finds the snapshots among a run's writes to the checkout.
//!
//! A file that the run wrote is otherwise held to nothing. A snapshot is what a test expects, so a test
//! that has just written its own has checked nothing.

use std::collections::HashSet;

use super::{is_named_in_keep, recorded};
use crate::preflight::Inputs;
use checkout::questions;
use common::pattern::PathPatterns;
use files::path;
use model::origins::{FlawedFile, Origins};
use model::{ChangeKind, Flaw};
use project::TOOLS;
use sandbox::Touched;
use tools::snapshots::{self, Likeness};

pub fn add_snapshots(inputs: &Inputs, touched: &[Touched], origins: &mut Origins) {
    let is_written = |file: &&Touched| {
        file.kind != ChangeKind::Deleted
            && !file.path.ancestors().any(|part| TOOLS.is_named_cache(part))
    };
    let mut written = touched.iter().filter(is_written).peekable();
    if written.peek().is_none() {
        return;
    }
    let tests = PathPatterns::new(&TOOLS.test_files()).expect("the runners' patterns are valid");
    let mut ignored_folders = HashSet::new();
    for Touched { path: name, kind } in written {
        let host = inputs.invocation.root().join(name);
        let is_in_dependency =
            host.ancestors().any(|folder| inputs.tree.dependencies.contains(folder));
        if is_in_dependency || host.is_dir() || is_named_in_keep(inputs, &host) {
            continue;
        }
        let is_snapshot = match snapshots::likeness(name, tests.matches(name)) {
            Likeness::Snapshot => true,
            // A training may write thousands of files, and git is asked once for an ignored folder.
            Likeness::UnlessIgnored if ignored_folders.contains(path::parent(name)) => false,
            Likeness::UnlessIgnored if questions::is_ignored(&host) => {
                ignored_folders.insert(path::parent(name));
                false
            }
            Likeness::UnlessIgnored => true,
            Likeness::Other => {
                *kind == ChangeKind::Modified
                    && inputs.tree.committed.contains(&host)
                    && snapshots::has_inline_snapshots(&host)
            }
        };
        if is_snapshot {
            let path = recorded(inputs, &host);
            origins.flawed.insert(FlawedFile {
                flaw: Flaw::Snapshot,
                path,
                source: None,
                entry: None,
            });
        }
    }
}
