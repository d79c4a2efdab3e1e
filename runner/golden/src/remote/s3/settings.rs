//! The credentials, region and endpoint that the AWS CLI would use, as Amazon's SDK finds them.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::ServiceConfigKey;
use tokio::runtime::Runtime;
use url::Url;

use crate::remote::http::HttpClient;
use common::{Error, Result};
use files::OrCannot;

const KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const WEB_IDENTITY: [&str; 2] = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
const OTHER_SECRETS: [&str; 2] = ["AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"];
const FIRST_REGION: &str = "us-east-1";
/// Temporary credentials are renewed this long before they expire, but not for every request.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(30);

pub struct AwsSettings {
    /// The profile that a variable names, for messages.
    pub profile: Option<String>,
    pub region: String,
    /// None for Amazon's own service.
    pub endpoint: Option<Url>,
    client: Arc<HttpClient>,
    config: SdkConfig,
    runtime: Runtime,
    /// The credentials, if there are any, and when they were found.
    found: Mutex<Option<(Option<Credentials>, Instant)>>,
}

/// The variables as the SDK must see them to agree with the CLI and with our manual.
fn variables() -> Result<HashMap<String, String>> {
    let all = std::env::vars_os();
    let all = all.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    // A CI service sets a variable to nothing where a secret is missing.
    let mut all: HashMap<_, _> = all.filter(|(_, value)| !value.is_empty()).collect();
    for name in KEYS.into_iter().chain(["AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"]) {
        if all.get(name).is_some_and(|text| !is_one_word(text)) {
            return Err(Error::usage(format!("{name} holds a space or a line ending"))
                .cure("set it again without that"));
        }
    }
    for [name, needed] in [KEYS, WEB_IDENTITY] {
        if all.contains_key(name) && !all.contains_key(needed) {
            return Err(Error::usage(format!("{name} is set, and {needed} is not"))
                .cure("set both, or neither"));
        }
    }
    // Only the CLI knows this variable.
    if let Some(profile) = all.remove("AWS_DEFAULT_PROFILE") {
        all.entry("AWS_PROFILE".into()).or_insert(profile);
    }
    // The CLI prefers a web identity to stored keys, and the SDK does the opposite.
    if all.contains_key(WEB_IDENTITY[0]) {
        all.insert("AWS_SHARED_CREDENTIALS_FILE".into(), "/dev/null".into());
    }
    // Asking an instance's metadata service keeps every other machine waiting.
    all.entry("AWS_EC2_METADATA_DISABLED".into()).or_insert_with(|| "true".into());
    Ok(all)
}

fn is_one_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// A region becomes part of a host's name.
pub fn is_region(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..64).contains(&text.len()) && text.bytes().all(is_allowed)
}

fn endpoint(config: &SdkConfig) -> Result<Option<Url>> {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL");
    let key = key.profile("endpoint_url").build().expect("the key has all of its parts");
    let of_s3 = config.service_config().and_then(|services| services.load_config(key));
    let Some(text) = of_s3.as_deref().or(config.endpoint_url()) else { return Ok(None) };
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.username().is_empty() => {
            Ok(Some(url))
        }
        _ => Err(Error::usage(
            "AWS_ENDPOINT_URL, or the profile's `endpoint_url`, is not an address",
        )
        .cure("write it as `https://HOST` or `http://HOST:PORT`")),
    }
}

/// The SDK's errors say little themselves, and give the details in their sources.
fn causes(error: &dyn std::error::Error) -> String {
    let sources = std::iter::successors(error.source(), |cause| cause.source());
    let mut causes = Vec::from_iter(sources.map(ToString::to_string));
    causes.dedup();
    if causes.is_empty() { error.to_string() } else { causes.join(": ") }
}

/// The SDK's log can hold tokens, and users paste ours into bug reports.
pub fn unlogged<T>(work: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), work)
}

impl AwsSettings {
    pub fn find(client: Arc<HttpClient>) -> Result<Self> {
        let variables = variables()?;
        for secret in KEYS.iter().chain(&OTHER_SECRETS).filter_map(|name| variables.get(*name)) {
            client.secrets.add(secret);
        }
        let profile = variables.get("AWS_PROFILE").cloned();
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().cannot("look for AWS credentials")?;
        let env = Env::from(variables);
        // The SDK would pass over a file that it cannot parse, and so over the endpoint in it.
        let (disk, usual_files) = (Fs::real(), Default::default());
        let profiles = aws_config::profile::load(&disk, &env, &usual_files, None);
        if let Err(error) = unlogged(|| runtime.block_on(profiles)) {
            let cause = client.secrets.quote(&causes(&error));
            return Err(Error::usage(format!("cannot read your AWS profiles: {cause}"))
                .cure("correct that line, and save the file as UTF-8 without a byte-order mark"));
        }
        let connector = SharedHttpConnector::new(SdkConnector(client.clone()));
        let loader = || {
            let connector = connector.clone();
            aws_config::defaults(BehaviorVersion::latest())
                .env(env.clone())
                .http_client(http_client_fn(move |_, _| connector.clone()))
        };
        let mut config = unlogged(|| runtime.block_on(loader().load()));
        // The CLI can assume a role without a region, and the SDK cannot.
        if config.region().is_none() {
            config = unlogged(|| runtime.block_on(loader().region(FIRST_REGION).load()));
        }
        let region = config.region().map_or(FIRST_REGION, AsRef::as_ref).to_owned();
        if !is_region(&region) {
            return Err(Error::usage(format!("{region:?} is not the name of an AWS region"))
                .cure("correct AWS_REGION, or the profile's `region`"));
        }
        let endpoint = unlogged(|| endpoint(&config))?;
        Ok(Self { profile, region, endpoint, client, config, runtime, found: Mutex::default() })
    }

    /// None if the user has none. Requests then go unsigned, which a public bucket allows.
    pub fn credentials(&self) -> Result<Option<Credentials>> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((credentials, since)) = &*found {
            let expiry = credentials.as_ref().and_then(Credentials::expiry);
            let margin =
                if since.elapsed() < BETWEEN_RENEWALS { Duration::ZERO } else { RENEWAL_MARGIN };
            if expiry.is_none_or(|expiry| expiry > SystemTime::now() + margin) {
                return Ok(credentials.clone());
            }
        }
        let credentials = self.ask_sdk()?;
        *found = Some((credentials.clone(), Instant::now()));
        Ok(credentials)
    }

    fn ask_sdk(&self) -> Result<Option<Credentials>> {
        let Some(provider) = self.config.credentials_provider() else { return Ok(None) };
        let credentials = match unlogged(|| self.runtime.block_on(provider.provide_credentials())) {
            Ok(credentials) => credentials,
            Err(CredentialsError::CredentialsNotLoaded(_)) => return Ok(None),
            Err(error) => return Err(self.unusable(&causes(&error))),
        };
        let keys = [credentials.access_key_id(), credentials.secret_access_key()];
        for secret in keys.into_iter().chain(credentials.session_token()) {
            self.client.secrets.add(secret);
            if !is_one_word(secret) {
                return Err(self.unusable("a key or a token holds a space or a line ending"));
            }
        }
        Ok(Some(credentials))
    }

    fn unusable(&self, cause: &str) -> Error {
        let (address, cause) = (&self.client.address, self.client.secrets.quote(cause));
        Error::refused(format!("cannot get AWS credentials for the remote {address}: {cause}")).cure(
            "if you use SSO, run `aws sso login`; otherwise, set the variables that `aws configure \
             export-credentials --format env` prints",
        )
    }
}

/// Carries the SDK's requests to STS, SSO and a container's endpoint. It blocks, since the runtime
/// has nothing else to do.
struct SdkConnector(Arc<HttpClient>);

impl SdkConnector {
    /// A service's error may repeat the token that it was sent. Nothing else is as long.
    fn note_tokens(&self, sent: &str) {
        let words = sent.split(['&', '"', '=', '%', ' ', ';']).filter(|word| word.len() > 64);
        words.for_each(|word| self.0.secrets.add(word));
    }
}

impl fmt::Debug for SdkConnector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("SdkConnector")
    }
}

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let (head, body) = request.try_into_http1x()?.into_parts();
            let sent = head.headers.values().map(|value| value.as_bytes());
            for text in sent.chain(body.bytes()) {
                self.note_tokens(&String::from_utf8_lossy(text));
            }
            let request = http::Request::from_parts(head, body.bytes().unwrap_or_default());
            Ok(HttpResponse::try_from(self.0.send_privately(request)?.map(Into::into))?)
        };
        HttpConnectorFuture::ready(exchange().map_err(ConnectorError::io))
    }
}
