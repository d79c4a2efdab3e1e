//! Shows a job's output as it comes, and passes this process's input and signals on to it.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::connection::{ConnectionFault, HostConnection};
use super::pending::PendingJob;
use crate::messages::{ClientStreams, FromHost, ToHost};
use crate::wire::CHUNK;
use common::Result;
use files::OrCannot;

/// SIGHUP is not among them. A terminal that closes ends only this process, and the job goes on.
const PASSED_ON: [i32; 2] = [SIGINT, SIGTERM];
const TICK: Duration = Duration::from_millis(20);

pub fn streams(are_shared: bool) -> ClientStreams {
    let identity = |stream| rustix::fs::fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
    ClientStreams {
        terminal: termios::tcgetwinsize(stdout()).ok().map(|size| (size.ws_row, size.ws_col)),
        are_joined: identity(stdout()).is_some() && identity(stdout()) == identity(stderr()),
        are_shared,
    }
}

/// It lasts from one connection to the next, so that nothing is shown twice and no input is lost.
pub struct Follower {
    offsets: BTreeMap<String, u64>,
    signals: Signals,
    /// While this is true, a signal has its usual effect.
    is_detached: Arc<AtomicBool>,
    /// The signals that could not be sent.
    unsent: Vec<i32>,
    input: Option<Receiver<Vec<u8>>>,
    /// The last piece of input that was sent, and its number.
    last_piece: Option<(u64, Vec<u8>)>,
}

impl Follower {
    pub fn new() -> Result<Self> {
        let is_detached = Arc::new(AtomicBool::new(true));
        for signal in PASSED_ON {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_detached))
                .cannot("handle signals")?;
        }
        let signals = Signals::new(PASSED_ON).cannot("handle signals")?;
        let (offsets, unsent) = (BTreeMap::new(), Vec::new());
        Ok(Self { offsets, signals, is_detached, unsent, input: None, last_piece: None })
    }

    /// Says whether signals are kept for the job, or end this process.
    pub fn keep_signals(&self, keeps: bool) {
        self.is_detached.store(!keeps, Ordering::SeqCst);
    }

    /// Returns when the job is over.
    pub fn follow(
        &mut self,
        connection: &mut HostConnection,
        job: &mut PendingJob,
    ) -> Result<(), ConnectionFault> {
        connection.send(&ToHost::Follow(self.offsets.clone()), &[])?;
        let mut wanted_input = None;
        loop {
            self.unsent.extend(self.signals.pending());
            while let Some(signal) = self.unsent.first() {
                connection.send(&ToHost::Signal(*signal), &[])?;
                self.unsent.remove(0);
                // Whoever gives the same command again wants a new run, and not this one's remains.
                job.note.fingerprint = None;
                job.save()?;
            }
            if let Some(number) = wanted_input
                && let Some(piece) = self.piece(number)
            {
                connection.send(&ToHost::Input(number), piece)?;
                wanted_input = None;
            }
            match connection.receive_within(TICK)? {
                None => {}
                Some((FromHost::Output { log, is_error }, bytes)) => {
                    *self.offsets.entry(log).or_default() += bytes.len() as u64;
                    let write =
                        |stream: &mut dyn Write| stream.write_all(&bytes).and(stream.flush());
                    // A reader that has seen enough does not stop the job. The evidence has the log.
                    let _ =
                        if is_error { write(&mut io::stderr()) } else { write(&mut io::stdout()) };
                }
                Some((FromHost::WantsInput(number), _)) => wanted_input = Some(number),
                Some((FromHost::Ended, _)) => return Ok(()),
                Some(_) => return Err(connection.unexpected()),
            }
        }
    }

    /// The piece of input with this number, if it is there yet.
    fn piece(&mut self, number: u64) -> Option<&[u8]> {
        if self.last_piece.as_ref().is_none_or(|(last, _)| *last != number) {
            let next = self.input.get_or_insert_with(read_input).try_recv().ok()?;
            self.last_piece = Some((number, next));
        }
        self.last_piece.as_ref().map(|(_, piece)| &piece[..])
    }
}

/// The last piece is empty.
fn read_input() -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            // Reading a terminal from the background would stop this process.
            let is_in_background =
                termios::tcgetpgrp(stdin()).is_ok_and(|it| it != rustix::process::getpgrp());
            if io::stdin().is_terminal() && is_in_background {
                std::thread::sleep(TICK * 10);
                continue;
            }
            let length = match io::stdin().read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                read => read.unwrap_or(0),
            };
            if sender.send(buffer[..length].to_vec()).is_err() || length == 0 {
                return;
            }
        }
    });
    receiver
}
