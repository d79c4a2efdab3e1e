//! One connection to the host: an `ssh` process, and the server at its far end.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::messages::{FromHost, GREETING, ToHost};
use crate::wire::{self, Incoming};
use common::{Error, Result};
use files::OrCannot;

/// The server sends a sign of life far more often than this.
const SILENCE: Duration = Duration::from_secs(60);
/// How long `ssh` gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);
/// The most that the user's start-up files may print on the host.
const MOST_NOISE: u64 = 1 << 20;
/// With this, `ssh` says that the fault is its own, and not the remote command's.
const SSH_FAILED: i32 = 255;

const OPTIONS: [&str; 6] = [
    "RequestTTY=no",
    "RemoteCommand=none",
    // The job outlives the connection, and needs neither the user's keys nor their display.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];

pub enum ConnectionFault {
    /// Another connection may do better.
    Disconnected,
    Failed(Error),
}

impl From<Error> for ConnectionFault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// An `ssh` whose far end is a shell that reads its commands from us. So nothing but `sh` is on a
/// command line there, whichever login shell the user has.
pub struct RemoteShell {
    process: SshProcess,
    output: BufReader<ChildStdout>,
}

struct SshProcess {
    host: String,
    child: Child,
    input: Option<ChildStdin>,
    /// Passes on what `ssh` and the host's start-up files have to say.
    messages: Option<JoinHandle<()>>,
}

impl RemoteShell {
    pub fn open(host: &str) -> Result<Self> {
        // Ctrl-C is for the job, so `ssh` must ignore it. It still needs the terminal, for a password.
        let script = "trap '' INT; command -v ssh >/dev/null || exit 127; exec ssh \"$@\"";
        let mut ssh = Command::new("/bin/sh");
        ssh.args(["-c", script, "sh"]).args(OPTIONS.into_iter().flat_map(|option| ["-o", option]));
        ssh.args(["--", host, "sh"]);
        // `ssh` would make a stream that it shares with us non-blocking.
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = ssh.spawn().cannot("start ssh")?;
        let output = BufReader::new(child.stdout.take().expect("the stream is piped"));
        let said = BufReader::new(child.stderr.take().expect("the stream is piped"));
        let messages = std::thread::spawn(|| {
            for line in said.split(b'\n').map_while(io::Result::ok) {
                report::say(String::from_utf8_lossy(&line).trim_end());
            }
        });
        let (host, input) = (host.to_owned(), child.stdin.take());
        Ok(Self { process: SshProcess { host, child, input, messages: Some(messages) }, output })
    }

    /// A shell reads ahead, so what it is sent must be followed by nothing until it has answered.
    pub fn send(&mut self, bytes: &[u8]) -> Result<(), ConnectionFault> {
        self.process.write(|input| input.write_all(bytes))
    }

    /// The rest of the next line that starts with the greeting.
    pub fn answer(&mut self) -> Result<String, ConnectionFault> {
        for line in self.output.by_ref().take(MOST_NOISE).split(b'\n').map_while(io::Result::ok) {
            if let Some(rest) = String::from_utf8_lossy(&line).strip_prefix(GREETING) {
                return Ok(rest.trim().to_owned());
            }
        }
        Err(self.process.fault())
    }

    /// Call this once the shell has become the server.
    pub fn into_connection(self) -> HostConnection {
        HostConnection {
            process: self.process,
            incoming: wire::incoming(self.output),
            heard: Instant::now(),
            moved: 0,
        }
    }
}

impl SshProcess {
    fn write(
        &mut self,
        write: impl FnOnce(&mut ChildStdin) -> io::Result<()>,
    ) -> Result<(), ConnectionFault> {
        match self.input.as_mut().map(write) {
            Some(Ok(())) => Ok(()),
            _ => Err(self.fault()),
        }
    }

    /// Ends `ssh`, and returns its exit status if it ended by itself.
    fn end(&mut self) -> Option<i32> {
        self.input = None;
        let deadline = Instant::now() + GRACE;
        let mut status = None;
        while status.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            status = self.child.try_wait().ok().flatten();
        }
        if status.is_none() {
            // It may have ended this moment.
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
        status?.code()
    }

    /// Says why the connection has ended.
    fn fault(&mut self) -> ConnectionFault {
        let status = self.end();
        // Its last words belong before ours. A shared connection may keep the stream open, though.
        let (messages, deadline) = (self.messages.take(), Instant::now() + GRACE / 10);
        while messages.as_ref().is_some_and(|it| !it.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let host = &self.host;
        match status {
            // The server ends with 0 when its input does, and a signal can end it at any time.
            None | Some(0 | SSH_FAILED | 128..) => ConnectionFault::Disconnected,
            Some(127) if !is_on_path("ssh") => {
                Error::host("`--on` needs ssh, which is not on PATH")
                    .cure("install OpenSSH's client")
                    .into()
            }
            Some(status) => {
                Error::host(format!("on {host}, the shell or sealrun ended with status {status}"))
                    .cure(format!(
                        "check that `ssh {} sh` gives you a shell",
                        common::shell_word(host)
                    ))
                    .into()
            }
        }
    }
}

fn is_on_path(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).exists())
}

impl Drop for SshProcess {
    fn drop(&mut self) {
        self.end();
    }
}

pub struct HostConnection {
    process: SshProcess,
    incoming: Incoming<FromHost>,
    heard: Instant,
    /// The bytes of files and of output that have passed, in either direction.
    pub moved: usize,
}

impl HostConnection {
    pub fn host(&self) -> &str {
        &self.process.host
    }

    pub fn send(&mut self, message: &ToHost, bytes: &[u8]) -> Result<(), ConnectionFault> {
        self.process.write(|input| wire::write(input, message, bytes))?;
        self.moved += bytes.len();
        Ok(())
    }

    /// None if no message came in that time.
    pub fn receive_within(
        &mut self,
        time: Duration,
    ) -> Result<Option<(FromHost, Vec<u8>)>, ConnectionFault> {
        match self.incoming.recv_timeout(time) {
            Ok(Ok((message, bytes))) => {
                (self.heard, self.moved) = (Instant::now(), self.moved + bytes.len());
                match message {
                    FromHost::Alive => Ok(None),
                    FromHost::Failed(error) => Err(error.on(self.host()).into()),
                    message => Ok(Some((message, bytes))),
                }
            }
            Ok(Err(cause)) if cause.kind() == ErrorKind::InvalidData => {
                Err(self.confused(&cause.to_string()))
            }
            Err(RecvTimeoutError::Timeout) if self.heard.elapsed() < SILENCE => Ok(None),
            _ => Err(self.process.fault()),
        }
    }

    pub fn receive(&mut self) -> Result<(FromHost, Vec<u8>), ConnectionFault> {
        loop {
            if let Some(message) = self.receive_within(Duration::from_secs(1))? {
                return Ok(message);
            }
        }
    }

    pub fn ask(&mut self, message: &ToHost) -> Result<FromHost, ConnectionFault> {
        self.send(message, &[])?;
        Ok(self.receive()?.0)
    }

    /// For a request whose answer is `Done`.
    pub fn tell(&mut self, message: &ToHost) -> Result<(), ConnectionFault> {
        match self.ask(message)? {
            FromHost::Done => Ok(()),
            _ => Err(self.unexpected()),
        }
    }

    pub fn unexpected(&self) -> ConnectionFault {
        self.confused("it does not fit the question")
    }

    fn confused(&self, cause: &str) -> ConnectionFault {
        Error::host(format!("cannot understand the answer of sealrun on {}: {cause}", self.host()))
            .cure(
                "check that nothing in your shell's start-up files there prints in the background",
            )
            .into()
    }
}
