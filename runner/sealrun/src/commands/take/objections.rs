//! Refuses, before anything is written, to take what would cost the user something.

use std::path::Path;

use rustix::fs::{Access, access};

use super::choice::{Choice, Chosen};
use common::{Error, Result, count, shell_word};
use evidence::Keeping;
use files::path;
use golden::Artifact;
use model::ChangeKind;
use project::Context;

/// A suite that writes `~/.bashrc` has not seen the real one, so `--all` does not replace it.
pub fn leave_out_replacements_outside(context: &Context, choice: &mut Choice) {
    let is_left = |chosen: &Chosen| {
        chosen.file.name.is_absolute()
            && !chosen.is_there
            && (chosen.replaces_other || check_way(context, chosen, &[]).is_err())
    };
    let left: Vec<_> = choice.files.extract_if(.., |_, chosen| is_left(chosen)).collect();
    for (name, _) in &left {
        let name = shell_word(&path::text(name));
        choice.remarks.push(format!(
            "left out {name}, since you have something else there; `sealrun take {name}` says more"
        ));
    }
    if !left.is_empty() {
        choice.equal.clear();
    }
}

pub fn check(context: &Context, new: &[&Chosen], force: bool) -> Result<()> {
    let artifacts = context.project().artifacts(&context.store()?)?;
    let mut objections = Vec::new();
    for chosen @ Chosen { file, from, destination, replaces_other, .. } in new {
        check_way(context, chosen, &artifacts)?;
        let is_golden = artifacts.iter().any(|artifact| {
            let within = destination.strip_prefix(&artifact.location);
            within.is_ok_and(|within| !artifact.allows(within, ChangeKind::Modified))
        });
        let name = path::text(&file.name);
        if is_golden && files::present(destination) {
            objections.push(format!("{name} (a golden artifact)"));
        } else if *replaces_other && file.name.is_absolute() {
            objections.push(format!("{name} (run {} did not start with this file)", from.label));
        } else if *replaces_other {
            objections.push(format!("{name} (changed since run {})", from.label));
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

/// Refuses a file that cannot be written, or only through a link that the suite did not write
/// through.
fn check_way(context: &Context, chosen: &Chosen, artifacts: &[Artifact]) -> Result<()> {
    let Chosen { file, destination, .. } = chosen;
    let name = path::text(&file.name);
    if file.metadata.is_dir() && file.keeping != Keeping::Recent {
        return Err(Error::refused(format!(
            "cannot take {name}: it is locked, or nested too deep"
        ))
        .cure(format!("copy it yourself from {}", file.place.display())));
    }
    let top = if file.name.is_absolute() { Path::new("/") } else { &context.checkout.root };
    let above = || path::upward(path::parent(destination), top);
    let is_no_folder = |folder: &&Path| {
        let is_artifacts = || artifacts.iter().any(|it| folder.starts_with(&it.location));
        files::present(folder)
            && !files::is_real_dir(folder)
            && !(folder.is_dir() && is_artifacts())
    };
    let own_place = Some(destination.as_path()).filter(|place| files::is_real_dir(place));
    if let Some(obstacle) = above().find(is_no_folder).or(own_place) {
        let obstacle = context.name(obstacle);
        return Err(Error::refused(format!("cannot take {name}: {obstacle} is in the way")).cure(
            format!("move it aside, or copy the file yourself from {}", file.place.display()),
        ));
    }
    match above().find(|folder| folder.exists()) {
        Some(folder) if access(folder, Access::WRITE_OK).is_err() => {
            let folder = context.name(folder);
            Err(Error::refused(format!("cannot take {name}: you may not write in {folder}"))
                .cure("make that folder writable, or take other paths"))
        }
        _ => Ok(()),
    }
}
