//! The first process: a fresh, single-threaded sealrun that makes the namespaces and forks init.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use nix::sys::signal::SigSet;
use nix::unistd::ForkResult;
use rustix::process::{Pid, Signal, WaitOptions};

use super::channel::{Channel, Degraded, FromSandbox, ToSandbox};
use super::{SetupResult, init, namespaces, reaper, youki};
use crate::open_files;
use common::{Error, Result, status};
use files::{OrCannot, path, tree};
use model::Level;

/// The only argument of a sealrun that is to be the intermediate process. Its standard input
/// is the channel.
pub const ARGUMENT: &str = "__sandbox";

pub fn main() -> ExitCode {
    close_inherited();
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() else {
        return ExitCode::from(status::HOST);
    };
    let channel = Channel::over(socket);
    match run(&channel) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = channel.send(&FromSandbox::from(error));
            ExitCode::from(status::HOST)
        }
    }
}

/// A descriptor that the caller left open would be a way out of the sandbox.
fn close_inherited() {
    let listing = tree::children_if_any("/proc/self/fd".as_ref());
    let descriptors = listing.iter().filter_map(|link| path::name(link).parse().ok());
    for fd in descriptors.filter(|&fd| fd > 2) {
        // SAFETY: nothing in this new process owns a descriptor above 2 yet. The listing's own
        // is closed already, and closing it again only gives EBADF.
        unsafe { libc::close(fd) };
    }
}

fn run(channel: &Channel) -> SetupResult<()> {
    // The terminal's signals go to the supervisor alone, which forwards each of them once.
    start_session()?;
    let (ToSandbox::Setup(setup, callers_limit), _) = channel.receive()? else {
        return Err(Error::host("the sandbox was not told what to set up").into());
    };
    open_files::set_limit(callers_limit).cannot("restore the limit on open files")?;
    // A scheduler signals every process of a job. Ours must stay to end the others.
    SigSet::all().thread_block().cannot("block signals")?;
    let mut degraded = Degraded::default();
    if setup.level != Level::Guarded {
        namespaces::create(&setup, &mut degraded)?;
        channel.send(&FromSandbox::Unshared)?;
        channel.receive::<ToSandbox>()?;
    }

    // With a PID namespace, init's death ends the suite. Without one, this process and init must
    // outlive sealrun, and each ends the suite if the other cannot.
    let has_namespace = setup.level == Level::Full;
    let tie_to_parent = |degraded: &mut Degraded| {
        if has_namespace { die_with_parent() } else { reaper::adopt_orphans(degraded) }
    };
    // Init is refused whatever this process is refused, and reports it.
    tie_to_parent(&mut Degraded::default())?;
    let init = match &setup.youki {
        Some(group) => youki::start(channel, &setup, group)?,
        None => match fork()? {
            Some(init) => init,
            None => {
                tie_to_parent(&mut degraded)?;
                return init::run(channel, &setup, degraded);
            }
        },
    };
    let forked = channel.send(&FromSandbox::Forked(init.as_raw_pid()));
    rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()))
        .cannot("wait for init")?;
    if !has_namespace {
        reaper::end_all(init)?;
    }
    Ok(forked?)
}

pub fn start_session() -> Result<()> {
    // rustix's wrapper takes the result for a process id, and older versions of gVisor return 0.
    nix::unistd::setsid().map(drop).cannot("start a session")
}

/// A parent that died before this call is noticed too, as a closed channel.
pub fn die_with_parent() -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .cannot("tie the sandbox to sealrun")
}

/// Returns the child's id in the parent, and None in the child.
pub fn fork() -> Result<Option<Pid>> {
    // SAFETY: the intermediate process, init and the launcher call this before they start any thread,
    // so the child inherits no lock that someone else holds and may do all that its parent can.
    Ok(match unsafe { nix::unistd::fork() }.cannot("fork")? {
        ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        ForkResult::Child => None,
    })
}
