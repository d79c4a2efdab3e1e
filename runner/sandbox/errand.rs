//! Runs sealrun itself in the sandbox before the suite, to learn what the suite would find.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::channel::{Channel, Launch};
use crate::error::{Context, Error, Result};

/// Without persistence mode, `cuInit` takes seconds for each GPU.
const PATIENCE: Timespec = Timespec { tv_sec: 180, tv_nsec: 0 };

/// Returns the one line that it printed.
pub fn run(channel: &Channel, launch: &Launch) -> Result<String> {
    let (answer, output) = io::pipe().cannot("make a pipe")?;
    // The link reaches the binary even where no mount shows it.
    let mut child = Command::new("/proc/self/exe")
        .arg0("sealrun")
        .args(&launch.command)
        .env_clear()
        .envs(launch.env.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output)
        .stderr(Stdio::null())
        .spawn()
        .cannot("start sealrun in the sandbox")?;
    // The channel stirs only if sealrun has died.
    let mut waiting = [PollFd::new(&answer, PollFlags::IN), PollFd::new(channel, PollFlags::IN)];
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, Some(&PATIENCE)));
    let has_answered = !waiting[0].revents().is_empty();
    let mut line = String::new();
    if has_answered {
        let _ = io::BufRead::read_line(&mut io::BufReader::new(&answer), &mut line);
    }
    let _ = child.kill();
    let status = child.wait().cannot("wait for sealrun in the sandbox")?;
    match line.ends_with('\n') {
        true => Ok(line),
        false if has_answered => Err(Error::host(format!("it ended without an answer ({status})"))),
        false => Err(Error::host(format!("it gave no answer in {} s", PATIENCE.tv_sec))),
    }
}
