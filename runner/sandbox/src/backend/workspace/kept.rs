//! The copies of one sandbox, which are kept in a cache between runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::WritableLayer;
use super::attributes::HiddenAttributes;
use super::copy::{Copied, CopyStamps};
use common::digest;
use files::cache::{Cache, INDEX, TREE};
use files::{FileStamp, cache, path, stamp, tree};

pub struct KeptCopies {
    folder: PathBuf,
    /// What each entry was like when the last run started.
    pub earlier: Copied,
    /// What a folder has here before anyone changes it, such as a security label.
    pub new_folder: HiddenAttributes,
    used: BTreeSet<PathBuf>,
    size: u64,
}

impl KeptCopies {
    /// Moves the copies from `cache` to the new `folder`, or starts with none.
    pub fn take(cache: Option<&Cache>, folder: PathBuf) -> io::Result<Self> {
        let mut earlier = Copied::new();
        if cache.is_some_and(|cache| cache.take(&folder))
            && let Some(index) = cache::read_sealed(&folder.join(INDEX))
        {
            earlier = decode(&index).unwrap_or_default();
        }
        if !files::is_real_dir(&folder.join(TREE)) {
            tree::remove(&folder)?;
            fs::create_dir_all(folder.join(TREE))?;
        }
        let new_folder = HiddenAttributes::of(&folder.join(TREE))?;
        Ok(Self { folder, earlier, new_folder, used: BTreeSet::new(), size: 0 })
    }

    /// Where the copy of the host's `source` belongs.
    pub fn place_of(&self, source: &Path) -> PathBuf {
        let name = digest::sha256_bytes(source.as_os_str().as_encoded_bytes());
        self.folder.join(TREE).join(&name.as_str()[..32])
    }

    /// Notes that this run has a copy of `source`, which takes `size` bytes.
    pub fn count(&mut self, source: &Path, size: u64) {
        self.used.insert(self.place_of(source));
        self.size += size;
    }

    /// Moves the copies that `layers` used back to `cache`.
    pub fn put(self, cache: &Cache, layers: &[WritableLayer]) -> io::Result<()> {
        for copy in tree::children(&self.folder.join(TREE))? {
            if !self.used.contains(&copy) {
                tree::remove(&copy)?;
            }
        }
        let copied = || layers.iter().filter_map(|layer| layer.copied.as_ref()).flatten();
        // A folder that is noted wrongly only has its attributes set again.
        let is_new = |(host, stamps): (&PathBuf, &CopyStamps)| {
            self.earlier.get(host) != Some(stamps) && stamps.origin.is_some() && !host.is_dir()
        };
        if copied().any(is_new) {
            cache::write_sealed(&self.folder.join(INDEX), encode(copied()));
        }
        cache.put(&self.folder, self.size).map(drop)
    }
}

/// An index that starts otherwise is not trusted.
fn index_start() -> Vec<u8> {
    [stamp::RULES, &cache::boot_id()].concat()
}

fn encode<'a>(entries: impl Iterator<Item = (&'a PathBuf, &'a CopyStamps)>) -> Vec<u8> {
    let mut bytes = index_start();
    for (host, CopyStamps { origin, copy }) in entries {
        if let Some(origin) = origin {
            bytes.extend([origin.bytes(), copy.bytes()].as_flattened());
            bytes.extend(host.as_os_str().as_encoded_bytes());
            bytes.push(0);
        }
    }
    bytes
}

fn decode(index: &[u8]) -> Option<Copied> {
    let (mut rest, mut copied) = (index.strip_prefix(&*index_start())?, Copied::new());
    while let Some((origin, after)) = rest.split_first_chunk() {
        let (copy, after) = after.split_first_chunk()?;
        let end = memchr::memchr(0, after)?;
        let (origin, copy) = (FileStamp::from_bytes(origin), FileStamp::from_bytes(copy));
        copied.insert(path::from_bytes(&after[..end]), CopyStamps { origin: Some(origin), copy });
        rest = &after[end + 1..];
    }
    Some(copied)
}
