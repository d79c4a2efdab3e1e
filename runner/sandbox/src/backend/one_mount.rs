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
use files::{path, tree};
use model::plan::{self, Mount, MountKind, Mounts};

/// The most that a system folder may have to be shown entry by entry, with a mount for each.
const MOST_ENTRIES: usize = 200;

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
        let is_share = mount.is_layer() && !mount.is_watched();
        let can_hold = |other: &Mount| match &other.kind {
            _ if other.target == mount.target => false,
            MountKind::Private(_) => self.joined.contains(&other.target),
            // A checkout may lie in a system folder, as in `/usr/src/app`.
            MountKind::ReadOnly(source) if !is_share && *source == other.target => {
                let mut way = path::upward(path::parent(&mount.target), source);
                way.all(|it| tree::children(it).is_ok_and(|all| all.len() <= MOST_ENTRIES))
            }
            MountKind::Mask => !is_share,
            _ => false,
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
        for folder in &ways {
            self.uncover(folder, steps)?;
        }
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

    /// Replaces a mount on `folder`, which would cover what lies below, with mounts of its entries.
    fn uncover(&self, folder: &Path, steps: &mut Vec<(RawPath, Step)>) -> io::Result<()> {
        let on_top = steps.extract_if(.., |(target, _)| **target == *folder).last();
        let Some((_, Step::Bind { source, .. })) = on_top else { return Ok(()) };
        if self.joined.contains(folder) {
            return Ok(());
        }
        let step_of = |entry: PathBuf| match fs::read_link(&entry) {
            Ok(text) => (entry.into(), Step::Symlink(text.into())),
            Err(_) => ((&entry).into(), Step::bind(&entry, false, false)),
        };
        // Any other step on the same path must come later, and lie on top.
        steps.splice(..0, tree::children(&source)?.into_iter().map(step_of));
        Ok(())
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
