//! The ancestor of every process of the suite, and their PID 1 where there is a namespace for it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, getpid};

use super::channel::{Channel, Degraded, Launch, Order, Report, Setup};
use super::{family, keeper, landlock, leader, namespaces, privileges, rootfs};
use crate::model::Level;
use crate::util::error::{Context, Error, Result};
use crate::util::own_process;

pub fn run(
    channel: &Channel,
    setup: &Setup,
    has_own_hostname: bool,
    mut degraded: Degraded,
) -> Result<()> {
    if setup.level == Level::Guarded {
        let landlock = landlock::forbid_writes_outside(&setup.writable)?;
        return attend(channel, setup, degraded, landlock);
    }
    match rootfs::build(setup, has_own_hostname, &mut degraded) {
        Ok(()) => attend(channel, setup, degraded, None),
        Err(failure) => failure.report(channel),
    }
}

/// Gives up its privileges in the finished root, and then takes orders.
pub fn attend(
    channel: &Channel,
    setup: &Setup,
    mut degraded: Degraded,
    landlock: Option<u32>,
) -> Result<()> {
    if !setup.network {
        degraded.optional(
            namespaces::raise_loopback().cannot("bring the loopback interface up"),
            "a test that connects to localhost will fail",
        );
    }
    privileges::drop_all()?;
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .cannot("open the new root")?;
    channel.hand(&Report::Ready { degraded, landlock }, &[root.as_fd()])?;
    loop {
        match channel.hear()? {
            (Order::Filter(program), _) => {
                match privileges::install_filter(&program).cannot("install a seccomp filter") {
                    Ok(listener) => channel.hand(&Report::Filtering, &[listener.as_fd()])?,
                    Err(error) => channel.tell(&Report::from(error))?,
                }
            }
            (Order::Errand(launch), _) => {
                let mut command = own_process::command();
                command.args(&launch.command).env_clear().envs(launch.env);
                // The channel becomes readable only if sealrun has died.
                let line = own_process::first_line(&mut command, Some(channel.as_fd()));
                channel.tell(&line.map_or_else(Report::from, Report::Returned))?
            }
            (Order::Launch(launch), stdio) => return serve(channel, setup, &launch, stdio),
            (other, _) => return Err(Error::host(format!("init was told {other:?} out of turn"))),
        }
    }
}

fn serve(channel: &Channel, setup: &Setup, launch: &Launch, stdio: Vec<OwnedFd>) -> Result<()> {
    let stdio: [OwnedFd; 3] =
        stdio.try_into().map_err(|_| Error::host("the suite's streams did not arrive"))?;
    // The suite has our uid. This keeps it from our descriptors, and so from the channel.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("shield init")?;
    // libcontainer has started one already.
    if setup.youki.is_none() {
        keeper::start_session()?;
    }
    if launch.interactive {
        rustix::process::ioctl_tiocsctty(&stdio[0]).cannot("take the terminal")?;
    }
    let bystander = getpid().is_init().then(start_bystander).transpose()?;
    let Some(leader) = keeper::fork()? else {
        std::process::exit(
            leader::run(channel, launch, &stdio, setup.limits.memory.is_some())?.into(),
        );
    };
    // Both sides set the group, so that it exists before either goes on.
    let _ = rustix::process::setpgid(Some(leader), Some(leader));
    std::thread::scope(|scope| {
        scope.spawn(|| obey(channel, leader));
        let status = reap_until(leader);
        drop(bystander);
        let survivors = family::end_survivors(getpid());
        drop(stdio);
        // The mounts must last until the supervisor has read from them, so `obey` ends this
        // process.
        let ended = survivors.map(|survivors| Report::Ended { status, survivors });
        channel.tell(&ended.unwrap_or_else(Report::from))
    })
}

/// Starts a process that idles until the returned pipe closes. No real machine's processes form a
/// single chain, and code that walks the process table, as psutil's suite does, relies on that.
fn start_bystander() -> Result<io::PipeWriter> {
    let (mut dismissed, dismiss) = io::pipe().cannot("make a pipe")?;
    if keeper::fork()?.is_none() {
        drop(dismiss);
        let _ = io::copy(&mut dismissed, &mut io::sink());
        std::process::exit(0);
    }
    Ok(dismiss)
}

fn obey(channel: &Channel, leader: Pid) {
    loop {
        match channel.hear() {
            Ok((Order::SignalGroup(signal), _)) => family::kill(-leader.as_raw_pid(), signal),
            Ok((Order::SignalAll(signal), _)) => family::signal_all(getpid(), signal),
            _ => std::process::exit(family::end_all(getpid()).is_err().into()),
        }
    }
}

/// Reaps orphans, as every init must, until `leader` ends.
fn reap_until(leader: Pid) -> u8 {
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == leader => {
                return leader::shell_status(status.exit_status(), status.terminating_signal());
            }
            Ok(_) => {}
            Err(_) => return crate::util::error::status::HOST,
        }
    }
}
