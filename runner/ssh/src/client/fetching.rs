//! Brings a job's results home: its trainings into the store, and its runs among this checkout's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::connection::{ConnectionFault, HostConnection};
use super::pending::{ArrivedResults, PendingJob};
use super::sending::LARGE;
use crate::messages::{
    Blob, FromHost, JobResults, RunResults, ToHost, Training, TreeFile, WrittenFile,
};
use crate::transfer::Inbox;
use crate::wire::RawText;
use common::{Error, Result};
use evidence::{ArrivingRun, Evidence};
use files::disk::Space;
use files::{OrCannot, copy, names, path, progress, state};
use golden::Store;
use model::RunId;
use project::Context;
use verdict::record::Record;

pub struct Fetcher<'a> {
    pub context: &'a Context,
    pub job: &'a PendingJob,
}

impl Fetcher<'_> {
    fn host(&self) -> &str {
        &self.job.note.host
    }

    fn inbox(&self) -> Inbox {
        Inbox(self.job.folder.join("inbox"))
    }

    fn leave_files_command(&self) -> String {
        format!(
            "`sealrun attach {} --leave-files` brings home only the evidence and the trainings",
            self.job.id()
        )
    }

    fn not_accepted(&self, cause: &str) -> Error {
        Error::refused(format!("the results from {} are not accepted: {cause}", self.host())).cure(
            format!("they stay there; `sealrun attach {} --forget` gives them up", self.job.id()),
        )
    }

    /// When this returns, all of it is on this machine's disk. It can be cut short and done again.
    pub fn fetch(
        &self,
        connection: &mut HostConnection,
    ) -> Result<ArrivedResults, ConnectionFault> {
        let FromHost::Results(results) = connection.ask(&ToHost::ListResults)? else {
            return Err(connection.unexpected());
        };
        let JobResults { ending, mut runs, trainings, home, checkout, not_sent, folder_if_left } =
            results;
        let (host, mut notices) = (self.host(), Vec::new());
        for folder in not_sent {
            let folder = path::text(folder.path());
            notices.push(format!("{host} did not send some files that the run left in {folder}"));
        }
        if self.job.note.leaves_files {
            let folder = path::text(folder_if_left.path());
            notices.push(format!("the files that the run wrote stay on {host}, in {folder}"));
        }
        for output in runs.iter_mut().flat_map(|run| &mut run.outputs) {
            output.files.retain(|_| !self.job.note.leaves_files);
            for written in &mut output.files {
                written.file.relocate(checkout.path(), &self.context.checkout.root);
            }
        }
        // The trainings come first, so that nothing else can keep them away.
        let store = self.context.store()?;
        let _hold = if trainings.is_empty() { store.hold() } else { store.prepare()? };
        let mut stored = BTreeSet::new();
        for training in trainings {
            notices.extend(self.fetch_training(connection, &store, training, &mut stored)?);
        }
        let mut ids = Vec::new();
        for run in runs {
            if run.id.started().map(RunId::at).as_ref() != Some(&run.id) {
                return Err(self.not_accepted("one has no valid id").into());
            }
            ids.push(run.id.clone());
            if !self.context.runs().has(&run.id) {
                self.fetch_run(connection, run, home.path(), &store, &stored)?;
            }
        }
        Ok(ArrivedResults { ending, runs: ids, notices })
    }

    /// Returns when each of `blobs` is whole in the inbox.
    fn download(
        &self,
        connection: &mut HostConnection,
        blobs: &BTreeSet<&Blob>,
    ) -> Result<(), ConnectionFault> {
        let inbox = self.inbox();
        // What an earlier connection left may be corrupt, and is then fetched a second time.
        for _ in 0..2 {
            let wanted = inbox.lacks(blobs.iter().copied())?;
            if wanted.is_empty() {
                return Ok(());
            }
            let lacking = BTreeSet::from_iter(wanted.iter().map(|it| &it.sha256));
            let sizes = blobs.iter().filter(|it| lacking.contains(&it.sha256)).map(|it| it.size);
            let total =
                sizes.fold(0, u64::saturating_add) - wanted.iter().map(|it| it.offset).sum::<u64>();
            self.require_space(total)?;
            if total >= LARGE {
                report::say(&format!(
                    "sealrun: fetching {} from {}",
                    report::size(total),
                    self.host()
                ));
            }
            let bar = if total >= LARGE { Some(progress::bytes(total, "fetching")) } else { None };
            connection.send(&ToHost::Fetch(wanted.clone()), &[])?;
            let mut received = 0;
            loop {
                match connection.receive()? {
                    (FromHost::Bytes(at), bytes)
                        if lacking.contains(&at.sha256) && received <= total =>
                    {
                        inbox.write(&at, &bytes)?;
                        received += bytes.len() as u64;
                        bar.iter().for_each(|bar| bar.set_position(received));
                    }
                    (FromHost::Done, _) => break,
                    _ => return Err(connection.unexpected()),
                }
            }
        }
        if inbox.lacks(blobs.iter().copied())?.is_empty() {
            return Ok(());
        }
        Err(self.not_accepted("a file does not have the hash that it was listed with").into())
    }

    fn require_space(&self, bytes: u64) -> Result<()> {
        match Space::at(&self.job.folder) {
            Some(space) if space.free < bytes => Err(Error::host(format!(
                "the results on {} need {} more, and this machine has {} free",
                self.host(),
                report::size(bytes),
                report::size(space.free)
            ))
            .cure(format!(
                "free some space, and run `sealrun attach`; {}",
                self.leave_files_command()
            ))),
            _ => Ok(()),
        }
    }

    /// Adds the training's files to `stored`. Returns a notice where its run's record has none.
    fn fetch_training(
        &self,
        connection: &mut HostConnection,
        store: &Store,
        Training { name, location, version, rewrite }: Training,
        stored: &mut BTreeSet<Blob>,
    ) -> Result<Option<String>, ConnectionFault> {
        version.check_received(&name)?;
        let is_plain_id = rewrite.run.bytes().all(|it| it.is_ascii_digit() || b"-.".contains(&it));
        let location = location.downward_path().filter(|it| it.is_relative() && is_plain_id);
        let location = location.ok_or_else(|| self.not_accepted("a training has no valid name"))?;
        let all = BTreeSet::from_iter(Blob::all_of(&version));
        let lacking = all.iter().filter(|blob| !store.is_intact(&blob.sha256)).collect();
        self.download(connection, &lacking)?;
        for Blob { sha256, .. } in lacking {
            store.receive_file(&self.inbox().place(sha256)?, sha256)?;
        }
        stored.extend(all);
        let notice = format!(
            "saved `{name}` as run {run} left it, which is perhaps unfinished; `sealrun golden \
             promote {} --run {run}` adopts it",
            common::shell_word(&name),
            run = rewrite.run
        );
        let is_unfinished = rewrite.unfinished;
        store.receive_rewrite(
            &name,
            &self.context.checkout.root.join(location),
            version,
            rewrite,
        )?;
        Ok(if is_unfinished { Some(notice) } else { None })
    }

    fn fetch_run(
        &self,
        connection: &mut HostConnection,
        RunResults { id, command, evidence, outputs }: RunResults,
        hosts_home: &Path,
        store: &Store,
        stored: &BTreeSet<Blob>,
    ) -> Result<(), ConnectionFault> {
        let staging = &self.job.folder;
        let mut run = ArrivingRun::new(staging, &id).cannot_at("write in", staging)?;
        let mut entries = Vec::new();
        for file in &evidence {
            let place = path::under(&run.evidence(), self.checked(&file.name)?);
            entries.push((file, place, run.evidence()));
        }
        for output in &outputs {
            run.add_output(output.number, output.deleted.clone(), output.was_killed);
            for WrittenFile { file, keeping, was_seen } in &output.files {
                let name = name_here(self.checked(&file.name)?, hosts_home);
                let (place, top) = run.add_file(&name, *keeping, *was_seen);
                entries.push((file, place, top));
            }
        }
        self.require_distinct(&entries)?;

        // A retrained artifact is among the files too, and has just come.
        let blobs = BTreeSet::from_iter(entries.iter().filter_map(|(file, ..)| file.blob()));
        let inbox = self.inbox();
        for position in inbox.lacks(blobs.iter().copied().filter(|it| stored.contains(it)))? {
            let place = inbox.place(&position.sha256)?;
            // If this fails, the file is fetched from the host.
            let _ = store.fetch(&position.sha256, &place);
        }
        self.download(connection, &blobs)?;
        inbox.put_in_place(&entries)?;
        let files = entries.iter().filter(|(file, ..)| file.blob().is_some());
        copy::sync_all(&Vec::from_iter(files.map(|(_, place, _)| place.clone())))
            .cannot_at("write in", staging)?;

        let record = if evidence.is_empty() { None } else { Some(self.checked_record(&run, &id)?) };
        let note = &self.job.note;
        let adopted =
            self.context.runs().adopt(run, note.began, command, note.expected.rules.clone());
        let adopted = adopted.cannot_at("write in", &self.context.runs().folder)?;
        if let Some(record) = record {
            adopted.mark_if_complete(&record);
        }
        Ok(())
    }

    fn checked<'a>(&self, name: &'a RawText) -> Result<&'a Path> {
        let invalid = || self.not_accepted(&format!("{} is no valid name", path::text(&name.0)));
        name.downward_path().ok_or_else(invalid)
    }

    /// No file may take another's place here, since the host is about to remove its own.
    fn require_distinct(&self, entries: &[(&TreeFile, PathBuf, PathBuf)]) -> Result<()> {
        let staging = &self.job.folder;
        let places =
            entries.iter().map(|(_, place, _)| place.strip_prefix(staging).unwrap_or(place));
        let places = Vec::from_iter(places);
        let distinct = BTreeSet::from_iter(places.iter().copied());
        let is_nested = |place: &&Path| place.ancestors().skip(1).any(|it| distinct.contains(it));
        let with_folders = BTreeSet::from_iter(places.iter().flat_map(|place| place.ancestors()));
        let clash = names::find_clash(with_folders, staging).cannot_at("write in", staging)?;
        let cause = match clash {
            Some((one, other)) => {
                format!(
                    "this disk takes {} and {} for one name",
                    path::name(one),
                    path::name(other)
                )
            }
            None if distinct.len() < places.len() || places.iter().any(is_nested) => {
                "two of them have the same place here".to_owned()
            }
            None => return Ok(()),
        };
        Err(Error::host(format!("cannot bring the run's files home from {}: {cause}", self.host()))
            .cure(self.leave_files_command()))
    }

    /// The evidence must be intact, bear out its verdict, and be of what this machine asked for.
    fn checked_record(&self, run: &ArrivingRun, id: &RunId) -> Result<Record> {
        let opened = Evidence::open(&run.evidence(), &self.job.folder);
        let record = opened.map_err(|error| self.not_accepted(&error.message))?.record;
        match self.job.note.expected.difference_from(&record, id) {
            Some(cause) => Err(self.not_accepted(&cause)),
            None => Ok(record),
        }
    }
}

/// What the suite wrote in its home folder belongs in the user's home folder here.
fn name_here(name: &Path, hosts_home: &Path) -> PathBuf {
    match (name.strip_prefix(hosts_home), state::home()) {
        (Ok(below), Some(home)) if hosts_home.parent().is_some() && name.is_absolute() => {
            path::join(&path::resolve(&home).real, below)
        }
        _ => name.to_owned(),
    }
}
