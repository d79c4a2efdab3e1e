//! All the outputs of one checkout, as `take` and `discard` work on them.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::times::Times;
use super::{ChooseFates, Description, Fate, HeldTotal, Keeping, KeptFile, Output, contents};
use crate::killed::has_ended;
use crate::locks;
use crate::pruning::forget_size;
use crate::run_note::{RunNote, SCHEMA};
use crate::runs::{HELD, Runs, id_of};
use crate::written::Scratch;
use common::Result;
use files::{FileStamp, OrCannot, tree};
use model::RunId;

/// In the folder of a run that may still be going: the keys of the files that have been taken.
const TAKEN: &str = "taken";

#[derive(Clone, PartialEq, Eq)]
pub enum RunEnding {
    Ended,
    Killed,
    /// It has no record, and no lock shows whether it is still going on this host.
    Unknown {
        host: String,
    },
}

pub struct ListedOutput {
    pub output: Output,
    pub description: Description,
    /// The run's id, and the output's number where the run has several.
    pub label: String,
    pub ending: RunEnding,
    /// None for an output that has outlived its run.
    run_folder: Option<PathBuf>,
    /// What is still in the run's scratch space, because it may not or could not be moved.
    in_scratch: Vec<KeptFile>,
}

/// While this lives, no other command takes, discards or prunes them.
pub struct AllOutputs {
    runs: Runs,
    /// Newest first.
    pub outputs: Vec<ListedOutput>,
    /// The number and id of each run that is not going on here.
    ended: Vec<(u64, RunId)>,
    _locks: Vec<File>,
}

impl Runs {
    pub(crate) fn outliving_outputs(&self) -> std::io::Result<Vec<Output>> {
        let folders = tree::children_if_present(&self.folder.join(HELD))?;
        Ok(folders.into_iter().filter_map(Output::outliving).collect())
    }

    /// All that can be listed, with those of the runs that are still going.
    fn every_output(&self) -> Vec<Output> {
        let runs = self.run_folders().unwrap_or_default();
        let in_runs = runs.iter().map(|run| Output::all_in_run(run));
        in_runs.chain([self.outliving_outputs()]).flat_map(Result::unwrap_or_default).collect()
    }

    /// The highest place in the order that an output has.
    pub(crate) fn highest_order(&self) -> u64 {
        let all = self.every_output();
        all.iter().filter_map(|output| Some(output.description().ok()??.order)).max().unwrap_or(0)
    }

    /// `choose` is for the files of runs that have not been cleared up.
    pub fn outputs(self, choose: ChooseFates) -> Result<AllOutputs> {
        let mut held_locks = Vec::from_iter(locks::lock_outputs(&self.folder));
        let (mut outputs, mut ended) = (Vec::new(), Vec::new());
        // A run that is just beginning holds this lock until it has locked its own folder.
        let folder_lock = locks::lock_folder(&self.folder);
        let runs = self.run_folders().cannot_at("list", &self.folder)?;
        drop(folder_lock);
        for run in runs.iter().rev() {
            let lock = lock_unless_running(run);
            if matches!(lock, Err(TryLockError::WouldBlock)) {
                continue;
            }
            let note = RunNote::read(run)?;
            outputs.extend(self.list_run(run, &note, lock.is_ok(), choose)?);
            ended.push((note.number, id_of(run)));
            held_locks.extend(lock);
        }
        for output in self.outliving_outputs().cannot_at("list", &self.folder.join(HELD))? {
            outputs.push(ListedOutput::new(output, None)?);
        }
        let place =
            |it: &ListedOutput| (it.description.order, it.output.run.clone(), it.output.number);
        outputs.sort_by_cached_key(|listed| std::cmp::Reverse(place(listed)));
        let numbered = outputs.iter().filter(|listed| listed.output.number > 1);
        let series: HashSet<_> = numbered.map(|listed| listed.output.run.clone()).collect();
        for listed in outputs.iter_mut().filter(|listed| series.contains(&listed.output.run)) {
            listed.label = format!("{}.{}", listed.output.run, listed.output.number);
        }
        Ok(AllOutputs { runs: self, outputs, ended, _locks: held_locks })
    }

    fn list_run(
        &self,
        run: &Path,
        note: &RunNote,
        is_locked_here: bool,
        choose: ChooseFates,
    ) -> Result<Vec<ListedOutput>> {
        let scratch = Scratch::of(run).cannot_at("read", run)?;
        let mut left = scratch.files(&self.checkout).cannot_at("list", run)?;
        let taken = fs::read(run.join(TAKEN)).unwrap_or_default();
        let taken: HashSet<_> = taken.as_chunks::<16>().0.iter().collect();
        for (fate, file) in choose(&self.checkout, &note.rules, &left).into_iter().zip(&mut left) {
            let is_held = fate == Fate::Keep(Keeping::Held) || file.keeping == Keeping::Temporary;
            if !is_held || taken.contains(&FileStamp::of(&file.metadata).key(&file.name, "")) {
                file.keeping = Keeping::Recent;
            }
        }
        let mut all = Output::all_in_run(run).cannot_at("list", &run.join(super::OUTPUTS))?;
        if !left.is_empty() && all.iter().all(|output| output.number != scratch.output.number) {
            all.push(scratch.output.clone());
        }
        let mut listed = Vec::new();
        for output in all {
            let mut one = ListedOutput::new(output, Some(note))?;
            one.run_folder = Some(run.to_owned());
            if one.output.number == scratch.output.number {
                one.in_scratch = std::mem::take(&mut left);
                one.in_scratch.sort_by(|a, b| a.name.cmp(&b.name));
            }
            if !has_ended(run) {
                one.ending = if is_locked_here && scratch.is_of_this_host() {
                    RunEnding::Killed
                } else {
                    RunEnding::Unknown { host: String::from_utf8_lossy(&scratch.host).into() }
                };
            }
            listed.push(one);
        }
        Ok(listed)
    }
}

/// Like [`locks::try_lock_run`], but a run that has ended is only shared, since others may read it.
fn lock_unless_running(run: &Path) -> Result<File, TryLockError> {
    let shared = locks::share_run(run).or(Err(TryLockError::WouldBlock))?;
    if has_ended(run) {
        return Ok(shared);
    }
    drop(shared);
    locks::try_lock_run(run)
}

impl ListedOutput {
    /// The run's `note` stands in for a description that has not been written, or is damaged.
    fn new(output: Output, note: Option<&RunNote>) -> Result<Self> {
        let description = output.description()?.unwrap_or_else(|| Description {
            schema: SCHEMA,
            order: note.map_or(0, |note| note.number),
            ended: output.run.started().unwrap_or(SystemTime::UNIX_EPOCH),
            command: note.map(|note| note.command.clone()).unwrap_or_default(),
            holds_writes: note.is_none_or(|note| note.rules.holds_writes),
            was_killed: false,
            deleted: Vec::new(),
        });
        let ending = if description.was_killed { RunEnding::Killed } else { RunEnding::Ended };
        let label = output.run.to_string();
        Ok(Self { output, description, label, ending, run_folder: None, in_scratch: Vec::new() })
    }

    /// Whether `--run` with this text means it.
    pub fn is_called(&self, text: &str) -> bool {
        self.output.run.as_str() == text
            || format!("{}.{}", self.output.run, self.output.number) == text
    }

    /// Its files of these `kinds` that the suite wrote at or below the absolute path `top`.
    pub fn files(&self, kinds: &[Keeping], checkout: &Path, top: &Path) -> Result<Vec<KeptFile>> {
        let mut found = Vec::new();
        for keeping in kinds {
            let files = self.output.files(*keeping, checkout, top);
            found.extend(files.cannot_at("list", &self.output.folder)?);
        }
        let is_wanted = |file: &&KeptFile| {
            kinds.contains(&file.keeping) && checkout.join(&file.name).starts_with(top)
        };
        found.extend(self.in_scratch.iter().filter(is_wanted).cloned());
        Ok(found)
    }

    pub fn times(&self, checkout: &Path) -> Result<Times> {
        let mut times = Times::read(&self.output.folder);
        if let Some(run) = &self.run_folder
            && !self.output.is_sorted()
        {
            let rules = RunNote::read(run)?.rules;
            let files = self.files(&Keeping::ALL, checkout, Path::new("/"))?;
            times.note(&files, run, checkout, &rules);
        }
        Ok(times)
    }

    /// Whether `file` lies in the output itself, where no suite can be using it.
    pub fn owns(&self, file: &KeptFile) -> bool {
        file.place.starts_with(&self.output.folder)
    }

    /// Stops holding a file that the user now has. It stays for as long as its run's evidence does.
    pub fn mark_as_taken(&self, file: &KeptFile) -> io::Result<()> {
        let Some(run) = &self.run_folder else { return self.remove(file) };
        if !self.owns(file) {
            let mut taken = File::options().append(true).create(true).open(run.join(TAKEN))?;
            return taken.write_all(&FileStamp::of(&file.metadata).key(&file.name, ""));
        }
        if !file.keeping.is_listed() {
            return Ok(());
        }
        let recent = self.output.place(Keeping::Recent, &file.name);
        if tree::move_to(&file.place, &recent).is_err() {
            return self.remove(file);
        }
        tree::remove_empty_parents(&file.place, &self.output.tree(file.keeping));
        Ok(())
    }

    pub fn remove(&self, file: &KeptFile) -> io::Result<()> {
        if tree::remove(&file.place).is_err() {
            tree::unlock_parent(&file.place).and_then(|()| tree::remove(&file.place))?;
        }
        tree::remove_empty_parents(&file.place, &self.output.tree(file.keeping));
        Ok(())
    }
}

impl AllOutputs {
    pub fn checkout(&self) -> &Path {
        &self.runs.checkout
    }

    /// The ids of the runs that can be named, newest first.
    pub fn run_ids(&self) -> Vec<&RunId> {
        let ended = self.ended.iter().map(|(number, id)| (*number, id));
        let of_outputs = self.outputs.iter().map(|it| (it.description.order, &it.output.run));
        let mut all = Vec::from_iter(ended.chain(of_outputs));
        all.sort();
        let mut seen = HashSet::new();
        all.into_iter().rev().map(|(_, id)| id).filter(|id| seen.insert(*id)).collect()
    }

    /// Of `files`, those that no other name leads to any more, so that they can be moved out.
    pub fn unshare<'a>(&self, files: Vec<&'a KeptFile>) -> Vec<&'a KeptFile> {
        let inodes: HashSet<_> = files.iter().map(|file| file.metadata.ino()).collect();
        contents::retain(&self.runs.folder, |inode| !inodes.contains(&inode));
        let is_alone = |file: &&KeptFile| {
            fs::symlink_metadata(&file.place).is_ok_and(|now| now.is_file() && now.nlink() == 1)
        };
        files.into_iter().filter(is_alone).collect()
    }

    /// Call this after files have been taken or removed. It frees their space, and counts the rest.
    pub fn tidy_up(&self) -> Result<()> {
        let folder = &self.runs.folder;
        let _lock = locks::lock_contents_for_counting(folder);
        let mut total = HeldTotal::default();
        let mut inodes = HashSet::new();
        let mut count = |held: Vec<KeptFile>| {
            total.files += held.len();
            let new = held.iter().filter(|file| inodes.insert(file.metadata.ino()));
            total.bytes += new.map(|file| file.metadata.len()).sum::<u64>();
        };
        let held_in =
            |output: &Output| output.files(Keeping::Held, self.checkout(), Path::new("/"));
        // A run that was going on when the outputs were listed may hold files too. It can be pruned
        // at any moment, so an error here is no failure.
        let known: HashSet<_> = self.outputs.iter().map(|listed| &listed.output.folder).collect();
        for output in self.runs.every_output() {
            if !known.contains(&output.folder) && output.is_sorted() {
                count(held_in(&output).unwrap_or_default());
            }
        }
        for listed in &self.outputs {
            let output = &listed.output;
            count(held_in(output).cannot_at("list", &output.folder)?);
            // The kernel refuses this for a folder with anything in it, whatever was listed above.
            let emptied = fs::remove_dir(output.tree(Keeping::Held));
            match &listed.run_folder {
                Some(run) => forget_size(run),
                None if emptied.err().is_none_or(|error| tree::is_absence(&error)) => {
                    tree::remove(&output.folder).cannot_at("remove", &output.folder)?
                }
                None => {}
            }
        }
        contents::retain(folder, |inode| inodes.contains(&inode));
        if total != self.runs.held_total() {
            // A total that cannot be written is counted again next time.
            let _ = locks::lock_folder(folder).and_then(|_lock| self.runs.set_total(total));
        }
        // This fails while the folder has anything in it.
        let _ = fs::remove_dir(folder.join(HELD));
        Ok(())
    }
}
