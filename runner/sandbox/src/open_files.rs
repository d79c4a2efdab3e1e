//! The limit on open files. sealrun raises its own, and every suite gets the caller's.

use std::io;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// It is read before the limit is first raised.
static CALLERS: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// The soft limit with which sealrun was started.
pub fn callers_limit() -> Option<u64> {
    CALLERS.current
}

/// Raises the soft limit as far as the host allows, and returns it. It is never lowered again,
/// because another attempt may be running beside the one that asked.
pub fn raise_limit() -> u64 {
    let _ = setrlimit(Resource::Nofile, Rlimit { current: CALLERS.maximum, ..*CALLERS });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Sets the soft limit of this process, and so of those that it starts.
pub fn set_limit(current: Option<u64>) -> io::Result<()> {
    let inherited = getrlimit(Resource::Nofile);
    if inherited.current != current {
        setrlimit(Resource::Nofile, Rlimit { current, ..inherited })?;
    }
    Ok(())
}
