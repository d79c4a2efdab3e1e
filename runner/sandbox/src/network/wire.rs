//! Joins two connections, so that each program sees the other's bytes, half-close and reset.

use std::cell::RefCell;
use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::task;
use tokio::time::{Instant, sleep};

use super::peer::Peer;

/// How long the relay waits for something to move, on behalf of a program that has gone.
pub const LONGEST_STALL: Duration = Duration::from_secs(2);
const LARGE_TRANSFER: usize = 16 << 10;

thread_local! {
    /// Bytes leave one socket only once the other has taken them. So all connections can share
    /// this, and a reader that does not read holds up its own writer and costs no memory here.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

/// Returns once `progress` has given the same answer for [`LONGEST_STALL`], or has given None.
pub async fn until_stalled<T: PartialEq>(progress: impl Fn() -> Option<T>) {
    let (mut last, mut since) = (progress(), Instant::now());
    let mut pause = Duration::from_millis(1);
    while last.is_some() && since.elapsed() < LONGEST_STALL {
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_STALL / 16);
        let now = progress();
        if now != last {
            (last, since) = (now, Instant::now());
        }
    }
}

/// One direction of a connection.
struct Flow<'a> {
    from: &'a Peer,
    to: &'a Peer,
    /// What comes after so many bytes is dropped.
    limit: u64,
    passed: AtomicU64,
    /// Set once nothing more will be passed on: true after a clean end, and false after a failure.
    ended_cleanly: SetOnce<bool>,
}

impl<'a> Flow<'a> {
    fn new(from: &'a Peer, to: &'a Peer, limit: u64) -> Self {
        Self { from, to, limit, passed: AtomicU64::new(0), ended_cleanly: SetOnce::new() }
    }

    /// Returns how many bytes it took from the writer. Only a clean end gives 0.
    fn transfer(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.from.try_peek(buffer)?;
        if count == 0 {
            return Ok(0);
        }
        let allowed = self.limit - self.passed.load(Ordering::Relaxed);
        if allowed > 0 {
            count = self.to.try_send(&buffer[..count.min(allowed.try_into().unwrap_or(count))])?;
            self.passed.fetch_add(count as u64, Ordering::Relaxed);
        }
        self.from.consume(&mut buffer[..count])?;
        Ok(count)
    }

    async fn copy(&self) -> io::Result<()> {
        loop {
            self.from.socket.readable().await?;
            self.to.socket.writable().await?;
            match BUFFER.with_borrow_mut(|buffer| self.transfer(buffer)) {
                Ok(0) => return Ok(()),
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
                // A busy connection must not keep the others waiting.
                Ok(LARGE_TRANSFER..) => task::yield_now().await,
                _ => task::coop::consume_budget().await,
            }
        }
    }

    /// Returns only after a clean end.
    async fn run(&self) {
        let is_clean = self.copy().await.is_ok();
        let _ = self.ended_cleanly.set(is_clean);
        if is_clean { self.to.half_close() } else { pending().await }
    }

    /// Returns once the reader has all that the writer sent, or has stopped taking it.
    async fn delivered(&self) {
        let progress = || {
            let unsent = self.to.unsent();
            let is_done = unsent == 0 && self.ended_cleanly.initialized();
            if is_done { None } else { Some((self.passed.load(Ordering::Relaxed), unsent)) }
        };
        tokio::select! {
            () = until_stalled(progress) => {}
            () = self.to.broken() => {}
        }
    }

    /// Returns when the writer's reset is to be passed on, which is after what it sent before.
    async fn reset(&self) {
        self.from.broken().await;
        self.delivered().await;
    }

    /// Returns once the kernel has all that the writer sent, or the reader has stopped taking it.
    async fn handed_over(&self) {
        let clean_end = async {
            if !*self.ended_cleanly.wait().await {
                pending().await
            }
        };
        tokio::select! {
            () = clean_end => {}
            () = self.delivered() => {}
        }
    }
}

/// Carries both directions until they have ended. Of the suite's bytes, only the first `limit` go out.
pub async fn join(inside: Peer, outside: Peer, limit: Option<u64>, suite_ended: &SetOnce<()>) {
    let outward = Flow::new(&inside, &outside, limit.unwrap_or(u64::MAX));
    let inward = Flow::new(&outside, &inside, u64::MAX);
    let is_clean = tokio::select! {
        biased;
        _ = async { tokio::join!(outward.run(), inward.run()) } => true,
        () = outward.reset() => false,
        () = inward.reset() => false,
        () = async { suite_ended.wait().await; outward.handed_over().await } => {
            outward.ended_cleanly.get() == Some(&true)
        }
    };
    if is_clean {
        inside.close();
        outside.close();
    }
}
