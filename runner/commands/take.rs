//! `sealrun take`: copies what a run wrote into the checkout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Access, access};
use std::{fs, io};

use crate::checkout::Caches;
use crate::evidence::RunFolder;
use crate::session::Context;
use crate::util::error::{Error, OrCannot, Result, status};
use crate::util::files::{self, FileStat, batch, path, tree};
use crate::util::text::count;
use crate::{report, runners};

/// The run to take each file from, by its path in the checkout.
type Sources<'a> = BTreeMap<PathBuf, &'a RunFolder>;

/// Without `paths`, it takes all that one run wrote.
pub fn run(run: Option<&str>, force: bool, paths: Option<&Vec<PathBuf>>) -> Result<u8> {
    let context = Context::here()?;
    context.recover_runs().iter().for_each(|notice| report::say(notice));
    let runs = candidates(&context, run)?;
    let mut choice = Sources::new();
    let root = &context.checkout.root;
    for wanted in paths.into_iter().flatten() {
        choice.extend(choose(&context, &runs, wanted)?);
    }
    if let (None, Some(last)) = (paths, runs.first()) {
        choice = written_by(&context, last, Path::new(""))?;
        if choice.is_empty() {
            return Err(Error::refused(format!("run {} wrote nothing but caches", last.id()))
                .cure("`--run ID` names an earlier run; deletions are never taken"));
        }
    }
    let is_there = |relative: &Path, run: &RunFolder| {
        let (from, to) = (run.files().join(relative), root.join(relative));
        files::is_real_dir(&from) && to.is_dir() || tree::same_entry(&from, &to).unwrap_or(false)
    };
    choice.retain(|relative, run| !is_there(relative, run));
    check(&context, &choice, force)?;

    let replaced =
        Vec::from_iter(choice.iter().filter(|(relative, _)| files::present(&root.join(relative))));
    let backup = replaced.first().map(|(_, run)| backup_folder(&context, run)).transpose();
    let backup = backup.cannot_at("write in", &context.locations.replaced)?;
    if let Some(folder) = &backup {
        let pairs =
            replaced.iter().map(|(relative, _)| (root.join(relative), folder.join(relative)));
        batch::copy_all(&Vec::from_iter(pairs), "set aside")?;
    }
    let pairs =
        choice.iter().map(|(relative, run)| (run.files().join(relative), root.join(relative)));
    batch::copy_all(&Vec::from_iter(pairs), "write")?;
    for (relative, run) in &choice {
        report::say(&format!("took {} from run {}", path::text(relative), run.id()));
    }
    match backup {
        Some(folder) => report::say(&format!("what that replaced is in {}", folder.display())),
        None if choice.is_empty() => report::say("the checkout has all of that already"),
        None => {}
    }
    Ok(status::DONE)
}

/// Newest first.
fn candidates(context: &Context, id: Option<&str>) -> Result<Vec<RunFolder>> {
    let mut runs = context.runs().finished();
    runs.extend(id.and_then(|id| context.runs().killed(id)));
    let known = runs.iter().map(|run| run.id().as_str()).collect::<Vec<_>>().join(", ");
    runs.retain(|run| id.is_none_or(|id| run.id().as_str() == id));
    match id {
        _ if known.is_empty() => Err(Error::refused("this checkout has no runs to take from")
            .cure("start one with `sealrun run`")),
        Some(id) if runs.is_empty() => {
            Err(Error::usage(format!("this checkout has no run `{id}`"))
                .cure(format!("choose one of: {known}")))
        }
        _ => Ok(runs),
    }
}

fn is_gits(relative: &Path) -> bool {
    relative.iter().any(|part| part == ".git")
}

/// What `run` wrote at or below `relative`, apart from caches that `relative` does not name.
fn written_by<'a>(context: &Context, run: &'a RunFolder, relative: &Path) -> Result<Sources<'a>> {
    let kept = run.files();
    let source = path::join(&kept, relative);
    // A link that the suite made leads out of the run's files.
    if path::locate(&source) != source || !files::present(&source) {
        return Ok(Sources::new());
    }
    let leaves = tree::leaves(&source).cannot_at("list", &source)?;
    let inside = || leaves.iter().filter_map(|leaf| leaf.strip_prefix(&kept).ok());
    let mut caches =
        Caches::new(&context.checkout.root, runners::all(|names| names.cache_folders), inside());
    let wants_caches = caches.hold(&relative.join("*"));
    Ok(inside()
        .filter(|leaf| {
            !leaf.as_os_str().is_empty() && !is_gits(leaf) && (wants_caches || !caches.hold(leaf))
        })
        .map(|leaf| (leaf.to_owned(), run))
        .collect())
}

/// The files at or below `wanted`, from the latest run that wrote any.
fn choose<'a>(context: &Context, runs: &'a [RunFolder], wanted: &Path) -> Result<Sources<'a>> {
    let root = &context.checkout.root;
    let location = path::locate(wanted);
    let Some(relative) = context.checkout.relative(&location).filter(|relative| !is_gits(relative))
    else {
        return Err(Error::usage(format!(
            "{} is not in the work tree of {}",
            wanted.display(),
            root.display()
        ))
        .cure(
            "only what a run wrote in the work tree can be taken; a suite can leave other files \
             in $SEALRUN_OUT",
        ));
    };
    for run in runs {
        let chosen = written_by(context, run, relative)?;
        if !chosen.is_empty() {
            return Ok(chosen);
        }
    }
    let which = if let [only] = runs {
        format!("run {} did not write", only.id())
    } else {
        format!("none of the last {} runs wrote", runs.len())
    };
    Err(Error::refused(format!("{which} {}", context.name(&location)))
        .cure("`changes` in a run's record.json lists what it wrote; deletions are never taken"))
}

/// Refuses, before anything is written, what would cost the user something.
fn check(context: &Context, choice: &Sources, force: bool) -> Result<()> {
    let root = &context.checkout.root;
    let artifacts = context.project().artifacts(&context.store()?)?;
    let (mut objections, mut originals) = (Vec::new(), BTreeMap::new());
    for (relative, run) in choice {
        let destination = root.join(relative);
        let in_the_way = path::upward(path::parent(&destination), root)
            .find(|folder| files::present(folder) && !files::is_real_dir(folder));
        if let Some(obstacle) =
            in_the_way.or_else(|| files::is_real_dir(&destination).then_some(destination.as_path()))
        {
            return Err(Error::refused(format!(
                "cannot take {}: {} is in the way",
                path::text(relative),
                context.name(obstacle)
            ))
            .cure(format!(
                "move it aside, or copy the file yourself from {}",
                run.files().display()
            )));
        }
        let is_golden = artifacts.iter().any(|artifact| {
            let within = destination.strip_prefix(&artifact.location);
            within.is_ok_and(|within| !artifact.allows(within, crate::model::ChangeKind::Modified))
        });
        let folder = path::upward(path::parent(&destination), root).find(|folder| folder.exists());
        if let Some(folder) = folder.filter(|folder| access(*folder, Access::WRITE_OK).is_err()) {
            let (file, folder) = (path::text(relative), context.name(folder));
            return Err(Error::refused(format!(
                "cannot take {file}: you may not write in {folder}"
            ))
            .cure("make that folder writable, or take other paths"));
        }
        let originals = &*originals.entry(run.id()).or_insert_with(|| run.originals());
        let is_other = |file_stat: &FileStat| match originals {
            _ if file_stat.changed() > run.started() => true,
            Some(noted) => {
                noted.get(relative) != Some(&file_stat.bytes())
                    || was_moved(&destination, root, run.started())
            }
            None => was_moved(&destination, root, run.started()),
        };
        match FileStat::at(&destination) {
            Some(_) if is_golden => {
                objections.push(format!("{} (a golden artifact)", path::text(relative)))
            }
            Some(file_stat) if is_other(&file_stat) => objections.push(format!(
                "{} (changed since run {})",
                path::text(relative),
                run.id()
            )),
            _ => {}
        }
    }
    if objections.is_empty() || force {
        return Ok(());
    }
    Err(Error::refused(format!(
        "nothing was taken, because it would replace {}\n  {}",
        count(objections.len(), "file"),
        objections.join("\n  ")
    ))
    .cure(
        "`sealrun golden promote` adopts a retrained artifact; `--force` takes anything, and sets \
         aside what it replaces",
    ))
}

/// Whether a folder around `file` was renamed after `time`. That leaves no trace on the file, and it
/// changes the folder's ctime without its mtime.
fn was_moved(file: &Path, root: &Path, time: SystemTime) -> bool {
    let folders = path::upward(path::parent(file), root).filter(|folder| *folder != root);
    folders.filter_map(|folder| fs::metadata(folder).ok()).any(|folder| {
        let changed = FileStat::of(&folder).changed();
        changed > time && folder.modified().is_ok_and(|modified| modified != changed)
    })
}

fn backup_folder(context: &Context, run: &RunFolder) -> io::Result<PathBuf> {
    fs::create_dir_all(&context.locations.replaced)?;
    Ok(tempfile::Builder::new()
        .prefix(&format!("{}-", run.id()))
        .tempdir_in(&context.locations.replaced)?
        .keep())
}
