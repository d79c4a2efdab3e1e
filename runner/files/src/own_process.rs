//! Starts another sealrun, for work that must happen in a process of its own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::{OrCannot, system};
use common::{Error, Result};

/// Without persistence mode, `cuInit` takes seconds for each GPU.
const PATIENCE: Duration = Duration::from_secs(180);

/// A command that starts this very binary, with all its streams closed.
pub fn command() -> Command {
    let mut command = Command::new(system::own_program());
    command.arg0("sealrun").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Our end of a socket whose other end is another sealrun's input and output. That process prints
/// a line, and then waits until it is told to go on.
pub struct Dialogue {
    socket: BufReader<UnixStream>,
    has_hung_up: bool,
}

impl Dialogue {
    /// Returns the other end too.
    pub fn new() -> Result<(Self, OwnedFd)> {
        let (near, far) = UnixStream::pair().cannot("make a socket pair")?;
        near.set_read_timeout(Some(PATIENCE)).cannot("set a socket's time limit")?;
        Ok((Self { socket: BufReader::new(near), has_hung_up: false }, far.into()))
    }

    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.socket.read_line(&mut line) {
            Ok(_) if line.ends_with('\n') => Ok(line),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                Err(Error::host(format!("it gave no answer in {} s", PATIENCE.as_secs())))
            }
            _ => {
                self.has_hung_up = true;
                Err(Error::host("it ended without an answer"))
            }
        }
    }

    pub fn go_on(&mut self) {
        // If the process has gone, reading its next line says so.
        let _ = self.socket.get_mut().write_all(b"\n");
    }

    /// Adds the process's `status` to an error that came of its ending too early.
    pub fn conclude<T>(self, result: Result<T>, status: &str) -> Result<T> {
        match result {
            Err(error) if self.has_hung_up => {
                let message = format!("{error} ({status})");
                Err(error.reworded(message))
            }
            other => other,
        }
    }
}

/// Starts `command` on the other end of a [`Dialogue`].
pub fn start(mut command: Command, socket: OwnedFd) -> Result<Child> {
    let output = socket.try_clone().cannot("copy a socket")?;
    command.stdin(socket).stdout(output).spawn().cannot("start another sealrun")
}

/// Ends `child`, and returns its status in words.
pub fn end(mut child: Child) -> Result<String> {
    // It may have ended already.
    let _ = child.kill();
    Ok(child.wait().cannot("wait for another sealrun")?.to_string())
}

/// Runs sealrun with `arguments` until it has printed one line, and returns that line.
pub fn first_line(arguments: &[&OsStr]) -> Result<String> {
    let (mut dialogue, far_end) = Dialogue::new()?;
    let mut command = command();
    command.args(arguments);
    let child = start(command, far_end)?;
    let line = dialogue.line();
    dialogue.conclude(line, &end(child)?)
}
