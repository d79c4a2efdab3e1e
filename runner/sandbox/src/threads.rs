//! Helpers for the threads that relay and observe while a suite runs.

use std::io::{PipeReader, PipeWriter};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::{io, thread};

/// Locks `mutex`, even if another thread panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that polls a pipe beside its own descriptors, and ends when that pipe closes.
pub struct PollingThread<T> {
    stop: PipeWriter,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> PollingThread<T> {
    pub fn start(work: impl FnOnce(PipeReader) -> T + Send + 'static) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        Ok(Self { stop, thread: thread::Builder::new().spawn(move || work(stopped))? })
    }

    pub fn finish(self) -> thread::Result<T> {
        drop(self.stop);
        self.thread.join()
    }
}
