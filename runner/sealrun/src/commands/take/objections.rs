//! Refuses, before anything is written, to take what would cost the user something.

use std::path::Path;

use rustix::fs::{Access, access};

use super::plan::{ChosenFile, TakePlan};
use common::{Error, Result, count, shell_word};
use evidence::Keeping;
use files::{OrCannot, names, path};
use golden::Artifact;
use model::ChangeKind;
use project::Context;

/// A suite that writes `~/.bashrc` has not seen the real one, so `--all` does not replace it.
pub fn leave_out_replacements_outside(context: &Context, plan: &mut TakePlan) {
    let is_left = |chosen: &ChosenFile| {
        chosen.file.name.is_absolute()
            && !chosen.is_there
            && (chosen.replaces_other || check_destination(context, chosen, &[]).is_err())
    };
    for (name, _) in plan.files.extract_if(.., |_, chosen| is_left(chosen)) {
        let name = shell_word(&path::text(name));
        plan.remarks.push(format!(
            "left out {name}, since you have something else there; `sealrun take {name}` says more"
        ));
        plan.equal.clear();
    }
}

pub fn check(context: &Context, new: &[&ChosenFile], force: bool) -> Result<()> {
    let artifacts = context.project().artifacts(&context.store()?)?;
    let (root, all) = (&context.checkout.root, new.iter().map(|chosen| &*chosen.file.name));
    if let Some((one, other)) = names::find_clash(all, root).cannot_at("write in", root)? {
        let (one, other) = (path::text(one), path::text(other));
        let message = format!("nothing was taken: this disk takes {one} and {other} for one name");
        return Err(Error::host(message).cure("take one of them, rename it, and take the other"));
    }
    let mut objections = Vec::new();
    for chosen @ ChosenFile { file, from, destination, replaces_other, .. } in new {
        check_destination(context, chosen, &artifacts)?;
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
    let (files, lines) = (count(objections.len(), "file"), objections.join("\n  "));
    let message = format!("nothing was taken, because it would replace {files}\n  {lines}");
    Err(Error::refused(message).cure(
        "`sealrun golden promote` adopts a retrained artifact; `--force` takes anything, and sets \
         aside what it replaces",
    ))
}

/// Refuses a file that cannot be written, or only through a link that the suite did not write
/// through.
fn check_destination(context: &Context, chosen: &ChosenFile, artifacts: &[Artifact]) -> Result<()> {
    let ChosenFile { file, destination, .. } = chosen;
    let place = file.place.display();
    let refuse =
        |why: &str| Error::refused(format!("cannot take {}: {why}", path::text(&file.name)));
    if file.metadata.is_dir() && file.keeping != Keeping::Recent {
        return Err(refuse("it is locked, or nested too deep")
            .cure(format!("copy it yourself from {place}")));
    }
    let top = if file.name.is_absolute() { Path::new("/") } else { &context.checkout.root };
    let above = || path::upward(path::parent(destination), top);
    let is_no_folder = |folder: &&Path| {
        let is_in_artifact = || artifacts.iter().any(|it| folder.starts_with(&it.location));
        files::present(folder)
            && !files::is_real_dir(folder)
            && !(folder.is_dir() && is_in_artifact())
    };
    let own_place = Some(destination.as_path()).filter(|place| files::is_real_dir(place));
    if let Some(obstacle) = above().find(is_no_folder).or(own_place) {
        return Err(refuse(&format!("{} is in the way", context.name(obstacle)))
            .cure(format!("move it aside, or copy the file yourself from {place}")));
    }
    if let Some(folder) = above().find(|folder| folder.exists())
        && access(folder, Access::WRITE_OK).is_err()
    {
        return Err(refuse(&format!("you may not write in {}", context.name(folder)))
            .cure("make that folder writable, or take other paths"));
    }
    Ok(())
}
