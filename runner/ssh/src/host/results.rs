//! Lists what a job has left on the host, and removes that once the client has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::copy::CheckoutCopy;
use super::job::JobNote;
use crate::messages::{JobResults, OutputResults, RunResults, Training, WrittenFile};
use crate::transfer::Outbox;
use crate::wire::RawText;
use common::Result;
use evidence::{AllOutputs, Keeping, KeptFile, ListedOutput, RECORD, RunEnding};
use files::{OrCannot, path, state, tree};
use model::RunId;

/// An output's files that are not held, such as its reports and its `/tmp`, go home up to this size.
const SMALL: u64 = 64 << 20;
const FEW: usize = 10_000;

fn of_job<'a>(all: &'a AllOutputs, note: &'a JobNote) -> impl Iterator<Item = &'a ListedOutput> {
    all.outputs.iter().rev().filter(|listed| !note.earlier_runs.contains(&listed.output.run))
}

/// A folder is listed as held only if it could not be entered.
fn is_unreadable(file: &KeptFile) -> bool {
    file.metadata.is_dir() && file.keeping != Keeping::Recent
}

/// It lies on the disk of the runs, and nothing ever removes it.
fn folder_if_left(copy: &CheckoutCopy) -> PathBuf {
    copy.context.locations.runs.with_file_name("left").join(path::name(copy.job_id.as_ref()))
}

/// The job must be over. Each blob that the results name is added to `outbox`.
pub fn list(copy: &CheckoutCopy, note: &JobNote, outbox: &mut Outbox) -> Result<JobResults> {
    let context = &copy.context;
    // A run that was killed has yet to save its training, and to sort its files.
    let ids = Vec::from_iter(context.outputs()?.run_ids().into_iter().cloned());
    let ids = Vec::from_iter(ids.into_iter().filter(|id| !note.earlier_runs.contains(id)));
    for id in ids.iter().filter(|id| context.runs().folder.join(id.as_str()).exists()) {
        context.recover_as_ended(id);
    }

    let mut runs = BTreeMap::new();
    for task in copy.job.tasks() {
        runs.extend(evidence_in(&task.join("evidence"), outbox)?.map(|run| (run.id.clone(), run)));
    }
    let mut not_sent = Vec::new();
    for listed in of_job(&context.outputs()?, note) {
        let id = &listed.output.run;
        let run = runs.entry(id.clone()).or_insert_with(|| RunResults {
            id: id.clone(),
            command: Vec::new(),
            evidence: Vec::new(),
            outputs: Vec::new(),
        });
        run.command.clone_from(&listed.description.command);
        run.outputs.push(written_files(copy.root(), listed, outbox, &mut not_sent)?);
    }
    Ok(JobResults {
        ending: copy.job.ending(note)?,
        trainings: trainings(copy, note, &Vec::from_iter(ids.iter().chain(runs.keys())), outbox)?,
        runs: runs.into_values().collect(),
        home: RawText::new(path::resolve(&state::home().unwrap_or_default()).real),
        checkout: RawText::new(copy.root()),
        not_sent,
        folder_if_left: RawText::new(folder_if_left(copy)),
    })
}

/// None if the task did not get as far as its record.
fn evidence_in(folder: &Path, outbox: &mut Outbox) -> Result<Option<RunResults>> {
    #[derive(serde::Deserialize)]
    struct Identified {
        id: RunId,
        command: Vec<String>,
    }
    // A task that was killed may have left half a record.
    let Ok(Some(Identified { id, command })) = crate::notes::read(&folder.join(RECORD)) else {
        return Ok(None);
    };
    let mut evidence = Vec::new();
    for file in tree::leaves(folder).cannot_at("list", folder)? {
        let name = file.strip_prefix(folder).unwrap_or(&file);
        evidence.push(outbox.add_entry(name, &file).cannot_at("read", &file)?);
    }
    Ok(Some(RunResults { id, command, evidence, outputs: Vec::new() }))
}

fn written_files(
    root: &Path,
    listed: &ListedOutput,
    outbox: &mut Outbox,
    not_sent: &mut Vec<RawText>,
) -> Result<OutputResults> {
    let times = listed.times(root)?;
    let mut files = Vec::new();
    for keeping in [Keeping::Held, Keeping::Recent, Keeping::Temporary] {
        let all = listed.files(&[keeping], root, Path::new("/"))?;
        let bytes: u64 = all.iter().map(|file| file.metadata.len()).sum();
        let is_sent = keeping == Keeping::Held || bytes <= SMALL && all.len() <= FEW;
        if !is_sent || all.iter().any(is_unreadable) {
            not_sent.push(RawText::new(listed.output.tree(keeping)));
        }
        for file @ KeptFile { name, place, metadata, .. } in &all {
            // A FIFO or a socket has no content.
            let is_special = !(metadata.is_file() || metadata.is_symlink() || metadata.is_dir());
            if !is_sent || is_unreadable(file) || is_special {
                continue;
            }
            let mut file = outbox.add_entry(name, place).cannot_at("read", place)?;
            file.mtime = times.mtime(name).unwrap_or(file.mtime);
            let was_seen = name.is_relative() && files::present(&root.join(name));
            files.push(WrittenFile { file, keeping, was_seen });
        }
    }
    Ok(OutputResults {
        number: listed.output.number,
        deleted: listed.description.deleted.clone(),
        was_killed: listed.ending != RunEnding::Ended,
        files,
    })
}

fn trainings(
    copy: &CheckoutCopy,
    note: &JobNote,
    runs: &[&RunId],
    outbox: &mut Outbox,
) -> Result<Vec<Training>> {
    let (store, mut found) = (copy.context.store()?, Vec::new());
    let root = PathBuf::from(path::text(copy.root()));
    for name in &note.description.artifacts {
        for rewrite in store.rewrites(name)? {
            // The runs of a series are `ID.1`, `ID.2` and so on.
            if runs.iter().any(|id| rewrite.run.starts_with(id.as_str()))
                && let Ok(location) = Path::new(&rewrite.location).strip_prefix(&root)
                && let Some(version) = store.version(name, &rewrite.digest)?
            {
                outbox.add_files_of(&version, &store);
                let location = RawText::new(location);
                found.push(Training { name: name.clone(), location, version, rewrite });
            }
        }
    }
    Ok(found)
}

/// Frees the copy for the next job. The store keeps the trainings, and the runs are pruned as usual.
pub fn release(copy: &CheckoutCopy, keeps_files: bool) -> Result<()> {
    let _lock = copy.lock()?;
    let Some(note) = copy.job.note()?.filter(|note| note.id == copy.job_id) else { return Ok(()) };
    let all = copy.context.outputs()?;
    for listed in of_job(&all, &note) {
        let held = listed.files(&[Keeping::Held], copy.root(), Path::new("/"))?;
        for file in held.iter().filter(|file| !is_unreadable(file)) {
            if keeps_files {
                let place = path::under(&folder_if_left(copy).join(&listed.label), &file.name);
                tree::move_to(&file.place, &place).cannot_at("move", &file.place)?;
            } else {
                listed.remove(file).cannot_at("remove", &file.place)?;
            }
        }
    }
    all.tidy_up()?;
    let folder = &copy.job.0;
    tree::remove(&copy.job.file("job.json")).cannot_at("remove", folder)?;
    // What is left of the folder goes when the next job starts.
    let _ = tree::remove(folder);
    Ok(())
}
