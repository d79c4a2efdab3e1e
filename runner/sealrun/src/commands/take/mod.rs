//! `sealrun take`: puts the files that a run wrote where the suite wrote them.

pub mod listing;
mod objections;
mod plan;

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use self::plan::{ChosenFile, TakePlan};
use common::{Result, count, status};
use evidence::{AllOutputs, KeptFile, ListedOutput, RunEnding};
use files::disk::Space;
use files::{OrCannot, copy, path, privacy, tree};
use project::Context;

/// How many of a run's deletions `--all` names.
const LISTED_DELETIONS: usize = 10;

/// Without `paths`, it takes all that one run wrote.
pub fn run(run: Option<&str>, force: bool, paths: Option<&Vec<PathBuf>>) -> Result<u8> {
    let context = Context::here()?;
    context.recover_runs();
    ssh::client::remind(&context);
    let all = context.outputs()?;
    let mut plan = match paths {
        Some(paths) => TakePlan::of_paths(&context, &all, run, paths)?,
        None => TakePlan::of_one_run(&context, &all, run)?,
    };
    if paths.is_none() {
        objections::leave_out_replacements_outside(&context, &mut plan);
    }
    let new: Vec<_> = plan.files.values().filter(|chosen| !chosen.is_there).collect();
    objections::check(&context, &new, force)?;

    let backup = set_aside(&context, &new)?;
    let moved = put_in_place(&all, &new)?;
    for ChosenFile { file, from, .. } in &new {
        report::say(&format!("took {} from run {}", path::text(&file.name), from.label));
    }
    match backup {
        Some(folder) => report::say(&format!("what that replaced is in {}", folder.display())),
        None if new.is_empty() => report::say("you have all of that already"),
        None => {}
    }
    let mut labels = HashSet::new();
    for from in new.iter().map(|chosen| chosen.from).filter(|from| labels.insert(&from.label)) {
        warn_if_unfinished(from);
    }
    for remark in &plan.remarks {
        report::say(remark);
    }
    if let Some(from) = plan.whole_run {
        report_deletions(from);
    }

    let copied = plan.files.values().filter(|chosen| !moved.contains(&chosen.file.place));
    let taken = copied.map(|chosen| (chosen.from, &chosen.file));
    for (from, file) in taken.chain(plan.equal.iter().map(|(from, file)| (*from, file))) {
        // A file that cannot be marked is only held for longer.
        let _ = from.mark_as_taken(file);
    }
    all.tidy_up()?;
    Ok(status::DONE)
}

/// Copies what is about to be replaced to a new folder, and returns that.
fn set_aside(context: &Context, new: &[&ChosenFile]) -> Result<Option<PathBuf>> {
    let replaced = Vec::from_iter(new.iter().filter(|chosen| files::present(&chosen.destination)));
    let Some(first) = replaced.first() else { return Ok(None) };
    let parent = &context.locations.replaced;
    privacy::create(parent).cannot_at("write in", parent)?;
    let prefix = format!("{}-", first.from.output.run);
    let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(parent);
    let folder = folder.cannot_at("write in", parent)?.keep();
    let pairs =
        replaced.iter().map(|it| (it.destination.clone(), path::under(&folder, &it.file.name)));
    copy::all_durably(&Vec::from_iter(pairs), "set aside")?;
    Ok(Some(folder))
}

/// Returns the places from which files were moved, and not copied.
fn put_in_place(all: &AllOutputs, new: &[&ChosenFile]) -> Result<HashSet<PathBuf>> {
    let moved: HashSet<_> = to_move(all, new).into_iter().map(|file| file.place.clone()).collect();
    for ChosenFile { file, destination, .. } in new {
        tree::create_parents_like(&file.place, destination).cannot_at("write", destination)?;
    }
    let (moves, copies): (Vec<&ChosenFile>, Vec<&ChosenFile>) =
        new.iter().partition(|chosen| moved.contains(&chosen.file.place));
    let pair = |chosen: &&ChosenFile| (chosen.file.place.clone(), chosen.destination.clone());
    copy::all_durably(&Vec::from_iter(copies.iter().map(pair)), "write")?;
    for ChosenFile { file, destination, from, .. } in moves {
        fs::rename(&file.place, destination).cannot_at("write", destination)?;
        tree::remove_empty_parents(&file.place, &from.output.tree(file.keeping));
    }
    for ChosenFile { destination, mtime, .. } in new {
        if let Some((seconds, nanos)) = *mtime {
            // Some file systems, such as a mounted Drive, cannot set it.
            let _ = tree::set_mtime(destination, seconds, nanos);
        }
    }
    Ok(moved)
}

/// A copy lets the user take a file again, so files are moved only where the disk lacks the space
/// for a second copy of them.
fn to_move<'a>(all: &AllOutputs, new: &[&'a ChosenFile]) -> Vec<&'a KeptFile> {
    let bytes: u64 = new.iter().map(|chosen| tree::disk_size(&chosen.file.metadata)).sum();
    let is_short = |space: Space| space.free < bytes.saturating_add(space.needed_to_start());
    if !new.first().and_then(|chosen| Space::at(&chosen.file.place)).is_some_and(is_short) {
        return Vec::new();
    }
    let points = files::mounts::points().unwrap_or_default();
    let mount_of = |place: &Path| points.iter().rfind(|point| place.starts_with(point)).cloned();
    let can_move = |ChosenFile { file, from, destination, .. }: &ChosenFile| {
        let folder = path::parent(destination).ancestors().find_map(|it| fs::metadata(it).ok());
        from.owns(file)
            && folder.is_some_and(|folder| folder.dev() == file.metadata.dev())
            && mount_of(destination) == mount_of(&file.place)
    };
    all.unshare(new.iter().filter(|chosen| can_move(chosen)).map(|chosen| &chosen.file).collect())
}

fn warn_if_unfinished(from: &ListedOutput) {
    let what_happened = match &from.ending {
        RunEnding::Ended => return,
        RunEnding::Killed => "was killed".into(),
        RunEnding::Unknown { host } => format!("was killed, or is still going on {host}"),
    };
    report::warn(&format!(
        "run {} {what_happened}, so the file that it wrote last may be incomplete",
        from.label
    ));
}

fn report_deletions(from: &ListedOutput) {
    let deleted = &from.description.deleted;
    if deleted.is_empty() {
        return;
    }
    let (run, files) = (&from.label, count(deleted.len(), "file"));
    report::say(&format!("run {run} also deleted {files}, which `take` leaves for you to delete"));
    for name in deleted.iter().take(LISTED_DELETIONS) {
        report::say(&format!("  {name}"));
    }
    if deleted.len() > LISTED_DELETIONS {
        report::say(&format!("  and {} more", deleted.len() - LISTED_DELETIONS));
    }
}

/// Stops holding what `run` wrote at or below `top`, as far as the host now has it.
pub fn release_adopted(context: &Context, run: &str, top: &Path) -> Result<()> {
    let (all, root) = (context.outputs()?, &context.checkout.root);
    for from in all.outputs.iter().filter(|from| from.is_called(run)) {
        for file in from.files(&[evidence::Keeping::Held], root, top)? {
            if tree::same_entry(&file.place, &root.join(&file.name)).unwrap_or(false) {
                from.mark_as_taken(&file).cannot_at("move", &file.place)?;
            }
        }
    }
    all.tidy_up()
}
