//! `sealrun golden status`.

use super::{declared, describe_difference, extent};
use common::{Error, Result, digest, shell_word, status};
use golden::{Artifact, Condition, Remote, RemoteAccess, Store};
use model::facts::HOW_TO_GET;
use project::Context;

pub fn run(context: &Context, store: &Store) -> Result<u8> {
    let mut exit = status::DONE;
    let artifacts = declared(context, store, None)?;
    let remote = if artifacts.is_empty() {
        Ok(None)
    } else {
        context.remote(RemoteAccess::Read, report::warn)
    };
    for artifact in &artifacts {
        let Condition { scan, differences } = artifact.condition()?;
        let (name, entries) = (&artifact.name, &artifact.manifest.entries);
        let unsaved = Vec::from_iter(entries.files().filter(|(.., hash)| !store.is_intact(hash)));
        let is_missing = scan.listing.0.is_empty();
        let is_intact = !is_missing && differences.is_empty();
        let state = if is_missing {
            "missing"
        } else if is_intact {
            "ok"
        } else {
            "differs from its manifest"
        };
        let saved = if unsaved.is_empty() { "in the store" } else { "not whole in the store" };
        let place = context.name(&artifact.location);
        let version = format!("version {}, {}", digest::short(&entries.digest()), extent(entries));
        report::list(&format!("{name}: {state}, {saved} ({place}, {version})"));
        if !is_missing {
            for difference in &differences {
                report::list(&describe_difference(context, artifact, difference));
            }
        }
        for (entry, ..) in &unsaved {
            let file = context.name(&artifact.place(entry));
            report::list(&format!("  missing or corrupt in the store: {file}"));
        }
        let is_shared = report_sharing(&remote, store, artifact).unwrap_or_else(|cause| {
            report::list(&format!("  not known whether it exists elsewhere: {cause}"));
            false
        });
        let (name, place) = (shell_word(name), shell_word(&context.as_typed(place.as_ref())));
        report::list(&match (is_intact, unsaved.is_empty()) {
            (true, true) => continue,
            (true, false) => format!("  `sealrun golden add {place}` saves it"),
            (false, true) => format!("  `sealrun golden restore {name}` brings it back"),
            (false, false) if is_shared => format!("  `sealrun golden pull {name}` fetches it"),
            (false, false) => format!("  {HOW_TO_GET}"),
        });
        exit = status::REFUSED;
    }
    Ok(exit)
}

/// Says which versions exist only on this machine. Returns whether the remote has the manifest's.
fn report_sharing(
    remote: &Result<Option<Remote>>,
    store: &Store,
    artifact: &Artifact,
) -> Result<bool> {
    let Some(remote) = remote.as_ref().map_err(|error| Error::host(&error.message))? else {
        report::list("  no remote is set, so it may exist only on this machine");
        return Ok(false);
    };
    let (name, wanted) = (&artifact.name, artifact.manifest.entries.digest());
    let is_shared = remote.has_version(name, &artifact.manifest.entries)?;
    let mut only_here = Vec::new();
    for digest in store.digests(name)? {
        let is_there = match store.version(name, &digest) {
            _ if digest == wanted => is_shared,
            Ok(Some(version)) => remote.has_version(name, &version.entries)?,
            _ => false,
        };
        if !is_there {
            only_here.push(digest);
        }
    }
    report::list(&if is_shared {
        format!("  in the remote {}", remote.address)
    } else if only_here.contains(&wanted) {
        format!("  only on this machine; `sealrun golden push {}` shares it", shell_word(name))
    } else {
        format!("  not in the remote {}", remote.address)
    });
    only_here.retain(|digest| *digest != wanted);
    if !only_here.is_empty() {
        let others =
            Vec::from_iter(only_here.iter().map(|digest| digest::short(digest))).join(", ");
        report::list(&format!("  other versions that are only on this machine: {others}"));
    }
    Ok(is_shared)
}
