//! Names the command that builds a Python project, for `init`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::editable::editable_sources;
use crate::layout::{self, Installation};
use crate::packages::{normalised, packages};
use tools::language::SetupSuggestion;

const BUILD_EXT: &str = "python setup.py build_ext --inplace";
/// A project names one of these backends only if it has something to compile.
const COMPILING: [&str; 4] = ["mesonpy", "maturin", "scikit_build_core", "py_build_cmake"];

/// A build finds these on `PATH`, or no longer needs them.
const OPTIONAL: [&str; 4] = ["wheel", "ninja", "cmake", "patchelf"];

/// What `pyproject.toml` says of the build. The names are normalised.
struct BuildSystem {
    name: Option<String>,
    backend: String,
    /// Without those that only some platforms need.
    requires: Vec<String>,
}

/// The name that a requirement starts with, in the form in which names are compared.
fn name_in(requirement: &str) -> String {
    let is_in_name = |letter: &char| letter.is_ascii_alphanumeric() || "-_.".contains(*letter);
    let name: String = requirement.trim().chars().take_while(is_in_name).collect();
    normalised(&name)
}

impl BuildSystem {
    /// A file that is missing or broken stands for setuptools, as a missing one does for pip.
    fn of(project: &Path) -> Self {
        let text = files::read_text(&project.join("pyproject.toml")).unwrap_or_default();
        let file = text.parse::<toml::Table>().unwrap_or_default();
        let value = |table: &str, key: &str| file.get(table)?.get(key);
        let requires = match value("build-system", "requires").and_then(toml::Value::as_array) {
            Some(list) => {
                let all = list.iter().filter_map(toml::Value::as_str);
                all.filter(|requirement| !requirement.contains(';')).map(name_in).collect()
            }
            None => vec!["setuptools".into()],
        };
        let backend = value("build-system", "build-backend").and_then(toml::Value::as_str);
        Self {
            name: value("project", "name").and_then(toml::Value::as_str).map(name_in),
            backend: backend.and_then(|it| it.split('.').next()).unwrap_or("setuptools").into(),
            requires,
        }
    }
}

pub fn suggest(
    python: Option<&Installation>,
    project: &Path,
    products: &[&Path],
) -> Option<SetupSuggestion> {
    let is_extension = |file: &&&Path| file.extension().is_some_and(|ending| ending == "so");
    let extensions = Vec::from_iter(products.iter().filter(is_extension).map(PathBuf::from));
    let suggest = |command: &str, needs_network| {
        let command = command.split(' ').map(String::from).collect();
        Some(SetupSuggestion { command, makes: extensions.clone(), needs_network, is_guess: false })
    };
    let has_uv_lock = project.join("uv.lock").is_file();
    let environment = python.filter(|python| python.is_environment);
    if has_uv_lock && environment.is_none() {
        return suggest("uv sync --locked", true);
    }
    let system = BuildSystem::of(project);
    let has_script = system.backend == "setuptools" && project.join("setup.py").is_file();
    let compiles = COMPILING.contains(&&*system.backend)
        || !extensions.is_empty() && (has_script || system.name.is_some());
    if !compiles {
        // The tests may do without an extension that nobody has built.
        let script = files::read_text(&project.join("setup.py")).unwrap_or_default();
        if has_script && script.contains("ext_modules") {
            return Some(SetupSuggestion { is_guess: true, ..suggest(BUILD_EXT, false)? });
        }
        return None;
    }

    let sites = Vec::from_iter(python.into_iter().flat_map(Installation::all_sites));
    let installed = sites.iter().flat_map(|site| packages(site).unwrap_or_default());
    let installed = BTreeSet::from_iter(installed.map(|it| name_in(&it.distribution().name)));
    let is_there = |name: &String| installed.contains(name) || OPTIONAL.contains(&name.as_str());
    let has_tools = system.requires.iter().all(is_there);
    if has_script && has_tools {
        return suggest(BUILD_EXT, false);
    }
    let is_from_uv = environment.is_some_and(|python| layout::was_made_by_uv(&python.prefix));
    if let Some(name) = &system.name
        && is_from_uv
        && has_uv_lock
        && !has_tools
    {
        // uv's cache has the tools with which it built the project before.
        return suggest(&format!("uv sync --locked --inexact --reinstall-package {name}"), false);
    }
    let mut sources = sites.iter().flat_map(|site| editable_sources(site));
    let is_copied = system.name.is_some_and(|name| installed.contains(&name))
        && !sources.any(|(source, _)| source.starts_with(project));
    let installer = if is_from_uv { "uv pip" } else { "python -m pip" };
    let isolation = if has_tools { " --no-build-isolation" } else { "" };
    let target = if is_copied && extensions.is_empty() { "." } else { "-e ." };
    suggest(&format!("{installer} install --no-deps{isolation} {target}"), !has_tools)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_build_system_gets_its_command() {
        let system = |backend: &str, requires: &str| {
            format!(
                "\u{feff}[project]\r\nname = 'My_Pkg'\r\n[build-system]\r\n\
                 build-backend = '{backend}'\r\nrequires = ['{requires}']\r\n"
            )
        };
        let meson = system("mesonpy", "Meson_Python >= 0.15");
        let (rust, cython) =
            (system("maturin", "maturin"), system("setuptools.build_meta", "cython"));
        let pip = "python -m pip install --no-deps";
        #[rustfmt::skip]
        let rows = [
            (&*meson, "", "meson_python", "", format!("{pip} --no-build-isolation -e .")),
            (&meson, "", "meson_python my_pkg", "", format!("{pip} --no-build-isolation .")),
            (&meson, "", "", "", format!("{pip} -e . (online)")),
            (&rust, "uv", "maturin", "a.so", "uv pip install --no-deps --no-build-isolation -e .".into()),
            (&rust, "uv uv.lock", "", "a.so", "uv sync --locked --inexact --reinstall-package my-pkg".into()),
            (&cython, "setup.py", "Cython", "a.so", "python setup.py build_ext --inplace".into()),
            (&cython, "setup.py", "Cython", "_version.py", String::new()),
            ("[broken", "setup.py", "setuptools", "a.so", "python setup.py build_ext --inplace".into()),
            ("", "", "setuptools", "a.so", String::new()),
            ("", "uv.lock bare", "", "", "uv sync --locked (online)".into()),
        ];
        for (pyproject, marks, installed, product, expected) in rows {
            let folder = tempfile::tempdir().expect("a folder");
            let (project, prefix) = (folder.path(), folder.path().join(".venv"));
            let marks = Vec::from_iter(marks.split_whitespace());
            fs::create_dir_all(prefix.join("site")).expect("a folder");
            fs::write(project.join("pyproject.toml"), pyproject).expect("a file");
            fs::write(prefix.join("pyvenv.cfg"), if marks.contains(&"uv") { "uv = 1" } else { "" })
                .expect("a file");
            for mark in &marks {
                fs::write(project.join(mark), "").expect("a file");
            }
            for name in installed.split_whitespace() {
                fs::create_dir(prefix.join(format!("site/{name}-1.dist-info"))).expect("a folder");
            }
            let python = Installation {
                is_environment: !marks.contains(&"bare"),
                sites: vec![prefix.join("site")],
                base_sites: Vec::new(),
                library: Vec::new(),
                reads_user_site: false,
                prefix,
            };
            let found = suggest(Some(&python), project, &[Path::new(product)]);
            let found = found.map_or(String::new(), |it| {
                it.command.join(" ") + if it.needs_network { " (online)" } else { "" }
            });
            assert_eq!(found, expected, "{pyproject} {marks:?} {installed}");
        }
    }
}
