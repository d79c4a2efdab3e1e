//! Reads an artifact from the work tree.
//!
//! A link that leaves the artifact is followed: saving the link would save nothing.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::{self, Entry, Listing, ROOT};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::files::{self, path, tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
}

/// A link that was followed.
pub struct Link {
    pub entry: String,
    /// The link's own real location.
    pub at: PathBuf,
}

#[derive(Default)]
pub struct Scan {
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
        let mut scan = Self::default();
        if files::present(location) {
            scan.visit(location, ROOT.into(), &[location])?;
        }
        Ok(scan)
    }

    /// `trees` are the artifact and each folder that a link led to on the way to `real`.
    fn visit(&mut self, real: &Path, name: String, trees: &[&Path]) -> Result<()> {
        let metadata = fs::symlink_metadata(real).cannot_at("read", real)?;
        let entry = if metadata.is_symlink() {
            let text = fs::read_link(real).cannot_at("read", real)?;
            let target = path::resolve(real).real;
            let is_inner = listing::link_stays_inside(&name, &text)
                && trees.last().is_some_and(|tree| target.starts_with(tree));
            if !is_inner {
                return self.follow(Link { entry: name, at: real.to_owned() }, &target, trees);
            }
            Entry::Symlink { target: utf8(text.as_os_str(), real)?.to_owned() }
        } else if metadata.is_dir() {
            for child in tree::children(real).cannot_at("list", real)? {
                let child_name =
                    listing::child(&name, utf8(child.file_name().unwrap_or_default(), &child)?);
                self.visit(&child, child_name, trees)?;
            }
            Entry::Folder
        } else if metadata.is_file() {
            let (sha256, size) = File::open(real)
                .and_then(|file| digest::sha256_copy(file, io::sink()))
                .cannot_at("read", real)?;
            Entry::File { size, sha256 }
        } else {
            // A socket or FIFO holds nothing that could be lost.
            return Ok(());
        };
        let attributes = Attributes {
            mode: metadata.mode() & 0o777,
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
        };
        self.attributes.insert(name.clone(), attributes);
        self.sources.insert(name.clone(), (real.to_owned(), metadata));
        self.listing.0.insert(name, entry);
        Ok(())
    }

    fn follow(&mut self, link: Link, target: &Path, trees: &[&Path]) -> Result<()> {
        if !link.at.exists() {
            self.broken.push(link);
            return Ok(());
        }
        if link.at.starts_with(target) || trees[1..].contains(&target) {
            return Err(Error::usage(format!(
                "the link {} leads to a folder that holds it",
                link.at.display()
            ))
            .cure("remove that link from the artifact"));
        }
        let name = link.entry.clone();
        self.links.push(link);
        self.visit(target, name, &[trees, &[target]].concat())
    }
}

fn utf8<'a>(name: &'a std::ffi::OsStr, of: &Path) -> Result<&'a str> {
    name.to_str().ok_or_else(|| {
        Error::usage(format!(
            "{} has a name that is not UTF-8, which a manifest cannot hold",
            path::text(of)
        ))
        .cure("rename it")
    })
}
