//! What version and package managers keep away from their programs.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Search;
use crate::model::plan::{Access, Variables};
use crate::toolchains::python;
use crate::util::digest;
use crate::util::files::{path, tree};

/// A folder that a program needs.
struct Folder {
    program: &'static str,
    /// The variable that moves it.
    variable: &'static str,
    /// Where it is otherwise; the first part is a key of [`Search::base`].
    default: &'static str,
    access: Access,
}

const fn folder(
    program: &'static str,
    variable: &'static str,
    default: &'static str,
    access: Access,
) -> Folder {
    Folder { program, variable, default, access }
}

const FOLDERS: [Folder; 13] = [
    folder("cargo", "CARGO_HOME", "home/.cargo", Access::CopyOnWrite),
    folder("cargo", "RUSTUP_HOME", "home/.rustup", Access::CopyOnWrite),
    folder("uv", "UV_CACHE_DIR", "cache/uv", Access::CopyOnWrite),
    folder("uv", "UV_PYTHON_INSTALL_DIR", "data/uv/python", Access::CopyOnWrite),
    folder("uv", "", "config/uv/uv.toml", Access::ReadOnly),
    folder("poetry", "", "config/pypoetry/config.toml", Access::ReadOnly),
    folder("conda", "", "home/.conda/envs", Access::ReadOnly),
    folder("corepack", "COREPACK_HOME", "cache/node/corepack", Access::CopyOnWrite),
    folder("volta", "VOLTA_HOME", "home/.volta", Access::CopyOnWrite),
    folder("mise", "", "config/mise/config.toml", Access::ReadOnly),
    folder("asdf", "", "home/.tool-versions", Access::ReadOnly),
    folder("go", "GOMODCACHE", "home/go/pkg/mod", Access::CopyOnWrite),
    folder("mvn", "", "home/.m2/repository", Access::CopyOnWrite),
];

/// Variables that choose among installed toolchains.
const CHOICES: [&str; 11] = [
    "PYENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "JAVA_HOME",
    "GOROOT",
    "UV_PROJECT_ENVIRONMENT",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDAToolkit_ROOT",
];

/// The credential files that may lie in a shown folder. `shared` are the folders of `host.share`.
pub fn credentials(caller: &Variables, home: &Path, shared: &[PathBuf]) -> Vec<PathBuf> {
    let moved = |name: &str| caller.get(OsStr::new(name)).map(PathBuf::from);
    let mut folders =
        vec![home.join(".cargo"), home.join(".cache/huggingface"), home.join(".huggingface")];
    folders.extend(["CARGO_HOME", "HF_HOME"].into_iter().filter_map(moved));
    folders.extend(shared.iter().flat_map(|folder| [folder.clone(), folder.join("huggingface")]));
    let names = ["token", "stored_tokens", "credentials", "credentials.toml"];
    let mut files: Vec<_> = folders
        .iter()
        .flat_map(|folder| names.map(|name| folder.join(name)))
        .filter(|file| file.is_file())
        .collect();
    files.extend(moved("HF_TOKEN_PATH"));
    files.extend(
        [".netrc", ".pypirc", ".npmrc", ".git-credentials", ".ssh", ".aws"]
            .map(|name| home.join(name)),
    );
    // A credential that is a link must not stay readable under its other name.
    let targets: Vec<_> = files
        .iter()
        .filter(|file| file.is_symlink())
        .map(|file| path::resolve(file).real)
        .collect();
    [files, targets].concat()
}

impl Search<'_> {
    /// Expands the first part of `relative`, and passes on the XDG variable that moved it.
    fn base(&self, relative: &str) -> (PathBuf, Option<&'static str>) {
        let (key, rest) = relative.split_once('/').unwrap_or((relative, ""));
        let (variable, default) = match key {
            "cache" => ("XDG_CACHE_HOME", ".cache"),
            "data" => ("XDG_DATA_HOME", ".local/share"),
            "config" => ("XDG_CONFIG_HOME", ".config"),
            _ => ("", ""),
        };
        match self.variable(variable) {
            Some(moved) => (moved.join(rest), Some(variable)),
            None => (self.around.home.join(default).join(rest), None),
        }
    }

    pub(super) fn managers(&mut self) {
        for Folder { program, variable, default, access } in FOLDERS {
            let (usual, xdg) = self.base(default);
            let location = self.variable(variable).unwrap_or(usual);
            if !location.exists() || self.which(OsStr::new(program)).is_none() {
                continue;
            }
            if !variable.is_empty() && (xdg.is_some() || self.variable(variable).is_some()) {
                self.found.variables.insert(variable.into(), (&location).into());
            }
            self.share(location, access);
        }
        for (name, value) in CHOICES
            .into_iter()
            .filter_map(|name| Some((name, self.variable(name)?)))
            .collect::<Vec<_>>()
        {
            if value.is_absolute() {
                self.share(value.clone(), Access::ReadOnly);
            }
            self.found.variables.insert(name.into(), value.into());
        }
        if !self.around.network {
            self.offline();
        }
        // The folders above the checkout are hidden, and their choice of Python must not be lost.
        if let Some((file, versions)) =
            self.python_version_file().filter(|_| self.which(OsStr::new("pyenv")).is_some())
            && !file.starts_with(self.around.checkout)
        {
            self.found
                .variables
                .entry("PYENV_VERSION".into())
                .or_insert_with(|| versions.join(":").into());
        }
    }

    /// Keeps package managers from asking a registry for news, which would fail.
    fn offline(&mut self) {
        let starts = |name: &str| {
            self.around
                .command
                .iter()
                .any(|word| path::text(word).split([' ', '/']).any(|part| part == name))
        };
        let has_lock = path::upward(self.around.cwd, self.around.checkout)
            .any(|folder| folder.join("uv.lock").exists());
        let (uv, npm) = (has_lock || starts("uv"), starts("npm") || starts("npx"));
        self.found.variables.extend(uv.then(|| ("UV_OFFLINE".into(), "1".into())));
        self.found
            .variables
            .extend(npm.then(|| ("npm_config_update_notifier".into(), "false".into())));
    }

    fn python_version_file(&self) -> Option<(PathBuf, Vec<String>)> {
        let mut files = self.around.cwd.ancestors().map(|folder| folder.join(".python-version"));
        files.find_map(|file| Some((file.clone(), versions_in(&file)?)))
    }

    /// The program that a pyenv shim would start.
    pub(super) fn behind_shim(&self, shim: &Path) -> Option<PathBuf> {
        let root = Some(path::parent(shim))
            .filter(|folder| folder.ends_with("shims"))
            .map(path::parent)?;
        let chosen = self
            .variable("PYENV_VERSION")
            .map(|list| path::text(list).split(':').map(str::to_owned).collect());
        let chosen = chosen
            .or_else(|| Some(self.python_version_file()?.1))
            .or_else(|| versions_in(&root.join("version")));
        let installed = tree::children_if_any(&root.join("versions"));
        let in_version = chosen.unwrap_or_default().into_iter().find_map(|version| {
            // "3.12" stands for the latest 3.12.x.
            let patch = |folder: &&PathBuf| {
                path::name(folder).strip_prefix(&format!("{version}."))?.parse::<u32>().ok()
            };
            let latest =
                installed.iter().filter(|folder| patch(folder).is_some()).max_by_key(patch);
            let folder =
                installed.iter().find(|folder| path::name(folder) == version).or(latest)?;
            Some(folder.join("bin").join(shim.file_name()?)).filter(|program| program.exists())
        });
        let others = self.path.iter().filter(|folder| !folder.ends_with("shims"));
        in_version.or_else(|| {
            others.map(|folder| folder.join(path::name(shim))).find(|program| program.is_file())
        })
    }

    /// The environment that Poetry or Pipenv keeps for this project outside it.
    pub(super) fn managed_venv(&self) -> Option<PathBuf> {
        let project = path::upward(self.around.cwd, self.around.checkout).find(|folder| {
            folder.join("poetry.lock").exists() || folder.join("Pipfile").exists()
        })?;
        // Poetry names it NAME-HASH-pyX.Y, after the project's path.
        let hash = digest::sha256_base64(project.as_os_str().as_encoded_bytes());
        let is_poetrys = |venv: &PathBuf| path::name(venv).contains(&format!("-{}-py", &hash[..8]));
        let is_pipenvs = |venv: &PathBuf| {
            fs::read(venv.join(".project"))
                .is_ok_and(|text| path::from_bytes(text.trim_ascii()) == project)
        };
        let poetry = self
            .variable("POETRY_VIRTUALENVS_PATH")
            .or_else(|| Some(self.variable("POETRY_CACHE_DIR")?.join("virtualenvs")));
        let folders = [
            poetry.unwrap_or_else(|| self.base("cache/pypoetry/virtualenvs").0),
            self.variable("WORKON_HOME").unwrap_or_else(|| self.base("data/virtualenvs").0),
        ];
        let all = folders.iter().flat_map(|folder| tree::children_if_any(folder));
        let own =
            all.filter(|venv| (is_poetrys(venv) || is_pipenvs(venv)) && python::is_venv(venv));
        // With one for each Python, Poetry's `envs.toml` says which is in use.
        own.max_by_key(|venv| {
            let chosen = fs::read_to_string(venv.with_file_name("envs.toml"))
                .ok()
                .and_then(|text| text.parse::<toml::Table>().ok());
            let (name, minor) = path::name(venv).rsplit_once("-py").unwrap_or_default();
            chosen.is_some_and(|table| {
                table.get(name).and_then(|it| it.get("minor")?.as_str()) == Some(minor)
            })
        })
    }
}

fn versions_in(file: &Path) -> Option<Vec<String>> {
    let text = fs::read_to_string(file).ok()?;
    Some(
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace)
            .map(str::to_owned)
            .collect(),
    )
}
