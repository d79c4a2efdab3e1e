//! Answers one connection of the client, on standard input and output.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, SystemTime};

use super::copy::CheckoutCopy;
use super::following::LogReader;
use super::job::{JobNote, JobWatch, TICK};
use super::{results, supervisor, updating};
use crate::messages::{FromHost, GREETING, JobDescription, PROTOCOL, ReportedError, ToHost};
use crate::notes;
use crate::transfer::Outbox;
use crate::wire::{self, Incoming, RawText};
use common::{Error, Result, status};
use files::{OrCannot, cleanup, path, tree};

const SIGN_OF_LIFE: Duration = Duration::from_secs(5);
/// An installed sealrun that no client has used for this long is removed.
const UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

struct Server {
    incoming: Incoming<ToHost>,
    outbox: Outbox,
}

fn send(message: &FromHost, bytes: &[u8]) -> Result<()> {
    wire::write(&mut io::stdout().lock(), message, bytes).cannot("answer the client")
}

/// Returns the exit status.
pub fn serve() -> u8 {
    cleanup::at_start();
    // If the client has gone, the first message says so.
    let _ = writeln!(io::stdout(), "{GREETING}protocol {PROTOCOL}");
    std::thread::spawn(|| {
        while send(&FromHost::Alive, &[]).is_ok() {
            std::thread::sleep(SIGN_OF_LIFE);
        }
    });
    remove_unused_programs();
    let incoming = wire::incoming(BufReader::new(io::stdin()));
    let mut server = Server { incoming, outbox: Outbox::default() };
    if let Err(error) = server.answer_all()
        && send(&FromHost::Failed(ReportedError::of(error)), &[]).is_ok()
    {
        // The client may be in the middle of sending, and reads the answer only afterwards.
        while let Ok(Ok(_)) = server.incoming.recv() {}
    }
    cleanup::at_end();
    status::DONE
}

fn remove_unused_programs() {
    let Ok(own) = std::env::current_exe() else { return };
    if !path::parent(&own).ends_with("programs") || !common::digest::is_sha256(path::name(&own)) {
        return;
    }
    // What fails here only leaves a program for longer, or has it sent again.
    let _ = std::fs::File::open(&own).and_then(|file| file.set_modified(SystemTime::now()));
    for (file, metadata) in tree::entries(path::parent(&own)).unwrap_or_default() {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if file != own && age > Some(UNUSED) {
            let _ = std::fs::remove_file(file);
        }
    }
}

impl Server {
    /// Returns when the client has hung up.
    fn answer_all(&mut self) -> Result<()> {
        let mut opened = None;
        while let Ok(Ok((message, bytes))) = self.incoming.recv() {
            if let ToHost::Open { address, repositories } = &message {
                let copy = opened.insert(CheckoutCopy::at(address)?);
                send(&FromHost::Opened(copy.open(repositories)?), &[])?;
            } else {
                let unopened = || Error::host("the client has not said which checkout it means");
                self.answer(opened.as_ref().ok_or_else(unopened)?, message, &bytes)?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, copy: &CheckoutCopy, message: ToHost, bytes: &[u8]) -> Result<()> {
        let answer = match message {
            ToHost::Update(description) => FromHost::Lacks(updating::update(copy, &description)?),
            ToHost::Bytes(position) => return copy.inbox.write(&position, bytes),
            ToHost::Start { job, variables } => {
                start(copy, job, &variables).map(|()| FromHost::Done)?
            }
            ToHost::Follow(offsets) => self.follow(copy, offsets).map(|()| FromHost::Ended)?,
            ToHost::ListResults => {
                let (_lock, note) = (copy.lock()?, copy.job.note_of(&copy.job_id)?);
                FromHost::Results(results::list(copy, &note, &mut self.outbox)?)
            }
            ToHost::Fetch(wanted) => {
                self.outbox.send(&wanted, |at, bytes| send(&FromHost::Bytes(at), bytes))?;
                FromHost::Done
            }
            ToHost::Release { keeps_files } => {
                results::release(copy, keeps_files).map(|()| FromHost::Done)?
            }
            // The first is answered above. The others were on their way when the job ended.
            ToHost::Open { .. } | ToHost::Signal(_) | ToHost::Input(_) => return Ok(()),
        };
        send(&answer, &[])
    }

    /// Returns when the job is over, and all of its output has been sent.
    fn follow(&self, copy: &CheckoutCopy, offsets: BTreeMap<String, u64>) -> Result<()> {
        let (job, note) = (&copy.job, copy.job.note_of(&copy.job_id)?);
        let (mut watch, mut logs) = (JobWatch::new(job), LogReader { job, offsets });
        let mut input_asked_for = None;
        loop {
            let is_over = watch.is_over()?;
            let output = logs.next(note.description.streams.are_shared && !is_over)?;
            if is_over && output.is_empty() {
                return Ok(());
            }
            output.iter().try_for_each(|(message, bytes)| send(message, bytes))?;
            if let Some(number) = job.read("input-wanted")?
                && input_asked_for.replace(number) != Some(number)
                && !is_over
            {
                send(&FromHost::WantsInput(number), &[])?;
            }
            let patience = if output.is_empty() { TICK } else { Duration::ZERO };
            match self.incoming.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Ok((ToHost::Signal(signal), _))) => {
                    u8::try_from(signal).map_or(Ok(()), |signal| job.add_signal(signal))?
                }
                Ok(Ok((ToHost::Input(number), bytes))) => {
                    let file = job.file(&format!("input-{number}"));
                    files::write_atomically(&file, &bytes).cannot_at("write", &file)?
                }
                _ => return Err(Error::host("the client has stopped following the job")),
            }
        }
    }
}

fn start(
    copy: &CheckoutCopy,
    description: JobDescription,
    variables: &[(RawText, RawText)],
) -> Result<()> {
    let _lock = copy.lock()?;
    copy.require_claim()?;
    let note = JobNote {
        schema: notes::SCHEMA,
        id: copy.job_id.clone(),
        description,
        checkout: RawText::new(copy.root()),
        runs: RawText::new(&copy.context.locations.runs),
        earlier_runs: copy.context.outputs()?.run_ids().into_iter().cloned().collect(),
    };
    supervisor::start(&copy.job, &note, variables)
}
