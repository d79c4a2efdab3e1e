//! Limits how much is being sent at once.
//!
//! A request that is cut off must be sent again whole. So a link that drops wastes all that was on
//! its way, and one that drops often would never let any of several parts finish. After a drop,
//! only one part goes at a time; the limit doubles again while the link holds.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::remote::storage::PART;

/// The limit doubles when this much has arrived without a drop.
const STEADY: u64 = 128 << 20;

#[derive(Default)]
struct InFlight {
    bytes: u64,
    /// None until the first drop.
    limit: Option<u64>,
    /// The bytes that have arrived since the limit last changed.
    arrived: u64,
    finished_requests: u64,
}

#[derive(Default)]
pub struct Throttle {
    in_flight: Mutex<InFlight>,
    has_changed: Condvar,
}

impl Throttle {
    fn lock(&self) -> MutexGuard<'_, InFlight> {
        self.in_flight.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finished_requests(&self) -> u64 {
        self.lock().finished_requests
    }

    /// Waits until `bytes` more may be sent, and then calls `send`.
    pub fn pass<T, E>(&self, bytes: u64, send: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let is_full = |now: &mut InFlight| {
            now.bytes > 0 && now.limit.is_some_and(|limit| now.bytes + bytes > limit)
        };
        let waited = self.has_changed.wait_while(self.lock(), is_full);
        waited.unwrap_or_else(PoisonError::into_inner).bytes += bytes;

        let result = send();

        let mut now = self.lock();
        now.bytes -= bytes;
        now.arrived += bytes;
        now.finished_requests += u64::from(result.is_ok());
        if result.is_err() {
            (now.limit, now.arrived) = (Some(PART), 0);
        } else if now.arrived >= STEADY {
            (now.limit, now.arrived) = (now.limit.map(|limit| limit.saturating_mul(2)), 0);
        }
        self.has_changed.notify_all();
        result
    }
}
