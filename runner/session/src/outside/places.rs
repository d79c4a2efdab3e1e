//! Says of a path on the host whether the sealed sandbox lacks it, and whether it may be granted.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use crate::request::is_env_file;
use files::{Walk, path};
use model::plan::{MountKind, Mounts};
use tools::model_caches::is_in_model_format;
use tools::{hub, toolchains};

/// How many files are looked at in all, in the search for credentials.
const MOST_FILES: usize = 2_000_000;
/// The folders in which many programs keep their files. Only things inside them are granted.
const COMMON: [&str; 7] = ["/var", "/var/lib", "/var/cache", "/run", "/dev", "/mnt", "/media"];
const COMMON_IN_HOME: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];

/// Why a path is not granted unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    Credential,
    SocketOrDevice,
    /// It is a home folder, or another that holds all kinds of things.
    TooWide,
    HoldsCredential,
    TooLarge,
}

impl Objection {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Credential => "it may hold a credential",
            Self::SocketOrDevice => "it is a socket or a device of the host",
            Self::TooWide => "it holds much more than the suite can need",
            Self::HoldsCredential => "a file in it may hold a credential, or is a socket",
            Self::TooLarge => "it has too many files to be searched for credentials",
        }
    }
}

pub struct HostPlaces<'a> {
    inputs: &'a Inputs<'a>,
    /// Those of the sealed sandbox.
    mounts: Mounts,
    home: PathBuf,
    /// The real paths of the known credentials.
    credentials: Vec<PathBuf>,
    searched: RefCell<HashMap<PathBuf, Option<Objection>>>,
    files_left: Cell<usize>,
}

impl<'a> HostPlaces<'a> {
    pub fn new(inputs: &'a Inputs<'a>, mounts: Mounts) -> Self {
        let (caller, suite) = (&inputs.invocation.caller, &inputs.suite);
        let home = path::resolve(&suite.identity.home).real;
        let mut credentials = toolchains::credentials(caller, &home, &suite.shared);
        credentials.extend(toolchains::moved_credentials(caller));
        credentials = credentials.iter().map(|file| path::resolve(file).real).collect();
        // A variable may name the project or the home folder as the place of its tool's settings.
        let root = inputs.invocation.root();
        credentials.retain(|place| !home.starts_with(place) && !root.starts_with(place));
        let (searched, files_left) = (RefCell::default(), Cell::new(MOST_FILES));
        Self { inputs, mounts, home, credentials, searched, files_left }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// What `host.share` must name for the suite to find the host's `sought`, with the links on the
    /// way to it. None if it finds that already, if nothing is there, and for sealrun's own files.
    pub fn lacking(&self, sought: &Path) -> Option<PathBuf> {
        let invocation = self.inputs.invocation;
        let path::Resolved { real, links } = path::resolve(sought);
        let own =
            invocation.context.locations.all().into_iter().chain([Path::new(model::plan::OWN)]);
        let own = own.chain(invocation.out.as_ref().map(|out| out.path.as_path()));
        let mut off_limits = own.chain(["/proc", "/sys", "/dev/pts"].map(Path::new));
        if !real.exists() || off_limits.any(|folder| real.starts_with(folder)) {
            return None;
        }
        let is_there = |place: &Path| {
            // The ignored files are granted by themselves.
            place.starts_with(invocation.root())
                || self.mounts.show(place)
                || self.is_of_image(place)
                || self.mounts.at_or_below(place).any(|mount| {
                    mount.target == place
                        && matches!(mount.kind, MountKind::Symlink(_) | MountKind::File(_))
                })
        };
        match links.iter().find(|(link, _)| !is_there(link)) {
            Some((link, _)) => {
                let rest = real.strip_prefix(path::resolve(link).real).unwrap_or(Path::new(""));
                Some(path::join(link, rest))
            }
            None if is_there(&real) => None,
            None => Some(real),
        }
    }

    /// An image takes the place of the host's system folders on purpose.
    fn is_of_image(&self, place: &Path) -> bool {
        self.mounts.covering(place).is_some_and(
            |mount| matches!(&mount.kind, MountKind::ReadOnly(source) if *source != mount.target),
        )
    }

    /// Whether the sealed sandbox has a folder at the real path of `folder`, with whatever in it.
    pub fn has_folder(&self, folder: &Path) -> bool {
        let real = path::resolve(folder).real;
        self.mounts.show(&real) || self.mounts.at_or_below(&real).next().is_some()
    }

    /// Whether the caller may write in `folder`, and the suite sees it read-only.
    pub fn is_only_readable_inside(&self, folder: &Path) -> bool {
        let mount = self.mounts.covering(folder);
        mount.is_some_and(|mount| matches!(mount.kind, MountKind::ReadOnly(_)))
            && !self.is_of_image(folder)
            && !folder.starts_with("/sys")
            && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
    }

    /// Whether the file or folder is a credential, or lies in a folder of them.
    pub fn is_credential(&self, place: &Path) -> bool {
        let real = path::resolve(place).real;
        self.credentials.iter().any(|known| real.starts_with(known))
            || real.metadata().is_ok_and(|metadata| is_private_file(&real, &metadata))
    }

    pub fn objection(&self, place: &Path) -> Option<Objection> {
        let real = path::resolve(place).real;
        if self.is_credential(place) {
            Some(Objection::Credential)
        } else if real.is_dir() {
            let mut searched = self.searched.borrow_mut();
            *searched.entry(real).or_insert_with_key(|folder| self.search(folder))
        } else if real.exists() && !real.is_file() {
            Some(Objection::SocketOrDevice)
        } else {
            None
        }
    }

    fn is_common(&self, folder: &Path) -> bool {
        let around =
            [&self.home, self.inputs.invocation.root(), "/tmp".as_ref(), "/var/tmp".as_ref()];
        let is_folder = |common: PathBuf| path::resolve(&common).real == folder;
        around.iter().any(|inner| inner.starts_with(folder))
            || folder.parent() == Some(Path::new("/home"))
            || folder.starts_with("/dev")
            || COMMON.iter().any(|common| is_folder(common.into()))
            || COMMON_IN_HOME.iter().any(|name| is_folder(self.home.join(name)))
    }

    fn search(&self, folder: &Path) -> Option<Objection> {
        if self.is_common(folder) {
            return Some(Objection::TooWide);
        }
        // These stay hidden when the folder is shared.
        let invocation = self.inputs.invocation;
        let mut concealed = Vec::from(invocation.context.locations.all().map(PathBuf::from));
        if !folder.starts_with(invocation.root()) {
            concealed.extend(toolchains::credentials(
                &invocation.caller,
                &self.home,
                &[folder.into()],
            ));
        }
        let walk = Walk::new(folder).skipping(|place| concealed.iter().any(|it| it == place));
        let Ok(found) = walk.at_most(self.files_left.get()).list() else {
            return Some(Objection::TooLarge);
        };
        if found.len() >= self.files_left.get() || found.iter().any(|it| it.is_too_deep()) {
            // A tenth is left for the smaller folders inside it.
            self.files_left.set(self.files_left.get() / 10);
            return Some(Objection::TooLarge);
        }
        let is_sensitive = |entry: &files::Found| {
            is_private_file(&entry.path, &entry.metadata)
                || entry.metadata.file_type().is_socket()
                || self.credentials.contains(&entry.path)
        };
        if found.iter().any(is_sensitive) { Some(Objection::HoldsCredential) } else { None }
    }
}

/// Whether only its owner may read the file, or its name says that it sets variables.
fn is_private_file(file: &Path, metadata: &Metadata) -> bool {
    let has_content = metadata.is_file() && metadata.len() > 0;
    // A library that saves through a temporary file leaves such a mode without meaning to.
    let is_of_model = is_in_model_format(file) || hub::is_in_cache(file);
    has_content && !is_of_model && (metadata.mode() & 0o044 == 0 || is_env_file(file))
}
