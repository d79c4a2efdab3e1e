//! Moves single objects to and from a remote, in parts where they are large, checking every byte.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};

use futures_util::StreamExt;
use indicatif::ProgressBar;
use object_store::ObjectStoreExt;
use sha2::Digest;
use tokio::task::JoinHandle;

use super::address::Kind;
use super::{Moved, Object, Remote, each};
use crate::Store;
use common::{Result, Sha256};
use files::{OrCannot, progress};

const PART: u64 = 8 << 20;
/// S3 takes 10,000 parts.
const MOST_PARTS: u64 = 9_000;
/// How many parts are on their way at once. This bounds the memory.
const PARTS_AT_ONCE: usize = 8;
const SMALL: u64 = 1 << 20;

/// One object's share of a transfer.
pub struct Turn<'a> {
    bar: &'a ProgressBar,
    parts_at_once: usize,
}

pub fn transfer(
    doing: &'static str,
    all: &[Object],
    work: impl Fn(&Object, &Turn) -> Result<()> + Sync,
) -> Result<Moved> {
    let moved = Moved {
        files: all.len(),
        bytes: all.iter().fold(0, |sum, object| object.size.saturating_add(sum)),
    };
    let bar = progress::bytes(moved.bytes, doing);
    let (small, large): (Vec<_>, Vec<_>) =
        all.iter().copied().partition(|object| object.size <= SMALL);
    let threads = large.len().clamp(1, PARTS_AT_ONCE / 2);
    let turn = Turn { bar: &bar, parts_at_once: PARTS_AT_ONCE / threads };
    each(32, &small, |object| work(object, &turn))?;
    each(threads, &large, |object| work(object, &turn))?;
    Ok(moved)
}

impl Remote {
    fn join<T>(&self, task: JoinHandle<object_store::Result<T>>) -> Result<T> {
        self.wait(async { task.await? })
    }

    pub(super) fn upload(
        &self,
        store: &Store,
        artifact: &str,
        object: &Object,
        turn: &Turn,
    ) -> Result<()> {
        let corrupt = || store.lacking(artifact, &[object.name]);
        let file = store.object(object.sha256);
        let (mut source, mut hasher) =
            (File::open(&file).map_err(|_| corrupt())?, sha2::Sha256::new());
        let part_size = PART.max(object.size.div_ceil(MOST_PARTS));
        let mut next_part = |hasher: &mut sha2::Sha256| {
            let mut part = Vec::with_capacity(part_size.min(object.size).try_into().unwrap_or(0));
            (&mut source).take(part_size).read_to_end(&mut part).cannot_at("read", &file)?;
            hasher.update(&part);
            turn.bar.inc(part.len() as u64);
            Result::Ok(part)
        };
        let check = |hasher: sha2::Sha256| {
            if hex::encode(hasher.finalize()) == object.sha256.as_str() {
                Ok(())
            } else {
                Err(corrupt())
            }
        };
        if object.size <= part_size {
            let content = next_part(&mut hasher)?;
            return check(hasher).and_then(|()| self.write(&object.key(), content));
        }

        let mut upload = self.wait(self.store.put_multipart(&object.key()))?;
        let mut sending = VecDeque::new();
        let send_all = || {
            for _ in 0..object.size.div_ceil(part_size) {
                let _context = self.runtime.enter();
                sending
                    .push_back(self.runtime.spawn(upload.put_part(next_part(&mut hasher)?.into())));
                let ahead = sending.len().saturating_sub(turn.parts_at_once);
                sending.drain(..ahead).try_for_each(|part| self.join(part))?;
            }
            sending.drain(..).try_for_each(|part| self.join(part))?;
            check(hasher)
        };
        match send_all() {
            Ok(()) => self.wait(upload.complete()).map(drop),
            Err(error) => {
                // Parts that stay behind cost only space, and are never read.
                let _ = self.wait(upload.abort());
                Err(error)
            }
        }
    }

    /// Hands the content of `object` to `take`, in order. False if it is not there.
    fn stream(
        &self,
        object: &Object,
        turn: &Turn,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let key = object.key();
        // A plain web server may not know ranges.
        if object.size <= PART || self.kind == Kind::Web {
            let Some(found) = self.find(self.store.get(&key))? else { return Ok(false) };
            // Whatever has another size fails its hash, and need not be read.
            let mut chunks = (found.meta.size == object.size).then(|| found.into_stream());
            while let Some(chunks) = &mut chunks
                && let Some(chunk) = self.wait(async { chunks.next().await.transpose() })?
            {
                take(&chunk)?;
            }
            return Ok(true);
        }
        let Some(found) = self.find(self.store.head(&key))? else { return Ok(false) };
        let mut coming = VecDeque::new();
        let parts = if found.size == object.size { object.size.div_ceil(PART) } else { 0 };
        for range in (0..parts).map(|part| part * PART..object.size.min((part + 1) * PART)) {
            let (store, key) = (self.store.clone(), key.clone());
            coming.push_back(self.runtime.spawn(async move { store.get_range(&key, range).await }));
            let ahead = coming.len().saturating_sub(turn.parts_at_once);
            coming.drain(..ahead).try_for_each(|part| take(&self.join(part)?))?;
        }
        coming.into_iter().try_for_each(|part| take(&self.join(part)?)).map(|()| true)
    }

    pub(super) fn download(
        &self,
        store: &Store,
        artifact: &str,
        object: &Object,
        turn: &Turn,
    ) -> Result<()> {
        let mut outcome = Ok(false);
        let write = |file: &mut dyn Write| {
            let mut hasher = sha2::Sha256::new();
            outcome = self.stream(object, turn, |chunk| {
                hasher.update(chunk);
                turn.bar.inc(chunk.len() as u64);
                file.write_all(chunk).cannot_at("write in the store", &store.root)
            });
            let is_whole = matches!(outcome, Ok(true));
            io::Result::Ok(Sha256::new(if is_whole {
                hex::encode(hasher.finalize())
            } else {
                String::new()
            }))
        };
        let is_kept =
            store.put_written(object.sha256, write).cannot_at("write in the store", &store.root)?;
        let fault = match (outcome?, is_kept) {
            (_, true) => return Ok(()),
            (true, false) => "is corrupt",
            (false, false) => "is missing",
        };
        Err(self.damaged(&format!("the file {} of `{artifact}` {fault}", object.name)))
    }
}
