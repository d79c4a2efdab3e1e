//! `sealrun golden add`.

use std::path::{Path, PathBuf};

use super::{extent, remind_to_push, warn_if_vanishing};
use checkout::{Audit, Thoroughness};
use common::pattern::PathPatterns;
use common::{Error, Result, digest, status};
use files::path;
use golden::{Artifact, Manifest, Project, Reason, Scan, Store};
use project::Context;

pub fn run(
    context: &Context,
    store: &Store,
    given: &Path,
    name: Option<String>,
    mutable: Vec<String>,
) -> Result<u8> {
    let project = context.project();
    let (location, relative) = locate(context, given)?;
    PathPatterns::new(&mutable)
        .map_err(|cause| Error::usage(format!("bad `--mutable` pattern: {cause}")))?;
    let artifacts = project.artifacts(store)?;
    let same_place = artifacts.iter().find(|artifact| artifact.location == location);
    let name = name
        .or_else(|| Some(same_place?.name.clone()))
        .unwrap_or_else(|| path::name(&location).trim_start_matches('.').to_owned());
    Project::check_name(&name)?;
    let earlier = artifacts.iter().find(|artifact| artifact.name == name);
    let file = project.manifest_path(&name);
    if let Some(other) = earlier.filter(|earlier| earlier.location != location) {
        let other = context.name(&other.location);
        let message = format!("`{name}` is already the name of the artifact at {other}");
        return Err(Error::usage(message).cure("give this one another name with `--name`"));
    }
    if earlier.is_none() && files::present(&file) {
        return Err(Error::usage(format!("{} is there, and is no manifest", context.name(&file)))
            .cure("give the artifact another name with `--name`"));
    }
    let overlaps = |other: &&Artifact| {
        other.name != name
            && (other.location.starts_with(&location) || location.starts_with(&other.location))
    };
    if let Some(other) = artifacts.iter().find(overlaps) {
        let message = format!("{relative} overlaps the golden artifact `{}`", other.name);
        let manifest = context.name(&other.manifest_file);
        let cure = format!("add that one again, or delete {manifest} first");
        return Err(Error::usage(message).cure(cure));
    }
    let is_ignored = check_untracked(context, &location)?;

    let _hold = store.save_large_files(&location)?;
    let scan = Scan::of(&location)?.without_bytecode();
    if let Some(link) = scan.broken.first() {
        let link = context.name(&link.at);
        let message = format!("the link {link} leads nowhere, so its content cannot be saved");
        return Err(Error::usage(message).cure("mount or download what it points to, or remove it"));
    }
    if scan.listing.bytes() == 0 {
        let error = Error::refused(format!("{relative} is empty, so there is nothing to save"));
        return Err(error.cure(match earlier {
            Some(_) => "`sealrun golden restore` brings the saved version back",
            None => "train the artifact first",
        }));
    }
    let digest = store.save(&name, &scan, Reason::Added)?;
    let mutable = match earlier {
        Some(earlier) if mutable.is_empty() => earlier.manifest.mutable.clone(),
        _ => mutable,
    };
    let manifest = Manifest::new(relative.clone(), mutable, scan.listing);
    let (short, size) = (digest::short(&digest), extent(&manifest.entries));
    report::say(&format!("saved `{name}` as version {short} ({size}) in {}", store.root.display()));
    if earlier.is_none_or(|earlier| earlier.manifest != manifest) {
        project.write(&name, &manifest)?;
        report::say(&format!("wrote {}; commit it", context.name(&file)));
    }
    if !is_ignored {
        report::say(&format!(
            "git does not ignore {relative}; add it to .gitignore, so that it is not committed by \
             accident"
        ));
    }
    remind_to_push(context, &name);
    warn_if_vanishing(store);
    Ok(status::DONE)
}

/// The artifact's real place, and its path in the manifest.
fn locate(context: &Context, given: &Path) -> Result<(PathBuf, String)> {
    let location = path::locate(given);
    if !files::present(&location) {
        return Err(Error::usage(format!("{} does not exist", given.display())).cure(
            "train it first; `sealrun take` copies out one that a run wrote, and `sealrun golden \
             restore` a saved one",
        ));
    }
    let outside = |cause: String| {
        Error::usage(cause).cure(
            "name a file or folder inside the project; for one on another disk, name the link to \
             it",
        )
    };
    let relative = location.strip_prefix(&context.project).ok().and_then(Path::to_str);
    let relative = relative.ok_or_else(|| {
        outside(format!("{} is not inside {}", location.display(), context.project.display()))
    })?;
    Ok((context.project().locate(relative).map_err(outside)?, relative.to_owned()))
}

/// Returns whether git ignores `location`, or the project is not under git.
fn check_untracked(context: &Context, location: &Path) -> Result<bool> {
    let Some(repository) = &context.checkout.repository else { return Ok(true) };
    let audit = Audit::of(repository, Thoroughness::TrustIndex)?;
    if !location.is_symlink() && audit.holds_all_of(location) {
        let message =
            format!("{} is committed, so git keeps it safe already", context.name(location));
        return Err(Error::usage(message).cure(
            "golden artifacts are for what git ignores; `git rm -r --cached` it first to move it \
             to the store",
        ));
    }
    Ok(!audit.has_untracked_in(location))
}
