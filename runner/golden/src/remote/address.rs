//! Opens the place that a remote's address names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use url::Url;

use super::folder::RemoteFolder;
use super::http::HttpClient;
use super::progress::TransferProgress;
use super::s3::Bucket;
use super::storage::{Storage, WritableStorage};
use super::web::WebServer;
use common::{Error, Result};
use files::{path, state};

const FORMS: &str = "a remote is a folder, `s3://BUCKET/PREFIX`, or a read-only `https://` address";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteAccess {
    Read,
    Write,
}

pub enum OpenStorage {
    ReadOnly(Box<dyn Storage>),
    Writable(Box<dyn WritableStorage>),
}

/// The address is not repeated, in case it holds a password.
fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::usage(format!("the remote's address is not usable: {cause}")).cure(FORMS)
}

/// A relative folder is taken from `base`.
pub fn open(
    address: &str,
    base: &Path,
    access: RemoteAccess,
    progress: &Arc<TransferProgress>,
) -> Result<OpenStorage> {
    let folder = |root: PathBuf| {
        let folder = match access {
            RemoteAccess::Read => RemoteFolder::open(root, progress.clone())?,
            RemoteAccess::Write => RemoteFolder::create(root, progress.clone())?,
        };
        Ok(OpenStorage::Writable(Box::new(folder)))
    };
    if !address.contains("://") {
        return folder(base.join(path::expand_home(address, state::home().as_deref())));
    }
    let url = Url::parse(address).map_err(unusable)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(unusable("it has a user, a password or a query"));
    }
    let client = || HttpClient::new(address, progress.clone());
    match url.scheme() {
        "file" => folder(url.to_file_path().map_err(|()| unusable("it names another host"))?),
        "s3" => {
            let name = url.host_str().ok_or_else(|| unusable("it names no bucket"))?;
            let bucket = Bucket::open(client(), name.to_owned(), prefix(&url)?)?;
            Ok(OpenStorage::Writable(Box::new(bucket)))
        }
        "https" | "http" => {
            Ok(OpenStorage::ReadOnly(Box::new(WebServer { client: client(), base: url })))
        }
        other => Err(unusable(format!("`{other}://` is not supported"))),
    }
}

/// What comes before each key in the bucket.
fn prefix(url: &Url) -> Result<String> {
    let path = percent_decode_str(url.path()).decode_utf8().map_err(unusable)?;
    let mut prefix = String::new();
    for part in path.strip_prefix('/').unwrap_or(&path).split_terminator('/') {
        if matches!(part, "" | "." | "..") {
            return Err(unusable("a part of its prefix is empty, `.` or `..`"));
        }
        prefix.extend([part, "/"]);
    }
    Ok(prefix)
}
