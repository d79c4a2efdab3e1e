//! Plans an open sandbox: a sealed one with some more of the caller's files and variables.
//!
//! What it shows must not leak, so it has no network and none of the host's sockets, whatever the
//! profile allows.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use files::path;
use model::explanation::{Grant, Grants};
use model::plan::{Access, Mount, MountKind, SharedPath, Variables};
use sandbox::image::View;
use tools::toolchains;

/// The content of a made-up credential, and the value of a made-up secret.
const STAND_IN: &str = "made-up-by-sealrun";

impl Inputs<'_> {
    pub(super) fn grant_variables(&self, grants: &Grants, env: &mut Variables) {
        for grant in grants {
            match grant {
                Grant::Variable(name) => {
                    let value = self.invocation.caller.get(OsStr::new(name));
                    env.extend(value.map(|value| (name.into(), value.clone())));
                }
                Grant::StandInVariable(name) => env.extend([(name.into(), STAND_IN.into())]),
                _ => {}
            }
        }
    }

    /// The files of the checkout that stay hidden with these `grants`.
    pub(super) fn hidden_despite(&self, grants: Option<&Grants>) -> BTreeSet<PathBuf> {
        let mut hidden = self.tree.hidden.clone();
        for grant in grants.into_iter().flatten() {
            if let Grant::Ignored(file) = grant {
                hidden.remove(file);
            }
        }
        hidden.extend(self.tree.omitted.hidden.iter().cloned());
        hidden
    }

    /// Shows what the suite needs of the host, with the paths among the `grants`.
    pub(super) fn open_view(&self, grants: &Grants, view: &mut View) {
        let is_no_socket = |share: &&SharedPath| !is_socket(&share.path);
        view.share(self.suite.shared_paths.iter().filter(is_no_socket).cloned());
        let mut shared = Vec::new();
        for grant in grants {
            let (place, kind) = match grant {
                Grant::Path(place) => {
                    view.share([SharedPath { path: place.clone(), access: Access::CopyOnWrite }]);
                    shared.push(path::resolve(place).real);
                    continue;
                }
                Grant::EmptyFolder(place) => (place, MountKind::Private(0o755)),
                Grant::StandInFile(place) => (place, MountKind::File(STAND_IN.into())),
                _ => continue,
            };
            let real = view.follow(place);
            view.add([Mount::new(real, kind)]);
        }
        let home = &self.suite.identity.home;
        view.conceal(toolchains::credentials(&self.invocation.caller, home, &shared));
    }

    /// Whether the profile gives the suite a way out, which an open sandbox would not have.
    pub(crate) fn has_connections(&self) -> bool {
        let settings = &self.invocation.settings;
        settings.is_online() || !settings.openings.ports.is_empty() || self.shares_a_socket()
    }

    pub(crate) fn shares_a_socket(&self) -> bool {
        self.suite.shared.iter().any(|shared| is_socket(shared))
    }
}

fn is_socket(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}
