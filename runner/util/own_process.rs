//! Starts another sealrun, for work that must happen in a process of its own.

use std::io::{self, BufRead, BufReader};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::util::error::{Error, OrCannot, Result};

/// Without persistence mode, `cuInit` takes seconds for each GPU.
const PATIENCE: Timespec = Timespec { tv_sec: 180, tv_nsec: 0 };

/// A command that starts this very binary, with all its streams closed.
pub fn command() -> Command {
    // The link reaches the binary even where no mount shows it.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("sealrun").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Runs `command` until it has printed one line, and returns that line. It gives up early if
/// `abort` becomes readable.
pub fn first_line(command: &mut Command, abort: Option<BorrowedFd>) -> Result<String> {
    let mut child = command.stdout(Stdio::piped()).spawn().cannot("start another sealrun")?;
    let answer = child.stdout.take().expect("its output was piped");
    let mut waiting = vec![PollFd::new(&answer, PollFlags::IN)];
    waiting.extend(abort.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, Some(&PATIENCE)));
    let has_answered = !waiting[0].revents().is_empty();
    let mut line = String::new();
    let read = match has_answered {
        true => BufReader::new(answer).read_line(&mut line),
        false => polled.map_err(io::Error::from),
    };
    // It may have ended already.
    let _ = child.kill();
    let status = child.wait().cannot("wait for another sealrun")?;
    read.cannot("read its answer")?;
    match line.ends_with('\n') {
        true => Ok(line),
        false if has_answered => Err(Error::host(format!("it ended without an answer ({status})"))),
        false => Err(Error::host(format!("it gave no answer in {} s", PATIENCE.tv_sec))),
    }
}
