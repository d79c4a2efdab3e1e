//! Whether the evidence of one commit can stand for another.

use model::ties::{Tie, TreeId};
use model::{TieCause, TiedCommand};
use verdict::record::Record;

/// How one commit is like another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitLikeness {
    SameCommit,
    SameTree,
    SameApartFromOmitted,
}

/// A commit, and what is known of its files.
#[derive(Clone)]
pub struct CommitContent {
    pub commit: String,
    /// None in the record of a release that did not keep it.
    pub tree: Option<TreeId>,
}

impl CommitContent {
    pub fn likeness(&self, other: &Self) -> Option<CommitLikeness> {
        if self.commit == other.commit {
            return Some(CommitLikeness::SameCommit);
        }
        let (own, theirs) = self.tree.as_ref().zip(other.tree.as_ref())?;
        if own.whole == theirs.whole {
            Some(CommitLikeness::SameTree)
        } else if own.without_omitted.is_some() && own.without_omitted == theirs.without_omitted {
            Some(CommitLikeness::SameApartFromOmitted)
        } else {
            None
        }
    }

    /// The commit that `record` tested.
    pub fn tested_by(record: &Record) -> Self {
        Self { commit: record.commit.clone().unwrap_or("none".into()), tree: record.tree_id() }
    }

    /// The commit that `record` was compared with.
    pub fn base_of(record: &Record) -> Option<Self> {
        let base = record.base.as_ref()?;
        let tree = TreeId::recorded(base.tree.as_ref(), base.tree_without_omitted.as_ref());
        Some(Self { commit: base.commit.clone(), tree })
    }
}

impl CommitLikeness {
    /// Words to follow the name of the other commit.
    pub fn clause(self) -> &'static str {
        match self {
            Self::SameCommit => "which is this one",
            Self::SameTree => "which has the same tree",
            Self::SameApartFromOmitted => "which differs only in files that `checkout.omit` names",
        }
    }

    /// Why `record` does not stand for a commit that is so like its own, and what would change that.
    pub fn obstacle(self, record: &Record) -> Option<String> {
        if self == Self::SameCommit {
            return None;
        }
        let Some(ties) = &record.ties else {
            return Some("the sealrun that made it did not watch git's objects".into());
        };
        let counts = |tie: &&Tie| tie.is_to_the_commit() || self == Self::SameApartFromOmitted;
        ties.iter().find(counts).map(describe)
    }
}

fn describe(Tie { cause, by, detail }: &Tie) -> String {
    let who = match by {
        TiedCommand::Suite => "the suite",
        TiedCommand::Setup => "`setup.command`",
    };
    let cure = "for evidence that carries over";
    match cause {
        TieCause::GitObjects => format!(
            "{who} read git's objects, such as {detail}; {cure}, keep it from asking git about the \
             history"
        ),
        TieCause::GitIndex => format!(
            "{who} read git's index, which lists the omitted files; {cure}, keep it from running git"
        ),
        TieCause::OmittedFile => format!(
            "{who} used a file that was made from {detail}; {cure}, take that out of `checkout.omit`"
        ),
        TieCause::GitObjectsUnobserved => format!(
            "it is unknown whether {who} read git's objects: {detail}; {cure}, verify on a host that \
             has namespaces and inotify"
        ),
        TieCause::OmittedFilesUnobserved => format!(
            "it is unknown whether {who} read omitted files: {detail}; {cure}, verify on a host that \
             has namespaces"
        ),
    }
}
