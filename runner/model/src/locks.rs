//! How installed packages differ from a lock file.

/// Installed packages whose versions a lock file does not have.
pub struct LockMismatch {
    pub lock: String,
    pub environment: String,
    /// Each as `NAME: 1.0 is installed, and 2.0 is locked`.
    pub packages: Vec<String>,
    /// The command that makes the environment agree.
    pub sync: String,
    /// False for an environment that may differ on purpose.
    pub is_binding: bool,
}
