//! What kind of file system a path is on, and how much space it has left.

use std::os::fd::AsFd;
use std::path::Path;

use crate::system;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// ext4, XFS, btrfs, ZFS, F2FS or bcachefs.
    Local,
    /// tmpfs or ramfs.
    Memory,
    /// overlayfs, as in a container.
    Overlay,
    /// NFS, Lustre, GPFS or Ceph.
    Network,
    /// Such as a mounted Google Drive.
    Fuse,
    /// Any other, and every file system off Linux.
    Unknown,
}

impl FileSystem {
    pub fn at(path: &Path) -> Self {
        rustix::fs::statfs(path).map_or(Self::Unknown, |disk| system::file_system(&disk))
    }

    pub fn of(file: impl AsFd) -> Self {
        rustix::fs::fstatfs(file).map_or(Self::Unknown, |disk| system::file_system(&disk))
    }
}

/// Why the disk that holds `folder` will not outlast this machine, if it will not.
pub fn will_vanish(folder: &Path) -> Option<&'static str> {
    let is_notebook = ["COLAB_RELEASE_TAG", "COLAB_GPU", "KAGGLE_KERNEL_RUN_TYPE"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    match FileSystem::at(folder) {
        FileSystem::Fuse => None,
        _ if is_notebook => Some("is on a disk that vanishes when this notebook's runtime ends"),
        FileSystem::Memory => Some("is in memory, and vanishes when this machine stops"),
        FileSystem::Overlay => {
            Some("is on a container's own disk, which vanishes with the container")
        }
        _ => None,
    }
}

/// With less than this left, even a run that writes nothing may fail.
const LAST_BYTES: u64 = 1 << 20;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    size: u64,
}

impl Space {
    /// Of the disk that holds `path`, which need not exist yet. None where that is not known.
    pub fn at(path: &Path) -> Option<Self> {
        let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        // Some FUSE file systems report no size at all.
        if disk.f_blocks == 0 {
            return None;
        }
        Some(Self { free: bytes(disk.f_bavail), size: bytes(disk.f_blocks) })
    }

    /// What the caches leave free: a tenth of the disk, or 20 GiB if that is less.
    pub fn reserve(self) -> u64 {
        (self.size / 10).clamp(LAST_BYTES, 20 << 30)
    }

    /// What a run should have at its start: a twentieth of the disk, or 256 MiB if that is less.
    pub fn needed_to_start(self) -> u64 {
        (self.size / 20).clamp(LAST_BYTES, 256 << 20)
    }

    /// How much the caches may take, where they take `taken` now. On a disk that other files have
    /// filled past the reserve, they may still have a tenth of what those files leave.
    pub fn for_caches(self, taken: u64) -> u64 {
        let available = self.free.saturating_add(taken);
        if available < self.needed_to_start() {
            return 0;
        }
        available.saturating_sub(self.reserve()).max(available / 10)
    }

    pub fn is_nearly_full(self) -> bool {
        self.free < LAST_BYTES
    }
}

/// Whether the disk that holds `path` has too little space left for even a short run.
pub fn is_nearly_full(path: &Path) -> bool {
    Space::at(path).is_some_and(Space::is_nearly_full)
}

#[cfg(test)]
mod tests {
    use super::Space;

    #[test]
    fn the_caches_leave_a_share_of_the_disk_free() {
        let mib = |size: u64, free: u64, taken: u64| {
            Space { size: size << 20, free: free << 20 }.for_caches(taken << 20) >> 20
        };
        assert_eq!(mib(1000, 500, 100), 500);
        assert_eq!(mib(1000, 10, 400), 310);
        assert_eq!(mib(1000, 70, 10), 8);
        assert_eq!(mib(1000, 10, 10), 0);
        assert_eq!(mib(4 << 20, 100 << 10, 0), 80 << 10);
    }
}
