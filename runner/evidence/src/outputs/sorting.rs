//! Sorts a new output's files into those that are held and those that are not.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::contents::Contents;
use super::times::{Originals, Times};
use super::{DESCRIPTION, Description, HeldTotal, Keeping, KeptFile, Output};
use crate::killed::may_hold_training;
use crate::run_note::{RunNote, SCHEMA};
use crate::{HoldingRules, Runs};
use common::parallel;
use files::{Walk, path, trash, tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Keep(Keeping),
    Discard,
}

const HOLD: Fate = Fate::Keep(Keeping::Held);

/// Gets the checkout's root and a run's rules, and gives the fate of each file.
pub type ChooseFates<'a> = &'a dyn Fn(&Path, &HoldingRules, &[KeptFile]) -> Vec<Fate>;

pub struct Sorting<'a> {
    choose: ChooseFates<'a>,
    /// The paths of the checkout that the run deleted.
    deleted: Vec<String>,
    /// False where another command clears up after the run, perhaps after later runs.
    has_just_ended: bool,
    was_killed: bool,
}

impl<'a> Sorting<'a> {
    /// By the run's own sealrun.
    pub fn at_the_end(choose: ChooseFates<'a>, deleted: Vec<String>) -> Self {
        Self { choose, deleted, has_just_ended: true, was_killed: false }
    }

    pub(crate) fn afterwards(choose: ChooseFates<'a>, was_killed: bool) -> Self {
        Self { choose, deleted: Vec::new(), has_just_ended: false, was_killed }
    }
}

impl Runs {
    /// After an error, or a kill, this can be done again.
    pub(crate) fn sort(&self, run: &Path, output: &Output, sorting: Sorting) -> io::Result<()> {
        let note = RunNote::read(run).map_err(io::Error::other)?;
        fs::create_dir_all(&output.folder)?;
        let files = output.files(Keeping::Held, &self.checkout, Path::new("/"))?;
        // While a training must still be saved from these files, they all stay as they are.
        let has_unsaved_training = may_hold_training(run);
        let fates = if has_unsaved_training {
            vec![HOLD; files.len()]
        } else {
            (sorting.choose)(&self.checkout, &note.rules, &files)
        };

        let mut times = Times::read(&output.folder);
        let originals = Originals::new(run, &self.checkout, &note.rules, since_start(output, run));
        files.iter().for_each(|file| times.note(&file.name, &file.metadata, &originals));
        // On a full disk the files must still be sorted, since that is what frees it.
        let noted = times.write(&output.folder);
        let held = move_apart(output, files, fates, has_unsaved_training)?;
        noted?;

        let started = output.run.started().unwrap_or(SystemTime::UNIX_EPOCH);
        let last_write = held.iter().filter_map(|file| file.metadata.modified().ok()).max();
        let (order, ended) = if sorting.has_just_ended {
            (self.next_number(&self.take_turn()?)?, SystemTime::now())
        } else {
            (note.number, last_write.unwrap_or(started).max(started))
        };
        let description = Description {
            schema: SCHEMA,
            order,
            ended,
            command: note.command,
            holds_writes: note.rules.holds_writes,
            was_killed: sorting.was_killed,
            deleted: sorting.deleted,
        };
        let contents = Contents::of(&self.folder);
        let _adding = contents.lock_for_adding();
        files::write_atomically(
            &output.folder.join(DESCRIPTION),
            &serde_json::to_vec(&description)?,
        )?;

        let new_bytes = parallel::map(&held, 64, |file| {
            let can_share =
                file.metadata.is_file() && file.metadata.len() > 0 && !has_unsaved_training;
            // A file that cannot be shared is kept by itself.
            let is_shared = can_share && contents.share(file, &output.folder).unwrap_or(false);
            if is_shared { 0 } else { file.metadata.len() }
        });
        let added = HeldTotal {
            files: held.len(),
            bytes: new_bytes.into_iter().fold(0, u64::saturating_add),
        };
        self.add_to_total(added)
    }
}

/// From the start of the run until now, by the disk's own clock where that is known.
pub(super) fn since_start(output: &Output, run: &Path) -> std::ops::RangeInclusive<SystemTime> {
    let started = RunNote::written_at(run).or_else(|| output.run.started());
    let probe = tempfile::tempfile_in(run).and_then(|file| file.metadata()?.modified());
    started.unwrap_or(SystemTime::UNIX_EPOCH)..=probe.unwrap_or_else(|_| SystemTime::now())
}

/// Moves or removes what is not held, a whole folder at a time where it can. Returns the rest.
fn move_apart(
    output: &Output,
    files: Vec<KeptFile>,
    fates: Vec<Fate>,
    leaves_all: bool,
) -> io::Result<Vec<KeptFile>> {
    let top = output.tree(Keeping::Held);
    if leaves_all || !files::present(&top) {
        return Ok(files);
    }
    // An empty folder, a socket or a FIFO has no content that could be lost.
    let mut others = Walk::new(&top).list()?;
    others.retain(|found| !found.has_content() && !found.has_entries);
    let others = others.iter().map(|found| (found.path.as_path(), Fate::Keep(Keeping::Recent)));
    let all: Vec<_> = files.iter().map(|it| &*it.place).zip(fates.clone()).chain(others).collect();

    // The fate of all that is in each folder, or None where it has several.
    let mut common: HashMap<&Path, Option<Fate>> = HashMap::new();
    for &(place, fate) in &all {
        for folder in path::upward(place, &top) {
            match common.get(folder) {
                Some(known) if known.is_none_or(|known| known == fate) => break,
                Some(_) => common.insert(folder, None),
                None => common.insert(folder, Some(fate)),
            };
        }
    }
    let is_whole = |folder: &&Path| common.get(folder).is_some_and(Option::is_some);
    let mut parts: BTreeMap<PathBuf, Fate> = BTreeMap::new();
    for &(place, fate) in all.iter().filter(|(_, fate)| *fate != HOLD) {
        let part = path::upward(place, &top).take_while(is_whole).last().unwrap_or(place);
        parts.insert(part.to_owned(), fate);
    }
    for (part, fate) in parts {
        let below = part.strip_prefix(&top).unwrap_or(&part);
        match fate {
            Fate::Discard if files::is_real_dir(&part) => trash::discard(&part)?,
            Fate::Discard => fs::remove_file(&part)?,
            Fate::Keep(keeping) => tree::move_to(&part, &path::join(&output.tree(keeping), below))?,
        }
        tree::remove_empty_parents(&part, &top);
    }
    let held = files.into_iter().zip(fates).filter(|(_, fate)| *fate == HOLD);
    Ok(held.map(|(file, _)| file).collect())
}
