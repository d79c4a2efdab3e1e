//! What decides whether the evidence of one commit can stand for another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TieCause, TiedCommand};
use common::Sha256;

/// The files of a commit, named so that a clone which lacks the commit can compare them with its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TreeId {
    /// git's id of the tree.
    pub whole: String,
    /// A digest of the files that `checkout.omit` leaves. None where that key is not set.
    pub without_omitted: Option<Sha256>,
}

impl TreeId {
    /// What all commits have in common for which evidence of this one may stand.
    pub fn shared_part(&self) -> &str {
        self.without_omitted.as_ref().map_or(&self.whole, |digest| digest.as_str())
    }

    /// From the two fields of a record.
    pub fn recorded(whole: Option<&String>, without_omitted: Option<&Sha256>) -> Option<Self> {
        Some(Self { whole: whole?.clone(), without_omitted: without_omitted.cloned() })
    }
}

/// A way in which a run may have depended on more than the files that the suite was shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Tie {
    pub cause: TieCause,
    pub by: TiedCommand,
    /// One of the files, or else why they could not be watched.
    pub detail: String,
}

impl Tie {
    /// Otherwise the evidence still stands for another commit with the very same tree.
    pub fn is_to_the_commit(&self) -> bool {
        match self.cause {
            TieCause::GitObjects | TieCause::GitObjectsUnobserved => true,
            TieCause::GitIndex | TieCause::OmittedFile | TieCause::OmittedFilesUnobserved => false,
        }
    }
}
