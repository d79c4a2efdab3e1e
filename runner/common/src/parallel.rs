//! Work that is spread over the cores.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};

/// `work` for each of `items`, in order. A thread takes `batch` of them at a time, and none is
/// started for a single batch.
pub fn map<T: Sync, R: Send>(items: &[T], batch: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(16);
    in_batches(if items.len() <= batch { 1 } else { cores() }, items, batch, work)
}

/// The `items` that are wanted, which is asked as by [`map`].
pub fn filter<T: Sync>(
    items: &[T],
    batch: usize,
    is_wanted: impl Fn(&T) -> bool + Sync,
) -> impl Iterator<Item = &T> {
    let answers = map(items, batch, is_wanted);
    items.iter().zip(answers).filter(|(_, is_wanted)| *is_wanted).map(|(item, _)| item)
}

/// `work` for each of `items`, in order, on at most this many `threads`.
pub fn map_on<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    in_batches(threads, items, 1, work)
}

fn in_batches<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    batch: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let batches: Vec<_> = items.chunks(batch).collect();
    let next = AtomicUsize::new(0);
    let take_batches = || {
        let mut done = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(items) = batches.get(number) else { return done };
            done.push((number, Vec::from_iter(items.iter().map(&work))));
        }
    };
    let mut done = std::thread::scope(|scope| {
        let others =
            Vec::from_iter((1..threads.min(batches.len())).map(|_| scope.spawn(take_batches)));
        let mut done = take_batches();
        done.extend(others.into_iter().flat_map(finish));
        done
    });
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().flat_map(|(_, results)| results).collect()
}

/// Does each of `tasks` on a thread, `at_once` of them at a time, and hands their results to `take`
/// in order. No task is made before there is room for it, or after `take` has failed.
pub fn pipeline<R: Send, E>(
    at_once: usize,
    tasks: impl Iterator<Item = impl FnOnce() -> R + Send>,
    mut take: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    std::thread::scope(|scope| {
        let mut tasks = tasks.map(|task| scope.spawn(task));
        let mut running = VecDeque::from_iter(tasks.by_ref().take(at_once));
        while let Some(first) = running.pop_front() {
            take(finish(first))?;
            running.extend(tasks.next());
        }
        Ok(())
    })
}

/// Does `aside` on another thread while it does `main`.
pub fn both<A: Send, B>(aside: impl FnOnce() -> A + Send, main: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let aside = scope.spawn(aside);
        let main = main();
        (finish(aside), main)
    })
}

fn finish<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
