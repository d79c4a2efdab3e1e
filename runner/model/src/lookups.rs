//! What a traced suite looked for. `explain` takes its candidates from this.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::TestId;

/// Where the tracer writes, one [`Lookup`] in JSON a line.
pub const FILE: &str = "/run/sealrun/out/.lookups";
/// A runner looks up a path that starts like this to say which test or file it has come to.
pub const TEST_MARK: &str = "/run/sealrun/mark/test/";
/// It looks up a path that starts like this to say that a variable is being read.
pub const VARIABLE_MARK: &str = "/run/sealrun/mark/variable/";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {
    /// The test that was running, or the file that was being collected. None where that is unknown.
    pub test: Option<TestId>,
    pub sought: Sought,
}

/// The paths are absolute, and are kept as bytes, since JSON has no other place for them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sought {
    /// A path at which the sandbox has nothing.
    Missing(OsString),
    /// A folder whose entries were read.
    Listing(OsString),
    /// A file that was opened for writing.
    Written(OsString),
    /// A folder that the suite asked to have made.
    NewFolder(OsString),
    Variable(String),
    /// Another machine, or a name server.
    Network,
    /// A port of localhost.
    Port(u16),
}
