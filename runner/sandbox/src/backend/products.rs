//! Finds all that a build wrote and deleted, so that another sandbox can start on it.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::workspace::mirror::MemoryOverlay;
use super::{Prepared, Sandbox};
use crate::Write;
use common::Result;
use files::{FileStamp, Found, OrCannot, Walk, path};
use model::plan::{self, Plan};

/// The writes can be read for as long as this lasts.
pub struct ProductWatch<'a> {
    plan: &'a Plan,
    /// The folder that takes the writes which no layer takes, and the host's path that it stands
    /// for. That is the private home, or else the root folder.
    plain: Option<(PathBuf, PathBuf)>,
    /// What was in that folder before the build.
    before: HashMap<PathBuf, FileStamp>,
    _in_memory: Vec<MemoryOverlay>,
}

impl<'a> ProductWatch<'a> {
    /// Call this once the sandbox is set up, and before the build starts.
    pub fn start(plan: &'a Plan, sandbox: &mut Sandbox, prepared: &mut Prepared) -> Result<Self> {
        // A mirror on the disk would lack the deletions, so these layers are read where they are.
        let in_memory = std::mem::take(&mut sandbox.started.in_memory);
        prepared.layers.read_in_memory(&in_memory);
        let plain = match &plan.root_folder {
            Some(folder) => Some((folder.root.clone(), PathBuf::from("/"))),
            None => prepared.private_place(&plan.home).map(|own| (own, plan.home.clone())),
        };
        let mut watch = Self { plan, plain, before: HashMap::new(), _in_memory: in_memory };
        for (host, Found { metadata, .. }) in watch.list_plain().cannot("list the private home")? {
            watch.before.insert(host, FileStamp::of(&metadata));
        }
        Ok(watch)
    }

    /// Call this once the sandbox is gone. What the build wrote in `/tmp` is left out.
    pub fn writes(&self, prepared: &Prepared) -> Result<Vec<Write>> {
        let mut writes = prepared.layers.products()?;
        for (host, Found { path, metadata, .. }) in
            self.list_plain().cannot("list the private home")?
        {
            if self.before.get(&host) != Some(&FileStamp::of(&metadata)) {
                writes.push(Write { host, entry: Some((path, metadata)), is_watched: false });
            }
        }
        Ok(writes)
    }

    /// Each entry, after its path on the host.
    fn list_plain(&self) -> io::Result<Vec<(PathBuf, Found)>> {
        let Some((folder, stands_for)) = &self.plain else { return Ok(Vec::new()) };
        let on_host = |own: &Path| path::join(stands_for, own.strip_prefix(folder).unwrap_or(own));
        let is_skipped = |own: &Path| {
            let host = on_host(own);
            // Where the paths are kept, a layer's own files may lie in the home folder.
            host == Path::new(plan::OWN)
                || self.plan.mounts.watched_around(&host).is_some()
                || self.plan.abilities.keeps_paths && self.plan.mounts.is_layered(&host)
        };
        let all = Walk::new(folder).skipping(is_skipped).unlocking().list_whole()?;
        Ok(all.into_iter().map(|found| (on_host(&found.path), found)).collect())
    }
}
