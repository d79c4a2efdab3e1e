//! Sorts a new output's files into those that are held and those that are not.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::times::Times;
use super::{DESCRIPTION, Description, HeldTotal, Keeping, KeptFile, Output, contents};
use crate::killed::may_hold_training;
use crate::run_note::{RunNote, SCHEMA};
use crate::{HoldingRules, Runs, locks};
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
    /// For the sealrun that ran the suite.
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
        let choose = || (sorting.choose)(&self.checkout, &note.rules, &files);
        let fates = if has_unsaved_training { Vec::new() } else { choose() };

        let mut times = Times::read(&output.folder);
        times.note(&files, run, &self.checkout, &note.rules);
        // On a full disk the files must still be sorted, since that is what frees it.
        let noted = times.write(&output.folder);
        let held = if has_unsaved_training { files } else { move_apart(output, files, &fates)? };
        noted?;

        let started = output.run.started().unwrap_or(SystemTime::UNIX_EPOCH);
        let last_write = held.iter().filter_map(|file| file.metadata.modified().ok()).max();
        let (order, ended) = if sorting.has_just_ended {
            (self.next_number(&locks::lock_folder(&self.folder)?)?, SystemTime::now())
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
        let _lock = locks::lock_contents_for_adding(&self.folder);
        let json = serde_json::to_vec(&description)?;
        files::write_atomically(&output.folder.join(DESCRIPTION), &json)?;

        let new_bytes = parallel::map(&held, 64, |file| {
            let size = file.metadata.len();
            let can_share = file.metadata.is_file() && size > 0 && !has_unsaved_training;
            // A file that cannot be shared is kept by itself.
            let share = || contents::share(&self.folder, file, &output.folder).unwrap_or(false);
            if can_share && share() { 0 } else { size }
        });
        let bytes = new_bytes.into_iter().fold(0, u64::saturating_add);
        self.add_to_total(HeldTotal { files: held.len(), bytes })
    }
}

/// Moves or removes what is not held, a whole folder at a time where it can. Returns the rest.
fn move_apart(output: &Output, files: Vec<KeptFile>, fates: &[Fate]) -> io::Result<Vec<KeptFile>> {
    let top = output.tree(Keeping::Held);
    if !files::present(&top) {
        return Ok(files);
    }
    // An empty folder, a socket or a FIFO has no content that could be lost.
    let mut others = Walk::new(&top).list()?;
    others.retain(|found| !found.has_content() && !found.has_entries);
    let others = others.iter().map(|found| (found.path.as_path(), Fate::Keep(Keeping::Recent)));
    let all: Vec<_> = files.iter().map(|it| &*it.place).zip(fates.to_vec()).chain(others).collect();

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
    let held = files.into_iter().zip(fates).filter(|(_, fate)| **fate == HOLD);
    Ok(held.map(|(file, _)| file).collect())
}
