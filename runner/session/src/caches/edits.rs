//! Notices that a source has changed during a run.
//!
//! A build tool goes by mtimes. What it built from the old text would look newer than the edit, and
//! pass for up to date in the next run.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::preflight::Inputs;
use files::{FileStamp, Walk, path};
use model::Read;
use model::plan::Plan;
use project::TOOLS;
use sandbox::Write;

/// Whether the run changed a file of the host that a build may have read.
pub fn by_the_suite(plan: &Plan, writes: &[Write]) -> bool {
    let is_output = |file: &Path| {
        let name = path::name(file);
        name.starts_with('.')
            || name.ends_with(".lock")
            || file
                .ancestors()
                .any(|part| TOOLS.is_named_cache(part) || TOOLS.is_build_folder(part))
    };
    writes.iter().filter(|write| write.is_watched).any(|Write { host, entry, .. }| {
        let is_changed = |own: fs::Metadata| match entry {
            Some((_, now)) => !now.is_dir() && now.modified().ok() != own.modified().ok(),
            None => true,
        };
        !is_output(host)
            && fs::symlink_metadata(host).is_ok_and(is_changed)
            && plan.mounts.show(host)
    })
}

/// Whether anyone has changed a file of the checkout, of an editable install or a shared file that
/// the suite read, since the run began.
pub fn on_the_host(inputs: &Inputs, reads: &[Read]) -> bool {
    let Inputs { invocation, suite, tree: work_tree, .. } = inputs;
    let root = invocation.root();
    // The tracked files are compared with what they were, which needs no clock.
    if !work_tree.watch.changed(|_| true).iter().all(|changed| changed.is_dir()) {
        return true;
    }
    let started = invocation.folder.started_on_disk();
    // A time in the future is from before the clock was set back.
    let now = SystemTime::now().max(started) + std::time::Duration::from_secs(60);
    let is_new = |file: &fs::Metadata| (started..now).contains(&FileStamp::of(file).changed());

    let out = invocation.out.as_ref().map(|out| &*out.path);
    let has_no_sources = |place: &Path| {
        // Someone who watches a run often sends its output to a file in the checkout.
        let is_log =
            ["log", "out", "err", "swp"].iter().any(|it| place.extension() == Some(it.as_ref()));
        is_log
            || place.ends_with(".git")
            || Some(place) == out
            || TOOLS.is_named_cache(place)
            || TOOLS.is_build_folder(place)
    };
    let has_new_file = |top: &PathBuf| match Walk::new(top).skipping(has_no_sources).list_files() {
        Ok(files) => files.iter().any(|file| is_new(&file.metadata)),
        Err(_) => true,
    };
    let was_read = reads.iter().filter_map(|read| fs::metadata(root.join(&read.path)).ok());
    was_read.into_iter().any(|metadata| is_new(&metadata))
        || has_new_file(&root.to_owned())
        || suite.outside_code(root).iter().any(has_new_file)
}
