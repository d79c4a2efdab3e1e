//! Folders that outlast a run to save the next one work. Any of them may be lost at any time.
//!
//! ```text
//! KIND-KEY/VERSION/tree    the files
//!                  index   what their owner knows about them
//!                  size    in bytes
//!                  lock    shared by those who use the version; its mtime is the last use
//! ```
//!
//! Nobody changes a version where it lies. To change one, a run moves it to its own scratch folder,
//! and afterwards moves it back under a new name. So another run never sees it half changed, and a
//! run that is killed only loses it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use bytesize::ByteSize;
use sha2::Digest;

use crate::disk::{FileSystem, Space};
use crate::{disk, path, trash, tree};
use common::{Error, Result, digest};

pub const TREE: &str = "tree";
pub const INDEX: &str = "index";
const SIZE: &str = "size";
const LOCK: &str = "lock";

const LIMIT: &str = "SEALRUN_CACHE_LIMIT";
const USUAL_LIMIT: ByteSize = ByteSize::gib(20);
const UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

static HAS_GROWN: AtomicBool = AtomicBool::new(false);

/// All of this user's caches.
pub struct Caches {
    pub folder: PathBuf,
    pub limit: u64,
}

#[derive(Clone, Debug)]
pub struct Cache(pub PathBuf);

/// It stays as it is until this is dropped.
pub struct CacheVersion {
    folder: PathBuf,
    _lock: File,
}

/// Every kind of cache that is kept here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CacheKind {
    name: &'static str,
    pub description: &'static str,
}

impl CacheKind {
    pub const BYTECODE: Self =
        Self { name: "bytecode", description: "bytecode that sealrun compiled" };
    pub const WRITTEN: Self = Self { name: "written", description: "caches that runs wrote" };
    pub const KERNELS: Self = Self { name: "kernels", description: "compiled GPU kernels" };
    pub const MODEL: Self =
        Self { name: "model", description: "artifacts that the store supplied" };
    pub const COPY: Self = Self { name: "copy", description: "copies of checkouts" };
    pub const SETUP: Self = Self { name: "setup", description: "what `setup.command` built" };
    pub const MUTANTS: Self =
        Self { name: "mutants", description: "what `--base` found with mutants" };
    pub const ALL: [Self; 7] = [
        Self::BYTECODE,
        Self::WRITTEN,
        Self::KERNELS,
        Self::MODEL,
        Self::COPY,
        Self::SETUP,
        Self::MUTANTS,
    ];
}

pub struct Listed {
    /// None for a kind that another release made.
    pub kind: Option<CacheKind>,
    pub size: u64,
    used: SystemTime,
    is_newest: bool,
    folder: PathBuf,
}

impl Caches {
    pub fn at(folder: &Path) -> Result<Self> {
        let text = std::env::var_os(LIMIT).map(path::text).filter(|text| !text.trim().is_empty());
        let limit = text.map_or(Ok(USUAL_LIMIT), |text| {
            text.trim().parse().map_err(|_| {
                Error::usage(format!("{LIMIT} is `{text}`, which is not a size"))
                    .cure("give one such as 50GiB, or 0 to keep no caches")
            })
        })?;
        Ok(Self { folder: folder.to_owned(), limit: limit.as_u64() })
    }

    /// None where caches are turned off, or where the disk's ctimes would not show an edit.
    pub fn get(&self, kind: CacheKind, key: &[&[u8]]) -> Option<Cache> {
        let key = digest::sha256_bytes(&key.join(&0));
        if self.limit == 0 || matches!(self.file_system(), FileSystem::Fuse | FileSystem::Unknown) {
            return None;
        }
        Some(Cache(self.folder.join(format!("{}-{}", kind.name, &key.as_str()[..32]))))
    }

    pub fn file_system(&self) -> FileSystem {
        FileSystem::at(path::parent(&self.folder))
    }

    /// Every version, with the one that was used last in front.
    pub fn list(&self) -> Vec<Listed> {
        let mut all = Vec::new();
        for cache in tree::children_if_any(&self.folder) {
            let Some((kind, _)) = path::name(&cache).rsplit_once('-') else { continue };
            for (age, folder) in Cache(cache.clone()).versions().enumerate() {
                let size = fs::read_to_string(folder.join(SIZE)).ok();
                let used = fs::metadata(folder.join(LOCK)).and_then(|lock| lock.modified());
                all.push(Listed {
                    kind: CacheKind::ALL.into_iter().find(|known| known.name == kind),
                    size: size.and_then(|text| text.parse().ok()).unwrap_or(0),
                    used: used.unwrap_or(SystemTime::UNIX_EPOCH),
                    is_newest: age == 0,
                    folder,
                });
            }
        }
        all.sort_by_key(|version| std::cmp::Reverse(version.used));
        all
    }

    /// Discards all that no run is using, and returns the rest.
    pub fn clear(&self) -> Vec<Listed> {
        self.list().into_iter().filter(|version| !version.discard()).collect()
    }

    /// If this process has added to the caches, it brings them under the limit. Returns a notice if
    /// that cost a version which was used `since` then.
    pub fn trim_if_grown(&self, since: SystemTime) -> Option<String> {
        if !HAS_GROWN.load(Ordering::Relaxed) {
            return None;
        }
        let Trimmed { allowed, removed } = self.trim();
        let used_now = removed.iter().filter(|version| version.is_newest && version.used >= since);
        let lost = ByteSize(used_now.map(|version| version.size).sum());
        if lost.as_u64() == 0 {
            None
        } else if allowed < self.limit {
            Some(format!(
                "the disk is short of space, so {lost} of this run's caches were removed, and the \
                 next run makes them again"
            ))
        } else {
            Some(format!(
                "{lost} of this run's caches did not fit in {}, so the next run makes them again; \
                 {LIMIT} raises the limit",
                ByteSize(self.limit)
            ))
        }
    }

    /// Brings the caches under the limit, and under what the disk can spare.
    pub fn trim(&self) -> Trimmed {
        let all = self.list();
        let taken = all.iter().map(|version| version.size).sum();
        let spared = Space::at(&self.folder).map_or(u64::MAX, |space| space.for_caches(taken));
        let allowed = self.limit.min(spared);
        let (mut left, mut removed) = (allowed, Vec::new());
        for version in all {
            let is_old = version.used.elapsed().is_ok_and(|age| age > UNUSED);
            if version.is_newest && !is_old && version.size <= left || !version.discard() {
                left = left.saturating_sub(version.size);
            } else {
                removed.push(version);
            }
        }
        Trimmed { allowed, removed }
    }
}

pub struct Trimmed {
    /// In bytes.
    allowed: u64,
    pub removed: Vec<Listed>,
}

impl Listed {
    fn discard(&self) -> bool {
        let is_gone =
            lock_alone(&self.folder).is_some_and(|_lock| trash::discard(&self.folder).is_ok());
        // This fails while there is another version.
        let _ = fs::remove_dir(path::parent(&self.folder));
        is_gone
    }
}

fn lock_alone(version: &Path) -> Option<File> {
    crate::open_lock(&version.join(LOCK)).ok().filter(|lock| lock.try_lock().is_ok())
}

fn lock_shared(version: &Path) -> io::Result<File> {
    let lock = crate::open_lock(&version.join(LOCK))?;
    lock.try_lock_shared()?;
    lock.set_modified(SystemTime::now())?;
    Ok(lock)
}

fn move_if_idle(version: &Path, to: &Path) -> bool {
    lock_alone(version).is_some_and(|_lock| fs::rename(version, to).is_ok())
}

impl Cache {
    /// Newest first.
    fn versions(&self) -> impl Iterator<Item = PathBuf> + use<> {
        tree::children_if_any(&self.0).into_iter().rev()
    }

    /// The newest version.
    pub fn open(&self) -> Option<CacheVersion> {
        CacheVersion::open(self.versions().next()?)
    }

    /// Moves a version that nobody is using to the new path `to`, if there is one.
    pub fn take(&self, to: &Path) -> bool {
        self.versions().any(|version| move_if_idle(&version, to))
    }

    /// Makes `folder` the newest version. It stays where it is if that fails.
    pub fn put(&self, folder: &Path, size: u64) -> io::Result<CacheVersion> {
        if disk::is_nearly_full(folder) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        fs::write(folder.join(SIZE), size.to_string())?;
        let lock = lock_shared(folder)?;
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        // The clock may have been set back since the version before was made.
        let number_of = |version: PathBuf| path::name(&version).split('-').next()?.parse().ok();
        let previous: u128 = self.versions().find_map(number_of).unwrap_or(0);
        let number = now.as_nanos().max(previous.saturating_add(1));
        let version = self.0.join(format!("{number:020}-{}", std::process::id()));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::rename(folder, &version)?;
        HAS_GROWN.store(true, Ordering::Relaxed);
        Ok(CacheVersion { folder: version, _lock: lock })
    }
}

impl CacheVersion {
    fn open(folder: PathBuf) -> Option<Self> {
        let lock = lock_shared(&folder).ok()?;
        // Another run may have moved it just before it was locked.
        if folder.exists() { Some(Self { folder, _lock: lock }) } else { None }
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join(TREE)
    }

    pub fn index(&self) -> Option<Vec<u8>> {
        read_sealed(&self.folder.join(INDEX))
    }

    /// Moves it to the new path `to`. If another run is using it, it is opened again, if possible.
    pub fn take(self, to: &Path) -> Result<(), Option<Self>> {
        let Self { folder, _lock: own } = self;
        drop(own);
        if move_if_idle(&folder, to) { Ok(()) } else { Err(Self::open(folder)) }
    }
}

/// Differs after each start of the machine. Caches are not synced to the disk, so a crash may have
/// cost a file its content, and left its `stat` result as it was.
pub fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The content of a cache, unless a crash or anything else has damaged it.
pub fn read_sealed(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(file).ok()?;
    let seal = bytes.split_off(bytes.len().checked_sub(32)?);
    if sha2::Sha256::digest(&bytes)[..] == seal { Some(bytes) } else { None }
}

/// A cache that cannot be written only costs time.
pub fn write_sealed(file: &Path, mut bytes: Vec<u8>) {
    bytes.extend(sha2::Sha256::digest(&bytes));
    let _ = crate::write_atomically(file, &bytes);
}
