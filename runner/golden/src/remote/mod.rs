//! A store that a team shares: a folder, an S3 bucket, or a web server. It is laid out as the local
//! store is, and a version appears in it only after all of its objects.

mod address;
mod objects;

use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

pub use self::address::RemoteAccess;
use self::address::RemoteKind;
use self::objects::Transfer;
use super::store::SCHEMA;
use super::{Listing, Reason, Store, Version, check_schema};
use common::{Error, Result, Sha256, digest, parallel};
use files::OrCannot;

const SECRETS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// This is enough for a version of about a million files.
const LARGEST_JSON: u64 = 256 << 20;

pub struct Remote {
    pub address: String,
    kind: RemoteKind,
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

/// What one push or pull moved.
#[derive(Default)]
pub struct Moved {
    pub files: usize,
    pub bytes: u64,
}

/// An object, with the name of one file that has its content.
#[derive(Clone, Copy)]
struct Object<'a> {
    name: &'a str,
    size: u64,
    sha256: &'a Sha256,
}

impl Object<'_> {
    fn key(&self) -> Key {
        Key::from_iter(["objects", &self.sha256[..2], &self.sha256[2..]])
    }
}

fn objects(listing: &Listing) -> Vec<Object<'_>> {
    let all = listing.files().map(|(name, size, sha256)| (sha256, Object { name, size, sha256 }));
    all.collect::<BTreeMap<_, _>>().into_values().collect()
}

fn version_key(name: &str, digest: &Sha256) -> Key {
    let text = format!("versions/{name}/{digest}.json");
    Key::parse(&text).unwrap_or_else(|_| Key::from(text))
}

/// `work` for each object, of which none is begun after the first error.
fn each<T: Send>(
    threads: usize,
    all: &[Object],
    work: impl Fn(&Object) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let has_failed = AtomicBool::new(false);
    let results = parallel::map_on(threads, all, |object| {
        if has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let result = work(object);
        has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
        Some(result)
    });
    results.into_iter().flatten().collect()
}

impl Remote {
    /// A relative folder is taken from `base`.
    pub fn open(address: &str, base: &Path, access: RemoteAccess) -> Result<Self> {
        let (kind, store) = address::open(address.trim(), base, access)?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(4).enable_all().build().cannot("start threads")?;
        let remote = Self { address: address.trim().to_owned(), kind, store, runtime };
        let marker = Key::from("store.json");
        match remote.read_json(&marker)? {
            Some(json) => check_schema(&json, SCHEMA, Path::new(&remote.address))?,
            None if access == RemoteAccess::Write => remote.write(&marker, Store::marker())?,
            None => {}
        }
        Ok(remote)
    }

    fn failed(&self, error: object_store::Error) -> Error {
        use object_store::Error::{PermissionDenied, Unauthenticated};
        let mut cause = String::from_iter(error.to_string().chars().take(600));
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        if let Some(innermost) = causes.last().map(ToString::to_string)
            && !error.to_string().contains(&innermost)
        {
            cause += &format!(": {innermost}");
        }
        // A server repeats the key that it did not know.
        let secrets = SECRETS.iter().filter_map(|name| std::env::var(name).ok());
        for secret in secrets.filter(|secret| secret.len() > 3) {
            cause = cause.replace(&secret, common::REDACTED);
        }
        let message = |what| format!("the remote {} {what}: {cause}", self.address);
        let is_s3 = self.kind == RemoteKind::S3;
        if !matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) {
            let what = if is_s3 {
                "the bucket, AWS_REGION and AWS_ENDPOINT_URL"
            } else {
                "that it can be reached"
            };
            Error::host(message("failed"))
                .cure(format!("check {what}, and try again; finished files are kept"))
        } else if !is_s3 {
            Error::refused(message("refused the request"))
        } else if address::has_credentials() {
            Error::refused(message("refused these credentials"))
                .cure("check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION")
        } else {
            Error::refused(message("needs credentials")).cure(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; `aws configure \
                 export-credentials --format env` prints those of a profile",
            )
        }
    }

    /// Waits for a request. None if what it asks for is not there.
    fn find<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        match self.runtime.block_on(request) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            answer => answer.map(Some).map_err(|error| self.failed(error)),
        }
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| self.failed(error))
    }

    fn read_json(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        match self.find(self.store.get(key))? {
            Some(found) if found.meta.size > LARGEST_JSON => {
                Err(Error::refused(format!("{key} in the remote {} is over 256 MiB", self.address)))
            }
            found => found.map(|found| self.wait(found.bytes()).map(Vec::from)).transpose(),
        }
    }

    fn write(&self, key: &Key, content: Vec<u8>) -> Result<()> {
        self.wait(self.store.put(key, content.into())).map(drop)
    }

    pub fn has_version(&self, name: &str, digest: &Sha256) -> Result<bool> {
        Ok(self.find(self.store.head(&version_key(name, digest)))?.is_some())
    }

    /// Sends what the remote lacks of `version`, or with `anew` all of it.
    pub fn push(&self, store: &Store, name: &str, version: &Version, anew: bool) -> Result<Moved> {
        let _hold = store.hold();
        let mut missing = objects(&version.entries);
        if !anew {
            let size_there = |object: &Object| {
                Ok(self.find(self.store.head(&object.key()))?.map(|found| found.size))
            };
            let mut sizes = each(16, &missing, size_there)?.into_iter();
            missing.retain(|object| sizes.next().flatten() != Some(object.size));
        }
        let moved = Transfer::run(self, store, name, &missing, "pushing", Transfer::upload)?;
        let digest = version.entries.digest();
        let mut shared = version.clone();
        // The artifact's path on this machine is private.
        shared.from.clear();
        shared.reason = Reason::Added;
        if anew || moved.files > 0 || !self.has_version(name, &digest)? {
            self.write(&version_key(name, &digest), super::to_json(&shared))?;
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
        let digest = listing.digest();
        let what = format!("version {} of `{name}`", digest::short(&digest));
        let mut missing = objects(listing);
        missing.retain(|object| !is_stored(object.size, object.sha256));
        if missing.is_empty() {
            // A pull may have been killed after its last object.
            if store.version(name, &digest).is_ok_and(|version| version.is_some())
                || !self.has_version(name, &digest)?
            {
                return store.protect(name, listing, Reason::Added).map(|()| Moved::default());
            }
        }
        let key = version_key(name, &digest);
        let json = self.read_json(&key)?.ok_or_else(|| {
            Error::refused(format!("the remote {} does not have {what}", self.address))
                .cure("run `sealrun golden push` where it was added")
        })?;
        check_schema(&json, SCHEMA, Path::new(key.as_ref()))?;
        let mut version = match serde_json::from_slice::<Version>(&json) {
            Ok(version) if version.is_sound() && version.entries == *listing => version,
            _ => return Err(self.damaged(&format!("the description of {what} is corrupt"))),
        };
        let _hold = store.prepare()?;
        let moved = Transfer::run(self, store, name, &missing, "pulling", Transfer::download)?;
        version.reason = Reason::Added;
        store.record(name, version).map(|_| moved)
    }

    fn damaged(&self, what: &str) -> Error {
        Error::refused(format!("in the remote {}, {what}", self.address))
            .cure("run `sealrun golden push --force` where the artifact is whole")
    }
}
