//! Waits for the suite, forwarding signals and keeping the time.

use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use signal_hook::consts::{
    SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};

use super::Sandbox;
use super::channel::{Channel, FromSandbox, Launch, ToSandbox};
use super::streams::{Sink, Streams};
use crate::{Ending, signals};
use common::{Error, Result};
use files::OrCannot;

/// How long a suite that was told to stop may take to do so.
const GRACE: Duration = Duration::from_secs(3);
/// `timeout`, `just` and `uv` pass on a signal that we also get directly. That is one signal.
const ECHO: Duration = Duration::from_millis(250);

enum Wakeup {
    Signal(i32),
    Message(Result<FromSandbox>),
}

pub fn run(
    sandbox: &Sandbox,
    timeout: Option<Duration>,
    log: Sink,
    is_quiet: bool,
    started: impl FnOnce(i32),
) -> Result<Ending> {
    let channel = sandbox.channel();
    let (sender, events) = mpsc::channel();
    let signal_sender = sender.clone();
    signals::listen(Box::new(move |signal| signal_sender.send(Wakeup::Signal(signal)).is_ok()))?;
    relay_messages(channel.duplicate()?, sender);
    let (mut streams, stdio) =
        Streams::connect(sandbox.root(), log, is_quiet).cannot("connect the suite's streams")?;
    let launch = Launch { interactive: streams.is_interactive(), ..sandbox.launch.clone() };
    channel.send_with(&ToSandbox::Launch(launch), &stdio.each_ref().map(AsFd::as_fd))?;
    drop(stdio);
    let mut ending = wait(channel, &events, &mut streams, timeout, started)?;
    // Once nobody listens, a signal has its usual effect. After Ctrl-C, more of the same is
    // impatience with the suite, and must not cost the record.
    if ending.interrupted_by.is_some() {
        std::mem::forget(events);
    } else {
        // A signal that came with the end of the run is meant for sealrun, and for any further run.
        ending.interrupted_by = events.try_iter().find_map(|event| match event {
            Wakeup::Signal(signal) if signals::is_interruption(signal) => Some(signal),
            _ => None,
        });
        drop(events);
    }
    ending.log_error = streams.finish().err().map(|error| error.to_string());
    Ok(ending)
}

fn wait(
    channel: &Channel,
    events: &Receiver<Wakeup>,
    streams: &mut Streams,
    timeout: Option<Duration>,
    started: impl FnOnce(i32),
) -> Result<Ending> {
    let mut begun = Instant::now();
    let mut deadline = timeout.and_then(|timeout| begun.checked_add(timeout));
    let mut stopping_since = None;
    let mut started = Some(started);
    let mut ending = Ending::default();
    loop {
        let patience = deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let mut stop = |message| {
            let now = Instant::now();
            match stopping_since {
                None => {
                    (stopping_since, deadline) = (Some(now), Some(now + GRACE));
                    channel.send(&message)
                }
                Some(since) if now - since < ECHO => Ok(()),
                Some(_) => {
                    deadline = None;
                    channel.send(&ToSandbox::SignalAll(SIGKILL))
                }
            }
        };
        match events.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => {
                ending.timed_out |= ending.interrupted_by.is_none();
                stop(ToSandbox::SignalAll(SIGTERM))?;
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::host("lost track of the sandbox"));
            }
            Ok(Wakeup::Signal(SIGWINCH)) => streams.resize(),
            Ok(Wakeup::Signal(SIGTSTP)) => {
                channel.send(&ToSandbox::SignalAll(SIGSTOP))?;
                // The suite stands still, so that time is neither its own nor a part of its timeout.
                let pause = streams.while_suspended(signals::suspend);
                begun += pause;
                deadline = deadline.and_then(|time| time.checked_add(pause));
                channel.send(&ToSandbox::SignalAll(SIGCONT))?;
            }
            // Schedulers warn a job with these.
            Ok(Wakeup::Signal(signal @ (SIGUSR1 | SIGUSR2))) => {
                channel.send(&ToSandbox::SignalGroup(signal))?
            }
            Ok(Wakeup::Signal(signal)) => {
                ending.interrupted_by.get_or_insert(signal);
                stop(ToSandbox::SignalGroup(signal))?;
            }
            Ok(Wakeup::Message(report)) => match report? {
                FromSandbox::Started(launcher) => {
                    if let Some(started) = started.take() {
                        started(launcher);
                    }
                }
                FromSandbox::NotStarted(cause) => ending.start_error = Some(cause),
                FromSandbox::Ended { status, survivors } => {
                    return Ok(Ending { status, survivors, elapsed: begun.elapsed(), ..ending });
                }
                other => return Err(other.into_error()),
            },
        }
    }
}

fn relay_messages(channel: Channel, sender: Sender<Wakeup>) {
    std::thread::spawn(move || {
        loop {
            let report = channel.receive().map(|(report, _)| report);
            let is_last =
                !matches!(report, Ok(FromSandbox::Started(_) | FromSandbox::NotStarted(_)));
            if sender.send(Wakeup::Message(report)).is_err() || is_last {
                return;
            }
        }
    });
}
