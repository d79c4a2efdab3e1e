//! How installed packages differ from a lock file.

use crate::config::Settings;

pub struct LockMismatch {
    pub lock: String,
    pub environment: String,
    /// A line for each package, as `NAME: 1.0 is installed, and 2.0 is locked`.
    pub packages: Vec<String>,
    pub fault: LockFault,
    pub stage: LockStage,
    /// The command that makes the environment agree.
    pub sync: String,
    /// False for an environment that may differ on purpose.
    pub is_binding: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockFault {
    /// They have another version or source than the locked one.
    PythonPackages,
    /// The project's code imports them, and the lock file lacks them.
    Imports,
    NodeModules,
}

/// Which state of the environment was compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockStage {
    /// The host's, which a wrapper such as `uv run` may yet bring up to date.
    BeforeWrapper,
    /// The one that the suite has.
    AsRun,
    /// The same, where `setup.command` may have made it.
    AfterSetup,
}

impl LockStage {
    pub fn of_suite(settings: &Settings) -> Self {
        if settings.setup_command.is_some() { Self::AfterSetup } else { Self::AsRun }
    }
}
