//! The ways in which one request fails.

use std::fmt::{self, Display};

use http::{HeaderMap, StatusCode};
use serde::Deserialize;

use common::Error;

pub enum RequestFailure {
    /// No whole answer came, for this reason.
    Dropped(String),
    Stalled,
    Rejected(Box<Rejection>),
    /// The fault is on this machine, as when the disk is full.
    Local(Error),
}

/// An answer that is not a success.
pub struct Rejection {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ErrorBody,
}

/// S3's XML for an error. Its other fields repeat the request, with its token in hexadecimal, and
/// so are never shown. A body of any other kind is all `message`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ErrorBody {
    pub code: String,
    #[serde(default)]
    message: String,
    pub region: Option<String>,
}

impl Rejection {
    pub fn new(status: StatusCode, headers: HeaderMap, text: &str) -> Self {
        let body = quick_xml::de::from_str(text)
            .unwrap_or_else(|_| ErrorBody { message: text.to_owned(), ..ErrorBody::default() });
        Self { status, headers, body }
    }
}

impl RequestFailure {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Rejected(rejection) => Some(rejection.status.as_u16()),
            _ => None,
        }
    }

    /// S3's name for the error, or nothing.
    pub fn code(&self) -> &str {
        match self {
            Self::Rejected(rejection) => &rejection.body.code,
            _ => "",
        }
    }

    /// A failure that reads the same, for another request.
    pub fn copy(&self) -> Self {
        match self {
            Self::Stalled => Self::Stalled,
            other => Self::Dropped(other.to_string()),
        }
    }

    /// Whether the server said no, and would say so again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Rejected(_)) && !self.may_pass()
    }

    pub fn may_pass(&self) -> bool {
        const PASSING: [&str; 5] = [
            "ConditionalRequestConflict",
            "IncompleteBody",
            "InternalError",
            "RequestTimeout",
            "SlowDown",
        ];
        matches!(self, Self::Dropped(_) | Self::Stalled)
            || matches!(self.status(), Some(408 | 429 | 500 | 502..))
            || PASSING.contains(&self.code())
    }
}

impl From<ureq::Error> for RequestFailure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Stalled,
            ureq::Error::Io(cause) => Self::Dropped(cause.to_string()),
            other => Self::Dropped(other.to_string()),
        }
    }
}

impl From<http::Error> for RequestFailure {
    fn from(error: http::Error) -> Self {
        Self::Local(Error::usage(format!("cannot make a request to the remote: {error}")))
    }
}

impl From<Rejection> for RequestFailure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(Box::new(rejection))
    }
}

impl From<Error> for RequestFailure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl Display for RequestFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dropped(cause) => cause.fmt(out),
            Self::Stalled => "the link stalled".fmt(out),
            Self::Local(error) => error.fmt(out),
            Self::Rejected(rejection) => {
                let ErrorBody { code, message, .. } = &rejection.body;
                rejection.status.fmt(out)?;
                let mut words = [code, message].into_iter().filter(|text| !text.trim().is_empty());
                words.try_for_each(|text| write!(out, ": {text}"))
            }
        }
    }
}
