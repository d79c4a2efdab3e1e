//! Puts the home, `/tmp`, `/var/tmp` and the copied folders on one mount.
//!
//! `rename` and `link` fail between two mounts, even of one disk. So the sandbox's root is a folder in
//! the scratch space, and those folders lie in it at their usual paths. The root's mount must then be
//! writable, and all else in it is on a read-only one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::channel::{RawPath, RootOnDisk, Step};
use files::disk::FileSystem;
use files::path;
use model::plan::{self, Mount, MountKind, Mounts};

pub struct OneMount {
    folder: PathBuf,
    /// The suite's paths of the folders that lie in it.
    joined: BTreeSet<PathBuf>,
}

impl OneMount {
    pub fn new(scratch: &Path) -> Self {
        Self { folder: scratch.join("tree"), joined: BTreeSet::new() }
    }

    /// Where the files of `mount` can lie, unless another mount would cover them there.
    pub fn place_for(&self, mounts: &Mounts, mount: &Mount) -> Option<PathBuf> {
        let can_hold = |other: &Mount| {
            matches!(other.kind, MountKind::Private(_)) && self.joined.contains(&other.target)
        };
        let is_covered =
            !mounts.around(&mount.target).all(|it| std::ptr::eq(it, mount) || can_hold(it));
        // A root needs links and modes, which a mounted Drive lacks.
        let can_hold_root = FileSystem::at(path::parent(&self.folder)) != FileSystem::Fuse;
        if is_covered || !can_hold_root || mount.target.starts_with("/dev") {
            return None;
        }
        Some(path::under(&self.folder, &mount.target))
    }

    /// Notes that the folder which the suite has at `target` now lies in its place.
    pub fn join(&mut self, target: &Path) {
        self.joined.insert(target.to_owned());
    }

    /// Adds to `steps` what protects the rest of the root. None if no folder has joined.
    pub fn finish(self, steps: &mut Vec<(RawPath, Step)>) -> io::Result<Option<RootOnDisk>> {
        if self.joined.is_empty() {
            return Ok(None);
        }
        let ways = BTreeSet::from_iter(self.joined.iter().flat_map(|target| target.ancestors()));
        let is_joined = |place: &Path| place.ancestors().any(|it| self.joined.contains(it));
        self.pin(&ways, steps)?;

        let targets = BTreeSet::from_iter(steps.iter().map(|(target, _)| target.to_path_buf()));
        let mut holders = BTreeSet::new();
        for target in targets.iter().filter(|target| !is_joined(target)) {
            holders.extend(target.ancestors().take_while(|it| !ways.contains(it)).last());
        }
        holders.retain(|folder| !targets.contains(*folder));
        steps.extend(holders.into_iter().map(|folder| (folder.into(), Step::Folder)));

        let above = ways.iter().filter(|folder| !is_joined(folder));
        Ok(Some(RootOnDisk {
            folder: (&self.folder).into(),
            above: above.map(RawPath::from).collect(),
        }))
    }

    /// Keeps the suite from moving or removing these folders, since sealrun finds its files by them.
    /// The kernel refuses that for a folder on which something is mounted, by whichever path. So they
    /// are stacked on one path, where each is the mount point of the next.
    fn pin(&self, folders: &BTreeSet<&Path>, steps: &mut Vec<(RawPath, Step)>) -> io::Result<()> {
        let (stack, empty) =
            (Path::new(plan::OWN).join("pins"), self.folder.with_file_name("empty"));
        fs::create_dir(&empty)?;
        let inner = folders.iter().filter(|folder| folder.parent().is_some());
        for source in inner.map(|folder| path::under(&self.folder, folder)).chain([empty]) {
            steps.push(((&stack).into(), Step::bind(&source, false, false)));
        }
        Ok(())
    }
}
