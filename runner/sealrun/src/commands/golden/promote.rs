//! `sealrun golden promote`: how a retrained model leaves the sandbox on purpose.

use std::time::UNIX_EPOCH;

use super::restore::report_rescue;
use super::{
    declared, describe_difference, describe_run, extent, remind_to_push, warn_if_vanishing,
};
use crate::commands::take;
use common::{Error, Result, digest, shell_word, status};
use files::path;
use golden::{Artifact, Manifest, Reason, Rewrite, Store, Version};
use project::Context;

pub fn run(context: &Context, store: &Store, name: &str, run: Option<&str>) -> Result<u8> {
    ssh::client::remind(context);
    let artifact = declared(context, store, Some(name))?.remove(0);
    let _hold = store.hold();
    let (rewrite, version) = choose(context, store, &artifact, run)?;
    if version.entries == artifact.manifest.entries {
        return already_promoted(context, &artifact, &rewrite);
    }

    let short = digest::short(&rewrite.digest);
    if let Some(entry) = artifact.emptied_in(&version.entries) {
        let place = context.name(&artifact.place(entry));
        return Err(Error::refused(format!("run {} emptied {place}", rewrite.run)).cure(format!(
            "choose another with `--run`; if that was meant, restore `--version {short}` and add \
             it"
        )));
    }

    let was_link = artifact.location.is_symlink();
    // The manifest comes last. Cut short before it, this leaves a mismatch that a second try mends.
    let is_spared =
        |entry: &str| artifact.is_tracked_by_git(entry) && !wrote(&rewrite, &version, entry);
    let restored = golden::restore(&artifact, &version.entries, store, &is_spared)?;
    store.protect(name, &version.entries, Reason::Promoted)?;
    let old = &artifact.manifest;
    let new = Manifest::new(old.path.clone(), old.mutable.clone(), version.entries.clone());
    context.project().write(name, &new)?;

    report_rescue(name, &restored);
    let size = extent(&version.entries);
    report::say(&format!("promoted `{name}` from run {} as version {short} ({size})", rewrite.run));
    for difference in old.entries.differences(&version.entries) {
        report::say(&describe_difference(context, &artifact, &difference));
    }
    if rewrite.unfinished {
        report::warn("that run was cut off, so this version is perhaps unfinished; check it");
    } else if rewrite.exit_code != 0 {
        let code = rewrite.exit_code;
        report::warn(&format!(
            "that run ended with status {code}; check that its training finished"
        ));
    }
    if was_link && !artifact.location.is_symlink() {
        report::say(&format!(
            "{} was a link and now holds the content; what it led to is untouched",
            old.path
        ));
    }
    report::say(&format!("wrote {}; commit it", context.name(&artifact.manifest_file)));
    remind_to_push(context, name);
    // If this fails, the run's files are only held for longer.
    let _ = take::release_adopted(context, &rewrite.run, &artifact.location);
    warn_if_vanishing(store);
    Ok(status::DONE)
}

/// Whether the run itself wrote this entry of the version that it left.
fn wrote(rewrite: &Rewrite, version: &Version, entry: &str) -> bool {
    let began = rewrite.run.started().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    version.attributes.get(entry).zip(began).is_some_and(|(saved, began)| {
        saved.mtime >= (began.as_secs().cast_signed(), began.subsec_nanos().into())
    })
}

fn add_command(context: &Context, artifact: &Artifact) -> String {
    let typed = context.as_typed(context.name(&artifact.location).as_ref());
    format!("`sealrun golden add {}`", shell_word(&typed))
}

/// The version that `run` left. Without one, the only version that this checkout's runs have made
/// from the manifest's.
fn choose(
    context: &Context,
    store: &Store,
    artifact: &Artifact,
    run: Option<&str>,
) -> Result<(Rewrite, Version)> {
    let (name, current) = (&artifact.name, artifact.manifest.entries.digest());
    let relative = context.checkout.relative(&artifact.location).unwrap_or(&artifact.location);
    let roots = context.runs().former_roots().into_iter().chain([context.checkout.root.clone()]);
    let places: Vec<_> = roots.map(|root| path::text(root.join(relative))).collect();
    // Of the runs that left the same version, the latest stands for it.
    let mut found: Vec<(Rewrite, Version)> = Vec::new();
    for rewrite in store.rewrites(name)? {
        if run.map_or_else(|| places.contains(&rewrite.location), |run| *rewrite.run == *run)
            && let Some(version) = store.version(name, &rewrite.digest)?
        {
            found.retain(|(earlier, _)| earlier.digest != rewrite.digest);
            found.push((rewrite, version));
        }
    }
    let is_candidate = |(rewrite, version): &(Rewrite, Version)| match &rewrite.based_on {
        _ if run.is_some() => true,
        _ if rewrite.digest == current => false,
        Some(base) => *base == current,
        None => version.reason < Reason::Added,
    };
    let (mut candidates, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_candidate);
    let choose_one = format!("`sealrun golden promote {} --run ID`", shell_word(name));
    if candidates.len() > 1 {
        let (number, rows) = (candidates.len(), rows(artifact, &candidates));
        return Err(Error::refused(format!("runs have left {number} versions of `{name}`{rows}"))
            .cure(format!("choose one with {choose_one}")));
    }
    let earlier = rows(artifact, &others);
    let promoted = || others.into_iter().find(|(rewrite, _)| rewrite.digest == current);
    if let Some(chosen) = candidates.pop().or_else(promoted) {
        return Ok(chosen);
    }
    if run.is_none() && !earlier.is_empty() {
        let add = add_command(context, artifact);
        return Err(Error::refused(format!(
            "no run has rewritten `{name}` as the manifest has it now; these runs started from \
             another version{earlier}"
        ))
        .cure(format!("{add} adopts what is in the work tree; {choose_one} adopts one of these")));
    }
    let which = match run {
        Some(run) => format!("run {run} did not rewrite"),
        None => "no run of this checkout has rewritten".into(),
    };
    Err(Error::refused(format!("{which} `{name}`; deleting or emptying it does not count"))
        .cure("`sealrun golden log` lists the versions that runs left"))
}

/// A line for each version, with the files in which it differs from the manifest.
fn rows(artifact: &Artifact, versions: &[(Rewrite, Version)]) -> String {
    let row = |(rewrite, version): &(Rewrite, Version)| {
        let differences = artifact.manifest.entries.differences(&version.entries);
        let mut changes: Vec<_> =
            differences.iter().take(3).map(|file| format!("{} {}", file.kind, file.name)).collect();
        if differences.len() > 3 {
            changes.push(format!("{} more", differences.len() - 3));
        }
        let (short, size) = (digest::short(&rewrite.digest), extent(&version.entries));
        format!("\n  {}: version {short} ({size}), {}", describe_run(rewrite), changes.join(", "))
    };
    versions.iter().map(row).collect()
}

/// Promoting it again could only undo what has happened to the work tree since.
fn already_promoted(context: &Context, artifact: &Artifact, rewrite: &Rewrite) -> Result<u8> {
    let name = &artifact.name;
    let done = format!("the manifest of `{name}` already names what run {} left", rewrite.run);
    if artifact.condition()?.differences.is_empty() {
        report::say(&done);
        return Ok(status::DONE);
    }
    let (add, name) = (add_command(context, artifact), shell_word(name));
    Err(Error::refused(format!("{done}, and the work tree has changed since")).cure(format!(
        "{add} adopts what is in the work tree; `sealrun golden restore {name}` goes back to the \
         manifest's version"
    )))
}
