//! A tree of cached files that mirrors the host's root, for the sandbox to show over the host's.
//!
//! It is made of items, each a file or a whole folder. An item has a stamp, which stands for the
//! host's files that it depends on. It is dropped as soon as those give another stamp.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::parallel;
use files::cache::{Cache, CacheVersion, INDEX, TREE};
use files::{Found, Walk, cache, copy, path, trash, tree};
use model::plan::Plan;

pub type Fingerprint = [u8; 32];

#[derive(Clone, Copy)]
struct Item {
    stamp: Fingerprint,
    /// 0 for an item that only says that there is nothing to keep for its path.
    size: u64,
}

pub struct CacheLayer {
    cache: Cache,
    /// Whether the whole tree is dropped if anything but sealrun has touched it.
    is_checked: bool,
    /// A free path, at which the tree is changed.
    staging: PathBuf,
    version: Option<CacheVersion>,
    /// By their paths on the host.
    items: BTreeMap<PathBuf, Item>,
}

/// A tree that nobody else is using.
pub struct Edit<'a> {
    tree: PathBuf,
    items: &'a mut BTreeMap<PathBuf, Item>,
}

impl CacheLayer {
    /// `stamp` gets an item's path on the host and its path in the tree, and gives None for an item
    /// that must go in any case.
    pub fn open(
        cache: Cache,
        is_checked: bool,
        staging: PathBuf,
        plan: &Plan,
        stamp: impl Fn(&Path, &Path) -> Option<Fingerprint> + Sync,
    ) -> Self {
        let opened = cache.open().and_then(|version| {
            let index = version.index()?;
            let (fingerprint, items) = index.split_first_chunk()?;
            let is_whole = !is_checked || tree::fingerprint(&version.tree()).ok()? == *fingerprint;
            if is_whole { Some((version, decode(items)?)) } else { None }
        });
        let (version, items) = opened.unzip();
        let mut layer =
            Self { cache, is_checked, staging, version, items: items.unwrap_or_default() };
        let Some(tree) = layer.tree() else { return layer };

        let lost = layer.match_folders(plan);
        let is_stale = |(host, item): &(&PathBuf, &Item)| {
            !lost.is_empty() && host.ancestors().any(|folder| lost.contains(folder))
                || stamp(host, &path::under(&tree, host)) != Some(item.stamp)
        };
        let items = Vec::from_iter(&layer.items);
        let stale =
            Vec::from_iter(parallel::filter(&items, 64, is_stale).map(|(host, _)| (*host).clone()));
        if !stale.is_empty() {
            layer.change(plan, |edit| stale.iter().try_for_each(|host| edit.remove(host)));
        }
        layer
    }

    pub fn tree(&self) -> Option<PathBuf> {
        self.version.as_ref().map(CacheVersion::tree)
    }

    pub fn has(&self, host: &Path) -> bool {
        self.items.contains_key(host)
    }

    /// If that fails, the cache starts over.
    pub fn change(&mut self, plan: &Plan, change: impl FnOnce(&mut Edit) -> io::Result<()>) {
        let changed = self.move_to_staging().and_then(|tree| {
            change(&mut Edit { tree: tree.clone(), items: &mut self.items })?;
            let fingerprint =
                if self.is_checked { tree::fingerprint(&tree)? } else { Fingerprint::default() };
            cache::write_sealed(&self.staging.join(INDEX), encode(fingerprint, &self.items));
            self.cache.put(&self.staging, self.items.values().map(|item| item.size).sum())
        });
        self.version = changed.inspect_err(|error| tracing::debug!(%error, "lost a cache")).ok();
        if self.version.is_none() || !self.match_folders(plan).is_empty() {
            self.version = None;
            self.items.clear();
            // If this fails, the folder is removed later with the run's scratch space.
            let _ = trash::discard(&self.staging);
        }
    }

    fn move_to_staging(&mut self) -> io::Result<PathBuf> {
        let tree = self.staging.join(TREE);
        match self.version.take().map(|version| version.take(&self.staging)) {
            Some(Ok(())) => {}
            // Another run is using it. A second name would move the ctime of a file that is checked.
            Some(Err(Some(version))) => duplicate(&version.tree(), &tree, !self.is_checked)?,
            Some(Err(None)) | None => {
                self.items.clear();
                fs::create_dir_all(&tree)?;
            }
        }
        Ok(tree)
    }

    /// The suite sees the attributes of the topmost layer that has a folder, so the folders that lead
    /// to items get the host's. Returns those that the suite would otherwise not find at all.
    fn match_folders(&self, plan: &Plan) -> BTreeSet<PathBuf> {
        let Some(tree) = self.tree() else { return BTreeSet::new() };
        let (mounts, mut folders) = (&plan.mounts, BTreeSet::new());
        for (host, _) in self.items.iter().filter(|(_, item)| item.size > 0) {
            let above =
                host.ancestors().skip(1).skip_while(|folder| folder.ends_with("__pycache__"));
            for (depth, folder) in above.enumerate() {
                if folders.contains(folder) || depth > 0 && !mounts.is_layered(folder) {
                    break;
                }
                folders.insert(folder);
            }
        }
        let is_matched = |folder: &Path| {
            let built = plan.built_file(folder);
            let like = fs::symlink_metadata(built.as_deref().unwrap_or(folder));
            let like = like.ok().filter(|found| found.is_dir());
            mounts.is_layered(folder)
                && (built.is_some() || mounts.show(folder))
                && like.is_some_and(|like| {
                    copy::attributes_if_other(&like, &path::under(&tree, folder)).is_ok()
                })
        };
        let folders = Vec::from_iter(folders);
        parallel::filter(&folders, 64, |folder| !is_matched(folder)).map(PathBuf::from).collect()
    }
}

impl Edit<'_> {
    pub fn place(&self, host: &Path) -> PathBuf {
        path::under(&self.tree, host)
    }

    /// Makes `file` the tree's entry for `host`, under a second name.
    pub fn link(&self, file: &Path, host: &Path) -> io::Result<()> {
        let place = self.place(host);
        fs::hard_link(file, &place).or_else(|_| {
            tree::remove(&place)?;
            fs::create_dir_all(path::parent(&place))?;
            fs::hard_link(file, &place)
        })
    }

    /// Makes an item of what is at `host` now, if anything is.
    pub fn stamp(&mut self, host: &Path, stamp: Fingerprint) -> io::Result<()> {
        let place = self.place(host);
        let size = if files::present(&place) { 1 + tree::total_disk_size(&place)? } else { 0 };
        self.items.insert(host.to_owned(), Item { stamp, size });
        Ok(())
    }

    pub fn remove(&mut self, host: &Path) -> io::Result<()> {
        self.items.remove(host);
        let place = self.place(host);
        tree::remove(&place)?;
        // An empty folder would show in the sandbox after the host's has gone.
        let above =
            path::upward(path::parent(&place), &self.tree).filter(|folder| *folder != self.tree);
        let _ = above.filter(|folder| files::present(folder)).try_for_each(fs::remove_dir);
        Ok(())
    }
}

fn duplicate(from: &Path, to: &Path, may_link: bool) -> io::Result<()> {
    for Found { path: entry, metadata, .. } in Walk::new(from).list_whole()? {
        let twin = path::join(to, entry.strip_prefix(from).unwrap_or(&entry));
        if metadata.is_dir() {
            fs::create_dir_all(twin)?;
        } else if may_link {
            fs::hard_link(entry, twin)?;
        } else {
            copy::entry(&entry, &metadata, &twin)?;
        }
    }
    Ok(())
}

fn encode(fingerprint: Fingerprint, items: &BTreeMap<PathBuf, Item>) -> Vec<u8> {
    let mut bytes = Vec::from(fingerprint);
    for (host, Item { stamp, size }) in items {
        let host = host.as_os_str().as_encoded_bytes();
        bytes.extend([stamp, &size.to_le_bytes()[..], host, &[0]].concat());
    }
    bytes
}

fn decode(mut rest: &[u8]) -> Option<BTreeMap<PathBuf, Item>> {
    let mut items = Vec::new();
    while let Some((stamp, after)) = rest.split_first_chunk() {
        let (size, after) = after.split_first_chunk()?;
        let end = memchr::memchr(0, after)?;
        let item = Item { stamp: *stamp, size: u64::from_le_bytes(*size) };
        items.push((path::from_bytes(&after[..end]), item));
        rest = &after[end + 1..];
    }
    Some(BTreeMap::from_iter(items))
}
