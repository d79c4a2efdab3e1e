//! `sealrun golden restore`.

use super::declared;
use common::{Result, count, digest, shell_word, status};
use files::path;
use golden::{Artifact, RemoteAccess, Restored, Store};
use project::Context;

pub fn run(
    context: &Context,
    store: &Store,
    name: Option<&str>,
    version: Option<&str>,
) -> Result<u8> {
    let mut exit = status::DONE;
    for artifact in declared(context, store, name)? {
        // One artifact that cannot be restored must not hold up the others.
        let fetched = if version.is_none() { fetch(context, store, &artifact) } else { Ok(()) };
        if let Err(error) = fetched.and_then(|()| restore_one(store, &artifact, version)) {
            report::error(&error);
            exit = error.kind.status();
        }
    }
    Ok(exit)
}

/// Gets from the remote, if there is one, what neither the store nor the work tree has.
fn fetch(context: &Context, store: &Store, artifact: &Artifact) -> Result<()> {
    let (name, entries) = (&artifact.name, &artifact.manifest.entries);
    let is_intact = || artifact.condition().is_ok_and(|condition| condition.differences.is_empty());
    if !store.lacks(entries).is_empty()
        && !is_intact()
        && let Some(remote) = context.remote(RemoteAccess::Read, report::warn)?
    {
        remote.pull(store, name, entries, |size, sha256| store.has(size, sha256))?;
        report::say(&format!("fetched `{name}` from {}", remote.address));
    }
    Ok(())
}

fn restore_one(store: &Store, artifact: &Artifact, version: Option<&str>) -> Result<()> {
    let name = &artifact.name;
    let wanted = match version {
        None => artifact.manifest.entries.clone(),
        Some(prefix) => store.version_by_prefix(name, prefix)?.entries,
    };
    let restored =
        golden::restore(artifact, &wanted, store, &|entry| artifact.is_tracked_by_git(entry))?;
    report_rescue(name, &restored);
    report::say(&match (restored.written, restored.removed) {
        (0, 0) => format!("`{name}` is intact"),
        (written, removed) => {
            format!("restored `{name}`: wrote {}, removed {removed}", count(written, "file"))
        }
    });
    let is_gone =
        |name: &&String| artifact.is_tracked_by_git(name) && !files::present(&artifact.place(name));
    if let Some(entry) = wanted.0.keys().find(is_gone) {
        let file = shell_word(&path::text(artifact.place(entry)));
        report::say(&format!("git's files are left to git; `git restore {file}` brings one back"));
    }
    if wanted != artifact.manifest.entries {
        report::say("this is not the version in its manifest; `sealrun golden add` makes it so");
    }
    Ok(())
}

pub fn report_rescue(name: &str, restored: &Restored) {
    if let Some(digest) = &restored.rescued {
        let digest = digest::short(digest);
        report::say(&format!(
            "saved what was there first; `sealrun golden restore {} --version {digest}` brings it \
             back",
            shell_word(name)
        ));
    }
}
