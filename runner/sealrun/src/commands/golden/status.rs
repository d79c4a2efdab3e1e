//! `sealrun golden status`.

use super::{declared, extent};
use common::{Error, Result, digest, shell_word, status};
use golden::{Artifact, Difference, Remote, RemoteAccess, Store};
use model::facts::HOW_TO_GET;
use project::Context;

/// Says which versions exist only on this machine. Returns whether the remote has the manifest's.
fn report_sharing(remote: &Result<Option<Remote>>, store: &Store, artifact: &Artifact) -> bool {
    let (name, wanted) = (&artifact.name, artifact.manifest.entries.digest());
    let unknown =
        |error: &Error| report::list(&format!("  not known whether it exists elsewhere: {error}"));
    let remote = match remote {
        Ok(Some(remote)) => remote,
        Ok(None) => {
            report::list("  no remote is set, so it may exist only on this machine");
            return false;
        }
        Err(error) => {
            unknown(error);
            return false;
        }
    };
    let look = || {
        let mut only_here = Vec::new();
        for digest in store.digests(name)? {
            only_here.extend((!remote.has_version(name, &digest)?).then_some(digest));
        }
        Result::Ok((remote.has_version(name, &wanted)?, only_here))
    };
    let Ok((is_shared, only_here)) = look().inspect_err(unknown) else { return false };
    let word = shell_word(name);
    if is_shared {
        report::list(&format!("  in the remote {}", remote.address));
    } else if only_here.contains(&wanted) {
        report::list(&format!("  only on this machine; `sealrun golden push {word}` shares it"));
    } else {
        report::list(&format!("  not in the remote {}", remote.address));
    }
    let others = Vec::from_iter(
        only_here.iter().filter(|digest| **digest != wanted).map(|digest| digest::short(digest)),
    );
    if !others.is_empty() {
        report::list(&format!(
            "  other versions that are only on this machine: {}",
            others.join(", ")
        ));
    }
    is_shared
}

pub fn run(context: &Context, store: &Store) -> Result<u8> {
    let mut all_well = true;
    let artifacts = declared(context, store, None)?;
    let remote = if artifacts.is_empty() { Ok(None) } else { context.remote(RemoteAccess::Read) };
    for artifact in &artifacts {
        let condition = artifact.condition()?;
        let (entries, name) = (&artifact.manifest.entries, shell_word(&artifact.name));
        let unsaved: Vec<_> = entries
            .files()
            .filter(|(_, _, sha256)| !store.is_intact(sha256))
            .map(|(name, ..)| name)
            .collect();
        let state = match (condition.scan.listing.0.is_empty(), condition.differences.is_empty()) {
            (true, _) => "missing",
            (false, false) => "differs from its manifest",
            (false, true) => "ok",
        };
        let saved = if unsaved.is_empty() { "in the store" } else { "not whole in the store" };
        let (place, version) = (context.name(&artifact.location), entries.digest());
        report::list(&format!(
            "{}: {state}, {saved} ({place}, version {}, {})",
            artifact.name,
            digest::short(&version),
            extent(entries)
        ));
        for Difference { name, kind } in condition.differences.iter().filter(|_| state != "missing")
        {
            report::list(&format!(
                "  {}",
                report::change(*kind, &context.name(&artifact.place(name)))
            ));
        }
        for entry in &unsaved {
            report::list(&format!(
                "  missing or corrupt in the store: {}",
                context.name(&artifact.place(entry))
            ));
        }
        let is_shared = report_sharing(&remote, store, artifact);
        match (state, unsaved.is_empty()) {
            ("ok", true) => continue,
            ("ok", false) => report::list(&format!(
                "  `sealrun golden add {}` saves it",
                shell_word(&context.as_typed(place.as_ref()))
            )),
            (_, true) => report::list(&format!("  `sealrun golden restore {name}` brings it back")),
            (_, false) if is_shared => {
                report::list(&format!("  `sealrun golden pull {name}` fetches it"))
            }
            (_, false) => report::list(&format!("  {HOW_TO_GET}")),
        }
        all_well = false;
    }
    Ok(if all_well { status::DONE } else { status::REFUSED })
}
