//! Signalling and ending every process below this one.
//!
//! PID 1 of a namespace reaches them all with `kill(-1)`. Anywhere else that would reach the whole
//! host, so there the process adopts its orphans and walks the process table. Where it cannot adopt
//! them, as on older versions of gVisor, it finds those that are still in init's session.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::process::{Pid, WaitOptions, getpid};

use super::channel::Degraded;
use crate::processes::{self, Process};
use common::{Error, Result};
use files::OrCannot;

/// Helpers such as `tee` and Python's resource tracker leave by themselves just after the command.
const LINGER: Duration = Duration::from_millis(250);
/// A process that holds much GPU memory takes seconds to die.
const DYING: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(2);

/// Makes every orphan below this process its child, as it would be PID 1's.
pub fn adopt_orphans(degraded: &mut Degraded) -> Result<()> {
    if !processes::ids_match_our_namespace() {
        return Err(Error::host("/proc belongs to another PID namespace than sealrun's")
            .cure("mount a /proc for this one, as `unshare --mount-proc` does"));
    }
    degraded.optional(
        rustix::process::set_child_subreaper(Some(getpid())).cannot("adopt the suite's orphans"),
        "a daemon that the suite starts can outlive the run",
    );
    Ok(())
}

fn gets_orphans() -> bool {
    getpid().is_init() || rustix::process::child_subreaper().is_ok_and(|set| set.is_some())
}

/// The processes of the suite. This process is `init`, or else init's parent.
fn members(init: Pid) -> Vec<Process> {
    let ancestor = if gets_orphans() { getpid() } else { init };
    processes::descendants(Path::new("/proc"), ancestor.as_raw_pid())
}

/// `whom` is as for kill(2).
pub fn kill(whom: i32, signal: i32) {
    if let Ok(signal) = Signal::try_from(signal) {
        // It fails only where those processes have ended already.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(whom), signal);
    }
}

pub fn signal_all(init: Pid, signal: i32) {
    if getpid().is_init() {
        return kill(-1, signal);
    }
    // Whole groups are signalled, which also catches a process that forks and exits faster than
    // the table can be read. No outsider can be in one, since the intermediate process has a
    // session of its own.
    let own = rustix::process::getpgrp().as_raw_pid();
    let target_of = |member: Process| {
        if member.group == own || member.group <= 1 { member.pid } else { -member.group }
    };
    for target in BTreeSet::from_iter(members(init).into_iter().map(target_of)) {
        kill(target, signal);
    }
}

/// Reaps children until none is left, calling `meanwhile` while some are. False if time runs out.
fn reap_all(init: Pid, patience: Duration, meanwhile: impl Fn()) -> bool {
    let begun = Instant::now();
    while begun.elapsed() < patience {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Err(_) if gets_orphans() || members(init).iter().all(|member| member.is_zombie) => {
                return true;
            }
            _ => {
                meanwhile();
                std::thread::sleep(PAUSE.min(begun.elapsed() / 2));
            }
        }
    }
    false
}

/// A process may fork between the listing and its death, so this goes on until no child is left.
pub fn end_all(init: Pid) -> Result<()> {
    if reap_all(init, DYING, || signal_all(init, libc::SIGKILL)) {
        return Ok(());
    }
    Err(Error::host("a process of the suite would not end")
        .cure("look for it with `ps`; it may be stuck in a driver or on a network disk"))
}

/// Ends what outlives the command, and returns the names of those processes.
pub fn end_survivors(init: Pid) -> Result<Vec<String>> {
    if reap_all(init, LINGER, || {}) {
        return Ok(Vec::new());
    }
    let (dead, living): (Vec<_>, Vec<_>) =
        members(init).into_iter().partition(|member| member.is_zombie);
    // One that keeps forking may be seen only in what it leaves behind.
    let seen = if living.is_empty() { dead } else { living };
    let names = seen.into_iter().map(|process| process.name).collect();
    end_all(init).map(|()| names)
}
