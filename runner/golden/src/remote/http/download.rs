//! Reads bytes of one file, and asks for the rest of them whenever the link drops.

use std::io::Read;

use http::header::{CONTENT_RANGE, TRANSFER_ENCODING};
use http::{Response, StatusCode};
use ureq::Body;

use super::{HttpClient, RequestFailure, Retries, header};
use crate::remote::storage::{ByteRequest, ChunkSink, ReadOutcome};

impl HttpClient {
    /// `get` asks for the file once, with this `Range` header if there is one.
    pub fn download(
        &self,
        request: &ByteRequest,
        take: ChunkSink,
        get: impl Fn(Option<&str>) -> Result<Response<Body>, RequestFailure>,
    ) -> Result<ReadOutcome, RequestFailure> {
        let (mut position, end) = (request.bytes.start, request.bytes.end);
        self.retrying(|retries| {
            let is_whole = position == 0 && end >= *request.sizes.end();
            let range = if is_whole { None } else { Some(format!("bytes={position}-{}", end - 1)) };
            let response = match get(range.as_deref()) {
                // The file ends before the range starts.
                Err(failure) if failure.status() == Some(416) => return Ok(ReadOutcome::WrongSize),
                response => response?,
            };
            let before = position;
            let result = read_response(response, request, &mut position, take);
            if position > before {
                *retries = Retries::default();
            }
            result
        })
    }
}

/// Where in the file the body starts, and the file's size if the server gives it. A server that
/// does not know ranges sends the whole file.
fn extent(response: &Response<Body>) -> Option<(u64, Option<u64>)> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some((0, response.body().content_length()));
    }
    let range = header(response.headers(), CONTENT_RANGE)?.strip_prefix("bytes ")?;
    let (range, size) = range.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}

/// Hands over the bytes from `position` on, and moves it past them.
fn read_response(
    response: Response<Body>,
    request: &ByteRequest,
    position: &mut u64,
    take: ChunkSink,
) -> Result<ReadOutcome, RequestFailure> {
    let dropped = |cause: &str| Err(RequestFailure::Dropped(cause.to_owned()));
    let Some((mut offset, size)) = extent(&response).filter(|(start, _)| start <= position) else {
        return dropped("it sent another range than was asked for");
    };
    if size.is_some_and(|size| !request.sizes.contains(&size)) {
        return Ok(ReadOutcome::WrongSize);
    }
    // Without a size or chunks, the end of the file looks like a link that dropped.
    let ends_with_file =
        response.status() == StatusCode::OK && response.headers().contains_key(TRANSFER_ENCODING);
    let end = request.bytes.end.min(size.unwrap_or(u64::MAX));
    let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 128 << 10]);
    // Reading on to the body's end lets its connection be used again.
    while offset <= end {
        let length = match body.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => length,
            Err(_) if *position == end => break,
            Err(error) => return Err(ureq::Error::from(error).into()),
        };
        let index =
            |place: u64| usize::try_from(place - offset).map_or(length, |it| it.min(length));
        let wanted = &buffer[index((*position).min(end))..index(end)];
        take(wanted)?;
        *position += wanted.len() as u64;
        offset += length as u64;
    }
    let is_whole = size.is_none() && request.sizes.contains(position);
    if *position == end || is_whole {
        Ok(ReadOutcome::Found)
    } else if ends_with_file {
        Ok(ReadOutcome::WrongSize)
    } else {
        dropped("its answer ended early")
    }
}
