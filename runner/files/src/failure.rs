//! Says what sealrun was doing when a system call failed.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::state;
use common::{Error, Result};

/// Turns a failed system call into "cannot `what`: cause".
pub trait OrCannot<T>: Sized {
    /// `place` is where it was writing, in case the disk is full.
    fn cannot_in(self, what: impl Display, place: Option<&Path>) -> Result<T>;

    fn cannot(self, what: impl Display) -> Result<T> {
        self.cannot_in(what, None)
    }

    fn cannot_at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot_in(format_args!("{verb} {}", path.display()), Some(path))
    }
}

impl<T, E: Into<io::Error>> OrCannot<T> for Result<T, E> {
    fn cannot_in(self, what: impl Display, place: Option<&Path>) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let mut error = Error::host(format!("cannot {what}: {cause}"));
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                error = error.cure(state::cure_for_full_disk(place));
            }
            error.caused_by(cause)
        })
    }
}
