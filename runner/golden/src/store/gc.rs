//! Frees space, without ever deciding for the user that a model is not worth keeping.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Reason, Store, Version};
use crate::listing::Listing;
use common::{Error, Result, Sha256, digest};
use files::cleanup::TEMPORARY;
use files::{FileStamp, OrCannot, path, tree};

/// Without locks, a newer file may belong to a command that is still running.
const SETTLED: Duration = Duration::from_secs(24 * 60 * 60);

/// A version's artifact and digest.
type VersionKey = (String, Sha256);

/// What goes, or would go, and what stays because the user gave no name or age for it.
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
    /// Removes the temporary files of commands that died, and what the user asked for: the versions
    /// `named` as `DIGEST` or `NAME@DIGEST`, and the stray objects and the versions that runs left,
    /// if they are `older_than` that. No saved byte goes for any other reason, and the listings
    /// `in_use` stay whole.
    pub fn gc(
        &self,
        named: &[String],
        older_than: Option<Duration>,
        in_use: &[&Listing],
        dry_run: bool,
    ) -> Result<Sweep> {
        let digests_in_use = in_use.iter().map(|listing| listing.digest()).collect();
        let lock = self.lock_file().filter(|lock| lock.lock().is_ok());
        let is_settled = |file: &Path| {
            let age = || FileStamp::at(file)?.changed().elapsed().ok();
            lock.is_some() || age().is_some_and(|age| age > SETTLED)
        };
        // A version that cannot be read stops everything here, since it may need any object.
        let mut versions = BTreeMap::new();
        let mut rewrites = Vec::new();
        for name in self.names()? {
            for digest in self.digests(&name)? {
                if let Some(version) = self.version(&name, &digest)? {
                    versions.insert((name.clone(), digest), version);
                }
            }
            for rewrite in self.rewrites(&name)? {
                let file = self.rewrite_file(&name, &rewrite.run);
                rewrites.push(((name.clone(), rewrite.digest), file));
            }
        }
        let is_old =
            |file: &Path| older_than.is_some_and(|age| is_older(file, age)) && is_settled(file);
        // A version is as young as the latest run that left it.
        let recent: BTreeSet<_> =
            rewrites.iter().filter(|(_, file)| !is_old(file)).map(|(key, _)| key).collect();
        let named = named.iter().map(|text| choose(text, &versions, &digests_in_use));
        let mut to_remove = named.collect::<Result<BTreeSet<_>>>()?;
        for (key @ (name, digest), version) in &versions {
            if version.reason == Reason::Rewritten
                && !recent.contains(key)
                && !digests_in_use.contains(digest)
                && is_old(&self.version_file(name, digest))
            {
                to_remove.insert(key);
            }
        }

        let (going, kept): (Vec<_>, Vec<_>) =
            versions.iter().partition(|(key, _)| to_remove.contains(key));
        let objects_of = |versions: &[(_, &Version)], more: &[&Listing]| -> BTreeSet<_> {
            let listings = versions.iter().map(|(_, version)| &version.entries);
            let files = listings.chain(more.iter().copied()).flat_map(Listing::files);
            files.map(|(_, _, sha256)| self.object(sha256)).collect()
        };
        let (needed, released) = (objects_of(&kept, in_use), objects_of(&going, &[]));
        let unneeded = self.removable_files()?.into_iter().filter(|file| !needed.contains(file));
        // An object that no version names may be all that is left of another project's model.
        let (mut unused, strays): (Vec<_>, Vec<_>) = unneeded
            .partition(|file| released.contains(file) || path::name(file).starts_with(TEMPORARY));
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
            // Whatever names a file goes first, so a `gc` that dies leaves no version with holes.
            rewrites.retain(|(key, _)| to_remove.contains(key));
            let notes = rewrites.into_iter().map(|(_, file)| file);
            let versions = to_remove.iter().map(|(name, digest)| self.version_file(name, digest));
            for file in notes.chain(versions).chain(unused) {
                tree::remove(&file).cannot_at("remove", &file)?;
            }
        }
        Ok(sweep)
    }

    /// Objects, and the temporary files of commands that died. No other file may be removed.
    fn removable_files(&self) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for folder in [self.root.join("objects"), self.root.join("versions")] {
            if folder.is_dir() {
                found.extend(tree::leaves(&folder).cannot_at("list", &folder)?);
            }
        }
        found.retain(|file| {
            let sha256 = Sha256::new([path::name(path::parent(file)), path::name(file)].concat());
            path::name(file).starts_with(TEMPORARY)
                || digest::is_sha256(&sha256) && self.object(&sha256) == *file
        });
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
