//! Finds an environment as a run had it, which a wrapper or a build step may have made in the sandbox.

use std::collections::BTreeSet;
use std::path::Path;

use crate::installations::Pythons;
use crate::layout::{self, Installation};
use files::{path, tree};
use model::SandboxPath;
use tools::language::SandboxView;

impl Pythons {
    /// The installations of the interpreters with which the runner was started.
    pub fn all_as_run(
        &self,
        sandbox: &SandboxView,
        executables: &[SandboxPath],
    ) -> Vec<Installation> {
        let programs: BTreeSet<_> = executables.iter().map(|it| sandbox.plan.to_host(it)).collect();
        let mut found = Vec::from_iter(programs.iter().filter_map(|it| self.as_run(sandbox, it)));
        found.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        found.dedup_by(|a, b| a.prefix == b.prefix);
        found
    }

    /// For a runner that does not say which interpreter it had. The project's own environment is the
    /// likeliest where only the sandbox has one.
    pub fn likeliest_as_run(&self, sandbox: &SandboxView) -> Option<Installation> {
        if let Some(own) = &self.locks.own_environment
            && layout::is_venv(&sandbox.resolve(own))
            && (!layout::is_venv(own) || self.likeliest().is_some_and(|it| it.prefix == *own))
        {
            return self.as_run(sandbox, &own.join("bin/python"));
        }
        self.likeliest().cloned()
    }

    /// The installation that the interpreter at the host's path `python` started in the sandbox.
    fn as_run(&self, sandbox: &SandboxView, python: &Path) -> Option<Installation> {
        let is_its = |built: &&Installation| path::parent(path::parent(python)) == built.prefix;
        if sandbox.plan.was_built(python)
            && let Some(built) = self.on_host.iter().find(is_its)
        {
            return Some(built.clone());
        }
        let known = self.installation_of(python);
        let prefix = path::resolve(path::parent(path::parent(python))).real;
        let readable = sandbox.resolve(&prefix);
        let is_as_known = known.as_ref().is_some_and(|known| {
            let is_there = |site: &Path| sandbox.resolve(&self.mounted_at(site)).is_dir();
            known.is_environment
                && !known.sites.is_empty()
                && known.sites.iter().all(|it| is_there(it))
        });
        if is_as_known || !layout::is_venv(&readable) {
            return known;
        }
        let libraries = tree::children_if_any(&readable.join("lib"));
        let sites = libraries
            .iter()
            .map(|it| prefix.join("lib").join(path::name(it)).join("site-packages"));
        let config = std::fs::read_to_string(readable.join("pyvenv.cfg")).unwrap_or_default();
        let sees_base = config.replace(' ', "").to_lowercase().contains("site-packages=true");
        let real = path::resolve_under(&sandbox.root, sandbox.inside(python).as_inside()).real;
        let base = if sees_base { self.installation_of(&real) } else { None };
        Some(Installation {
            is_environment: true,
            sites: sites.filter(|site| sandbox.resolve(site).is_dir()).collect(),
            base_sites: base.map(|base| base.sites).unwrap_or_default(),
            library: Vec::new(),
            reads_user_site: sees_base,
            prefix,
        })
    }
}
