//! Says where the files in Python's installations came from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::installations::Pythons;
use crate::layout::Installation;
use crate::{integrity, patched};
use files::path;
use model::facts::Unknown;
use model::plan::{MountKind, Plan};
use model::{Loaded, SandboxPath};
use tools::language::ProjectView;
use tools::packages::{Packages, Used};

impl Packages for Pythons {
    fn patched_files(&self) -> Vec<PathBuf> {
        let sites: BTreeSet<_> = self.on_host.iter().flat_map(Installation::all_sites).collect();
        sites.into_iter().flat_map(|site| patched::find(site)).collect()
    }

    fn check_packages(
        &self,
        project: &ProjectView,
        used: &Used,
        loaded: &mut Loaded,
        unknown: &mut Vec<Unknown>,
    ) {
        let Used { sandbox, results, mapped, opened } = used;
        let name =
            |inside: &SandboxPath| path::name_from(project.checkout, &sandbox.plan.to_host(inside));
        let imported = results.imported.iter().chain(opened).map(|file| (file.clone(), None));
        let files = imported.chain(mapped.iter().cloned()).collect();
        if let Err(error) =
            integrity::check(&sandbox.root, files, &project.settings.allow_modified, loaded)
        {
            let cure = Some("make it readable, or reinstall its package".into());
            unknown.push(Unknown {
                reason: format!("cannot record whether the packages are as installed: {error}"),
                cure,
            });
        }
        let unread = mapped
            .iter()
            .filter(|(file, sha256)| sha256.is_none() && is_installed(sandbox.plan, file));
        loaded.unhashed = unread.map(|(file, _)| name(file)).collect();
        for file in &mut loaded.modified {
            file.path = name(&SandboxPath::new(&file.path));
        }
    }
}

/// Whether `file` lies in a site folder. An environment that a test made in a private folder, such as
/// `/tmp`, is the test's own business.
fn is_installed(plan: &Plan, file: &SandboxPath) -> bool {
    let on_host = plan.to_host(file);
    // Where nothing can be hidden, the private home is a copy, and the real one can be reached too.
    let is_in_real_home =
        !plan.abilities.can_hide && on_host == file.as_inside() && on_host.starts_with(&plan.home);
    let covering = plan.mounts.covering(&on_host);
    let is_private = covering.is_some_and(|mount| matches!(mount.kind, MountKind::Private(_)));
    integrity::site_around(file.as_inside()).is_some() && (!is_private || is_in_real_home)
}
