//! Counts the shared mappings of a few device nodes.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::maps::Mapping;
use files::path;
use model::DeviceMappings;

/// A device node to watch.
#[derive(Clone)]
pub struct Node {
    /// What the record calls it.
    pub name: PathBuf,
    /// Its real path, as the suite's processes have it.
    pub path: PathBuf,
}

#[derive(Clone, Default)]
pub struct DevicesSeen {
    pub mappings: DeviceMappings,
    /// Whether some mappings may have gone unseen.
    pub has_gaps: bool,
}

#[derive(Default)]
pub struct Devices {
    nodes: Vec<Node>,
    seen: Mutex<DevicesSeen>,
}

impl Devices {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self { nodes, seen: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn seen(&self) -> MutexGuard<'_, DevicesSeen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in a shared mapping of `file`, which counts if it is one of the nodes.
    pub fn enter(&self, file: &Path) {
        // The kernel gives each file one spelling, and bytes compare faster than paths do.
        if let Some(node) = self.nodes.iter().find(|node| node.path.as_os_str() == file) {
            *self.seen().mappings.entry(path::text(&node.name)).or_default() += 1;
        }
    }

    pub fn enter_mapping(&self, mapping: &Mapping) {
        if mapping.is_shared {
            self.enter(&mapping.path);
        }
    }

    pub fn note_gap(&self) {
        self.seen().has_gaps = true;
    }
}
