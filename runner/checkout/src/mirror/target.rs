//! The side of the copy. Each step can be cut short, and is then simply done again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ReceivedHistory, RepositoryState};
use crate::{Audit, EntryKind, Repository, Thoroughness, conversion, git};
use common::{Result, digest};
use files::{OrCannot, path, tree};

/// In git's folder. A repository without it has not been made whole.
const RECEIVED: &str = "sealrun-received.json";
/// In git's folder: the commit that the index has.
const INDEXED: &str = "sealrun-indexed";
const ATTRIBUTES: &str = "info/attributes";
/// How many earlier commits and tags are remembered, so that going back to a branch sends nothing.
const EARLIER_TIPS: usize = 32;
/// A smaller pack is unpacked, because git gets slow with very many packs.
const SMALL_PACK: u64 = 256 << 10;

pub struct RepositoryCopy(Repository);

impl RepositoryCopy {
    pub fn at(root: &Path) -> Self {
        Self(Repository::at(root))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.root.join(".git").join(name)
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let file = self.file(name);
        if fs::read(&file).is_ok_and(|old| old == content) {
            return Ok(());
        }
        files::write_atomically(&file, content).cannot_at("write", &file)
    }

    /// git without this machine's settings, whose filters could change files or download them.
    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = self.0.git(arguments);
        git::ignore_settings(&mut git);
        git
    }

    pub fn received(&self) -> ReceivedHistory {
        serde_json::from_slice(&fs::read(self.file(RECEIVED)).unwrap_or_default())
            .unwrap_or_default()
    }

    /// Takes in the `pack` that was made for `state`, if one was needed, and points HEAD at its commit.
    pub fn receive(&self, state: &RepositoryState, pack: Option<&Path>) -> Result<()> {
        if !files::present(&self.file(RECEIVED)) {
            self.create(state)?;
        }
        if let Some(pack) = pack {
            let file = File::open(pack).cannot_at("read", pack)?;
            let mut git = if file.metadata().cannot_at("read", pack)?.len() < SMALL_PACK {
                self.git(&["unpack-objects", "-q"])
            } else {
                self.git(&["index-pack", "--stdin", "--fix-thin"])
            };
            git::input_from(&mut git, file)?;
        }
        if state.shallow.is_empty() {
            tree::remove(&self.file("shallow")).cannot_at("write in", &self.0.root)?;
        } else {
            self.write("shallow", state.shallow.as_bytes())?;
        }
        self.set_references(state)?;
        let autocrlf = state.autocrlf.as_deref().unwrap_or("false");
        self.write("sealrun-config", format!("[core]\nautocrlf = {autocrlf}\n").as_bytes())?;

        let mut earlier = self.received();
        let mut tips = Vec::from_iter(state.tips().cloned());
        if earlier.shallow == state.shallow {
            let current = BTreeSet::from_iter(tips.clone());
            earlier.tips.retain(|tip| !current.contains(tip));
            tips.extend(earlier.tips.into_iter().take(EARLIER_TIPS));
        }
        let received = ReceivedHistory { tips, shallow: state.shallow.clone() };
        self.write(RECEIVED, serde_json::json!(received).to_string().as_bytes())
    }

    fn create(&self, state: &RepositoryState) -> Result<()> {
        let root = &self.0.root;
        fs::create_dir_all(root)
            .and_then(|()| tree::remove(&root.join(".git")))
            .cannot_at("create", root)?;
        let mut init = git::command(root);
        git::ignore_settings(&mut init);
        let hash = if digest::is_sha256(&state.commit) { "sha256" } else { "sha1" };
        init.envs([("GIT_DEFAULT_HASH", hash), ("GIT_DEFAULT_REF_FORMAT", "files")]);
        git::output(init.args(["init", "--quiet", "--template="]), &[])?;
        git::output(&mut self.git(&["config", "include.path", "sealrun-config"]), &[]).map(drop)
    }

    /// Writing git's own files replaces all the references in one step.
    fn set_references(&self, state: &RepositoryState) -> Result<()> {
        let branch = state.branch.iter().map(|name| (&state.commit, name));
        let all = branch.chain(state.tags.iter().map(|(id, name)| (id, name)));
        let lines = String::from_iter(all.map(|(id, name)| format!("{id} {name}\n")));
        self.write("packed-refs", lines.as_bytes())?;
        let head = match &state.branch {
            Some(name) => format!("ref: {name}\n"),
            None => format!("{}\n", state.commit),
        };
        self.write("HEAD", head.as_bytes())
    }

    /// Has git ignore exactly these paths, besides what the commit's own rules ignore.
    pub fn ignore<'a>(&self, names: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let mut rules = Vec::new();
        for name in names {
            rules.push(b'/');
            for byte in name.as_os_str().as_bytes() {
                match byte {
                    // A rule cannot hold these, so it matches any character in their place.
                    b'\n' | b'\r' => rules.push(b'?'),
                    b'\\' | b'*' | b'?' | b'[' | b' ' => rules.extend([b'\\', *byte]),
                    _ => rules.push(*byte),
                }
            }
            rules.push(b'\n');
        }
        self.write("info/exclude", &rules)
    }

    /// Makes the work tree that of `commit`, apart from the absolute paths that are `spared`. Returns the
    /// topmost entries that the commit lacks, which stay.
    pub fn check_out(&self, commit: &str, spared: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let root = &self.0.root;
        // A git that was killed leaves the first behind, and the caller lets no other run here.
        for name in ["index.lock", ATTRIBUTES] {
            tree::remove(&self.file(name)).cannot_at("write in", root)?;
        }
        if files::head(&self.file(INDEXED), 100) != commit.as_bytes() {
            self.set_index(commit, spared)?;
        }
        let Audit { edited, converted, extra, .. } = Audit::of(&self.0, Thoroughness::Content)?;
        let wrong = Vec::from_iter(edited.union(&converted).filter(|file| !spared.contains(*file)));
        if wrong.is_empty() {
            return Ok(extra);
        }
        let (committed, mut names) = (self.0.tree(commit)?, Vec::new());
        for name in wrong.iter().filter_map(|file| file.strip_prefix(root).ok()) {
            let Some(entry) = committed.get(name) else { continue };
            // git would leave alone a file that looks as it did when git wrote it.
            if entry.kind != EntryKind::Submodule {
                Self::remove(root, name)?;
            }
            names.extend([name.as_os_str().as_bytes(), &[0]].concat());
        }
        // The other machine sends each file that it has converted, so the rest must be as committed.
        self.write(ATTRIBUTES, conversion::NO_CONVERSION.as_bytes())?;
        git::output(&mut self.git(&["checkout-index", "-f", "-u", "-z", "--stdin"]), &names)?;
        tree::remove(&self.file(ATTRIBUTES)).cannot_at("write in", root)?;
        Ok(extra)
    }

    /// The index must not forget a file before that is gone.
    fn set_index(&self, commit: &str, spared: &BTreeSet<PathBuf>) -> Result<()> {
        let (root, committed) = (&self.0.root, self.0.tree(commit)?);
        self.write(INDEXED, &[])?;
        let indexed = git::output(&mut self.git(&["ls-files", "-z"]), &[])?;
        for name in git::records(&indexed).map(path::from_bytes) {
            if committed.get(&name).is_none() && !spared.contains(&root.join(&name)) {
                Self::remove(root, &name)?;
            }
        }
        git::output(&mut self.git(&["read-tree", "--reset", commit]), &[])?;
        self.write(INDEXED, commit.as_bytes())
    }

    /// Removes `name` below `root`, unless the way to it leads through a link.
    pub fn remove(root: &Path, name: &Path) -> Result<()> {
        let file = root.join(name);
        if path::upward(path::parent(&file), root).all(files::is_real_dir) {
            tree::remove(&file).cannot_at("remove", &file)?;
            if let Some(top) = name.iter().next() {
                tree::remove_empty_parents(&file, &root.join(top));
            }
        }
        Ok(())
    }
}
