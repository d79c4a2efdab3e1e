//! Makes a layer of what `setup.command` wrote.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::preflight::Inputs;
use files::{Found, Walk, content, copy, path, tree};
use model::ChangeKind;
use model::plan::Plan;
use model::setup::{BuiltFiles, SetupRun};
use project::TOOLS;
use sandbox::{Touched, Write};

#[derive(Default)]
pub struct Products {
    /// How many files and links there are.
    pub count: usize,
    /// Whether any of them lies in the checkout or in an installation.
    pub are_for_project: bool,
    pub deleted: BTreeSet<PathBuf>,
    /// The host's files that were written over.
    pub replaced: Vec<PathBuf>,
}

/// A layer as it lies on the disk.
pub struct ListedLayer {
    pub files: BuiltFiles,
    pub entries: Vec<Found>,
}

/// Moves the `writes` to the new `tree`, which mirrors the host's root.
pub fn move_out(
    inputs: &Inputs,
    plan: &Plan,
    mut writes: Vec<Write>,
    tree: &Path,
) -> io::Result<Products> {
    drop_unwanted(inputs, &mut writes);
    let sites = inputs.suite.installations.package_folders();
    let (mut products, mut folders) = (Products::default(), Vec::new());
    tree::make_empty(tree)?;
    for Write { host, entry, is_watched } in writes {
        let Some((from, metadata)) = entry else {
            products.deleted.insert(host);
            continue;
        };
        let to = path::under(tree, &host);
        if metadata.is_dir() {
            fs::create_dir_all(&to)?;
            folders.push((to, metadata));
        } else if metadata.is_file() || metadata.is_symlink() {
            fs::create_dir_all(path::parent(&to))?;
            move_file(&from, &metadata, &to)?;
            products.count += 1;
            products.are_for_project |= is_watched || sites.iter().any(|it| host.starts_with(it));
            if plan.mounts.show(&host) && files::present(&host) {
                products.replaced.push(host);
            }
        }
    }
    // The suite sees the attributes of the topmost layer that has a folder.
    for (folder, like) in folders {
        copy::attributes(&like, &folder)?;
        tree::unlock(&folder, &like)?;
    }
    Ok(products)
}

/// git's own files stay the host's. So does the bytecode of the host's modules, which would
/// otherwise stand in for sources whose opening sealrun watches.
fn drop_unwanted(Inputs { invocation, suite, .. }: &Inputs, writes: &mut Vec<Write>) {
    let git = invocation.context.checkout.git_folders();
    let git = Vec::from_iter(git.iter().map(|folder| path::resolve(folder).real));
    let written: BTreeSet<_> = writes.iter().map(|write| write.host.clone()).collect();
    writes.retain(|Write { host, entry, .. }| {
        let is_unwanted = match entry {
            None => false,
            Some((_, metadata)) if metadata.is_dir() => TOOLS.is_named_cache(host),
            Some(_) => suite.installations.source_of(host).is_some_and(|it| !written.contains(&it)),
        };
        !is_unwanted && !git.iter().any(|folder| host.starts_with(folder))
    });
}

fn move_file(from: &Path, metadata: &Metadata, to: &Path) -> io::Result<()> {
    // Through another name, the file could be changed while it is in the layer.
    if metadata.nlink() == 1 && fs::rename(from, to).is_ok() {
        return Ok(());
    }
    copy::own_entry(from, metadata, to).map(drop)
}

/// Adds to `run` which committed and golden files have other content in `tree`, or are gone.
pub fn note_changes(inputs: &Inputs, touched: &[Touched], tree: &Path, run: &mut SetupRun) {
    let Inputs { invocation, artifacts, tree: work_tree, .. } = inputs;
    let root = invocation.root();
    let golden = artifacts.places_in(root);
    for Touched { path: name, kind } in touched {
        let host = root.join(name);
        let is_golden = host.ancestors().any(|part| golden.contains(part))
            && !name.ancestors().any(|part| TOOLS.is_named_cache(part));
        let list = if is_golden {
            &mut run.changed_golden
        } else if work_tree.committed.contains(&host) {
            &mut run.changed
        } else {
            continue;
        };
        if *kind != ChangeKind::Modified || !differs_only_in_mode(&host, &path::under(tree, &host))
        {
            list.push(invocation.context.name(&host));
        }
    }
}

/// A generator makes its files with the caller's umask, which the checkout may not have had.
fn differs_only_in_mode(host: &Path, built: &Path) -> bool {
    let (Ok(before), Ok(now)) = (fs::symlink_metadata(host), fs::symlink_metadata(built)) else {
        return false;
    };
    let is_same = || content::is_same(&File::open(host)?, &File::open(built)?);
    before.is_dir() && now.is_dir()
        || before.is_file()
            && now.is_file()
            && before.len() == now.len()
            && is_same().unwrap_or(false)
}

pub fn list(tree: &Path, deleted: BTreeSet<PathBuf>) -> io::Result<ListedLayer> {
    let entries = Walk::new(tree).list_whole()?;
    let mut files = BuiltFiles { tree: tree.to_owned(), deleted, ..BuiltFiles::default() };
    files.files.reserve(entries.len());
    for Found { path: own, metadata, .. } in &entries {
        let host = path::from_bytes(&own.as_os_str().as_encoded_bytes()[tree.as_os_str().len()..]);
        if metadata.is_dir() {
            files.folders.insert(host);
        } else {
            files.files.insert(host);
        }
    }
    Ok(ListedLayer { files, entries })
}
