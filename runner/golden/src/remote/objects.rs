//! Moves single objects to and from a remote, in parts where they are large, checking every byte.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};

use futures_util::StreamExt;
use indicatif::ProgressBar;
use object_store::ObjectStoreExt;
use sha2::Digest;
use tokio::task::JoinHandle;

use super::address::RemoteKind;
use super::{Moved, Object, Remote, each};
use crate::Store;
use common::{Result, Sha256};
use files::copy::FlushingWriter;
use files::{OrCannot, progress};

const PART: u64 = 8 << 20;
/// S3 takes 10,000 parts.
const MOST_PARTS: u64 = 9_000;
/// How many parts are on their way at once. This bounds the memory.
const PARTS_AT_ONCE: usize = 8;
const SMALL: u64 = 1 << 20;

/// A push or a pull of one artifact's objects.
pub struct Transfer<'a> {
    remote: &'a Remote,
    store: &'a Store,
    artifact: &'a str,
    bar: ProgressBar,
    /// How many parts of one object may be on their way at once.
    parts_at_once: usize,
}

impl<'a> Transfer<'a> {
    /// Does `work` for each of `objects`, behind a progress bar that says what it is `doing`.
    pub fn run(
        remote: &'a Remote,
        store: &'a Store,
        artifact: &'a str,
        objects: &[Object],
        doing: &'static str,
        work: fn(&Self, &Object) -> Result<()>,
    ) -> Result<Moved> {
        let bytes = objects.iter().fold(0, |sum, object| object.size.saturating_add(sum));
        let bar = progress::bytes(bytes, doing);
        let (small, large): (Vec<_>, Vec<_>) = objects.iter().partition(|it| it.size <= SMALL);
        let threads = large.len().clamp(1, PARTS_AT_ONCE / 2);
        let transfer =
            Self { remote, store, artifact, bar, parts_at_once: PARTS_AT_ONCE / threads };
        each(32, &small, |object| work(&transfer, object))?;
        each(threads, &large, |object| work(&transfer, object))?;
        Ok(Moved { files: objects.len(), bytes })
    }

    fn join<T>(&self, task: JoinHandle<object_store::Result<T>>) -> Result<T> {
        self.remote.wait(async { task.await? })
    }

    pub fn upload(&self, object: &Object) -> Result<()> {
        let Self { remote, store, .. } = *self;
        let corrupt = || store.lacking(self.artifact, &[object.name]);
        let file = store.object(object.sha256);
        let source = File::open(&file).map_err(|_| corrupt())?;
        let mut hasher = sha2::Sha256::new();
        let part_size = PART.max(object.size.div_ceil(MOST_PARTS));
        let next_part = |hasher: &mut sha2::Sha256| {
            let mut part = Vec::with_capacity(part_size.min(object.size).try_into().unwrap_or(0));
            (&source).take(part_size).read_to_end(&mut part).cannot_at("read", &file)?;
            hasher.update(&part);
            self.bar.inc(part.len() as u64);
            Result::Ok(part)
        };
        let check = |hasher: sha2::Sha256| {
            let found = Sha256::new(hex::encode(hasher.finalize()));
            if found == *object.sha256 { Ok(()) } else { Err(corrupt()) }
        };
        if object.size <= part_size {
            let content = next_part(&mut hasher)?;
            return check(hasher).and_then(|()| remote.write(&object.key(), content));
        }

        let mut upload = remote.wait(remote.store.put_multipart(&object.key()))?;
        let mut sending = VecDeque::new();
        let send_all = || {
            for _ in 0..object.size.div_ceil(part_size) {
                let _context = remote.runtime.enter();
                let part = next_part(&mut hasher)?;
                sending.push_back(remote.runtime.spawn(upload.put_part(part.into())));
                let ahead = sending.len().saturating_sub(self.parts_at_once);
                sending.drain(..ahead).try_for_each(|part| self.join(part))?;
            }
            sending.drain(..).try_for_each(|part| self.join(part))?;
            check(hasher)
        };
        if let Err(error) = send_all() {
            // Parts that stay behind cost only space, and are never read.
            let _ = remote.wait(upload.abort());
            return Err(error);
        }
        remote.wait(upload.complete()).map(drop)
    }

    /// Hands the content of `object` to `take`, in order, and returns whether the remote has it.
    /// An object of another size would fail its hash, so it is not read.
    fn stream(&self, object: &Object, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let (remote, key) = (self.remote, object.key());
        // A plain web server may not know ranges.
        if object.size <= PART || remote.kind == RemoteKind::Web {
            let Some(found) = remote.find(remote.store.get(&key))? else { return Ok(false) };
            if found.meta.size == object.size {
                let mut chunks = found.into_stream();
                while let Some(chunk) = remote.wait(async { chunks.next().await.transpose() })? {
                    take(&chunk)?;
                }
            }
            return Ok(true);
        }
        let Some(found) = remote.find(remote.store.head(&key))? else { return Ok(false) };
        let mut coming = VecDeque::new();
        let parts = if found.size == object.size { object.size.div_ceil(PART) } else { 0 };
        for range in (0..parts).map(|part| part * PART..object.size.min((part + 1) * PART)) {
            let (store, key) = (remote.store.clone(), key.clone());
            let request = async move { store.get_range(&key, range).await };
            coming.push_back(remote.runtime.spawn(request));
            let ahead = coming.len().saturating_sub(self.parts_at_once);
            coming.drain(..ahead).try_for_each(|part| take(&self.join(part)?))?;
        }
        coming.into_iter().try_for_each(|part| take(&self.join(part)?)).map(|()| true)
    }

    pub fn download(&self, object: &Object) -> Result<()> {
        let root = &self.store.root;
        let mut was_found = Ok(false);
        let is_kept = self.store.put(object.sha256, |file| {
            let mut file = FlushingWriter::new(file);
            let mut hasher = sha2::Sha256::new();
            was_found = self.stream(object, |chunk| {
                hasher.update(chunk);
                self.bar.inc(chunk.len() as u64);
                file.write_all(chunk).cannot_at("write in the store", root)
            });
            match was_found {
                Ok(true) => Ok(Sha256::new(hex::encode(hasher.finalize()))),
                // No object has the empty hash, so the store keeps nothing.
                _ => Ok(Sha256::default()),
            }
        });
        if is_kept.cannot_at("write in the store", root)? {
            return Ok(());
        }
        let fault = if was_found? { "is corrupt" } else { "is missing" };
        Err(self
            .remote
            .damaged(&format!("the file {} of `{}` {fault}", object.name, self.artifact)))
    }
}
