//! What `explain` tries, and what it finds.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NeedKind, TestId};

/// One thing that an open sandbox has and a sealed one lacks. Where either of two will do, the
/// search takes the one that sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// A file or folder of the host, copy-on-write.
    Path(PathBuf),
    /// A folder of the host with nothing in it, for a suite that has only asked whether it exists.
    EmptyFolder(PathBuf),
    /// A file or folder of the checkout that git ignores.
    Ignored(PathBuf),
    Variable(String),
    /// A made-up file in the place of a credential.
    StandInFile(PathBuf),
    /// A made-up value in the place of a secret.
    StandInVariable(String),
}

pub type Grants = BTreeSet<Grant>;

/// Stands for the command's exit status among the tests, where no test accounts for that.
pub const COMMAND: &str = "the command";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub attempts: usize,
    /// Why the search may have missed a cause.
    pub gap: Option<String>,
    pub needs: Vec<Need>,
    /// The lines of `sealrun.toml` that grant the needs which are not withheld.
    pub settings: String,
    /// The tests that ended in different ways in the same sandbox.
    pub flaky: Vec<TestId>,
    /// The tests that do not pass sealed, fail in the open sandbox, and sought nothing that it lacks.
    pub failing_outside: Vec<TestId>,
}

/// Something of the caller's that the sealed sandbox lacks, and that the suite needs or sought.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Need {
    pub kind: NeedKind,
    /// A variable's name, a port, or a path as its setting would have it.
    pub name: String,
    /// Why sealrun does not grant it unasked.
    pub withheld: Option<String>,
    /// Whether an experiment showed that it changes these tests. Otherwise they only sought it.
    pub is_proven: bool,
    /// The test functions, or the files where a whole file is concerned.
    pub tests: Vec<TestId>,
}

impl Need {
    pub fn new(kind: NeedKind, name: impl Into<String>, withheld: Option<&str>) -> Self {
        let withheld = withheld.map(String::from);
        Self { kind, name: name.into(), withheld, is_proven: false, tests: Vec::new() }
    }
}

impl NeedKind {
    /// The list in `sealrun.toml` that grants a need of this kind, as its table and its key.
    pub fn list(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Variable => Some(("env", "pass")),
            Self::Secret => Some(("env", "secrets")),
            Self::Path => Some(("host", "share")),
            Self::IgnoredPath => Some(("checkout", "keep")),
            Self::Override | Self::Network | Self::Port | Self::Gpu => None,
        }
    }
}
