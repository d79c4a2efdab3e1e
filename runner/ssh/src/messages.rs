//! What the client and the host say to each other.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::wire::RawText;
use checkout::ReceivedHistory;
use common::{Error, Kind, Sha256};
use evidence::Keeping;
use files::path;
use golden::{Rewrite, Version};
use model::RunId;

/// Raise this with any change to these messages.
pub const PROTOCOL: u32 = 1;
/// The start of each line that the host prints before the messages begin.
pub const GREETING: &str = "sealrun-host ";

/// Content that is asked for by its hash: a file, a pack of git's, or a long list.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub sha256: Sha256,
    pub size: u64,
}

impl Blob {
    /// The content of each file of a golden artifact.
    pub fn all_of(version: &Version) -> impl Iterator<Item = Self> {
        version.entries.files().map(|(_, size, sha256)| Self { sha256: sha256.clone(), size })
    }
}

/// A place in a blob. The bytes from there on are being asked for, or follow the message.
#[derive(Clone, Serialize, Deserialize)]
pub struct BlobPosition {
    pub sha256: Sha256,
    pub offset: u64,
}

/// Which job is meant, and in which of the host's copies of the checkout.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobAddress {
    /// It tells this checkout's copies from those of every other.
    pub checkout_id: String,
    /// The name of the checkout's folder, which a suite may rely on.
    pub folder_name: RawText,
    /// From 1. A job that starts while another is still there needs a copy of its own.
    pub copy: u32,
    pub job: String,
}

/// A work tree, as the host's copy must have it.
#[derive(Clone, Serialize, Deserialize)]
pub struct TreeDescription {
    pub client_root: RawText,
    /// The checkout's own comes first.
    pub repositories: Vec<RepositoryDescription>,
    /// Each is a list of `TreeFile`. An edit changes only one of them.
    pub file_lists: Vec<Blob>,
    /// A list of the paths that git must ignore.
    pub ignored: Blob,
    /// Each golden artifact's name, and its `Version`.
    pub versions: Vec<(String, Blob)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RepositoryDescription {
    /// From the checkout's root.
    pub folder: RawText,
    /// A `RepositoryState`.
    pub state: Blob,
    pub pack: Option<Blob>,
}

#[derive(Serialize, Deserialize)]
pub struct TreeFile {
    pub name: RawText,
    pub content: EntryContent,
    /// In seconds and nanoseconds.
    pub mtime: (i64, i64),
}

#[derive(Serialize, Deserialize)]
pub enum EntryContent {
    File {
        blob: Blob,
        mode: u32,
    },
    Link(RawText),
    Folder,
    /// It is as the commit has it, and only its time is given.
    Committed,
    Deleted,
}

impl TreeFile {
    /// A link into the checkout at `from` then leads into the one at `to`.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        if let EntryContent::Link(text) = &mut self.content
            && let Ok(below) = text.path().strip_prefix(from)
        {
            *text = RawText::new(path::join(to, below));
        }
    }

    pub fn blob(&self) -> Option<&Blob> {
        match &self.content {
            EntryContent::File { blob, .. } => Some(blob),
            _ => None,
        }
    }
}

/// What to run. It stays in the job's folder, so it holds no variable's value.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobDescription {
    /// The arguments of each sealrun that is to be launched.
    pub commands: Vec<Vec<RawText>>,
    /// Whether those commands take `--out`.
    pub leaves_evidence: bool,
    /// The names of the project's golden artifacts.
    pub artifacts: Vec<String>,
    pub client_root: RawText,
    /// From the checkout's root.
    pub cwd: RawText,
    pub via: Option<String>,
    pub streams: ClientStreams,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ClientStreams {
    /// The rows and columns of the terminal that standard output is, if it is one.
    pub terminal: Option<(u16, u16)>,
    /// Whether standard error goes where standard output does.
    pub are_joined: bool,
    /// Whether several tasks print at once. They then get no input, and print whole lines.
    pub are_shared: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ToHost {
    /// The answer is `Opened`. `repositories` are the folders whose history the client asks about.
    Open {
        address: JobAddress,
        repositories: Vec<RawText>,
    },
    /// The answer is `Lacks`, and the work tree is ready once that lists nothing.
    Update(TreeDescription),
    Bytes(BlobPosition),
    Start {
        job: JobDescription,
        variables: Vec<(RawText, RawText)>,
    },
    /// Gives how much the client has of each log. `Output` and `WantsInput` follow, and then `Ended`.
    Follow(BTreeMap<String, u64>),
    Signal(i32),
    /// The piece of standard input with this number. An empty one is the end.
    Input(u64),
    /// The answer is `Results`.
    ListResults,
    /// The answer is `Bytes`, as often as needed, and then `Done`.
    Fetch(Vec<BlobPosition>),
    /// The client has the results, so the host may remove its copy.
    Release {
        keeps_files: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromHost {
    Opened(CopyState),
    Lacks(Vec<BlobPosition>),
    Output {
        log: String,
        is_error: bool,
    },
    WantsInput(u64),
    Ended,
    Results(JobResults),
    Bytes(BlobPosition),
    Done,
    /// It comes every few seconds, so that a long silence means a dead connection.
    Alive,
    Failed(ReportedError),
}

#[derive(Serialize, Deserialize)]
pub enum CopyState {
    /// The copy has no job. This has what each repository that was asked about has received.
    Free(Vec<ReceivedHistory>),
    HasThisJob,
    HasAnotherJob,
}

#[derive(Serialize, Deserialize)]
pub struct JobResults {
    pub ending: JobEnding,
    pub runs: Vec<RunResults>,
    pub trainings: Vec<Training>,
    /// Paths on the host.
    pub home: RawText,
    pub checkout: RawText,
    /// The folders with files that cannot be read, or that are large and not held.
    pub not_sent: Vec<RawText>,
    /// Where the held files go if the client leaves them on the host.
    pub folder_if_left: RawText,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum JobEnding {
    /// Every task ended by itself. This is the first exit status that was not 0.
    Exited(u8),
    /// A task was killed or never started, as this sentence says.
    Broken(String),
}

#[derive(Serialize, Deserialize)]
pub struct RunResults {
    pub id: RunId,
    pub command: Vec<String>,
    /// Empty for a run that left no record.
    pub evidence: Vec<TreeFile>,
    pub outputs: Vec<OutputResults>,
}

#[derive(Serialize, Deserialize)]
pub struct OutputResults {
    pub number: u32,
    pub deleted: Vec<String>,
    pub was_killed: bool,
    pub files: Vec<WrittenFile>,
}

#[derive(Serialize, Deserialize)]
pub struct WrittenFile {
    /// Its name is relative in the checkout, and absolute outside.
    pub file: TreeFile,
    pub keeping: Keeping,
    /// Whether the suite started with a file of that name from the client's work tree.
    pub was_seen: bool,
}

/// What a run left of a golden artifact.
#[derive(Serialize, Deserialize)]
pub struct Training {
    pub name: String,
    /// From the checkout's root.
    pub location: RawText,
    pub version: Version,
    pub rewrite: Rewrite,
}

#[derive(Serialize, Deserialize)]
pub struct ReportedError {
    status: u8,
    message: String,
    cure: Option<String>,
}

impl ReportedError {
    pub fn of(error: Error) -> Self {
        Self { status: error.kind.status(), message: error.message, cure: error.cure }
    }

    pub fn on(self, host: &str) -> Error {
        let message = format!("on {host}, {}", self.message);
        let error = match self.status {
            status if status == Kind::Usage.status() => Error::usage(message),
            status if status == Kind::Refused.status() => Error::refused(message),
            _ => Error::host(message),
        };
        error.with_cure(self.cure)
    }
}
