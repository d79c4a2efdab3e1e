//! A store that a team shares: a folder, an S3 bucket, or a web server. It is laid out as the local
//! store is, and a version appears in it only after all of its objects. Evidence lies beside that.

mod address;
mod evidence;
mod folder;
mod http;
mod partial;
mod progress;
mod quoting;
mod s3;
mod storage;
mod transfer;
mod web;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use self::address::OpenStorage;
pub use self::address::RemoteAccess;
pub use self::evidence::{EvidenceKey, PushedArchive, Pushes};
use self::progress::TransferProgress;
use self::storage::{ByteRequest, Object, ReadOutcome, Storage, WritableStorage};
pub use self::transfer::Moved;
use self::transfer::ObjectDownload;
use super::store::SCHEMA;
use super::{Listing, Reason, Store, Version, check_schema, schema_of};
use common::{Error, Result, Sha256, digest};

const MARKER: &str = "store.json";
const LARGEST_MARKER: u64 = 1 << 20;
/// This is enough for a version of about a million files.
const LARGEST_DESCRIPTION: u64 = 256 << 20;

pub struct Remote {
    pub address: String,
    storage: OpenStorage,
    progress: Arc<TransferProgress>,
    /// Whether its marker could be read. Only then does a refusal to read mean that a key is absent.
    is_readable: bool,
}

/// What a remote has in the place of a version's description.
enum RemoteDescription {
    Valid(Version),
    Corrupt,
    Absent,
    /// The server does not say which.
    AbsentOrForbidden,
}

fn objects(listing: &Listing) -> Vec<Object<'_>> {
    let all = listing
        .files()
        .map(|(name, size, sha256)| (sha256, Object { folder: "objects", name, size, sha256 }));
    all.collect::<BTreeMap<_, _>>().into_values().collect()
}

fn version_key(name: &str, digest: &Sha256) -> String {
    format!("versions/{name}/{digest}.json")
}

fn version_name(name: &str, listing: &Listing) -> String {
    format!("version {} of `{name}`", digest::short(&listing.digest()))
}

impl Remote {
    /// A relative folder is taken from `base`. `warn` is told of a link that stalls.
    pub fn open(address: &str, base: &Path, access: RemoteAccess, warn: fn(&str)) -> Result<Self> {
        let (address, progress) = (address.trim(), Arc::new(TransferProgress::new(warn)?));
        let storage = address::open(address, base, access, &progress)?;
        let mut remote =
            Self { address: address.to_owned(), storage, progress, is_readable: false };
        if access == RemoteAccess::Write {
            remote.writable()?;
        }
        let mut marker = remote.check_marker()?;
        if access == RemoteAccess::Write && !matches!(marker, ReadOutcome::Found) {
            // A marker that we may not read could be that of a newer format, and must stay.
            remote.writable()?.write_if_absent(MARKER, &Store::marker())?;
            marker = remote.check_marker()?;
            if let ReadOutcome::Denied(refusal) = marker {
                return Err(refusal);
            }
        }
        remote.is_readable = matches!(marker, ReadOutcome::Found);
        Ok(remote)
    }

    fn storage(&self) -> &dyn Storage {
        match &self.storage {
            OpenStorage::ReadOnly(storage) => &**storage,
            OpenStorage::Writable(storage) => &**storage,
        }
    }

    fn writable(&self) -> Result<&dyn WritableStorage> {
        match &self.storage {
            OpenStorage::Writable(storage) => Ok(&**storage),
            OpenStorage::ReadOnly(_) => {
                Err(Error::usage(format!("{} can only be read", self.address))
                    .cure("push to the folder or bucket behind it, with `--remote`"))
            }
        }
    }

    fn read_whole(&self, key: &str, largest: u64) -> Result<(ReadOutcome, Vec<u8>)> {
        let request = ByteRequest { key, bytes: 0..largest + 1, sizes: 0..=largest };
        let mut content = Vec::new();
        let outcome = self.storage().read(&request, &mut |chunk| {
            content.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok((if content.len() as u64 > largest { ReadOutcome::WrongSize } else { outcome }, content))
    }

    /// Fails unless the marker is missing, or is one of a format that we know.
    fn check_marker(&self) -> Result<ReadOutcome> {
        match self.read_whole(MARKER, LARGEST_MARKER)? {
            (outcome @ (ReadOutcome::Absent | ReadOutcome::Denied(_)), _) => Ok(outcome),
            (ReadOutcome::Found, json) if schema_of(&json).is_some() => {
                check_schema(&json, SCHEMA, Path::new(&self.address)).map(|()| ReadOutcome::Found)
            }
            _ => Err(Error::refused(format!(
                "{} does not answer as a remote does: its {MARKER} is something else, such as a \
                 login page",
                self.address
            ))
            .cure(format!(
                "check the address, and log in to the network or VPN; if {MARKER} itself is \
                 damaged, delete it"
            ))),
        }
    }

    fn description(&self, name: &str, listing: &Listing) -> Result<RemoteDescription> {
        let key = version_key(name, &listing.digest());
        let json = match self.read_whole(&key, LARGEST_DESCRIPTION)? {
            (ReadOutcome::Found, json) => json,
            (ReadOutcome::Denied(refusal), _) if !self.is_readable => return Err(refusal),
            (ReadOutcome::Denied(_), _) => return Ok(RemoteDescription::AbsentOrForbidden),
            (ReadOutcome::Absent, _) => return Ok(RemoteDescription::Absent),
            (ReadOutcome::WrongSize, _) => {
                let message = format!("{key} in the remote {} is over 256 MiB", self.address);
                return Err(Error::refused(message).cure("delete it there, and push again"));
            }
        };
        check_schema(&json, SCHEMA, Path::new(&key))?;
        Ok(match serde_json::from_slice::<Version>(&json) {
            Ok(version) if version.is_sound() && version.entries == *listing => {
                RemoteDescription::Valid(version)
            }
            _ => RemoteDescription::Corrupt,
        })
    }

    /// Whether the remote has a valid description of this version. Its objects are not looked at.
    pub fn has_version(&self, name: &str, listing: &Listing) -> Result<bool> {
        Ok(matches!(self.description(name, listing)?, RemoteDescription::Valid(_)))
    }

    /// Sends what the remote lacks of `version`, or with `anew` all of it.
    pub fn push(&self, store: &Store, name: &str, version: &Version, anew: bool) -> Result<Moved> {
        let (_hold, storage, listing) = (store.hold(), self.writable()?, &version.entries);
        let mut missing = objects(listing);
        if !anew {
            let mut is_there = transfer::each(16, &missing, |it| storage.has(it))?.into_iter();
            missing.retain(|_| is_there.next() != Some(true));
        }
        let moved = transfer::move_all(&missing, &self.progress, "pushing", |object, parts| {
            let source = store.object(object.sha256);
            if store.has(object.size, object.sha256) && storage.upload(object, &source, parts)? {
                Ok(())
            } else {
                Err(store.lacking(name, &[object.name]))
            }
        })?;
        if anew || moved.files > 0 || !self.has_version(name, listing)? {
            let mut shared = version.clone().for_sending();
            shared.reason = Reason::Added;
            storage.write(&version_key(name, &listing.digest()), &super::to_json(&shared))?;
            if !self.has_version(name, listing)? {
                let (address, what) = (&self.address, version_name(name, listing));
                return Err(Error::host(format!("the remote {address} did not keep {what}"))
                    .cure("check that what is written there can be read, and push again"));
            }
        }
        Ok(moved)
    }

    /// Fetches the files of `listing`, apart from those for which `is_stored` holds.
    pub fn pull(
        &self,
        store: &Store,
        name: &str,
        listing: &Listing,
        is_stored: impl Fn(u64, &Sha256) -> bool,
    ) -> Result<Moved> {
        let mut missing = objects(listing);
        missing.retain(|object| !is_stored(object.size, object.sha256));
        let protect = || store.protect(name, listing, Reason::Added).map(|()| Moved::default());
        // If only the version is not stored, a pull was killed after its last object.
        if missing.is_empty() && matches!(store.version(name, &listing.digest()), Ok(Some(_))) {
            return protect();
        }
        let what = version_name(name, listing);
        let mut version = match self.description(name, listing)? {
            RemoteDescription::Valid(version) => version,
            _ if missing.is_empty() => return protect(),
            RemoteDescription::Corrupt => {
                return Err(self.damaged(&format!("the description of {what} is corrupt")));
            }
            RemoteDescription::Absent => return Err(self.lacks(&what)),
            RemoteDescription::AbsentOrForbidden => {
                return Err(self.lacks(&format!("{what}, or does not let you read it")));
            }
        };
        let (_hold, storage) = (store.prepare()?, self.storage());
        let moved =
            transfer::move_all(&missing, &self.progress, "pulling", |object, parts_at_once| {
                let damaged = |fault: &str| {
                    self.damaged(&format!("the file {} of `{name}` {fault}", object.name))
                };
                ObjectDownload { storage, object, parts_at_once, damaged: &damaged }
                    .run(store, &self.progress)
            })?;
        version.reason = Reason::Added;
        store.record(name, version).map(|_| moved)
    }

    fn lacks(&self, what: &str) -> Error {
        Error::refused(format!("the remote {} does not have {what}", self.address))
            .cure("run `sealrun golden push` where it was added")
    }

    fn damaged(&self, what: &str) -> Error {
        Error::refused(format!("in the remote {}, {what}", self.address))
            .cure("run `sealrun golden push --force` where the artifact is whole")
    }
}
