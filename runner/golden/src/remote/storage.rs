//! What a folder, a bucket and a web server have in common: files that are found by a key.

use std::ops::{Range, RangeInclusive};
use std::path::Path;

use common::{Error, Result, Sha256};

/// A larger file is sent in parts of this size. S3 takes no smaller ones.
pub const PART: u64 = 5 << 20;

/// An object, with the name of one file that has its content.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    /// The part of the remote that holds it.
    pub folder: &'static str,
    pub name: &'a str,
    pub size: u64,
    pub sha256: &'a Sha256,
}

impl Object<'_> {
    pub fn key(&self) -> String {
        format!("{}/{}/{}", self.folder, &self.sha256[..2], &self.sha256[2..])
    }
}

/// Some bytes of a file whose size is known, or at least limited.
pub struct ByteRequest<'a> {
    pub key: &'a str,
    pub bytes: Range<u64>,
    pub sizes: RangeInclusive<u64>,
}

pub enum ReadOutcome {
    Found,
    Absent,
    /// The file has another size than was asked for.
    WrongSize,
    /// S3 answers so for a key that may not be read. It gives the same answer for an absent key,
    /// unless the bucket may be listed.
    Denied(Error),
}

/// Takes the next bytes of a file.
pub type ChunkSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub trait Storage: Sync {
    /// Whether a large file arrives sooner if several of its parts are asked for at once.
    fn reads_in_parallel(&self) -> bool {
        false
    }

    /// Hands the bytes to `take`, in order and each once, however often the link drops.
    fn read(&self, request: &ByteRequest, take: ChunkSink) -> Result<ReadOutcome>;
}

pub trait WritableStorage: Storage {
    /// Whether the object is known to be there, with the right size.
    fn has(&self, object: &Object) -> Result<bool>;

    fn write(&self, key: &str, content: &[u8]) -> Result<()>;

    /// Writes a file, unless there is one already.
    fn write_if_absent(&self, key: &str, content: &[u8]) -> Result<()>;

    /// Sends the file `source`, using what an earlier try has sent. If `source` is not the object,
    /// this returns false, and no file appears.
    fn upload(&self, object: &Object, source: &Path, parts_at_once: usize) -> Result<bool>;
}
