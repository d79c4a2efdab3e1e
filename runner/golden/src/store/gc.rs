//! Frees space, without ever deciding for the user that a model is not worth keeping.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Reason, Store, Version};
use crate::listing::Listing;
use common::{Error, Result, Sha256, digest};
use files::{OrCannot, path, tree};

/// Without locks, a newer file may belong to a command that is still running.
const SETTLED: Duration = Duration::from_secs(24 * 60 * 60);

/// A version's artifact and digest.
type VersionKey = (String, Sha256);

/// What the user has asked to remove. No saved byte goes for any other reason.
pub struct Garbage<'a> {
    /// Versions, as `DIGEST` or `NAME@DIGEST`.
    pub named: &'a [String],
    /// The age beyond which the versions that runs left go, and the objects that no version names.
    pub older_than: Option<Duration>,
}

/// What goes, or would go, and what stays for want of a name or an age.
#[derive(Default)]
pub struct Sweep {
    pub versions: Vec<(VersionKey, Reason)>,
    /// The objects that go for their age, and that no version named.
    pub strays: Vec<PathBuf>,
    pub files: usize,
    pub bytes: u64,
    pub kept_rewrites: usize,
    pub kept_strays: usize,
}

fn is_older(file: &Path, age: Duration) -> bool {
    let modified = fs::metadata(file).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

impl Store {
    /// Removes `garbage`, and the temporary files of commands that died. The listings in `in_use`
    /// stay whole.
    pub fn gc(&self, garbage: &Garbage, in_use: &[&Listing], dry_run: bool) -> Result<Sweep> {
        let digests_in_use = in_use.iter().map(|listing| listing.digest()).collect();
        let lock = self.lock_file().filter(|lock| lock.lock().is_ok());
        let is_settled = |file: &Path| {
            lock.is_some()
                || files::FileStamp::at(file)
                    .and_then(|file_stamp| file_stamp.changed().elapsed().ok())
                    .is_some_and(|age| age > SETTLED)
        };
        // A version that cannot be read stops everything here, since it may need any object.
        let mut versions = BTreeMap::new();
        let mut rewrites = Vec::new();
        for name in self.names()? {
            for digest in self.digests(&name)? {
                versions.extend(
                    self.version(&name, &digest)?.map(|version| ((name.clone(), digest), version)),
                );
            }
            rewrites
                .extend(self.rewrites(&name)?.into_iter().map(|rewrite| (name.clone(), rewrite)));
        }
        let is_old = |file: &Path| {
            garbage.older_than.is_some_and(|age| is_older(file, age)) && is_settled(file)
        };
        // A version is as young as the latest run that left it.
        let recent: BTreeSet<_> = rewrites
            .iter()
            .filter(|(name, rewrite)| !is_old(&self.rewrite_file(name, &rewrite.run)))
            .map(|(name, rewrite)| (name, &rewrite.digest))
            .collect();
        let named = garbage.named.iter().map(|text| choose(text, &versions, &digests_in_use));
        let mut doomed = named.collect::<Result<BTreeSet<_>>>()?;
        for (key @ (name, digest), version) in &versions {
            if version.reason == Reason::Rewritten
                && !recent.contains(&(name, digest))
                && !digests_in_use.contains(digest)
                && is_old(&self.version_file(name, digest))
            {
                doomed.insert(key);
            }
        }

        let (going, kept): (Vec<_>, Vec<_>) =
            versions.iter().partition(|(key, _)| doomed.contains(key));
        let objects_of = |versions: &[(_, &Version)], more: &[&Listing]| -> BTreeSet<_> {
            let listings = versions.iter().map(|(_, version)| &version.entries);
            let files = listings.chain(more.iter().copied()).flat_map(Listing::files);
            files.map(|(_, _, sha256)| self.object(sha256)).collect()
        };
        let (needed, released) = (objects_of(&kept, in_use), objects_of(&going, &[]));
        let unneeded = self.own_files()?.into_iter().filter(|file| !needed.contains(file));
        // An object that no version names may be all that is left of another project's model.
        let (mut unused, strays): (Vec<_>, Vec<_>) = unneeded.partition(|file| {
            released.contains(file) || path::name(file).starts_with(files::cleanup::TEMPORARY)
        });
        let (strays, kept_strays): (Vec<_>, Vec<_>) =
            strays.into_iter().partition(|file| is_old(file));
        unused.retain(|file| is_settled(file));
        unused.extend(strays.iter().cloned());
        let sizes = unused.iter().filter_map(|file| Some(fs::metadata(file).ok()?.len()));
        let sweep = Sweep {
            versions: going.iter().map(|(key, version)| ((*key).clone(), version.reason)).collect(),
            strays,
            files: unused.len(),
            bytes: sizes.sum(),
            kept_rewrites: kept.iter().filter(|(_, kept)| kept.reason == Reason::Rewritten).count(),
            kept_strays: kept_strays.len(),
        };
        if !dry_run {
            // Whatever names a file goes before it, so a `gc` that dies leaves no version with
            // holes.
            let orphaned = rewrites
                .iter()
                .filter(|(name, run)| doomed.contains(&(name.clone(), run.digest.clone())));
            let notes = orphaned.map(|(name, rewrite)| self.rewrite_file(name, &rewrite.run));
            for file in notes
                .chain(doomed.iter().map(|(name, digest)| self.version_file(name, digest)))
                .chain(unused)
            {
                tree::remove(&file).cannot_at("remove", &file)?;
            }
        }
        Ok(sweep)
    }

    /// Objects, and the temporary files of commands that died. Anything else is not ours to remove.
    fn own_files(&self) -> Result<Vec<PathBuf>> {
        let is_ours = |file: &PathBuf| {
            let sha256 =
                Sha256::new(format!("{}{}", path::name(path::parent(file)), path::name(file)));
            path::name(file).starts_with(files::cleanup::TEMPORARY)
                || digest::is_sha256(&sha256) && self.object(&sha256) == *file
        };
        let mut found = Vec::new();
        for folder in ["objects", "versions"]
            .map(|name| self.root.join(name))
            .iter()
            .filter(|folder| folder.is_dir())
        {
            found.extend(
                tree::leaves(folder).cannot_at("list", folder)?.into_iter().filter(is_ours),
            );
        }
        Ok(found)
    }
}

/// The one version that `DIGEST` or `NAME@DIGEST` names.
fn choose<'a>(
    text: &str,
    versions: &'a BTreeMap<VersionKey, Version>,
    in_use: &BTreeSet<Sha256>,
) -> Result<&'a VersionKey> {
    let (wanted, prefix) =
        text.rsplit_once('@').map_or((None, text), |(name, prefix)| (Some(name), prefix));
    let matches = |(name, digest): &&VersionKey| {
        prefix.len() >= 6
            && digest.starts_with(prefix)
            && wanted.is_none_or(|wanted| wanted == name)
    };
    match versions.keys().filter(matches).collect::<Vec<_>>()[..] {
        [(name, digest)] if in_use.contains(digest) => Err(Error::refused(format!(
            "the manifest of `{name}` names {text}, so nothing was removed"
        ))
        .cure("add or promote another version first, or delete the manifest")),
        [key] => Ok(key),
        _ => Err(Error::usage(format!("`{text}` does not name exactly one saved version")).cure(
            "give NAME@DIGEST, with at least 6 digits of a digest from `sealrun golden log`",
        )),
    }
}
