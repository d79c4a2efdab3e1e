//! Opens the place that a remote's address names.

use std::env;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use common::{Error, Result};
use files::{OrCannot, path, state};

const FORMS: &str = "a remote is a folder, `s3://BUCKET/PREFIX`, or a read-only `https://` address";
/// With none of these, a request is sent unsigned. The library would otherwise ask the cloud's
/// metadata service, which keeps a laptop waiting.
const CREDENTIALS: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteKind {
    Folder,
    S3,
    Web,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteAccess {
    Read,
    Write,
}

pub fn has_credentials() -> bool {
    CREDENTIALS.iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
}

type OpenedRemote = (RemoteKind, Arc<dyn ObjectStore>);

/// The address is not repeated, in case it holds a password.
fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::usage(format!("the remote's address is not usable: {cause}")).cure(FORMS)
}

/// A relative folder is taken from `base`.
pub fn open(address: &str, base: &Path, access: RemoteAccess) -> Result<OpenedRemote> {
    if !address.contains("://") {
        return folder(&base.join(path::expand_home(address, state::home().as_deref())), access);
    }
    let url = Url::parse(address).map_err(unusable)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(unusable("it has a user, a password or a query"));
    }
    // An error means that the provider has been installed already.
    #[expect(deprecated, reason = "it only lacks post-quantum key exchange, and builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Everything that arrives is checked against its hash, so plain HTTP is safe to read from. A
    // large object takes as long as it takes, and only silence ends a request.
    let client = ClientOptions::new()
        .with_allow_http(true)
        .with_timeout_disabled()
        .with_read_timeout(Duration::from_secs(120));
    let backoff = BackoffConfig { base: 3.0, ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(600) };
    match url.scheme() {
        "file" => {
            folder(&url.to_file_path().map_err(|()| unusable("it names another host"))?, access)
        }
        "s3" => {
            let bucket = url.host_str().ok_or_else(|| unusable("it names no bucket"))?;
            let prefix = Key::from_url_path(url.path()).map_err(unusable)?;
            check_s3_variables()?;
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            let builder =
                builder.with_client_options(client).with_skip_signature(!has_credentials());
            let store = PrefixStore::new(builder.build().map_err(unusable)?, prefix);
            Ok((RemoteKind::S3, Arc::new(store)))
        }
        "https" | "http" if access == RemoteAccess::Write => {
            Err(Error::usage(format!("{address} can only be read"))
                .cure("push to the folder or bucket behind it, with `--remote`"))
        }
        "https" | "http" => {
            let builder = HttpBuilder::new().with_url(address.trim_end_matches('/'));
            let store = builder.with_client_options(client).with_retry(retry).build();
            Ok((RemoteKind::Web, Arc::new(store.map_err(unusable)?)))
        }
        other => Err(unusable(format!("`{other}://` is not supported"))),
    }
}

fn check_s3_variables() -> Result<()> {
    let is_address =
        |text: &str| Url::parse(text).is_ok_and(|url| url.scheme().starts_with("http"));
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"] {
        if env::var(name).is_ok_and(|text| !is_address(&text)) {
            return Err(Error::usage(format!("{name} is not an address"))
                .cure("write it as `https://HOST` or `http://HOST:PORT`"));
        }
    }
    for name in super::SECRETS.into_iter().chain(["AWS_REGION", "AWS_DEFAULT_REGION"]) {
        if env::var(name).is_ok_and(|text| !text.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::usage(format!("{name} holds a space or a line ending"))
                .cure("set it again without that"));
        }
    }
    Ok(())
}

fn folder(folder: &Path, access: RemoteAccess) -> Result<OpenedRemote> {
    // Only the last part is made, so that a disk that is not mounted is noticed.
    if access == RemoteAccess::Write && !folder.exists() && path::parent(folder).is_dir() {
        std::fs::create_dir(folder).cannot_at("create", folder)?;
    }
    match LocalFileSystem::new_with_prefix(folder) {
        Ok(store) if folder.is_dir() => Ok((RemoteKind::Folder, Arc::new(store.with_fsync(true)))),
        _ => Err(Error::refused(format!("the remote {} is not a folder here", folder.display()))
            .cure("mount it, or name another with `golden.remote` in sealrun.toml")),
    }
}
