//! A remote that a web server serves. Everything that arrives is checked against its hash, so plain
//! HTTP is safe to read from.

use http::header::{LOCATION, RANGE};
use http::{Request, Response};
use percent_encoding::utf8_percent_encode;
use ureq::Body;
use url::Url;

use super::http::{ESCAPED, HttpClient, RequestFailure, header};
use super::storage::{ByteRequest, ChunkSink, ReadOutcome, Storage};
use common::{Error, Result};

const MOST_REDIRECTS: usize = 10;

pub struct WebServer {
    pub client: HttpClient,
    pub base: Url,
}

impl WebServer {
    fn get(&self, key: &str, range: Option<&str>) -> Result<Response<Body>, RequestFailure> {
        let mut url = self.base.clone();
        let folder = self.base.path().trim_end_matches('/');
        url.set_path(&format!("{folder}/{}", utf8_percent_encode(key, ESCAPED)));
        let mut redirects = 0;
        loop {
            let mut request = Request::get(url.as_str());
            if let Some(range) = range {
                request = request.header(RANGE, range);
            }
            let answer = self.client.send(request.body(())?);
            match redirection(&url, &answer) {
                Some(next) if redirects < MOST_REDIRECTS => url = next,
                _ => return answer,
            }
            redirects += 1;
        }
    }
}

fn redirection(from: &Url, answer: &Result<Response<Body>, RequestFailure>) -> Option<Url> {
    match answer {
        Err(RequestFailure::Rejected(rejection)) if rejection.status.is_redirection() => {
            from.join(header(&rejection.headers, LOCATION)?).ok()
        }
        _ => None,
    }
}

impl Storage for WebServer {
    fn read(&self, request: &ByteRequest, take: ChunkSink) -> Result<ReadOutcome> {
        let failure =
            match self.client.download(request, take, |range| self.get(request.key, range)) {
                Ok(outcome) => return Ok(outcome),
                Err(failure) => failure,
            };
        let refusal = Error::refused(self.client.describe("refused the request", &failure))
            .cure("sealrun sends no password; use an address that needs none, or the bucket's own");
        match failure.status() {
            Some(404 | 410) => Ok(ReadOutcome::Absent),
            // The server may stand in front of a bucket.
            Some(403) => Ok(ReadOutcome::Denied(refusal)),
            Some(401) => Err(refusal),
            _ => Err(self.client.failed(failure, "that it can be reached")),
        }
    }
}
