//! A remote in an S3 bucket. It needs only `s3:GetObject` and `s3:PutObject`.

mod multipart;
mod request;
mod settings;
mod throttle;

use std::path::Path;
use std::sync::{Arc, Mutex};

use http::Method;
use http::header::{CONTENT_LENGTH, ETAG, IF_NONE_MATCH, RANGE};

use self::request::S3Request;
use self::settings::AwsSettings;
use self::throttle::Throttle;
use super::http::{HttpClient, RequestFailure, Retries, header, read_text};
use super::storage::{ByteRequest, ChunkSink, Object, PART, ReadOutcome, Storage, WritableStorage};
use common::{Error, Result};
use files::OrCannot;

const READING: &str = "s3:GetObject";
const WRITING: &str = "s3:PutObject";
const NOT_S3: &str = "its answer is not one that S3 gives";

pub struct Bucket {
    client: Arc<HttpClient>,
    settings: AwsSettings,
    name: String,
    /// Empty, or with a slash at its end.
    prefix: String,
    /// The user's region, until the server names the bucket's.
    region: Mutex<String>,
    throttle: Throttle,
}

/// The credentials are known, or none were sent, and they are not enough.
fn is_denial(failure: &RequestFailure) -> bool {
    // An answer to HEAD has no body, and so no code.
    failure.status() == Some(403) && matches!(failure.code(), "AccessDenied" | "")
}

fn is_absence(failure: &RequestFailure) -> bool {
    failure.status() == Some(404) && failure.code() != "NoSuchBucket"
}

impl Bucket {
    pub fn open(client: HttpClient, name: String, prefix: String) -> Result<Self> {
        let client = Arc::new(client);
        let settings = AwsSettings::find(client.clone())?;
        let region = Mutex::new(settings.region.clone());
        Ok(Self { client, settings, name, prefix, region, throttle: Throttle::default() })
    }

    /// The error for a request that needed this `permission`.
    fn explain(&self, failure: RequestFailure, permission: &str) -> Error {
        let refusal = |what: &str| Error::refused(self.client.describe(what, &failure));
        let is_about_credentials = matches!(failure.status(), Some(401 | 403))
            || matches!(failure.code(), "ExpiredToken" | "InvalidToken");
        if failure.code() == "NoSuchBucket" {
            refusal("is in a bucket that does not exist").cure(
                "create the bucket or correct its name; for a service other than Amazon's, set \
                 AWS_ENDPOINT_URL",
            )
        } else if failure.code() == "RequestTimeTooSkewed" {
            refusal("refused this machine's time").cure("set this machine's clock")
        } else if !is_about_credentials {
            self.client.failed(failure, "the bucket, AWS_REGION and AWS_ENDPOINT_URL")
        } else if matches!(self.settings.credentials(), Ok(None)) {
            let what = match &self.settings.profile {
                Some(name) => format!("needs credentials, and the profile {name:?} gives none"),
                None => "needs credentials".to_owned(),
            };
            refusal(&what).cure(
                "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; to use an EC2 \
                 instance's role, set AWS_EC2_METADATA_DISABLED=false",
            )
        } else if failure.code() == "AccessDenied" {
            let objects = format!("arn:aws:s3:::{}/{}*", self.name, self.prefix);
            let mut cure = format!("allow them `{permission}` on {objects}");
            if permission == READING {
                cure += ", and check that `sealrun golden push` has been run";
            }
            refusal("refused these credentials").cure(cure)
        } else {
            refusal("refused these credentials")
                .cure("check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        }
    }

    /// Sends a file or a part of one, and returns its ETag.
    fn put(&self, request: &S3Request) -> Result<String, RequestFailure> {
        let mut finished = self.throttle.finished_requests();
        self.client.retrying(|retries| {
            let tag = self.throttle.pass(request.body.len() as u64, || {
                let (head, body) = self.send(request, retries.is_retry())?.into_parts();
                read_text(body)?;
                // A login page says 200 too.
                let tag = header(&head.headers, ETAG).map(str::to_owned);
                tag.ok_or_else(|| RequestFailure::Dropped(NOT_S3.to_owned()))
            });
            // While other parts arrive, the link works, and this one has only been unlucky.
            if finished < self.throttle.finished_requests() {
                finished = self.throttle.finished_requests();
                *retries = Retries::default();
            }
            tag
        })
    }
}

impl Storage for Bucket {
    fn reads_in_parallel(&self) -> bool {
        true
    }

    fn read(&self, request: &ByteRequest, take: ChunkSink) -> Result<ReadOutcome> {
        let get = |range: Option<&str>| {
            let header = range.map(|range| (RANGE, range));
            self.send(&S3Request { header, ..S3Request::new(Method::GET, request.key, &[]) }, false)
        };
        match self.client.download(request, take, get) {
            Ok(outcome) => Ok(outcome),
            Err(failure) if is_absence(&failure) => Ok(ReadOutcome::Absent),
            Err(failure) if is_denial(&failure) => {
                Ok(ReadOutcome::Denied(self.explain(failure, READING)))
            }
            Err(failure) => Err(self.explain(failure, READING)),
        }
    }
}

impl WritableStorage for Bucket {
    fn has(&self, object: &Object) -> Result<bool> {
        let key = object.key();
        let request = S3Request::new(Method::HEAD, &key, &[]);
        match self.client.retrying(|_| self.send(&request, false)) {
            Ok(found) => Ok(found.headers().contains_key(ETAG)
                && header(found.headers(), CONTENT_LENGTH) == Some(&object.size.to_string())),
            Err(failure) if is_absence(&failure) || is_denial(&failure) => Ok(false),
            Err(failure) => Err(self.explain(failure, READING)),
        }
    }

    fn write(&self, key: &str, content: &[u8]) -> Result<()> {
        let written = self.put(&S3Request::new(Method::PUT, key, content));
        written.map(drop).map_err(|failure| self.explain(failure, WRITING))
    }

    fn write_if_absent(&self, key: &str, content: &[u8]) -> Result<()> {
        let header = Some((IF_NONE_MATCH, "*"));
        match self.put(&S3Request { header, ..S3Request::new(Method::PUT, key, content) }) {
            Err(failure) if failure.status() == Some(412) => Ok(()),
            // Some services that imitate S3 lack conditional writes.
            Err(failure) if failure.status() == Some(501) => self.write(key, content),
            written => written.map(drop).map_err(|failure| self.explain(failure, WRITING)),
        }
    }

    fn upload(&self, object: &Object, source: &Path, parts_at_once: usize) -> Result<bool> {
        let sent = if object.size > PART {
            self.upload_in_parts(object, source, parts_at_once)
        } else {
            let (key, content) = (object.key(), std::fs::read(source).cannot_at("read", source)?);
            let request =
                S3Request { is_counted: true, ..S3Request::new(Method::PUT, &key, &content) };
            if request.sha256 == *object.sha256 {
                self.put(&request).map(|_| true)
            } else {
                Ok(false)
            }
        };
        sent.map_err(|failure| self.explain(failure, WRITING))
    }
}
