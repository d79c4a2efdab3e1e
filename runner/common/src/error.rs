//! Exit statuses, and the one error type that decides both status and wording.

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

/// Whose move it is. This decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The command line or the configuration is wrong.
    Usage,
    /// sealrun could go on, and will not: a check does not hold.
    Refused,
    /// This machine cannot do it.
    Host,
}

impl Kind {
    pub fn status(self) -> u8 {
        match self {
            Self::Usage => status::USAGE,
            Self::Refused => status::REFUSED,
            Self::Host => status::HOST,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    /// What happened, and to what. It includes the cause, so it can be shown alone.
    pub message: String,
    /// What to do next.
    pub cure: Option<String>,
    /// The error that led to this one, for the log.
    #[source]
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cure: None, source: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    /// A fault in one of the user's files.
    pub fn in_file(file: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::usage(format!("{}: {cause}", file.display()))
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Kind::Refused, message)
    }

    pub fn host(message: impl Into<String>) -> Self {
        Self::new(Kind::Host, message)
    }

    pub fn cure(self, cure: impl Into<String>) -> Self {
        self.with_cure(Some(cure.into()))
    }

    pub fn with_cure(self, cure: Option<String>) -> Self {
        Self { cure, ..self }
    }

    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    /// An error of the same kind and cure that says more, and has this one as its source.
    pub fn reworded(self, message: String) -> Self {
        Self::new(self.kind, message).with_cure(self.cure.clone()).caused_by(self)
    }
}
