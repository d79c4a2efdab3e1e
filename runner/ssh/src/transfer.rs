//! Moves blobs in either direction. A transfer that was cut goes on from the byte at which it stopped,
//! and nothing is used before it has been held against its hash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::messages::{Blob, BlobPosition, EntryContent, TreeFile};
use crate::wire::{CHUNK, RawText};
use common::{Error, Result, Sha256, digest};
use files::{OrCannot, copy, hashes, path, tree};
use golden::{Store, Version};

enum BlobSource {
    Memory(Vec<u8>),
    File(PathBuf),
}

/// The blobs that the other side may ask for.
#[derive(Default)]
pub struct Outbox(BTreeMap<Sha256, (BlobSource, u64)>);

impl Outbox {
    pub fn add_json(&mut self, value: &impl Serialize) -> Blob {
        let json = serde_json::to_vec(value).expect("plain data with text keys serialises");
        let blob = Blob { sha256: digest::sha256_bytes(&json), size: json.len() as u64 };
        self.0.insert(blob.sha256.clone(), (BlobSource::Memory(json), blob.size));
        blob
    }

    pub fn add_files_of(&mut self, version: &Version, store: &Store) {
        for blob in Blob::all_of(version) {
            self.add_known(store.object(&blob.sha256), &blob);
        }
    }

    fn add_known(&mut self, file: PathBuf, blob: &Blob) {
        self.0.insert(blob.sha256.clone(), (BlobSource::File(file), blob.size));
    }

    pub fn add_file(&mut self, file: &Path) -> io::Result<Blob> {
        let (sha256, size) = hashes::of_open(file, &open(file)?)?;
        let blob = Blob { sha256, size };
        self.add_known(file.to_owned(), &blob);
        Ok(blob)
    }

    /// Describes the file, link or folder at `place`, which the other side will know as `name`.
    pub fn add_entry(&mut self, name: &Path, place: &Path) -> io::Result<TreeFile> {
        let metadata = fs::symlink_metadata(place)?;
        let content = if metadata.is_symlink() {
            EntryContent::Link(RawText::new(fs::read_link(place)?))
        } else if metadata.is_dir() {
            EntryContent::Folder
        } else if metadata.is_file() {
            EntryContent::File { blob: self.add_file(place)?, mode: metadata.mode() & 0o777 }
        } else {
            return Err(io::Error::other("it is neither a file, a link nor a folder"));
        };
        let mtime = (metadata.mtime(), metadata.mtime_nsec());
        Ok(TreeFile { name: RawText::new(name), content, mtime })
    }

    /// What to call a blob in a message.
    pub fn name_of(&self, sha256: &Sha256) -> String {
        match self.0.get(sha256) {
            Some((BlobSource::File(file), _)) => path::text(file),
            _ => "a list of files".into(),
        }
    }

    pub fn bytes_in(&self, wanted: &[BlobPosition]) -> u64 {
        let left = |it: &BlobPosition| Some(self.0.get(&it.sha256)?.1.saturating_sub(it.offset));
        wanted.iter().filter_map(left).sum()
    }

    /// Hands each wanted blob to `send`, a chunk at a time. An empty blob has one empty chunk.
    pub fn send<E: From<Error>>(
        &self,
        wanted: &[BlobPosition],
        mut send: impl FnMut(BlobPosition, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut chunk = Vec::with_capacity(CHUNK);
        for BlobPosition { sha256, offset } in wanted {
            let unknown = || Error::host("the other machine asked for a file that was not offered");
            let (source, size) = self.0.get(sha256).ok_or_else(unknown)?;
            let cannot_read = format!("read {}", self.name_of(sha256));
            let rest = source.reader_from(*offset).cannot(&cannot_read)?;
            let (mut rest, mut offset) = (rest.take(size.saturating_sub(*offset)), *offset);
            loop {
                chunk.clear();
                rest.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).cannot(&cannot_read)?;
                send(BlobPosition { sha256: sha256.clone(), offset }, &chunk)?;
                offset += chunk.len() as u64;
                if chunk.len() < CHUNK {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// A suite may have made a file of its own unreadable.
fn open(file: &Path) -> io::Result<File> {
    files::open_own(file, &fs::metadata(file)?)
}

impl BlobSource {
    fn reader_from(&self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        fn at<'a>(
            mut reader: impl Read + Seek + 'a,
            offset: u64,
        ) -> io::Result<Box<dyn Read + 'a>> {
            reader.seek(io::SeekFrom::Start(offset))?;
            Ok(Box::new(reader))
        }
        match self {
            Self::Memory(bytes) => at(io::Cursor::new(bytes), offset),
            Self::File(file) => at(open(file)?, offset),
        }
    }
}

/// A folder of the blobs that have arrived, whole or in part, each named by its hash.
pub struct Inbox(pub PathBuf);

impl Inbox {
    pub fn place(&self, sha256: &Sha256) -> Result<PathBuf> {
        if !digest::is_sha256(sha256) {
            return Err(Error::host("the other machine named a file by something that is no hash"));
        }
        Ok(self.0.join(sha256.as_str()))
    }

    pub fn write(&self, position: &BlobPosition, bytes: &[u8]) -> Result<()> {
        let place = self.place(&position.sha256)?;
        let write = || {
            fs::create_dir_all(&self.0)?;
            let mut options = File::options();
            let file = options.write(true).create(true).truncate(false).mode(0o600).open(&place)?;
            file.write_all_at(bytes, position.offset)
        };
        write().cannot_at("write in", &self.0)
    }

    /// Where each of `blobs` that has not arrived whole must go on from.
    pub fn lacks<'a>(
        &self,
        blobs: impl IntoIterator<Item = &'a Blob>,
    ) -> Result<Vec<BlobPosition>> {
        let mut lacking = Vec::new();
        for Blob { sha256, size } in BTreeSet::from_iter(blobs) {
            let place = self.place(sha256)?;
            let offset = match files::metadata(&place)? {
                None => 0,
                Some(found) if found.len() < *size => found.len(),
                Some(_) if hashes::of(&place).cannot_at("read", &place)? == *sha256 => continue,
                Some(_) => fs::remove_file(&place).map(|()| 0).cannot_at("remove", &place)?,
            };
            lacking.push(BlobPosition { sha256: sha256.clone(), offset });
        }
        Ok(lacking)
    }

    pub fn json<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        let place = self.place(&blob.sha256)?;
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(&place)?)?);
        read().cannot_at("read", &place)
    }

    pub fn keep_only(&self, kept: &BTreeSet<&str>) {
        for file in tree::children_if_any(&self.0) {
            if !kept.contains(path::name(&file)) {
                // What cannot be removed now is tried again after the next transfer.
                let _ = fs::remove_file(file);
            }
        }
    }

    /// Puts each file at its place, instead of whatever is there, and never writes through a link.
    /// Each place comes with the folder that it lies below. The blobs are used up.
    pub fn put_in_place(&self, entries: &[(&TreeFile, PathBuf, PathBuf)]) -> Result<()> {
        let mut uses: BTreeMap<&Sha256, usize> = BTreeMap::new();
        for (file, ..) in entries {
            if let EntryContent::File { blob, .. } = &file.content {
                *uses.entry(&blob.sha256).or_default() += 1;
            }
        }
        for (TreeFile { content, mtime, .. }, place, top) in entries {
            let mut put = || -> io::Result<()> {
                fs::create_dir_all(top)?;
                tree::make_way(place, top)?;
                fs::create_dir_all(path::parent(place))?;
                match content {
                    EntryContent::File { blob, mode } => {
                        let source = self.place(&blob.sha256).map_err(io::Error::other)?;
                        let left = uses.entry(&blob.sha256).and_modify(|it| *it -= 1).or_default();
                        if *left > 0 || fs::rename(&source, place).is_err() {
                            copy::content(&File::open(source)?, &File::create_new(place)?)?;
                        }
                        files::set_mode(place, mode & 0o777)?;
                    }
                    EntryContent::Link(text) => symlink(text.path(), place)?,
                    EntryContent::Folder => fs::create_dir(place)?,
                    EntryContent::Committed | EntryContent::Deleted => return Ok(()),
                }
                tree::set_mtime(place, mtime.0, mtime.1)
            };
            put().cannot_at("write", place)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_goes_on_from_where_it_stopped_and_a_corrupt_one_starts_again() {
        let folder = files::temporary_folder_in(&std::env::temp_dir()).expect("a folder");
        let (inbox, mut outbox) = (Inbox(folder.path().join("inbox")), Outbox::default());
        let text = "x".repeat(2 * CHUNK + 7);
        let blob = outbox.add_json(&text);
        let offsets =
            || Vec::from_iter(inbox.lacks([&blob]).expect("a list").iter().map(|it| it.offset));
        let transfer = |mut chunks: usize| {
            outbox.send(&inbox.lacks([&blob]).expect("a list"), |position, bytes| {
                chunks = chunks.checked_sub(1).ok_or(Error::host("cut"))?;
                inbox.write(&position, bytes)
            })
        };
        transfer(1).expect_err("it is cut");
        assert_eq!(offsets(), [CHUNK as u64]);
        let start = BlobPosition { sha256: blob.sha256.clone(), offset: 1 };
        inbox.write(&start, b"y").expect("one byte is damaged");
        transfer(2).expect("the rest is sent");
        assert_eq!(offsets(), [0]);
        transfer(3).expect("all of it is sent");
        assert!(offsets().is_empty());
        assert_eq!(inbox.json::<String>(&blob).expect("the text"), text);
    }
}
