//! Remembers the SHA-256 of files between runs.
//!
//! An entry holds while `stat` says the same of its file. [`stamp`] says when that is sound.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::{FileStamp, cache, path, privacy, progress, stamp, state};
use common::{Sha256, digest};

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
    let bytes = location().and_then(|file| cache::read_sealed(&file)).unwrap_or_default();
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

/// From now on, only what this process has read itself is known. A disk can corrupt a file with no
/// trace in its `stat` result, and the commands that save or repair one must see that.
pub fn read_anew() {
    READS_ANEW.store(true, Ordering::Relaxed);
}

/// Whether any process has hashed the file `name` as it now looks.
pub fn is_familiar(name: &Path, metadata: &Metadata) -> bool {
    table().known.contains_key(&FileStamp::of(metadata).key(name, ""))
}

/// What the file `name` hashed to when it last looked as it does now.
pub fn known(name: &Path, metadata: &Metadata) -> Option<Sha256> {
    let (key, mut table) = (FileStamp::of(metadata).key(name, ""), table());
    if READS_ANEW.load(Ordering::Relaxed) && !table.used.contains(&key) {
        return None;
    }
    let hash = hex::encode(table.known.get(&key)?);
    table.used.insert(key);
    Some(Sha256::new(hash))
}

/// A file that is being read, so that its hash can be remembered.
pub struct Reading<'a> {
    name: &'a Path,
    file: &'a File,
    before: FileStamp,
    is_trusted: bool,
}

impl<'a> Reading<'a> {
    /// Call this before the first byte is read. `before` is what `stat` says of `file`.
    pub fn begin(name: &'a Path, file: &'a File, before: &Metadata) -> Self {
        let before = FileStamp::of(before);
        Self { name, file, before, is_trusted: stamp::will_show_writes(file, &before) }
    }

    pub fn remember(self, sha256: &Sha256) {
        let mut hash = [0; 32];
        if self.is_trusted
            && stamp::is_unchanged(self.file, &self.before)
            && hex::decode_to_slice(sha256.as_str(), &mut hash).is_ok()
        {
            let (key, mut table) = (self.before.key(self.name, ""), table());
            table.known.insert(key, hash);
            table.used.insert(key);
            table.is_changed = true;
        }
    }
}

/// The SHA-256 and size of the open `file`, which is called `name`.
pub fn of_open(name: &Path, file: &File) -> io::Result<(Sha256, u64)> {
    let before = file.metadata()?;
    if let Some(sha256) = known(name, &before) {
        return Ok((sha256, before.size()));
    }
    let reading = Reading::begin(name, file, &before);
    let reader = progress::reading(file.try_clone()?, "reading", name);
    let (sha256, size) = digest::sha256_copy(reader, io::sink())?;
    reading.remember(&sha256);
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
    let (name, before) = (name.join(format!("\0{kind}")), file.metadata()?);
    // The entry is the digest, a 1, and zeros up to its length.
    if let Some(found) = known(&name, &before)
        .and_then(|entry| Some(entry.trim_end_matches('0').strip_suffix('1')?.to_owned()))
    {
        return Ok(found);
    }
    let reading = Reading::begin(&name, file, &before);
    let found = compute(file.try_clone()?)?;
    reading.remember(&Sha256::new(format!("{:0<64}", found.clone() + "1")));
    Ok(found)
}

pub fn of(file: &Path) -> io::Result<Sha256> {
    Ok(of_open(file, &File::open(file)?)?.0)
}

/// Writes down what this process has hashed.
pub fn save() {
    let Some(file) = LazyLock::get(&TABLE).and_then(|_| location()) else { return };
    let Table { mut known, used, is_changed } = std::mem::take(&mut *table());
    if known.len() > MOST {
        known = used.iter().filter_map(|key| Some((*key, *known.get(key)?))).collect();
    }
    if is_changed && privacy::create(path::parent(&file)).is_ok() {
        cache::write_sealed(
            &file,
            known.iter().flat_map(|(key, hash)| key.iter().chain(hash)).copied().collect(),
        );
    }
}
