//! Sends a large object in parts, and goes on with an upload that an earlier command began.
//!
//! Asking the server for the parts would need another permission, so a journal in the store lists
//! them. Its first line is the upload's id, and each later one has a part's number, SHA-256 and
//! ETag. A part counts as sent only if it still has that hash.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use http::Method;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::Digest;
use tempfile::NamedTempFile;

use super::request::S3Request;
use super::{Bucket, NOT_S3};
use crate::remote::http::{ESCAPED, Rejection, RequestFailure, read_text};
use crate::remote::partial;
use crate::remote::storage::{Object, PART, WritableStorage};
use common::{Sha256, digest, parallel};
use files::OrCannot;

/// S3 takes no more parts.
const MOST_PARTS: u64 = 10_000;
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.add(b'/');

#[derive(Serialize, Deserialize)]
struct SentPart {
    number: u64,
    sha256: Sha256,
    tag: String,
}

/// It only saves time, so a push goes on without one that cannot be read or written.
struct UploadJournal(Option<Mutex<NamedTempFile>>);

impl UploadJournal {
    /// The upload that was begun, if any, and its parts by their numbers.
    fn read(&self) -> Option<(String, HashMap<u64, SentPart>)> {
        let file = self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let text = std::io::read_to_string(file.as_file()).ok()?;
        let mut lines = text.lines().filter(|line| !line.is_empty());
        let id = serde_json::from_str(lines.next()?).ok()?;
        let parts = lines.filter_map(|line| serde_json::from_str::<SentPart>(line).ok());
        Some((id, parts.map(|part| (part.number, part)).collect()))
    }

    fn write(&self, change: impl FnOnce(&mut File) -> std::io::Result<()>) {
        if let Some(file) = &self.0 {
            let _ = change(file.lock().unwrap_or_else(PoisonError::into_inner).as_file_mut());
        }
    }

    /// The line ending comes first, in case a kill cut the last line short.
    fn add(&self, entry: &impl Serialize) {
        self.write(|file| {
            file.write_all(format!("\n{}", serde_json::to_string(entry)?).as_bytes())
        });
    }

    fn begin(&self, id: &str) {
        self.write(|file| file.set_len(0).and_then(|()| file.rewind()));
        self.add(&id);
    }

    fn remove(self) {
        if let Some(file) = self.0 {
            file.into_inner().unwrap_or_else(PoisonError::into_inner).disable_cleanup(false);
        }
    }
}

struct MultipartUpload<'a> {
    bucket: &'a Bucket,
    object: &'a Object<'a>,
    source: &'a Path,
    key: String,
    journal: UploadJournal,
    parts_at_once: usize,
}

impl Bucket {
    pub(super) fn upload_in_parts(
        &self,
        object: &Object,
        source: &Path,
        parts_at_once: usize,
    ) -> Result<bool, RequestFailure> {
        let key = object.key();
        let remote = digest::sha256_bytes(self.client.address.as_bytes());
        let purpose = format!("upload-{}", digest::short(&remote));
        let journal = UploadJournal(partial::claim(source, &purpose).map(Mutex::new));
        let upload = MultipartUpload { bucket: self, object, source, key, journal, parts_at_once };
        let is_intact = match upload.journal.read().map(|(id, sent)| upload.finish(&id, &sent)) {
            None => upload.start_anew()?,
            // A bucket's rule may have removed the upload, or other credentials may have begun it.
            Some(Err(failure)) if failure.is_refusal() => upload.start_anew()?,
            Some(result) => result?,
        };
        upload.journal.remove();
        Ok(is_intact)
    }
}

impl MultipartUpload<'_> {
    fn request<'a>(&'a self, method: Method, id: &str, body: &'a [u8]) -> S3Request<'a> {
        let query = format!("?uploadId={}", utf8_percent_encode(id, ESCAPED_IN_QUERY));
        S3Request { query, ..S3Request::new(method, &self.key, body) }
    }

    /// Sends a POST, and reads the XML of its answer. S3 says 200 before it knows the outcome, so
    /// that XML may be an error.
    fn post<T: for<'a> Deserialize<'a>>(&self, request: &S3Request) -> Result<T, RequestFailure> {
        self.bucket.client.retrying(|_| {
            let (head, body) = self.bucket.send(request, false)?.into_parts();
            let text = read_text(body)?;
            quick_xml::de::from_str(&text).map_err(|_| {
                let rejection = Rejection::new(head.status, head.headers, &text);
                if rejection.body.code.is_empty() {
                    RequestFailure::Dropped(NOT_S3.to_owned())
                } else {
                    rejection.into()
                }
            })
        })
    }

    fn start_anew(&self) -> Result<bool, RequestFailure> {
        #[derive(Deserialize)]
        struct Begun {
            #[serde(rename = "UploadId")]
            id: String,
        }
        let query = "?uploads=".to_owned();
        let request = S3Request { query, ..S3Request::new(Method::POST, &self.key, &[]) };
        let Begun { id } = self.post(&request)?;
        self.journal.begin(&id);
        self.finish(&id, &HashMap::new())
    }

    /// Sends the parts that are not among those `sent`. False if the source is not the object.
    fn finish(&self, id: &str, sent: &HashMap<u64, SentPart>) -> Result<bool, RequestFailure> {
        let Self { object, source, .. } = *self;
        let file = File::open(source).cannot_at("read", source)?;
        let part_size = PART.max(object.size.div_ceil(MOST_PARTS));
        let mut hasher = sha2::Sha256::new();
        let parts = (1..=object.size.div_ceil(part_size)).map(|number| {
            let mut content = Vec::with_capacity(part_size.try_into().unwrap_or(0));
            let read = (&file).take(part_size).read_to_end(&mut content).cannot_at("read", source);
            hasher.update(&content);
            move || {
                read.map_err(Into::into).and_then(|_| self.send_part(id, number, &content, sent))
            }
        });
        let mut list = String::new();
        parallel::pipeline(self.parts_at_once, parts, |part: Result<SentPart, RequestFailure>| {
            let SentPart { number, tag, .. } = part?;
            let tag = quick_xml::escape::escape(tag);
            list += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>");
            Ok::<_, RequestFailure>(())
        })?;
        if hex::encode(hasher.finalize()) != **object.sha256 {
            // Without the permission for this, the parts stay. They cost space, and are never read.
            let _ = self.bucket.send(&self.request(Method::DELETE, id, &[]), false);
            return Ok(false);
        }
        self.complete(id, &list).map(|()| true)
    }

    fn send_part(
        &self,
        id: &str,
        number: u64,
        content: &[u8],
        sent: &HashMap<u64, SentPart>,
    ) -> Result<SentPart, RequestFailure> {
        let mut request = S3Request { is_counted: true, ..self.request(Method::PUT, id, content) };
        request.query += &format!("&partNumber={number}");
        if let Some(part) = sent.get(&number).filter(|part| part.sha256 == request.sha256) {
            self.bucket.client.progress.advance(content.len() as u64);
            return Ok(SentPart { number, sha256: request.sha256, tag: part.tag.clone() });
        }
        let tag = self.bucket.put(&request)?;
        let part = SentPart { number, sha256: request.sha256, tag };
        self.journal.add(&part);
        Ok(part)
    }

    fn complete(&self, id: &str, list: &str) -> Result<(), RequestFailure> {
        #[derive(Deserialize)]
        struct Completed {
            #[serde(rename = "ETag")]
            _tag: String,
        }
        let was_there = self.bucket.has(self.object)?;
        let body = format!("<CompleteMultipartUpload>{list}</CompleteMultipartUpload>");
        match self.post::<Completed>(&self.request(Method::POST, id, body.as_bytes())) {
            // The first try worked, and only its answer was lost.
            Err(failure)
                if failure.is_refusal() && !was_there && self.bucket.has(self.object)? =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }
}
