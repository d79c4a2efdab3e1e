//! What can be said of Python and pytest without knowing a suite's installations.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::installations::Pythons;
use crate::layout::Installation;
use crate::porting;
use crate::pytest::{events, plugin};
use crate::{PythonSupport, discovery, layout, pytest};
use files::{path, tree};
use model::plan::{SharedPath, Variables};
use model::{RunnerWording, TestFailure};
use tools::language::{Installations, Language};
use tools::runners::comparing::{EditedText, PortedTests};
use tools::runners::{Results, RunnerOptions, Suggestion};
use tools::toolchains::Surroundings;

impl Language for PythonSupport {
    fn on_host(
        &self,
        around: &Surroundings,
        env: &Variables,
        shared_paths: &mut BTreeSet<SharedPath>,
    ) -> Box<dyn Installations> {
        let on_host = discovery::installations(around, env, shared_paths);
        tracing::debug!(pythons = ?Vec::from_iter(on_host.iter().map(|it| &it.prefix)), "found Python");
        Box::new(Pythons { on_host, home: around.home.to_owned(), ..Pythons::default() })
    }

    fn in_image(
        &self,
        around: &Surroundings,
        env: &Variables,
        root: &Path,
    ) -> Box<dyn Installations> {
        let folders = env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        let mut programs =
            folders.flat_map(|folder| [folder.join("python"), folder.join("python3")]);
        Box::new(Pythons {
            in_image: programs.find_map(|python| Installation::in_image(root, &python)),
            image_root: Some(root.to_owned()),
            home: around.home.to_owned(),
            ..Pythons::default()
        })
    }

    fn environments_in(&self, folder: &Path) -> Vec<PathBuf> {
        layout::environments_in(folder)
    }

    /// With such a module, a folder that only poses as an environment would be a package.
    fn loose_modules(&self, environment: &Path) -> Vec<PathBuf> {
        let mut files = tree::children_if_any(environment);
        files.retain(|file| {
            file.extension().is_some_and(|ending| ending == "py" || ending == "pyc")
                && !environment.ends_with("bin")
        });
        files
    }

    fn is_in_package(&self, file: &Path, root: &Path) -> bool {
        layout::package_around(file, root).is_some()
    }

    fn build_product<'a>(&self, file: &'a Path, root: &'a Path) -> Option<(&'a Path, String)> {
        let (folder, name) = (path::parent(file), path::name(file));
        let package = layout::package_around(file, root);
        // A module that was written by hand, such as local settings, is what `verify` is there to hide.
        let is_generated = || {
            let header = String::from_utf8_lossy(&files::head(file, 300)).to_lowercase();
            let mut comments = header.lines().filter(|line| line.starts_with(['#', '"']));
            ["version.py", "__version__.py"].contains(&name)
                || ["_version.py", "_pb2.py", "_pb2_grpc.py"].iter().any(|end| name.ends_with(end))
                || package.is_some() && comments.any(|line| line.contains("generated"))
        };
        match file.extension()?.to_str()? {
            "so" => Some((folder, "*.so".into())),
            "mo" => Some((package?, "**/*.mo".into())),
            "egg-info" => Some((folder, globset::escape(name))),
            "py" if !pytest::is_test_file(name) && is_generated() => {
                Some((folder, globset::escape(name)))
            }
            _ => None,
        }
    }

    fn wording(&self) -> &'static RunnerWording {
        pytest::WORDING
    }

    fn usual_suggestion(&self) -> Suggestion {
        pytest::USUAL
    }

    fn pass_options(
        &self,
        folder: &Path,
        options: &RunnerOptions,
        roots: &[&Path],
    ) -> io::Result<()> {
        plugin::pass_options(folder, options, roots)
    }

    fn results(&self, folder: &Path) -> Option<Results> {
        events::read(folder)
    }

    fn failure(&self, message: &str) -> TestFailure {
        pytest::failure(message)
    }

    fn port_tests(
        &self,
        tests: &[EditedText],
        code: &[EditedText],
        failures: &[String],
    ) -> PortedTests {
        porting::port(tests, code, failures)
    }
}
