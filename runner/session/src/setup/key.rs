//! What a build depends on, apart from the content of the files that it used.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::view;
use crate::preflight::Inputs;
use crate::request::SetupRequest;
use files::{FileStamp, path};
use model::facts::Preflight;
use project::TOOLS;

/// The system's headers and libraries change with one of these.
const PACKAGE_LISTS: [&str; 7] = [
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/var/lib/pacman/local",
    "/lib/apk/db/installed",
    "/etc/ld.so.cache",
];

/// A digest of each part, after the words with which a message says that it has changed.
#[derive(Serialize, Deserialize)]
pub struct SetupKey(Vec<(String, [u8; 32])>);

#[derive(Default)]
struct KeyPart(Sha256);

impl KeyPart {
    fn add(&mut self, text: impl AsRef<OsStr>) {
        self.0.update(text.as_ref().as_encoded_bytes());
        self.0.update([0]);
    }

    /// Adds the names in `folder`, and where its links lead.
    fn add_listing(&mut self, folder: &Path) {
        self.add(path::resolve(folder).real);
        let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        entries.retain(|entry| !TOOLS.is_named_cache(Path::new(&entry.file_name())));
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            self.add(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.add(fs::read_link(entry.path()).unwrap_or_default());
            }
        }
    }
}

impl SetupKey {
    pub fn of(inputs: &Inputs, request: &SetupRequest, preflight: &Preflight) -> Self {
        let SetupRequest { command, settings } = request;
        let [mut words, mut network, mut variables, mut packages, mut omit] =
            std::array::from_fn(|_| KeyPart::default());
        for word in command {
            words.add(word);
        }
        network.add(format!("{} {}", settings.network, settings.openings));
        for pattern in &settings.omit {
            omit.add(pattern);
        }
        for (name, value) in &inputs.suite.setup.env {
            variables.add(name);
            variables.add(value);
        }
        let in_checkout = inputs.suite.installations.package_folders().into_iter();
        let in_checkout = in_checkout.filter(|folder| folder.starts_with(inputs.invocation.root()));
        let own = inputs.suite.setup.package_folders.iter().map(PathBuf::as_path);
        for folder in BTreeSet::from_iter(own.chain(in_checkout)) {
            packages.add_listing(folder);
        }
        let parts = [
            ("the command has changed", words),
            ("`setup.network` has changed", network),
            ("a variable has changed", variables),
            ("the installed packages have changed", packages),
            ("the toolchain has changed", toolchain(inputs)),
            ("`checkout.omit` has changed", omit),
            ("a file was added or removed", names(inputs, preflight)),
        ];
        Self(parts.map(|(change, part)| (change.into(), part.0.finalize().into())).into())
    }

    /// How this differs from the `earlier` key, if it does.
    pub fn change_since(&self, earlier: &Self) -> Option<String> {
        Some(self.0.iter().find(|part| !earlier.0.contains(part))?.0.clone())
    }
}

/// What decides which programs the command finds. An image is a part of the cache's own key.
fn toolchain(Inputs { invocation, suite, gpu, .. }: &Inputs) -> KeyPart {
    let mut part = KeyPart::default();
    part.add(format!("{} {:?}", gpu.facts.mode, gpu.facts.driver));
    for device in &gpu.facts.devices {
        part.add(&device.name);
    }
    let shown = suite.setup.shared_paths.iter().map(|share| &share.path).chain(&suite.shared);
    for place in shown.filter(|place| !place.starts_with(invocation.root())) {
        part.add(place);
        if let Ok(of_conda) = fs::metadata(place.join("conda-meta/history")) {
            part.0.update(FileStamp::of(&of_conda).bytes());
        }
    }
    if suite.image.is_some() {
        return part;
    }
    for list in PACKAGE_LISTS.iter().filter_map(|list| fs::metadata(list).ok()) {
        part.0.update(FileStamp::of(&list).bytes());
    }
    let on_path =
        suite.setup.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    let mut folders = Vec::from_iter(on_path.filter(|folder| folder.is_absolute()));
    // Windows' folders are slow to list from WSL, and the checkout's own files are counted elsewhere.
    folders.retain(|folder| {
        let is_shown = suite.setup.shared_paths.iter().any(|share| share.path == *folder)
            || ["/usr", "/bin", "/sbin"].iter().any(|system| folder.starts_with(system));
        is_shown && !folder.starts_with(invocation.root())
    });
    folders.push(PathBuf::from("/etc/alternatives"));
    for folder in folders {
        part.add_listing(&folder);
    }
    part
}

/// A build may take in every file that matches a pattern, so a new one counts though it was never opened.
fn names(Inputs { invocation, tree, .. }: &Inputs, preflight: &Preflight) -> KeyPart {
    let (mut part, root) = (KeyPart::default(), invocation.root());
    if invocation.context.checkout.repository.is_none() {
        for file in view::sources_outside_git(root) {
            part.add(file);
        }
        return part;
    }
    let checkout = &preflight.checkout;
    let untracked = checkout.untracked.iter().map(|name| root.join(name));
    let untracked = untracked.filter(|file| !file.ancestors().any(|it| TOOLS.is_named_cache(it)));
    let mut all = Vec::from_iter(tree.committed.named(|_| true).chain(untracked));
    all.retain(|file| !tree.omitted.covers(file));
    // Committing a new file does not change the list.
    all.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    let deleted = checkout.edited.iter().map(|name| root.join(name));
    for file in all.into_iter().chain(deleted.filter(|file| !files::present(file))) {
        part.add(file);
    }
    part
}
