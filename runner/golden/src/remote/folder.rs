//! A remote that is a folder, usually on a mounted disk.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::partial;
use super::progress::TransferProgress;
use super::storage::{ByteRequest, ChunkSink, Object, ReadOutcome, Storage, WritableStorage};
use common::{Error, Result};
use files::{OrCannot, path};

pub struct RemoteFolder {
    root: PathBuf,
    progress: Arc<TransferProgress>,
}

impl RemoteFolder {
    pub fn open(root: PathBuf, progress: Arc<TransferProgress>) -> Result<Self> {
        if root.is_dir() {
            return Ok(Self { root, progress });
        }
        Err(Error::refused(format!("the remote {} is not a folder here", root.display()))
            .cure("mount it, or name another with `golden.remote` in sealrun.toml"))
    }

    /// Only the last part is made, so that a disk that is not mounted is noticed.
    pub fn create(root: PathBuf, progress: Arc<TransferProgress>) -> Result<Self> {
        if !root.exists() && path::parent(&root).is_dir() {
            fs::create_dir(&root).cannot_at("create", &root)?;
        }
        Self::open(root, progress)
    }
}

/// None if there is no regular file.
fn size_of(file: &Path) -> Result<Option<u64>> {
    Ok(files::metadata(file)?.filter(fs::Metadata::is_file).map(|found| found.len()))
}

fn read_file(file: &Path, start: u64, end: u64, take: ChunkSink) -> Result<()> {
    let mut opened = File::open(file).cannot_at("read", file)?;
    opened.seek(SeekFrom::Start(start)).cannot_at("read", file)?;
    partial::read_chunks(opened.take(end - start), file, take).map(drop)
}

impl Storage for RemoteFolder {
    fn read(&self, request: &ByteRequest, take: ChunkSink) -> Result<ReadOutcome> {
        let file = self.root.join(request.key);
        match size_of(&file)? {
            None => Ok(ReadOutcome::Absent),
            Some(size) if !request.sizes.contains(&size) => Ok(ReadOutcome::WrongSize),
            Some(_) => {
                read_file(&file, request.bytes.start, request.bytes.end, take)?;
                Ok(ReadOutcome::Found)
            }
        }
    }
}

impl WritableStorage for RemoteFolder {
    fn has(&self, object: &Object) -> Result<bool> {
        Ok(size_of(&self.root.join(object.key()))? == Some(object.size))
    }

    fn write(&self, key: &str, content: &[u8]) -> Result<()> {
        let file = self.root.join(key);
        files::write_durably(&file, content).cannot_at("write", &file)
    }

    fn write_if_absent(&self, key: &str, content: &[u8]) -> Result<()> {
        let file = self.root.join(key);
        let write = || {
            fs::create_dir_all(path::parent(&file))?;
            let mut staged = files::temporary_in(path::parent(&file))?;
            staged.write_all(content)?;
            staged.as_file().sync_all()?;
            match staged.persist_noclobber(&file) {
                // Some FUSE file systems can neither link nor rename without replacing.
                Err(refused) if files::is_absent(&file) => {
                    files::persist_durably(refused.file, &file)
                }
                _ => Ok(()),
            }
        };
        write().cannot_at("write", &file)
    }

    fn upload(&self, object: &Object, source: &Path, _: usize) -> Result<bool> {
        let target = self.root.join(object.key());
        let fetch = |start, take: ChunkSink| read_file(source, start, object.size, take);
        let Some(staged) = partial::receive(&target, object, &self.progress, fetch)? else {
            return Ok(false);
        };
        files::persist_durably(staged, &target).cannot_at("write", &target)?;
        Ok(true)
    }
}
