//! Moves the objects of one artifact to or from a remote, several at once, checking every byte.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use super::partial;
use super::progress::TransferProgress;
use super::storage::{ByteRequest, ChunkSink, Object, ReadOutcome, Storage};
use crate::Store;
use common::{Error, Result, parallel};
use files::OrCannot;

/// Moving a file of up to this size is mostly waiting for an answer.
const SMALL: u64 = 1 << 20;
/// A larger file is fetched in ranges of this size. A drop wastes none of one, so they can be large.
const RANGE: u64 = 16 << 20;
/// How many parts or ranges are on their way at once. This bounds the memory.
const PARTS_AT_ONCE: usize = 8;

/// What one push or pull moved.
#[derive(Default)]
pub struct Moved {
    pub files: usize,
    pub bytes: u64,
}

/// `work` for each object, of which none is begun after the first error.
pub fn each<T: Send>(
    threads: usize,
    all: &[Object],
    work: impl Fn(&Object) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let has_failed = AtomicBool::new(false);
    let results = parallel::map_on(threads, all, |object| {
        if has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let result = work(object);
        has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
        Some(result)
    });
    results.into_iter().flatten().collect()
}

/// Does `work` for each of `objects`, behind a progress bar that says what it is `doing`. `work` is
/// told how many parts of its object may be on their way at once.
pub fn move_all(
    objects: &[Object],
    progress: &TransferProgress,
    doing: &'static str,
    work: impl Fn(&Object, usize) -> Result<()> + Sync,
) -> Result<Moved> {
    let bytes = objects.iter().fold(0, |sum, object| object.size.saturating_add(sum));
    let (small, large): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.size <= SMALL);
    let threads = large.len().clamp(1, 4);
    progress.with_bar(bytes, doing, || {
        each(32, &small, |object| work(object, 1))?;
        each(threads, &large, |object| work(object, PARTS_AT_ONCE / threads))
    })?;
    Ok(Moved { files: objects.len(), bytes })
}

/// Brings one object into the store.
pub struct ObjectDownload<'a> {
    pub storage: &'a dyn Storage,
    pub object: &'a Object<'a>,
    pub parts_at_once: usize,
    /// The error for an object of which this is true in the remote, as in "is missing".
    pub damaged: &'a (dyn Fn(&str) -> Error + Sync),
}

impl ObjectDownload<'_> {
    pub fn run(&self, store: &Store, progress: &TransferProgress) -> Result<()> {
        let fetch = |start, take: ChunkSink| {
            if self.storage.reads_in_parallel() && self.object.size > RANGE {
                self.read_in_ranges(start, take)
            } else {
                self.read(start, self.object.size, take)
            }
        };
        let sha256 = self.object.sha256;
        match partial::receive(&store.object(sha256), self.object, progress, fetch)? {
            Some(staged) => store.keep(staged, sha256).cannot_at("write in the store", &store.root),
            None => Err((self.damaged)("is corrupt")),
        }
    }

    fn read(&self, start: u64, end: u64, take: ChunkSink) -> Result<()> {
        let (key, size) = (self.object.key(), self.object.size);
        let request = ByteRequest { key: &key, bytes: start..end, sizes: size..=size };
        Err((self.damaged)(match self.storage.read(&request, take)? {
            ReadOutcome::Found => return Ok(()),
            ReadOutcome::Absent => "is missing",
            ReadOutcome::Denied(_) => "is missing, or may not be read",
            ReadOutcome::WrongSize => "is corrupt",
        }))
    }

    /// The first range goes to `take` as it arrives, and the later ones wait in memory for their turn.
    fn read_in_ranges(&self, start: u64, take: ChunkSink) -> Result<()> {
        let size = self.object.size;
        let mut starts = std::iter::successors(Some(start), |start| Some(start + RANGE))
            .take_while(|start| *start < size);
        std::thread::scope(|scope| {
            let begin = |start| {
                let (sender, chunks) = mpsc::channel();
                scope.spawn(move || {
                    let stopped = |_| Error::host("the download was stopped");
                    let mut pass_on =
                        |chunk: &[u8]| sender.send(Ok(chunk.to_vec())).map_err(stopped);
                    if let Err(error) = self.read(start, size.min(start + RANGE), &mut pass_on) {
                        // This fails only if an earlier range's error has been reported.
                        let _ = sender.send(Err(error));
                    }
                });
                chunks
            };
            let mut coming = VecDeque::from_iter(starts.next().map(begin));
            while let Some(chunks) = coming.pop_front() {
                for chunk in chunks {
                    take(&chunk?)?;
                }
                // What waits in memory is lost if the command ends, so it grows only with what is kept.
                let room = self.parts_at_once - coming.len();
                coming.extend(starts.by_ref().take(room.min(2)).map(begin));
            }
            Ok(())
        })
    }
}
