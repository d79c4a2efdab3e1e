//! Counts the shared mappings of a few device nodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use super::DevicesSeen;
use super::maps::Mapping;
use crate::threads::lock;
use files::path;

pub struct WatchedDevices {
    /// The real path of each node as the suite's processes have it, by its name in the record.
    nodes: BTreeMap<PathBuf, PathBuf>,
    seen: Mutex<DevicesSeen>,
}

impl WatchedDevices {
    pub fn new(nodes: BTreeMap<PathBuf, PathBuf>) -> Self {
        Self { nodes, seen: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn seen(&self) -> MutexGuard<'_, DevicesSeen> {
        lock(&self.seen)
    }

    /// Counts a shared mapping of `file`, if it is one of the nodes.
    pub fn record(&self, file: &Path) {
        // The kernel gives each file one spelling, and bytes compare faster than paths do.
        if let Some((name, _)) = self.nodes.iter().find(|(_, real)| real.as_os_str() == file) {
            *self.seen().mappings.entry(path::text(name)).or_default() += 1;
        }
    }

    pub fn record_mapping(&self, mapping: &Mapping) {
        if mapping.is_shared {
            self.record(&mapping.path);
        }
    }

    pub fn note_gap(&self) {
        self.seen().has_gaps = true;
    }
}
