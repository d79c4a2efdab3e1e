//! The ancestor of every process of the suite, and their PID 1 where there is a namespace for it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, getpid};

use super::channel::{Channel, Degraded, FromSandbox, Launch, Setup, ToSandbox};
use super::{SetupResult, intermediate, landlock, launcher, privileges, reaper, rootfs};
use common::{Error, Result};
use files::{OrCannot, own_process};
use model::Level;

pub fn run(channel: &Channel, setup: &Setup, mut degraded: Degraded) -> SetupResult<()> {
    if setup.level == Level::Guarded {
        degraded.landlock = landlock::forbid_writes_outside(&setup.writable)?;
    } else {
        rootfs::build(channel, setup, &mut degraded)?;
    }
    Ok(wait_for_messages(channel, setup, degraded)?)
}

/// Gives up its privileges in the finished root, and then takes orders.
pub fn wait_for_messages(channel: &Channel, setup: &Setup, mut degraded: Degraded) -> Result<()> {
    if !setup.network {
        degraded.optional(
            super::loopback::raise().cannot("bring the loopback interface up"),
            "a test that connects to localhost will fail",
        );
    }
    // A port below 1024 needs the privileges. The supervisor accepts from outside the namespace.
    for &port in &setup.ports {
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .cannot(format_args!("open port {port} in the sandbox"))?;
        // A host without IPv6 has no second address.
        for listener in [first].into_iter().chain(TcpListener::bind((Ipv6Addr::LOCALHOST, port))) {
            channel.send_with(&FromSandbox::Listening, &[listener.as_fd()])?;
        }
    }
    privileges::drop_all()?;
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .cannot("open the new root")?;
    channel.send_with(&FromSandbox::Ready(degraded), &[root.as_fd()])?;
    loop {
        match channel.receive()? {
            (ToSandbox::Filter(program), _) => match privileges::install_filter(&program) {
                Ok(listener) => channel.send_with(&FromSandbox::Filtering, &[listener.as_fd()])?,
                Err(error) => channel.send(&FromSandbox::from(error))?,
            },
            (ToSandbox::RunSealrun(launch), sockets) => run_sealrun(channel, launch, sockets)?,
            (ToSandbox::Launch(launch), stdio) => return serve(channel, setup, &launch, stdio),
            (other, _) => return Err(Error::host(format!("init was told {other:?} out of turn"))),
        }
    }
}

fn run_sealrun(channel: &Channel, launch: Launch, mut sockets: Vec<OwnedFd>) -> Result<()> {
    let socket = sockets.pop().ok_or_else(|| Error::host("a socket did not arrive"))?;
    let mut command = own_process::command();
    command.args(&launch.command).env_clear().envs(launch.env);
    let child = own_process::start(command, socket);
    // The next message is `EndSealrun`, or an error if the supervisor has died.
    let order = channel.receive::<ToSandbox>();
    let status = child.and_then(own_process::end);
    order?;
    channel.send(&status.map_or_else(FromSandbox::from, FromSandbox::Returned))
}

fn serve(channel: &Channel, setup: &Setup, launch: &Launch, stdio: Vec<OwnedFd>) -> Result<()> {
    let stdio: [OwnedFd; 3] =
        stdio.try_into().map_err(|_| Error::host("the suite's streams did not arrive"))?;
    // The suite has our uid. This keeps it from our descriptors, and so from the channel.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("shield init")?;
    // libcontainer has started a session already.
    if setup.youki.is_none() {
        intermediate::start_session()?;
    }
    if launch.interactive {
        rustix::process::ioctl_tiocsctty(&stdio[0]).cannot("take the terminal")?;
    }
    let idle_process = if getpid().is_init() { Some(start_idle_process()?) } else { None };
    let Some(launcher) = intermediate::fork()? else {
        let status = launcher::run(channel, launch, &stdio, setup.limits.memory.is_some())?;
        std::process::exit(status.into());
    };
    // Both sides set the group, so that it exists before either goes on.
    let _ = rustix::process::setpgid(Some(launcher), Some(launcher));
    std::thread::scope(|scope| {
        scope.spawn(|| forward_signals(channel, launcher));
        let status = reap_until(launcher);
        drop(idle_process);
        let survivors = reaper::end_survivors(getpid());
        drop(stdio);
        // The mounts must last until the supervisor has read from them, so `forward_signals` ends this
        // process.
        let ended = survivors.map(|survivors| FromSandbox::Ended { status, survivors });
        channel.send(&ended.unwrap_or_else(FromSandbox::from))
    })
}

/// Starts a process that idles until the returned pipe closes. No real machine's processes form a
/// single chain, and code that walks the process table, as psutil's suite does, relies on that.
fn start_idle_process() -> Result<io::PipeWriter> {
    let (mut dismissed, dismiss) = io::pipe().cannot("make a pipe")?;
    if intermediate::fork()?.is_none() {
        drop(dismiss);
        let _ = io::copy(&mut dismissed, &mut io::sink());
        std::process::exit(0);
    }
    Ok(dismiss)
}

fn forward_signals(channel: &Channel, launcher: Pid) {
    loop {
        match channel.receive() {
            Ok((ToSandbox::SignalGroup(signal), _)) => reaper::kill(-launcher.as_raw_pid(), signal),
            Ok((ToSandbox::SignalAll(signal), _)) => reaper::signal_all(getpid(), signal),
            Ok((ToSandbox::MakeSocket(family), fds)) => super::sockets::answer(family, fds),
            _ => std::process::exit(reaper::end_all(getpid()).is_err().into()),
        }
    }
}

/// Reaps orphans, as every init must, until `launcher` ends.
fn reap_until(launcher: Pid) -> u8 {
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == launcher => {
                return launcher::shell_status(status.exit_status(), status.terminating_signal());
            }
            Ok(_) => {}
            Err(_) => return common::status::HOST,
        }
    }
}
