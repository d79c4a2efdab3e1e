//! Passes the suite's output through untouched, and keeps a copy in the log.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};

use super::terminal::Terminal;
use crate::threads::{PollingThread, lock};

/// Gets a copy of the output, and one `flush` at its end.
pub type Sink = Box<dyn Write + Send>;
/// The log, or why it stopped.
type Log = Arc<Mutex<io::Result<Sink>>>;

const CHUNK: usize = 64 << 10;
/// How long, once the suite has ended, a relay waits for its stream to end too.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many more reads a relay makes once the suite has ended. They empty any pipe or terminal.
const LAST_READS: usize = 256;

pub struct Streams {
    log: Log,
    relays: Vec<PollingThread<()>>,
    terminal: Option<Terminal>,
}

impl Streams {
    /// Returns the suite's standard input, output and error too. A quiet suite has no input, and only
    /// the log gets its output.
    pub fn connect(
        root: BorrowedFd,
        log: Sink,
        is_quiet: bool,
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let log = Arc::new(Mutex::new(Ok(log)));
        let mut streams = Self { log, relays: Vec::new(), terminal: None };
        if is_quiet {
            let (reader, output) = io::pipe()?;
            streams.start_relay(reader.into(), None)?;
            let input = File::open("/dev/null")?;
            return Ok((streams, [input.into(), output.try_clone()?.into(), output.into()]));
        }
        let output = streams.outlet(root, stdout())?;
        // Two streams with one destination share one pipe, which keeps their order.
        let error = if same_file(stdout(), stderr()) {
            output.try_clone()?
        } else {
            streams.outlet(root, stderr())?
        };
        let input = if streams.is_interactive() {
            output.try_clone()?
        } else {
            stdin().try_clone_to_owned()?
        };
        Ok((streams, [input, output, error]))
    }

    /// A descriptor whose writes reach `destination`, and which is a terminal if that is one.
    fn outlet(
        &mut self,
        root: BorrowedFd,
        destination: BorrowedFd<'static>,
    ) -> io::Result<OwnedFd> {
        let (reader, writer) = if destination.is_terminal() && self.terminal.is_none() {
            let (terminal, writer) = Terminal::open(root, destination)?;
            (self.terminal.insert(terminal).reader()?, writer)
        } else {
            let (reader, writer) = io::pipe()?;
            (reader.into(), writer.into())
        };
        self.start_relay(reader, Some(destination)).map(|()| writer)
    }

    fn start_relay(
        &mut self,
        reader: OwnedFd,
        destination: Option<BorrowedFd<'static>>,
    ) -> io::Result<()> {
        let log = Arc::clone(&self.log);
        let stream = File::from(reader);
        self.relays.push(PollingThread::start(move |ended| {
            let source = OutputSource { stream, ended, deadline: None, reads_left: LAST_READS };
            relay(source, destination, &log)
        })?);
        Ok(())
    }

    pub fn is_interactive(&self) -> bool {
        self.terminal.as_ref().is_some_and(Terminal::is_interactive)
    }

    pub fn resize(&self) {
        if let Some(terminal) = &self.terminal {
            terminal.resize();
        }
    }

    /// Gives the terminal back to the shell for as long as `suspend` takes.
    pub fn while_suspended<T>(&mut self, suspend: impl FnOnce() -> T) -> T {
        let Some(terminal) = &self.terminal else { return suspend() };
        terminal.restore();
        let result = suspend();
        terminal.take_over();
        result
    }

    /// Waits for the last output. Call this once the suite has ended.
    pub fn finish(self) -> io::Result<()> {
        for relay in self.relays {
            let _ = relay.finish();
        }
        let mut log = lock(&self.log);
        log.as_mut().map_err(|error| io::Error::new(error.kind(), error.to_string()))?.flush()
    }
}

fn same_file(a: BorrowedFd, b: BorrowedFd) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    identity(a).is_some() && identity(a) == identity(b)
}

/// One of the suite's output streams. It normally ends when the last process of the suite does. On
/// a host where a daemon can outlive the run, that daemon must not keep sealrun waiting.
struct OutputSource {
    stream: File,
    ended: PipeReader,
    deadline: Option<Instant>,
    reads_left: usize,
}

impl Read for OutputSource {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut waiting =
            [PollFd::new(&self.stream, PollFlags::IN), PollFd::new(&self.ended, PollFlags::IN)];
        rustix::event::poll(&mut waiting, None)?;
        if !waiting[1].revents().is_empty() {
            let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
            let left = left.map_err(io::Error::other)?;
            if self.reads_left == 0 || rustix::event::poll(&mut waiting[..1], Some(&left))? == 0 {
                return Ok(0);
            }
            self.reads_left -= 1;
        }
        self.stream.read(buffer)
    }
}

/// The log gets whole lines, so that the other stream cannot come between the pieces of a secret.
fn relay(mut source: OutputSource, destination: Option<BorrowedFd>, log: &Log) {
    let keep = |parts: [&[u8]; 2]| {
        let mut log = lock(log);
        if let Ok(sink) = &mut *log
            && let Err(error) = parts.iter().try_for_each(|part| sink.write_all(part))
        {
            *log = Err(error);
        }
    };
    let (mut buffer, mut unfinished) = (vec![0; CHUNK], Vec::new());
    loop {
        let chunk = match source.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            // A terminal ends with EIO.
            Ok(0) | Err(_) => break,
            Ok(count) => &buffer[..count],
        };
        let passed = destination.map_or(Ok(()), |destination| write_fully(destination, chunk));
        let whole = match memchr::memrchr(b'\n', chunk) {
            Some(at) => at + 1,
            None if unfinished.len() >= CHUNK => chunk.len(),
            None => 0,
        };
        if whole > 0 {
            keep([&unfinished, &chunk[..whole]]);
            unfinished.clear();
        }
        unfinished.extend_from_slice(&chunk[whole..]);
        // When our reader has gone, closing `source` gives the suite the SIGPIPE that it would get
        // without sealrun.
        if passed == Err(Errno::PIPE) {
            break;
        }
    }
    keep([&unfinished, &[]]);
}

/// Writes all of `bytes`, also where the caller left the descriptor non-blocking.
fn write_fully(fd: BorrowedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
