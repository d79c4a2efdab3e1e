//! An output holds the files that one run of a suite wrote.
//!
//! ```text
//! held/       what stays until it is taken or discarded
//! recent/     what goes with the run's evidence: reports, and what has been taken
//! caches/     the same for caches, which also go with sealrun's own caches
//! temporary/  the suite's /tmp, which stays until the next run ends
//! output.json its description, which is there once the files have been sorted into those
//! times       the mtime of each file, and what the host had in its place
//! ```
//!
//! Each of the four has a tree `checkout` and a tree `host`. Where a file lies is all that says how
//! long it is kept, and every file starts in `held`. So a kill or a damaged description loses
//! nothing.

mod contents;
mod listing;
mod sorting;
mod times;
mod total;

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::listing::{AllOutputs, ListedOutput, RunEnding};
pub use self::sorting::{ChooseFates, Fate, Sorting};
pub(crate) use self::times::UNSEEN;
pub use self::total::HeldTotal;
use super::run_note;
use super::runs::id_of;
use common::Result;
use files::{Found, Walk, path, trash, tree};
use model::RunId;

/// In a run's folder.
const OUTPUTS: &str = "outputs";
const DESCRIPTION: &str = "output.json";
const CHECKOUT: &str = "checkout";
const HOST: &str = "host";

/// How long a file is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keeping {
    Held,
    Recent,
    Cache,
    Temporary,
}

impl Keeping {
    pub const ALL: [Self; 4] = [Self::Held, Self::Recent, Self::Cache, Self::Temporary];

    /// Whether the user may be counting on such a file, so that it is listed.
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Held | Self::Temporary)
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Recent => "recent",
            Self::Cache => "caches",
            Self::Temporary => "temporary",
        }
    }
}

/// A file that a suite wrote.
#[derive(Clone)]
pub struct KeptFile {
    /// Where the suite wrote it: a relative path in the checkout, or an absolute one outside.
    pub name: PathBuf,
    /// Where it is now.
    pub place: PathBuf,
    pub metadata: Metadata,
    pub keeping: Keeping,
}

/// Stands for a file's content, which need not be read: held files with equal bytes share an inode.
#[derive(PartialEq, Eq, Hash)]
pub enum Content {
    Empty,
    Link(PathBuf),
    Inode(u64),
}

impl KeptFile {
    pub fn content(&self) -> Content {
        match std::fs::read_link(&self.place) {
            Ok(text) => Content::Link(text),
            Err(_) if self.metadata.is_file() && self.metadata.len() == 0 => Content::Empty,
            Err(_) => Content::Inode(self.metadata.ino()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    schema: u32,
    /// Of two outputs, the one with the higher number was written later.
    order: u64,
    /// For showing its age, and never for ordering.
    pub ended: SystemTime,
    pub command: Vec<String>,
    /// False for a command such as `verify`.
    pub holds_writes: bool,
    pub was_killed: bool,
    /// The paths of the checkout that the run deleted.
    pub deleted: Vec<String>,
}

#[derive(Clone)]
pub struct Output {
    pub run: RunId,
    /// From 1. Each run of `--repeat` has its own.
    pub number: u32,
    pub folder: PathBuf,
}

impl Output {
    pub(super) fn in_run(run: &Path, number: u32) -> Self {
        Self { run: id_of(run), number, folder: run.join(OUTPUTS).join(number.to_string()) }
    }

    /// Oldest first.
    pub(super) fn all_in_run(run: &Path) -> io::Result<Vec<Self>> {
        let folders = tree::children_if_present(&run.join(OUTPUTS))?;
        let numbers = folders.iter().filter_map(|folder| path::name(folder).parse().ok());
        let mut all = Vec::from_iter(numbers.map(|number| Self::in_run(run, number)));
        all.sort_by_key(|output| output.number);
        Ok(all)
    }

    /// An output that has outlived its run is in a folder with the name `RUN.NUMBER`.
    fn outliving(folder: PathBuf) -> Option<Self> {
        let (run, number) = path::name(&folder).split_once('.')?;
        Some(Self { run: RunId::new(run), number: number.parse().ok()?, folder })
    }

    pub fn tree(&self, keeping: Keeping) -> PathBuf {
        self.folder.join(keeping.folder())
    }

    /// Where the file that the suite knew as `name` is kept.
    pub fn place(&self, keeping: Keeping, name: &Path) -> PathBuf {
        let side = if name.is_absolute() { HOST } else { CHECKOUT };
        path::under(&self.tree(keeping).join(side), name)
    }

    /// The tree into which a run's changes to the checkout are first moved.
    pub fn checkout_files(&self) -> PathBuf {
        self.place(Keeping::Held, Path::new(""))
    }

    /// Moves `file` in, in place of anything that has its name.
    pub(super) fn move_in(&self, file: &Path, name: &Path) -> io::Result<()> {
        let place = self.place(Keeping::Held, name);
        tree::make_way(&place, &self.tree(Keeping::Held))?;
        tree::move_to(file, &place)
    }

    pub(super) fn is_sorted(&self) -> bool {
        self.folder.join(DESCRIPTION).exists()
    }

    fn description(&self) -> Result<Option<Description>> {
        run_note::read_versioned(&self.folder.join(DESCRIPTION))
    }

    /// The files that the suite wrote at or below the absolute path `top`. Only the `Recent` ones
    /// include empty folders.
    pub fn files(
        &self,
        keeping: Keeping,
        checkout: &Path,
        top: &Path,
    ) -> io::Result<Vec<KeptFile>> {
        let in_checkout = match top.strip_prefix(checkout) {
            Ok(name) => Some(name),
            Err(_) if checkout.starts_with(top) => Some(Path::new("")),
            Err(_) => None,
        };
        let mut found = Vec::new();
        for start in in_checkout.into_iter().chain([top]) {
            let folder = self.place(keeping, start);
            // A link that the suite made leads out of the run's files.
            if path::upward(path::parent(&folder), &self.tree(keeping)).any(Path::is_symlink) {
                continue;
            }
            let mut walk = Walk::new(&folder);
            if keeping == Keeping::Temporary {
                walk = walk.unlocking();
            }
            let is_listed = |found: &Found| {
                found.has_content() || keeping == Keeping::Recent && !found.has_entries
            };
            for Found { path: place, metadata, .. } in walk.list()?.into_iter().filter(is_listed) {
                let name = path::join(start, place.strip_prefix(&folder).unwrap_or(&place));
                if name.file_name().is_some() {
                    found.push(KeptFile { name, place, metadata, keeping });
                }
            }
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    /// Removes one of the trees. Returns whether it was there.
    pub fn drop_tree(&self, keeping: Keeping) -> bool {
        let tree = self.tree(keeping);
        files::present(&tree) && trash::discard(&tree).is_ok()
    }

    /// Moves what is held out of a run that is about to be removed, into a folder below `held`.
    pub(super) fn outlive_run(&self, held: &Path) -> io::Result<()> {
        if !self.tree(Keeping::Held).try_exists()? {
            return Ok(());
        }
        self.drop_tree(Keeping::Recent);
        self.drop_tree(Keeping::Cache);
        std::fs::create_dir_all(held)?;
        std::fs::rename(&self.folder, held.join(format!("{}.{}", self.run, self.number)))
    }
}
