//! Addresses, signs and sends one request to a bucket.

use std::io::{self, Read};
use std::sync::PoisonError;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::{HeaderName, Method, Request, Response};
use percent_encoding::utf8_percent_encode;
use ureq::{Body, SendBody};
use url::Url;

use super::Bucket;
use super::settings::{is_region, unlogged};
use crate::remote::http::{ESCAPED, RequestFailure, header};
use crate::remote::progress::TransferProgress;
use common::{Error, Sha256, digest};

pub struct S3Request<'a> {
    pub method: Method,
    pub key: &'a str,
    /// Already escaped, and with its `?`.
    pub query: String,
    pub header: Option<(HeaderName, &'a str)>,
    pub body: &'a [u8],
    /// The server refuses a body that arrives with another hash.
    pub sha256: Sha256,
    /// Whether the body is a part of an object, which the progress bar counts.
    pub is_counted: bool,
}

impl<'a> S3Request<'a> {
    pub fn new(method: Method, key: &'a str, body: &'a [u8]) -> Self {
        let (query, sha256) = (String::new(), digest::sha256_bytes(body));
        Self { method, key, query, header: None, body, sha256, is_counted: false }
    }
}

/// Moves the progress bar as a body is sent.
struct CountedBody<'a> {
    rest: &'a [u8],
    progress: Option<&'a TransferProgress>,
}

impl Read for CountedBody<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.rest.read(buffer)?;
        if let Some(progress) = self.progress {
            progress.advance(length as u64);
        }
        Ok(length)
    }
}

fn endpoint(configured: Option<&Url>, region: &str) -> String {
    match configured {
        Some(url) => url.as_str().trim_end_matches('/').to_owned(),
        None if region.starts_with("cn-") => format!("https://s3.{region}.amazonaws.com.cn"),
        None => format!("https://s3.{region}.amazonaws.com"),
    }
}

/// The region in which a refusal says that the bucket is.
fn region_named_in(failure: &RequestFailure) -> Option<&str> {
    let RequestFailure::Rejected(rejection) = failure else { return None };
    let region = header(&rejection.headers, "x-amz-bucket-region");
    region.or(rejection.body.region.as_deref()).filter(|region| is_region(region))
}

fn add_signature(
    request: &mut Request<()>,
    sha256: &Sha256,
    credentials: Credentials,
    region: &str,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut settings = SigningSettings::default();
    settings.percent_encoding_mode = PercentEncodingMode::Single;
    settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    let identity = credentials.into();
    let builder = SigningParams::builder().identity(&identity).region(region).name("s3");
    let parameters = builder.time(SystemTime::now()).settings(settings).build()?.into();
    let (method, uri) = (request.method().as_str(), request.uri().to_string());
    let body = SignableBody::Precomputed(sha256.to_string());
    let signable = SignableRequest::new(method, uri, std::iter::empty(), body)?;
    let (instructions, _) = unlogged(|| sign(signable, &parameters))?.into_parts();
    instructions.apply_to_request_http1x(request);
    Ok(())
}

impl Bucket {
    /// Sends the request once, or twice if the bucket turns out to be in another region. A
    /// redirection to any other place is not followed, since the token would go along.
    pub(super) fn send(
        &self,
        request: &S3Request,
        is_retry: bool,
    ) -> Result<Response<Body>, RequestFailure> {
        let known_region = || self.region.lock().unwrap_or_else(PoisonError::into_inner);
        let region = known_region().clone();
        let answer = self.send_to(&region, request, is_retry);
        match answer.as_ref().err().and_then(region_named_in) {
            Some(other) if other != region => {
                other.clone_into(&mut known_region());
                self.send_to(other, request, is_retry)
            }
            _ => answer,
        }
    }

    fn send_to(
        &self,
        region: &str,
        request: &S3Request,
        is_retry: bool,
    ) -> Result<Response<Body>, RequestFailure> {
        let mut builder = Request::builder().method(&request.method).uri(self.url(region, request));
        if let Some((name, value)) = &request.header {
            builder = builder.header(name, *value);
        }
        let has_body = matches!(request.method, Method::PUT | Method::POST);
        if has_body {
            builder = builder.header(CONTENT_LENGTH, request.body.len());
        }
        // A server that refuses a long body closes the connection, which looks like a drop. Asking
        // first lets us hear the refusal.
        if is_retry && request.body.len() > 64 << 10 {
            builder = builder.header(EXPECT, "100-continue");
        }
        let mut head = builder.body(())?;
        if let Some(credentials) = self.settings.credentials()? {
            add_signature(&mut head, &request.sha256, credentials, region)
                .map_err(|cause| Error::host(format!("cannot sign a request to S3: {cause}")))?;
        }
        if !has_body {
            return self.client.send(head);
        }
        let progress = request.is_counted.then_some(&*self.client.progress);
        let mut body = CountedBody { rest: request.body, progress };
        let answer = self.client.send(head.map(|()| SendBody::from_reader(&mut body)));
        if let (Err(_), Some(progress)) = (&answer, progress) {
            progress.go_back((request.body.len() - body.rest.len()) as u64);
        }
        answer
    }

    fn url(&self, region: &str, request: &S3Request) -> String {
        let endpoint = endpoint(self.settings.endpoint.as_ref(), region);
        let path = format!("{}/{}{}", self.name, self.prefix, request.key);
        format!("{endpoint}/{}{}", utf8_percent_encode(&path, ESCAPED), request.query)
    }
}
