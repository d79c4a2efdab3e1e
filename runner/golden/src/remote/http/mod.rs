//! The HTTP client that buckets and web servers share.

mod download;
mod failure;
mod socket;

use std::env;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderMap, Request, Response, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, RustlsConnector};
use ureq::{Agent, AsSendBody, Body, Proxy};

pub use self::failure::{Rejection, RequestFailure};
use self::socket::WatchedConnector;
use super::progress::TransferProgress;
use super::quoting::KnownSecrets;
use common::{Error, Result};

/// The characters that are escaped in a key. S3's signatures allow no others to be.
pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
const FEWEST_RETRIES: u32 = 5;
const MOST_STALLS: u32 = 2;
/// No answer that we read whole is nearly this long.
const LONGEST_TEXT: u64 = 64 << 10;

pub struct HttpClient {
    /// The remote's address, for messages.
    pub address: String,
    pub progress: Arc<TransferProgress>,
    pub secrets: KnownSecrets,
    direct: Agent,
    /// For `http://` addresses, and for `https://` ones.
    through_proxy: [Agent; 2],
    proxy_rules: Matcher,
    has_succeeded: AtomicBool,
    /// Why a request gave up on the link. The others then do too, and do not each wait their turn.
    gave_up: OnceLock<RequestFailure>,
}

/// The failures of one request since it last got further.
#[derive(Default)]
pub struct Retries {
    count: u32,
    stalls: u32,
    first_failure: Option<Instant>,
}

impl Retries {
    pub fn is_retry(&self) -> bool {
        self.count > 0
    }
}

fn agent(proxy: Option<Proxy>, progress: &Arc<TransferProgress>) -> Agent {
    let config = Agent::config_builder()
        .proxy(proxy)
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("sealrun/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(32)
        .max_idle_connections_per_host(32)
        .timeout_resolve(Some(progress.stall_timeout))
        .build();
    let connector = ConnectProxyConnector::default()
        .chain(WatchedConnector(progress.clone()))
        .chain(RustlsConnector::default());
    Agent::with_parts(config, connector, DefaultResolver::default())
}

/// ureq would take any one of these variables for every scheme, which curl and the AWS CLI do not.
fn proxy_for(scheme: &str) -> Option<Proxy> {
    let names = [scheme, "all"].map(|start| format!("{start}_proxy"));
    let names = names.into_iter().flat_map(|name| [name.to_uppercase(), name]);
    names.filter_map(|name| env::var(name).ok()).find_map(|address| Proxy::new(&address).ok())
}

impl HttpClient {
    pub fn new(address: &str, progress: Arc<TransferProgress>) -> Self {
        // An error means that the provider has been installed already.
        #[expect(deprecated, reason = "it only lacks post-quantum key exchange, and builds faster")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self {
            address: address.to_owned(),
            secrets: KnownSecrets::default(),
            direct: agent(None, &progress),
            through_proxy: ["http", "https"].map(|scheme| agent(proxy_for(scheme), &progress)),
            proxy_rules: Matcher::from_env(),
            has_succeeded: AtomicBool::new(false),
            gave_up: OnceLock::new(),
            progress,
        }
    }

    fn agent_for(&self, uri: &Uri) -> &Agent {
        match self.proxy_rules.intercept(uri) {
            Some(_) => &self.through_proxy[usize::from(uri.scheme_str() == Some("https"))],
            None => &self.direct,
        }
    }

    /// Sends a request once. Any status but a success is a failure.
    pub fn send(
        &self,
        request: Request<impl AsSendBody>,
    ) -> Result<Response<Body>, RequestFailure> {
        if let Some(failure) = self.gave_up.get() {
            return Err(failure.copy());
        }
        let response = self.agent_for(request.uri()).run(request)?;
        if response.status().is_success() {
            self.has_succeeded.store(true, Ordering::Relaxed);
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Err(Rejection::new(head.status, head.headers, &read_text(body)?).into())
    }

    /// Sends a request whose answer holds credentials. A proxy could read that unless it is
    /// encrypted, so plain HTTP, which only a container's own endpoint speaks, goes direct.
    pub fn send_privately(&self, request: Request<&[u8]>) -> Result<Response<String>, ureq::Error> {
        let is_encrypted = request.uri().scheme_str() == Some("https");
        let agent = if is_encrypted { self.agent_for(request.uri()) } else { &self.direct };
        let (head, body) = agent.run(request)?.into_parts();
        Ok(Response::from_parts(head, read_text(body)?))
    }

    /// Repeats `attempt` while it fails in a way that may pass. A remote that has worked is waited
    /// for as long as a stall is, and one that never has is given up in seconds. An attempt that
    /// gets further may start its `Retries` afresh.
    pub fn retrying<T>(
        &self,
        mut attempt: impl FnMut(&mut Retries) -> Result<T, RequestFailure>,
    ) -> Result<T, RequestFailure> {
        let mut retries = Retries::default();
        loop {
            let failure = match attempt(&mut retries) {
                Err(failure) if failure.may_pass() && self.gave_up.get().is_none() => failure,
                result => return result,
            };
            retries.stalls += u32::from(matches!(failure, RequestFailure::Stalled));
            let waited = retries.first_failure.get_or_insert_with(Instant::now).elapsed();
            let is_patient =
                self.has_succeeded.load(Ordering::Relaxed) && waited < self.progress.stall_timeout;
            if retries.stalls >= MOST_STALLS || retries.count >= FEWEST_RETRIES && !is_patient {
                return Err(self.gave_up.get_or_init(|| failure).copy());
            }
            self.progress.note_waiting(waited);
            // The first retry comes at once, since a link that drops is usually back at once.
            let pause = Duration::from_millis(100) * ((1 << retries.count.min(6)) - 1);
            std::thread::sleep(pause.min(self.progress.stall_timeout / 10));
            retries.count += 1;
        }
    }

    /// "the remote ... `what`: the cause", with the server's words made safe.
    pub fn describe(&self, what: &str, failure: &RequestFailure) -> String {
        format!("the remote {} {what}: {}", self.address, self.secrets.quote(&failure.to_string()))
    }

    /// The error for a failure that has no better explanation. The user is told to `check` something.
    pub fn failed(&self, failure: RequestFailure, check: &str) -> Error {
        match failure {
            RequestFailure::Local(error) => error,
            RequestFailure::Stalled => {
                let limit = humantime::format_duration(self.progress.stall_timeout);
                let address = &self.address;
                Error::host(format!(
                    "the remote {address} stalled: nothing moved for {limit}, twice"
                ))
                .cure(
                    "try again, which goes on where this stopped; if the server needs longer, \
                         set SEALRUN_STALL_TIMEOUT",
                )
            }
            _ => Error::host(self.describe("failed", &failure))
                .cure(format!("check {check}, and try again, which goes on where this stopped")),
        }
    }
}

pub fn read_text(body: Body) -> Result<String, ureq::Error> {
    let mut text = Vec::new();
    body.into_reader().take(LONGEST_TEXT).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

pub fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
