//! The environments that `setup.command` made. The host does not have them, so they are read in the
//! layer that holds them, and named by the paths that they have in the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::discovery::USUAL_NAMES;
use crate::installations::Pythons;
use crate::layout::Installation;
use files::path;
use model::plan::{self, Variables};
use model::setup::BuiltFiles;
use tools::toolchains::Surroundings;

impl Pythons {
    pub fn add_built_environments(
        &mut self,
        around: &Surroundings,
        built: Arc<BuiltFiles>,
        env: &mut Variables,
    ) {
        let venvs = built.files.iter().filter(|file| file.ends_with("pyvenv.cfg"));
        let of_conda = built.folders.iter().filter(|folder| folder.ends_with("conda-meta"));
        let prefixes: BTreeSet<_> = venvs.chain(of_conda).map(|mark| path::parent(mark)).collect();
        let in_checkout = prefixes.into_iter().filter(|prefix| prefix.starts_with(around.checkout));
        let mut new = Vec::new();
        for python in in_checkout.filter_map(|prefix| read(&built, prefix)) {
            match self.on_host.iter_mut().find(|known| known.prefix == python.prefix) {
                Some(known) => *known = python,
                None => new.push(python),
            }
        }

        let mut usual = path::upward(around.cwd, around.checkout)
            .flat_map(|folder| USUAL_NAMES.map(|name| folder.join(name)));
        let mut active = usual.find_map(|prefix| new.iter().position(|it| it.prefix == prefix));
        if new.len() == 1 && !self.on_host.iter().any(|python| python.is_environment) {
            active = Some(0);
        }
        if let Some(python) = active.map(|position| new.remove(position)) {
            plan::prepend(env, "PATH", &python.prefix.join("bin"));
            if built.files.contains(&python.prefix.join("pyvenv.cfg")) {
                env.insert("VIRTUAL_ENV".into(), python.prefix.clone().into());
            }
            self.on_host.insert(0, python);
        }
        let program = around.command.first().map(|program| around.cwd.join(program));
        for python in new {
            let is_named = program.as_ref().is_some_and(|it| it.starts_with(&python.prefix));
            self.on_host.insert(if is_named { 0 } else { self.on_host.len() }, python);
        }
        self.built = Some(built);
    }

    /// Where the layer has the file or folder that the suite finds at `host`, if it has one.
    pub fn in_layer(&self, host: &Path) -> Option<PathBuf> {
        self.built.as_ref()?.place_of(host)
    }

    /// Each interpreter of `python`, after its version as bytecode files have it.
    pub fn interpreters_of(&self, python: &Installation) -> Vec<(String, PathBuf)> {
        let program = python.prefix.join("bin/python");
        if self.in_layer(&program).is_none() {
            return python.interpreters().collect();
        }
        // The interpreter that it links to may be in the layer too, or in an image.
        let version = |site: &PathBuf| {
            path::name(path::parent(site)).chars().filter(char::is_ascii_digit).collect()
        };
        python.sites.iter().map(|site| (version(site), program.clone())).collect()
    }
}

/// None if the command only changed an environment of the host's.
fn read(built: &BuiltFiles, prefix: &Path) -> Option<Installation> {
    let mut python = Installation::of(&built.place_of(&prefix.join("bin/python"))?)?;
    let tree = path::resolve(&built.tree).real;
    let folders = python.sites.iter_mut().chain(&mut python.base_sites).chain(&mut python.library);
    for folder in folders.chain([&mut python.prefix]) {
        if let Ok(below) = folder.strip_prefix(&tree) {
            *folder = Path::new("/").join(below);
        }
    }
    if python.prefix == prefix { Some(python) } else { None }
}
