//! The layout of Python installations, read from disk without starting them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use files::{Walk, path, tree};

#[derive(Clone, Debug)]
pub struct Installation {
    pub prefix: PathBuf,
    /// A virtual or conda environment, as opposed to the machine's own interpreter.
    pub is_environment: bool,
    /// Its own `site-packages` and `dist-packages`.
    pub sites: Vec<PathBuf>,
    /// The site folders of the base interpreter that it sees too.
    pub base_sites: Vec<PathBuf>,
    /// The standard library, where `sitecustomize` is looked for first.
    pub library: Vec<PathBuf>,
    /// Whether it reads the user's site folder.
    pub reads_user_site: bool,
}

pub fn is_venv(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file() && folder.join("bin").is_dir()
}

pub fn is_environment(folder: &Path) -> bool {
    is_venv(folder) || folder.join("conda-meta").is_dir()
}

/// `folder` if it is an environment, or else those up to two levels down in it, as tox, nox and pixi
/// keep them.
pub fn environments_in(folder: &Path) -> Vec<PathBuf> {
    // A folder with more entries than this holds data.
    const MOST: usize = 100;
    let inner = |folder: &Path| {
        let mut entries = Walk::new(folder).levels(1).at_most(MOST + 2).list().unwrap_or_default();
        let holds_data = entries.len() > MOST + 1 || folder.ends_with("__pycache__");
        entries.retain(|found| !holds_data && found.depth == 1 && found.metadata.is_dir());
        entries.into_iter().map(|found| found.path)
    };
    if is_environment(folder) {
        return vec![folder.to_owned()];
    }
    let (mut found, others): (Vec<_>, Vec<_>) = inner(folder).partition(|it| is_environment(it));
    found.extend(others.iter().flat_map(|other| inner(other)).filter(|it| is_environment(it)));
    found.sort();
    found
}

/// The outermost package of the project at `root` in which `file` lies, unless the file is of a kind
/// that no code looks for. Such a file is often made by the build, and needed by the tests.
pub fn package_around<'a>(file: &'a Path, root: &'a Path) -> Option<&'a Path> {
    const LITTER: [&str; 9] = ["pyc", "c", "cpp", "o", "html", "log", "bak", "orig", "rej"];
    let name = path::name(file);
    let is_litter = name.starts_with('.')
        || name.ends_with('~')
        || name == "__pycache__"
        || file.extension().is_some_and(|ending| LITTER.iter().any(|litter| ending == *litter));
    let folders = path::upward(path::parent(file), root);
    if is_litter {
        None
    } else {
        folders.filter(|folder| folder.join("__init__.py").exists()).last()
    }
}

fn venv_setting(venv: &Path, key: &str) -> Option<String> {
    let text = fs::read_to_string(venv.join("pyvenv.cfg")).ok()?;
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

pub fn was_made_by_uv(venv: &Path) -> bool {
    venv_setting(venv, "uv").is_some()
}

/// The folder that holds the interpreter which a venv was made from.
pub fn base_folder(venv: &Path) -> Option<PathBuf> {
    venv_setting(venv, "home").map(PathBuf::from)
}

/// The folders such as `lib/python3.12` under `prefix`, for the interpreter called `name`.
fn library_folders(prefix: &Path, name: &str) -> Vec<PathBuf> {
    let all = ["lib", "lib64"].into_iter().flat_map(|lib| tree::children_if_any(&prefix.join(lib)));
    let is_of_python = |folder: &PathBuf| {
        ["python", "pypy"].iter().any(|stem| path::name(folder).starts_with(stem))
            && folder.is_dir()
    };
    // Debian shares `python3` between versions.
    let is_this_version =
        |folder: &PathBuf| !name.contains('.') || [name, "python3"].contains(&path::name(folder));
    let own = all.filter(is_of_python).filter(is_this_version);
    Vec::from_iter(own.map(|folder| path::resolve(&folder).real).collect::<BTreeSet<_>>())
}

fn site_folders(prefix: &Path, name: &str) -> Vec<PathBuf> {
    // Distributions send pip to /usr/local.
    let mut folders = library_folders(prefix, name);
    if prefix == Path::new("/usr") {
        folders.extend(library_folders(Path::new("/usr/local"), name));
    }
    let sites = |folder: &PathBuf| ["site-packages", "dist-packages"].map(|site| folder.join(site));
    folders.iter().flat_map(sites).filter(|site| site.is_dir()).collect()
}

impl Installation {
    /// The installation that the interpreter at `python` starts.
    pub fn of(python: &Path) -> Option<Self> {
        let real = path::resolve(python).real;
        let name = path::name(&real);
        let prefix_of = |program: &Path| path::resolve(path::parent(path::parent(program))).real;
        let (near, far) = (prefix_of(python), prefix_of(&real));
        if !is_venv(&near) {
            let library = library_folders(&far, name);
            if library.is_empty() {
                return None;
            }
            return Some(Self {
                is_environment: is_environment(&far),
                sites: site_folders(&far, name),
                base_sites: Vec::new(),
                library,
                reads_user_site: true,
                prefix: far,
            });
        }
        let base = if far == near {
            base_folder(&near).map_or(far, |folder| prefix_of(&folder.join(name)))
        } else {
            far
        };
        let sees_base = venv_setting(&near, "include-system-site-packages")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        Some(Self {
            is_environment: true,
            sites: site_folders(&near, ""),
            base_sites: if sees_base { site_folders(&base, name) } else { Vec::new() },
            library: library_folders(&base, name),
            reads_user_site: sees_base,
            prefix: near,
        })
    }

    /// The installation that `python` starts in the image at `root`, by its paths on the host.
    pub fn in_image(root: &Path, python: &Path) -> Option<Self> {
        let real = path::resolve_under(root, python).real;
        let prefix_of =
            |program: &Path| path::resolve_under(root, path::parent(path::parent(program))).real;
        let near = path::under(root, &prefix_of(python));
        let is_environment = is_venv(&near);
        let prefix = if is_environment { near } else { path::under(root, &prefix_of(&real)) };
        let local = if prefix.ends_with("usr") { Some(prefix.join("local")) } else { None };
        let name = if is_environment { "" } else { path::name(&real) };
        let sites = local.iter().chain([&prefix]).flat_map(|base| site_folders(base, name));
        let sites: Vec<_> = sites.filter(|site| site.starts_with(root)).collect();
        if !path::under(root, &real).is_file() {
            return None;
        }
        Some(Self {
            prefix,
            is_environment,
            sites,
            base_sites: Vec::new(),
            library: Vec::new(),
            reads_user_site: false,
        })
    }

    /// Each of its interpreters, after its version as bytecode files have it, such as `312`.
    pub fn interpreters(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.library.iter().map(|folder| path::name(folder)).filter_map(|name| {
            let version = name.strip_prefix("python").filter(|version| version.contains('.'))?;
            let mut programs = [name, "python3", "python"]
                .into_iter()
                .map(|name| self.prefix.join("bin").join(name));
            let version = version.chars().filter(char::is_ascii_digit).collect();
            Some((version, programs.find(|program| program.is_file())?))
        })
    }

    pub fn all_sites(&self) -> impl Iterator<Item = &PathBuf> {
        self.sites.iter().chain(&self.base_sites)
    }

    /// The folders in which NVIDIA's wheels keep their libraries, in this installation's sites and
    /// in `more`.
    pub fn cuda_wheels(&self, more: &[PathBuf]) -> Vec<PathBuf> {
        let sites = self.sites.iter().chain(more).chain(&self.base_sites);
        let packages = sites.flat_map(|site| tree::children_if_any(&site.join("nvidia")));
        packages.map(|package| package.join("lib")).filter(|folder| folder.is_dir()).collect()
    }

    /// Where `pip install --user` puts packages for this interpreter.
    pub fn user_sites(&self, home: &Path) -> Vec<PathBuf> {
        let mut versions = Vec::from_iter(self.library.iter().map(|folder| path::name(folder)));
        versions.retain(|name| self.reads_user_site && name.contains('.'));
        let site = |version| home.join(".local/lib").join(version).join("site-packages");
        versions.into_iter().map(site).collect()
    }
}

/// `path` as a string in Python's syntax. A byte that is not UTF-8 is as `os.fsdecode` gives it.
pub fn path_literal(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    let points = chunks.flat_map(|chunk| {
        let escaped = chunk.invalid().iter().map(|byte| 0xDC00 + u32::from(*byte));
        chunk.valid().chars().map(u32::from).chain(escaped)
    });
    let letter = |point: u32| match char::from_u32(point) {
        Some(plain) if plain.is_ascii_alphanumeric() || "/._-".contains(plain) => plain.to_string(),
        _ => format!("\\U{point:08x}"),
    };
    format!("\"{}\"", points.map(letter).collect::<String>())
}

/// The site folder in which `file` lies, if it lies in one.
pub fn site_around(file: &Path) -> Option<&Path> {
    file.ancestors()
        .find(|above| above.ends_with("site-packages") || above.ends_with("dist-packages"))
}
