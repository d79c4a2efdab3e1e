//! Which checkout a folder of runs belongs to, also after that checkout has been moved.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::locks;
use super::runs::Runs;
use files::path;

/// The host that last ran the checkout, and its path.
const ORIGIN: &str = "checkout";
/// What [`identity`] gave, a line each.
const IDENTITY: &str = "marks";
/// The paths that the checkout had before, each followed by a NUL.
const FORMER: &str = "moved-from";

/// What stays the same when `checkout` is moved, and differs between two clones. sealrun writes
/// nothing into a checkout, so these are things that it has anyway.
fn identity(checkout: &Path) -> Vec<String> {
    // This one lasts through a move within one file system.
    let folder = fs::metadata(checkout).ok();
    let folder = folder.and_then(|root| Some(format!("{} {:?}", root.ino(), root.created().ok()?)));
    // git writes this file once, and `mv` keeps its time across file systems too.
    let cloned = fs::metadata(checkout.join(".git/description")).and_then(|file| file.modified());
    folder.into_iter().chain(cloned.ok().map(|time| format!("{time:?}"))).collect()
}

impl Runs {
    /// Notes whose runs these are.
    pub(super) fn note_origin(&self) {
        let origin = [&files::host_id(), self.checkout.as_os_str().as_encoded_bytes()].join(&0);
        let identity = identity(&self.checkout).join("\n").into_bytes();
        for (name, content) in [(ORIGIN, origin), (IDENTITY, identity)] {
            let file = self.folder.join(name);
            if fs::read(&file).ok().as_ref() != Some(&content) {
                // If a full disk refuses this note, the runs are only kept for longer.
                let _ = files::write_atomically(&file, &content);
            }
        }
    }

    /// The runs in `folder`, if it says whose they are.
    pub(super) fn at(folder: PathBuf) -> Option<Self> {
        let origin = fs::read(folder.join(ORIGIN)).ok()?;
        let checkout = path::from_bytes(origin.split(|byte| *byte == 0).nth(1)?);
        Some(Self { folder, checkout })
    }

    /// False where another host ran the checkout last. Its path may mean something else here.
    pub(super) fn is_of_this_host(&self) -> bool {
        let origin = fs::read(self.folder.join(ORIGIN)).unwrap_or_default();
        origin.split(|byte| *byte == 0).next() == Some(&files::host_id())
    }

    pub fn former_roots(&self) -> Vec<PathBuf> {
        let list = fs::read(self.folder.join(FORMER)).unwrap_or_default();
        let roots = list.split(|byte| *byte == 0).filter(|root| !root.is_empty());
        roots.map(path::from_bytes).collect()
    }

    /// Takes over the runs that the checkout made under another path. If that fails, they stay
    /// where they are.
    pub(super) fn follow_move(&self) {
        let own = identity(&self.checkout);
        for old in self.others() {
            let noted = fs::read_to_string(old.folder.join(IDENTITY)).unwrap_or_default();
            if !noted.lines().any(|line| own.iter().any(|own| own == line)) {
                continue;
            }
            // Where the old place still has that checkout, this one is a copy of it.
            let root = &old.checkout;
            let has_left = root.is_symlink() || identity(root).iter().all(|it| !own.contains(it));
            if !has_left || !old.is_of_this_host() {
                continue;
            }
            let Ok(_lock) = locks::lock_folder(&old.folder) else { continue };
            let is_idle = old
                .run_folders()
                .is_ok_and(|runs| runs.iter().all(|run| locks::try_lock_run(run).is_ok()));
            let mut former = fs::read(old.folder.join(FORMER)).unwrap_or_default();
            former.extend([root.as_os_str().as_encoded_bytes(), &[0]].concat());
            if is_idle
                && files::write_atomically(&old.folder.join(FORMER), &former).is_ok()
                && fs::rename(&old.folder, &self.folder).is_ok()
            {
                return self.note_origin();
            }
        }
    }
}
