//! Copies a repository to another machine: its history, its tags, and the files of one commit.
//!
//! No remote, hook, credential or other branch goes along.

mod source;
mod target;

use serde::{Deserialize, Serialize};

pub use self::source::WorkInProgress;
pub use self::target::RepositoryCopy;

/// What a copy needs to know of a repository, besides its objects.
#[derive(Clone, Serialize, Deserialize)]
pub struct RepositoryState {
    pub commit: String,
    /// The reference that HEAD names, unless it is detached.
    branch: Option<String>,
    /// Another commit that is needed, with its history.
    base: Option<String>,
    /// The id and the name of each tag in the commit's history. Builds take their version from these.
    tags: Vec<(String, String)>,
    /// The commits at which the history of a shallow clone ends.
    shallow: String,
    autocrlf: Option<String>,
}

impl RepositoryState {
    /// The objects from which all the others can be reached. The commit comes first.
    fn tips(&self) -> impl Iterator<Item = &String> {
        let tags = self.tags.iter().map(|(id, _)| id);
        [&self.commit].into_iter().chain(&self.base).chain(tags)
    }
}

/// What a copy has already.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReceivedHistory {
    /// It has these objects, and all that they lead to. The latest commit comes first.
    tips: Vec<String>,
    shallow: String,
}
