//! Watches whether a command reads what can differ between two commits that show it the same files:
//! git's objects, and the omitted files or their entries in git's index.
//!
//! A watch that is set through the sandbox's own mounts sees only its processes, so nobody else's use of
//! git counts. Where nothing can be hidden, the host's own folders must be watched too, and there one
//! process cannot be told from another.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Inputs;
use files::watcher::{OpenWatcher, Places};
use files::{Walk, path, tree};
use model::policy::Success;
use model::ties::Tie;
use model::{TieCause, TiedCommand};
use tools::language::SandboxView;
use verdict::redact::Scope;

/// What the names of the watched places start with, so that an event says where it happened.
const IN_SANDBOX: &str = "/sandbox";
const ON_HOST: &str = "/host";

pub struct TieWatch<'a> {
    inputs: &'a Inputs<'a>,
    stores: BTreeSet<PathBuf>,
    /// git's index, where some of its entries are omitted.
    index: Option<PathBuf>,
    watcher: OpenWatcher,
    /// Why an open may go unnoticed.
    gap: Option<String>,
}

/// Some file systems take a watch, and then report nothing.
pub fn reports_open_of(file: &Path) -> bool {
    let watcher = OpenWatcher::start(vec![(PathBuf::new(), path::parent(file).to_owned())]);
    File::open(file).is_ok() && !watcher.finish().paths.is_empty()
}

/// Tries one file on each file system.
fn all_report_opens(places: &Places) -> bool {
    let mut samples = BTreeMap::new();
    for (_, folder) in places {
        let Ok(metadata) = fs::metadata(folder) else { continue };
        if !samples.contains_key(&metadata.dev()) {
            let mut files = tree::children_if_any(folder).into_iter();
            let sample = files.find(|file| !file.is_symlink() && file.is_file());
            samples.extend(sample.map(|file| (metadata.dev(), file)));
        }
    }
    samples.values().all(|file| reports_open_of(file))
}

impl<'a> TieWatch<'a> {
    /// Call this just before the command starts. None where the evidence cannot be complete anyway.
    pub fn start(inputs: &'a Inputs<'a>, view: &SandboxView) -> Option<Self> {
        let Inputs { invocation, tree, .. } = inputs;
        if invocation.policy.success != Success::Complete {
            return None;
        }
        let stores = tree.committed.object_stores();
        let mut gap = None;
        let mut folders_in = |top: &Path| {
            let found = Walk::new(top).only_folders().list().unwrap_or_else(|cause| {
                gap = Some(format!("cannot list {}: {cause}", invocation.context.name(top)));
                Vec::new()
            });
            Vec::from_iter(found.into_iter().map(|folder| folder.path))
        };
        let mut folders = BTreeSet::from_iter(stores.iter().flat_map(|store| folders_in(store)));
        let index =
            if tree.omitted.is_set { Some(invocation.context.checkout.index()) } else { None };
        folders.extend(index.as_deref().map(|index| path::parent(index).to_owned()));

        let place = |side: &str, host: &Path, at| (path::under(Path::new(side), host), at);
        let own = |host: &Path| path::under(&view.root, view.plan.to_sandbox(host).as_inside());
        let mut places = Vec::from_iter(folders.iter().map(|it| place(IN_SANDBOX, it, own(it))));
        if !view.plan.abilities.can_hide {
            for entry in &tree.omitted.entries {
                folders.insert(path::parent(entry).to_owned());
                if files::is_real_dir(entry) {
                    folders.extend(folders_in(entry));
                }
            }
            places.extend(folders.iter().map(|it| place(ON_HOST, it, it.clone())));
        }
        if !all_report_opens(&places) {
            gap = Some("inotify reports nothing on that file system".into());
        }
        Some(Self { inputs, stores, index, watcher: OpenWatcher::start(places), gap })
    }

    /// Call this as soon as the command has ended, and before sealrun itself runs git again.
    pub fn finish(self, by: TiedCommand) -> Vec<Tie> {
        let Self { inputs: Inputs { invocation, tree, .. }, stores, index, watcher, gap } = self;
        let events = watcher.finish();
        let mut found = BTreeMap::new();
        found.extend(events.gap().or(gap).map(|why| (TieCause::GitObjectsUnobserved, why)));
        for event in events.paths.iter().chain(&events.moved) {
            let is_on_host = event.starts_with(ON_HOST);
            let file = Path::new("/").join(PathBuf::from_iter(event.components().skip(2)));
            // The list of borrowed stores says nothing about any commit.
            let is_object = file.ancestors().any(|part| stores.contains(part))
                && !file.ends_with("info/alternates");
            let cause = if is_object {
                if is_on_host { TieCause::GitObjectsUnobserved } else { TieCause::GitObjects }
            } else if Some(&file) == index.as_ref() {
                if is_on_host { TieCause::OmittedFilesUnobserved } else { TieCause::GitIndex }
            } else if tree.omitted.covers(&file) {
                TieCause::OmittedFilesUnobserved
            } else {
                continue;
            };
            found.entry(cause).or_insert_with(|| {
                let name = invocation.context.name(&file);
                if is_on_host {
                    format!("this sandbox cannot hide the real {name}, and some process opened it")
                } else {
                    name
                }
            });
        }
        found.into_iter().map(|(cause, detail)| tie(self.inputs, cause, by, detail)).collect()
    }
}

fn tie(inputs: &Inputs, cause: TieCause, by: TiedCommand, mut detail: String) -> Tie {
    inputs.invocation.redactor.text(&mut detail, Scope::Patterns);
    Tie { cause, by, detail }
}

/// The tie that comes of holding a product or an installed copy against an omitted source.
pub fn of_comparisons(inputs: &Inputs) -> Option<Tie> {
    let name = inputs.invocation.context.name(inputs.tree.omitted.compared.get()?);
    Some(tie(inputs, TieCause::OmittedFile, TiedCommand::Suite, name))
}
