//! Exit statuses, and the one error type that decides both status and wording.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// Every exit status that sealrun chooses itself. Scripts depend on these.
pub mod status {
    pub const DONE: u8 = 0;
    pub const SUITE_FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    /// Refused, incomplete, or a check does not hold.
    pub const REFUSED: u8 = 3;
    pub const TIMEOUT: u8 = 124;
    pub const HOST: u8 = 125;
    pub const CANNOT_EXECUTE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    /// The status that a shell reports for a process that `signal` ended.
    pub fn of_signal(signal: i32) -> u8 {
        u8::try_from(128 + signal).unwrap_or(u8::MAX)
    }
}

#[derive(Debug)]
pub struct Error {
    pub status: u8,
    /// What happened, and to what.
    pub message: String,
    /// What to do next.
    pub cure: Option<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(status: u8, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), cure: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(status::USAGE, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(status::REFUSED, message)
    }

    pub fn host(message: impl Into<String>) -> Self {
        Self::new(status::HOST, message)
    }

    pub fn cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Turns a failed system call into "cannot `what`: cause".
pub trait OrCannot<T>: Sized {
    fn cannot(self, what: impl Display) -> Result<T>;

    fn cannot_at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> OrCannot<T> for std::result::Result<T, E> {
    fn cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let error = Error::host(format!("cannot {what}: {cause}"));
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    error.cure("free some space, or point SEALRUN_HOME at a disk that has it")
                }
                _ => error,
            }
        })
    }
}
