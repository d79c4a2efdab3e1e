//! Reads an artifact from the work tree, or from a sandbox.
//!
//! A link that leaves the artifact is followed: saving the link would save nothing.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::listing::{self, Entry, Listing, ROOT};
use common::{Error, Result};
use files::{FileStamp, OrCannot, hashes, path, tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
}

impl Attributes {
    /// An artifact that its owner cannot read could never be checked again.
    pub fn usable_mode(&self) -> u32 {
        self.mode | 0o400
    }

    /// A Drive keeps neither, and the content is what matters, so this cannot fail.
    pub fn apply(&self, path: &Path) {
        let _ = tree::set_mtime(path, self.mtime.0, self.mtime.1);
        if !path.is_symlink() {
            let _ = files::set_mode(path, self.usable_mode());
        }
    }
}

/// A link that was followed.
pub struct Link {
    pub entry: String,
    /// The link's own real location.
    pub at: PathBuf,
}

/// Files whose hash is known for as long as `stat` says the same, by entry.
pub type KnownEntries = BTreeMap<String, (Metadata, Entry)>;

struct UnreadEntry {
    name: String,
    real: PathBuf,
    /// The artifact, and each folder that a link led to on the way to `real`.
    trees: Rc<[PathBuf]>,
}

#[derive(Default)]
pub struct Scan {
    /// The root that every path here is in terms of.
    pub(super) root: PathBuf,
    /// Empty when nothing is there.
    pub listing: Listing,
    pub attributes: BTreeMap<String, Attributes>,
    /// Each entry's real path, and what `stat` said of it before it was read.
    pub sources: BTreeMap<String, (PathBuf, Metadata)>,
    pub links: Vec<Link>,
    /// Links that leave the artifact and lead nowhere. They are not in the listing.
    pub broken: Vec<Link>,
}

impl Scan {
    pub fn of(location: &Path) -> Result<Self> {
        Self::under(Path::new("/"), location, &KnownEntries::new())
    }

    /// For a caller that chooses the entries itself, and adds them with [`Self::add`].
    pub(crate) fn empty() -> Self {
        Self { root: PathBuf::from("/"), ..Self::default() }
    }

    /// Adds the file or the folder at `real`, but not what is in it.
    pub(crate) fn add(&mut self, name: String, real: PathBuf) -> Result<()> {
        let metadata = fs::symlink_metadata(&real).cannot_at("read", &real)?;
        let entry =
            if metadata.is_dir() { Entry::Folder } else { self.read_file(&real, &metadata)? };
        self.insert(name, real, metadata, entry);
        Ok(())
    }

    /// Reads `location` as a process whose root is `root` finds it.
    pub fn under(root: &Path, location: &Path, known: &KnownEntries) -> Result<Self> {
        let mut scan = Self { root: root.to_owned(), ..Self::default() };
        let folder = path::resolve_under(root, path::parent(location)).real;
        let real = folder.join(location.file_name().unwrap_or_default());
        // `Walk` follows no link, and with links a tree can be too deep for recursion.
        let mut unread = Vec::new();
        if files::present(&path::under(root, &real)) {
            unread.push(UnreadEntry { name: ROOT.into(), trees: [real.clone()].into(), real });
        }
        while let Some(next) = unread.pop() {
            let inner = scan.read(next, known)?;
            unread.extend(inner.into_iter().rev());
        }
        Ok(scan)
    }

    /// Under another root lies what a suite wrote, whose modes may be changed for a moment.
    fn open(&self, file: &Path, metadata: &Metadata) -> io::Result<File> {
        if self.root == Path::new("/") { File::open(file) } else { files::open_own(file, metadata) }
    }

    /// The file that `entry` was read from, and its path.
    pub fn open_entry(&self, entry: &str) -> io::Result<(File, PathBuf)> {
        let (real, metadata) = self.sources.get(entry).ok_or(io::ErrorKind::NotFound)?;
        let file = path::under(&self.root, real);
        Ok((self.open(&file, metadata)?, file))
    }

    /// Leaves out compiled Python. In a manifest it could stand in for the code beside it.
    pub fn without_bytecode(mut self) -> Self {
        self.listing.0.retain(|name, _| !listing::is_bytecode(Path::new(name)));
        self.attributes.retain(|name, _| self.listing.0.contains_key(name));
        self
    }

    /// Adds one entry, and returns those that are in it, or the one that it leads to.
    fn read(&mut self, unread: UnreadEntry, known: &KnownEntries) -> Result<Vec<UnreadEntry>> {
        let UnreadEntry { name, real, trees } = unread;
        let here = path::under(&self.root, &real);
        let metadata = fs::symlink_metadata(&here).cannot_at("read", &real)?;
        let mut children = Vec::new();
        let entry = if metadata.is_symlink() {
            let text = fs::read_link(&here).cannot_at("read", &real)?;
            let target = path::resolve_under(&self.root, &real).real;
            let is_inner = listing::link_stays_inside(&name, &text)
                && trees.last().is_some_and(|tree| target.starts_with(tree));
            if !is_inner {
                return self.follow(Link { entry: name, at: real }, target, &trees);
            }
            Entry::Symlink { target: utf8(text.as_os_str(), &real)?.to_owned() }
        } else if metadata.is_dir() {
            for child in tree::children(&here).cannot_at("list", &real)? {
                let file_name = child.file_name().unwrap_or_default();
                let real = real.join(file_name);
                let name = listing::child(&name, utf8(file_name, &real)?);
                children.push(UnreadEntry { name, real, trees: trees.clone() });
            }
            Entry::Folder
        } else if !metadata.is_file() {
            // A socket or FIFO holds nothing that could be lost.
            return Ok(Vec::new());
        } else if let Some((before, entry)) = known.get(&name)
            && is_untouched(before, &metadata)
        {
            entry.clone()
        } else {
            self.read_file(&real, &metadata)?
        };
        self.insert(name, real, metadata, entry);
        Ok(children)
    }

    fn read_file(&self, real: &Path, metadata: &Metadata) -> Result<Entry> {
        let file = self.open(&path::under(&self.root, real), metadata).cannot_at("read", real)?;
        let (sha256, size) = hashes::of_open(real, &file).cannot_at("read", real)?;
        Ok(Entry::File { size, sha256 })
    }

    fn insert(&mut self, name: String, real: PathBuf, metadata: Metadata, entry: Entry) {
        let mtime = (metadata.mtime(), metadata.mtime_nsec());
        self.attributes.insert(name.clone(), Attributes { mode: metadata.mode() & 0o777, mtime });
        self.sources.insert(name.clone(), (real, metadata));
        self.listing.0.insert(name, entry);
    }

    /// Notes a link that leads to `real`, and returns the entry to read there, if there is one.
    fn follow(&mut self, link: Link, real: PathBuf, trees: &[PathBuf]) -> Result<Vec<UnreadEntry>> {
        // A target that is still a link is part of a loop.
        let found = fs::symlink_metadata(path::under(&self.root, &real));
        if !found.is_ok_and(|found| !found.is_symlink()) {
            self.broken.push(link);
            return Ok(Vec::new());
        }
        if link.at.starts_with(&real) || trees[1..].contains(&real) {
            let message = format!("the link {} leads to a folder that holds it", link.at.display());
            return Err(Error::usage(message).cure("remove that link from the artifact"));
        }
        let name = link.entry.clone();
        self.links.push(link);
        let trees = trees.iter().chain([&real]).cloned().collect();
        Ok(vec![UnreadEntry { name, real, trees }])
    }
}

fn is_untouched(before: &Metadata, now: &Metadata) -> bool {
    before.mode() == now.mode()
        && FileStamp::of(before).is_same_apart_from_inode(&FileStamp::of(now))
}

fn utf8<'a>(name: &'a std::ffi::OsStr, of: &Path) -> Result<&'a str> {
    name.to_str().ok_or_else(|| {
        let file = path::text(of);
        Error::usage(format!("{file} has a name that is not UTF-8, which a manifest cannot hold"))
            .cure("rename it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_tree_behind_links_needs_little_stack() {
        let folder = tempfile::tempdir().expect("a folder");
        let bottom = |top: &str| folder.path().join(top).join("d/".repeat(400));
        for top in ["a", "b", "c"] {
            fs::create_dir_all(bottom(top)).expect("folders");
        }
        for (from, to) in [("a", "b"), ("b", "c")] {
            std::os::unix::fs::symlink(folder.path().join(to), bottom(from).join("link"))
                .expect("a link");
        }
        let top = folder.path().join("a");
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        let scan = thread
            .spawn(move || Scan::of(&top))
            .expect("a thread")
            .join()
            .expect("no panic")
            .expect("a scan");
        assert_eq!(scan.listing.0.len(), 3 * 401);
        assert_eq!(scan.links.len(), 2);
    }
}
