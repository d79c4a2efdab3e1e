//! `sealrun golden export`, `import`, `push` and `pull`.

use std::path::Path;

use super::{declared, extent, warn_if_vanishing};
use common::{Error, Result, count, digest, status};
use files::path;
use files::state::Locations;
use golden::{Artifact, Listing, Moved, Remote, RemoteAccess, Store, Version};
use project::Context;

#[derive(clap::Args)]
pub struct VersionFlags {
    /// Artifacts, each in the manifest's version unless another is given [default: every artifact]
    #[arg(value_name = "NAME[@DIGEST]")]
    pub names: Vec<String>,
    /// Take every saved version of them
    #[arg(long)]
    pub all_versions: bool,
}

/// Each artifact that `names` has, with the start of a digest if that was given.
fn named<'a>(
    context: &Context,
    store: &Store,
    names: &'a [String],
) -> Result<Vec<(Artifact, Option<&'a str>)>> {
    if names.is_empty() {
        return Ok(declared(context, store, None)?.into_iter().map(|it| (it, None)).collect());
    }
    let mut found = Vec::new();
    for text in names {
        let (name, prefix) = text.split_once('@').unzip();
        found.push((declared(context, store, name.or(Some(text)))?.remove(0), prefix));
    }
    Ok(found)
}

fn chosen(
    context: &Context,
    store: &Store,
    choice: &VersionFlags,
) -> Result<Vec<(String, Version)>> {
    let mut versions = Vec::new();
    for (artifact, prefix) in named(context, store, &choice.names)? {
        let (name, entries) = (&artifact.name, &artifact.manifest.entries);
        artifact.secure(&artifact.condition()?, store)?;
        let mut found = vec![match prefix {
            Some(prefix) => store.version_by_prefix(name, prefix)?,
            None => store
                .version(name, &entries.digest())?
                .ok_or_else(|| store.lacking(name, &store.lacks(entries)))?,
        }];
        if choice.all_versions {
            for digest in store.digests(name)? {
                found.extend(store.version(name, &digest)?);
            }
        }
        for version in found {
            let lacking = store.lacks(&version.entries);
            if !lacking.is_empty() {
                return Err(store.lacking(name, &lacking));
            }
            versions.push((name.clone(), version));
        }
    }
    versions.sort_by_cached_key(|(name, version)| (name.clone(), version.entries.digest()));
    versions.dedup_by(|a, b| a.0 == b.0 && a.1.entries == b.1.entries);
    Ok(versions)
}

pub fn export(context: &Context, store: &Store, file: &Path, choice: &VersionFlags) -> Result<u8> {
    let artifacts = context.artifacts(store)?;
    let place = path::locate(file);
    if let Some(around) = artifacts.iter().find(|artifact| place.starts_with(&artifact.location)) {
        let message = format!("{} lies in the artifact `{}`", file.display(), around.name);
        return Err(Error::usage(message).cure("name another file"));
    }
    let versions = chosen(context, store, choice)?;
    if versions.is_empty() {
        return Err(Error::refused("there is nothing to export"));
    }
    store.export(&versions, file)?;
    report_versions("exported", &versions);
    Ok(status::DONE)
}

/// This needs no project, so that a new machine's store can be filled before the clone.
pub fn import(file: &Path) -> Result<u8> {
    files::hashes::read_anew();
    let store = Store::open(&Locations::find()?.store)?;
    report_versions("imported", &store.import(file)?);
    report_arrival(&store)
}

fn report_arrival(store: &Store) -> Result<u8> {
    report::say(
        "runs now get these from the store; `sealrun golden restore` puts them in the work tree",
    );
    warn_if_vanishing(store);
    Ok(status::DONE)
}

fn describe(done: &str, name: &str, entries: &Listing) -> String {
    format!("{done} `{name}`, version {} ({})", digest::short(&entries.digest()), extent(entries))
}

fn report_versions(done: &str, versions: &[(String, Version)]) {
    for (name, version) in versions {
        report::say(&describe(done, name, &version.entries));
    }
}

fn report_moved(done: &str, name: &str, entries: &Listing, Moved { files, bytes }: Moved) {
    let moved = if files == 0 {
        "nothing was missing".into()
    } else {
        format!("{} of {} had to move", count(files, "file"), report::size(bytes))
    };
    report::say(&format!("{}; {moved}", describe(done, name, entries)));
}

fn remote(context: &Context, address: Option<&str>, access: RemoteAccess) -> Result<Remote> {
    if let Some(address) = address {
        return Remote::open(address, &context.checkout.cwd, access, report::warn);
    }
    let cure = "set `remote` under `[golden]` in sealrun.toml, or give `--remote`";
    context
        .remote(access, report::warn)?
        .ok_or_else(|| Error::usage("this project has no remote").cure(cure))
}

pub fn push(
    context: &Context,
    store: &Store,
    address: Option<&str>,
    choice: &VersionFlags,
    anew: bool,
) -> Result<u8> {
    let versions = chosen(context, store, choice)?;
    let remote = remote(context, address, RemoteAccess::Write)?;
    for (name, version) in &versions {
        report_moved("pushed", name, &version.entries, remote.push(store, name, version, anew)?);
    }
    Ok(status::DONE)
}

pub fn pull(
    context: &Context,
    store: &Store,
    address: Option<&str>,
    names: &[String],
) -> Result<u8> {
    let remote = remote(context, address, RemoteAccess::Read)?;
    for (Artifact { name, manifest, .. }, prefix) in named(context, store, names)? {
        if prefix.is_some() {
            return Err(Error::usage("`pull` fetches the version that the manifest names")
                .cure("check out a commit whose manifest names that version"));
        }
        let moved =
            remote.pull(store, &name, &manifest.entries, |_, sha256| store.is_intact(sha256))?;
        report_moved("pulled", &name, &manifest.entries, moved);
    }
    report_arrival(store)
}
