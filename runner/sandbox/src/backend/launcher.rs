//! The command's parent.
//!
//! Started straight from init, the command would take itself for an orphan (`getppid() == 1`), and
//! as the head of its group it could not call `setsid`. Under this process it is as under a script.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{DumpableBehavior, getpid, set_dumpable_behavior};

use super::channel::{Channel, FromSandbox, Launch};
use super::tracer::Tracer;
use common::{Result, status};
use files::OrCannot;
use model::lookups;

/// Runs the command and returns its status.
pub fn run(
    channel: &Channel,
    launch: &Launch,
    stdio: &[OwnedFd; 3],
    has_memory_limit: bool,
) -> Result<u8> {
    // Signals to the group are for the command. This process has inherited a mask that blocks them.
    rustix::process::setpgid(None, None).cannot("start a process group")?;
    if launch.interactive {
        rustix::termios::tcsetpgrp(&stdio[0], getpid()).cannot("move to the foreground")?;
    }
    std::env::set_current_dir(&*launch.cwd).cannot_at("enter", &launch.cwd)?;
    if has_memory_limit {
        // At the limit, the kernel is to kill one of the suite's processes, and never init.
        let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
        let _ = std::fs::write("/proc/self/oom_score_adj", "900");
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("shield the launcher")?;
    }
    let mut command = command(launch, stdio).cannot("give the command its streams")?;
    if launch.is_traced
        && let Some(tracer) = Tracer::start(&mut command)?
    {
        channel.send(&FromSandbox::Started(getpid().as_raw_pid()))?;
        let ended = tracer.follow(Path::new(lookups::FILE)).cannot("trace the command")?;
        return Ok(shell_status(ended.code(), ended.signal()));
    }
    match command.spawn() {
        Ok(mut child) => {
            channel.send(&FromSandbox::Started(getpid().as_raw_pid()))?;
            let ended = child.wait().cannot("wait for the command")?;
            Ok(shell_status(ended.code(), ended.signal()))
        }
        Err(cause) => {
            let program = Path::new(&launch.command[0]).display();
            let (status, message) = match cause.kind() {
                ErrorKind::NotFound => {
                    (status::NOT_FOUND, format!("`{program}`, or its interpreter, was not found"))
                }
                _ => (status::CANNOT_EXECUTE, format!("cannot execute `{program}`: {cause}")),
            };
            channel.send(&FromSandbox::NotStarted(message))?;
            Ok(status)
        }
    }
}

fn command(launch: &Launch, [input, output, error]: &[OwnedFd; 3]) -> io::Result<Command> {
    let mut command = Command::new(&launch.command[0]);
    command.args(&launch.command[1..]).env_clear().envs(launch.env.iter().cloned());
    command.stdin(input.try_clone()?).stdout(output.try_clone()?).stderr(error.try_clone()?);
    // SAFETY: the hook calls only `sigfillset` and `pthread_sigmask`, which are async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::all().thread_unblock()?)) };
    Ok(command)
}

pub fn shell_status(code: Option<i32>, signal: Option<i32>) -> u8 {
    signal.map(status::of_signal).or_else(|| code?.try_into().ok()).unwrap_or(status::HOST)
}
