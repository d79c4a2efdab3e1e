//! Remembers the SHA-256 of files between runs.
//!
//! An entry holds while `stat` says the same of its file, ctime included, which no program can set.
//! An edit that keeps the size and the mtime is therefore still seen.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use sha2::Digest;

use crate::util::digest::Sha256;
use crate::util::files::{self, FileStat};
use crate::util::{digest, progress, state};

/// The file starts over when it has more entries than this.
const MOST: usize = 32_768;

/// A digest of a path and its `stat` result.
type Key = [u8; 16];

#[derive(Default)]
struct Table {
    known: HashMap<Key, [u8; 32]>,
    /// The keys that this process asked for, which outlast a start over.
    used: HashSet<Key>,
    is_changed: bool,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
    let bytes = location().and_then(|file| read_sealed(&file)).unwrap_or_default();
    let entry = |row: &[u8; 48]| Some((*row.first_chunk()?, *row.last_chunk()?));
    let known = bytes.as_chunks().0.iter().filter_map(entry).collect();
    Mutex::new(Table { known, ..Table::default() })
});

static READS_ANEW: AtomicBool = AtomicBool::new(false);

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn location() -> Option<PathBuf> {
    Some(state::Locations::find().ok()?.runs.join("hashes-1"))
}

/// The content of a cache, unless a crash or anything else has damaged it.
pub fn read_sealed(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(file).ok()?;
    let seal = bytes.split_off(bytes.len().checked_sub(32)?);
    (sha2::Sha256::digest(&bytes)[..] == seal).then_some(bytes)
}

/// A cache that cannot be written only costs time.
pub fn write_sealed(file: &Path, mut bytes: Vec<u8>) {
    bytes.extend(sha2::Sha256::digest(&bytes));
    let _ = files::write_atomically(file, &bytes);
}

/// How long a file on this `disk` must have been left alone before another
/// write is sure to move its ctime. None where a ctime means nothing, as on FAT and most of FUSE.
fn settling_time(disk: &rustix::fs::StatFs) -> Option<Duration> {
    // The kernel's clock for files ticks 100 times a second or more. A server has its own clock.
    let (local, remote) = (Duration::from_millis(25), Duration::from_secs(600));
    match disk.f_type {
        // ext4, XFS, btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs.
        0xEF53 | 0x5846_5342 | 0x9123_683E | 0x0102_1994 | 0x794C_7630 | 0x2FC1_2FC1
        | 0xF2F5_2010 | 0xCA45_1A4E => Some(local),
        // NFS, Lustre, GPFS and Ceph.
        0x6969 | 0x0BD0_0BD0 | 0x4750_4653 | 0x00C3_6400 => Some(remote),
        _ => None,
    }
}

/// What the ctimes of one file system can show.
#[derive(Clone, Copy)]
pub struct Clock(Option<Duration>);

impl Clock {
    pub fn of(path: &Path) -> Self {
        Self(rustix::fs::statfs(path).ok().as_ref().and_then(settling_time))
    }

    pub fn is_reliable(self) -> bool {
        self.0.is_some()
    }

    /// Whether any write after `begun` would change `file_stat`.
    pub fn shows_writes(self, file_stat: &FileStat, begun: SystemTime) -> bool {
        // Some file systems keep whole seconds.
        let rounding = Duration::from_secs(if file_stat.ctime().1 == 0 { 2 } else { 0 });
        self.0.is_some_and(|settling| file_stat.changed() + settling + rounding < begun)
    }
}

/// Whether `file`, whose reading began at `begun`, still has `file_stat` and will lose it on any write.
pub fn will_show_writes(file: &File, file_stat: &FileStat, begun: SystemTime) -> bool {
    Clock(rustix::fs::fstatfs(file).ok().as_ref().and_then(settling_time))
        .shows_writes(file_stat, begun)
        && file.metadata().is_ok_and(|after| FileStat::of(&after) == *file_stat)
}

fn key(name: &Path, metadata: &Metadata) -> Key {
    let hash = sha2::Sha256::new_with_prefix(FileStat::of(metadata).bytes());
    let hash = hash.chain_update(name.as_os_str().as_encoded_bytes()).finalize();
    hash.first_chunk().copied().unwrap_or_default()
}

/// From now on, only what this process has read itself is known. A disk can corrupt a file with no
/// trace in its `stat` result, and the commands that save or repair one must see that.
pub fn read_anew() {
    READS_ANEW.store(true, Ordering::Relaxed);
}

/// Whether any process has hashed the file `name` as it now looks.
pub fn is_familiar(name: &Path, metadata: &Metadata) -> bool {
    table().known.contains_key(&key(name, metadata))
}

/// What the file `name` hashed to when it last looked as it does now.
pub fn known(name: &Path, metadata: &Metadata) -> Option<Sha256> {
    let (key, mut table) = (key(name, metadata), table());
    let is_trusted = table.used.contains(&key) || !READS_ANEW.load(Ordering::Relaxed);
    let hash = hex::encode(table.known.get(&key).filter(|_| is_trusted)?);
    table.used.insert(key);
    Some(Sha256::new(hash))
}

/// Notes `sha256` for `file`, which looked like `before` when its reading began at `begun`.
pub fn remember(name: &Path, file: &File, before: &Metadata, begun: SystemTime, sha256: &Sha256) {
    let mut hash = [0; 32];
    if will_show_writes(file, &FileStat::of(before), begun)
        && hex::decode_to_slice(sha256.as_str(), &mut hash).is_ok()
    {
        let (key, mut table) = (key(name, before), table());
        table.known.insert(key, hash);
        table.used.insert(key);
        table.is_changed = true;
    }
}

/// The SHA-256 and size of the open `file`, which is called `name`.
pub fn of_open(name: &Path, file: &File) -> io::Result<(Sha256, u64)> {
    let (begun, before) = (SystemTime::now(), file.metadata()?);
    if let Some(sha256) = known(name, &before) {
        return Ok((sha256, before.size()));
    }
    let reader = progress::reading(file.try_clone()?, "reading", name);
    let (sha256, size) = digest::sha256_copy(reader, io::sink())?;
    remember(name, file, &before, begun, &sha256);
    Ok((sha256, size))
}

/// A digest of another `kind`, of under 32 bytes, which `compute` gives as hex.
pub fn other(
    kind: &str,
    name: &Path,
    file: &File,
    compute: impl FnOnce(File) -> io::Result<String>,
) -> io::Result<String> {
    // No file has a path with a NUL in it.
    let (name, begun, before) =
        (name.join(format!("\0{kind}")), SystemTime::now(), file.metadata()?);
    // The entry is the digest, a 1, and zeros up to its length.
    if let Some(found) = known(&name, &before)
        .and_then(|entry| Some(entry.trim_end_matches('0').strip_suffix('1')?.to_owned()))
    {
        return Ok(found);
    }
    let found = compute(file.try_clone()?)?;
    remember(&name, file, &before, begun, &Sha256::new(format!("{:0<64}", found.clone() + "1")));
    Ok(found)
}

pub fn of(file: &Path) -> io::Result<Sha256> {
    Ok(of_open(file, &File::open(file)?)?.0)
}

/// Writes down what this process has learnt.
pub fn save() {
    let Some(file) = LazyLock::get(&TABLE).and_then(|_| location()) else { return };
    let Table { mut known, used, is_changed } = std::mem::take(&mut *table());
    if known.len() > MOST {
        known = used.iter().filter_map(|key| Some((*key, *known.get(key)?))).collect();
    }
    if is_changed {
        write_sealed(
            &file,
            known.iter().flat_map(|(key, hash)| key.iter().chain(hash)).copied().collect(),
        );
    }
}
