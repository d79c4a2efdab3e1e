//! Reads which versions of which packages a lock file or a requirements file allows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifier};
use serde::Deserialize;

use common::{Error, Result, shell_word};
use files::path;
use model::Distribution;

/// The lock files that count without being named, each with the command that installs it.
pub const USUAL: [(&str, &str); 4] = [
    ("uv.lock", "uv sync"),
    ("poetry.lock", "poetry sync"),
    ("pdm.lock", "pdm sync"),
    ("pylock.toml", "uv pip sync pylock.toml"),
];

pub struct LockFile {
    pub path: PathBuf,
    /// It, and the files that it includes.
    pub files: BTreeSet<PathBuf>,
    /// By normalised name. A package may have several, for different platforms.
    versions: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Deserialize)]
struct Locked {
    /// `pylock.toml` has the plural.
    #[serde(default, alias = "packages")]
    package: Vec<LockedPackage>,
}

#[derive(Deserialize)]
struct LockedPackage {
    name: String,
    /// A project whose version is computed when it is built has none.
    version: Option<String>,
}

fn normalised(name: &str) -> String {
    let parts = name.split(['-', '_', '.']).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_lowercase()
}

impl LockFile {
    pub fn read(file: &Path) -> Result<Self> {
        let mut lock =
            Self { path: file.to_owned(), files: BTreeSet::new(), versions: BTreeMap::new() };
        let name = path::name(file);
        if name.ends_with(".toml") || USUAL.iter().any(|(usual, _)| name == *usual) {
            let locked: Locked = toml::from_str(&files::read_text(file)?).map_err(|cause| {
                Error::usage(format!("{}: {}", file.display(), cause.message()))
            })?;
            lock.files.insert(file.to_owned());
            for LockedPackage { name, version } in locked.package {
                if let Some(version) = version {
                    lock.allow(&name, version);
                }
            }
        } else {
            lock.read_requirements(file)?;
            if lock.versions.is_empty() {
                return Err(Error::usage(format!("{} pins no package with `==`", file.display())));
            }
        }
        Ok(lock)
    }

    fn allow(&mut self, name: &str, version: String) {
        self.versions.entry(normalised(name)).or_default().insert(version);
    }

    fn read_requirements(&mut self, file: &Path) -> Result<()> {
        if !self.files.insert(path::locate(file)) {
            return Ok(());
        }
        let text = files::read_text(file)?.replace("\\\r\n", " ").replace("\\\n", " ");
        for line in text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()) {
            let options = ["--requirement", "--constraint", "-r", "-c"];
            if let Some(other) = options.iter().find_map(|option| line.strip_prefix(option)) {
                self.read_requirements(&file.with_file_name(other.trim_start_matches(['=', ' '])))?;
                continue;
            }
            // What follows a `;` is a marker, which has its own `==`.
            let requirement = line.split(';').next().unwrap_or_default();
            let Some((name, version)) = requirement.split_once("==") else { continue };
            let name = name.split(['[', ' ', '(', '<', '>', '!', '~']).next().unwrap_or_default();
            let mut words = version.trim_start_matches(['=', ' ']).split([' ', '\t', ',', ')']);
            self.allow(name, words.next().unwrap_or_default().to_owned());
        }
        Ok(())
    }

    /// A line for each of the `installed` packages whose version this does not allow. Of two with
    /// one name, Python finds the first.
    pub fn mismatches(&self, installed: &[Distribution]) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let mut lines = Vec::new();
        for Distribution { name, version } in installed {
            if let Some(locked) = self.versions.get(&normalised(name))
                && seen.insert(normalised(name))
                && !locked.iter().any(|locked| allows(locked, version))
            {
                let wanted = Vec::from_iter(locked.iter().map(String::as_str)).join(" or ");
                lines.push(format!("{name}: {version} is installed, and {wanted} is locked"));
            }
        }
        lines
    }

    /// The command that makes an environment agree with this.
    pub fn sync_command(&self, as_typed: &str) -> String {
        match USUAL.iter().find(|(usual, _)| path::name(&self.path) == *usual) {
            Some((_, command)) => (*command).to_owned(),
            None if as_typed.ends_with(".toml") => format!("uv pip sync {}", shell_word(as_typed)),
            None => format!("pip install -r {}", shell_word(as_typed)),
        }
    }
}

/// As for pip's `==`: 1.0 is 1.0.0, and 2.5.1 allows 2.5.1+cpu.
fn allows(locked: &str, installed: &str) -> bool {
    let wanted = VersionSpecifier::from_str(&format!("=={locked}")).ok();
    let parsed = wanted.zip(Version::from_str(installed).ok());
    locked == installed || parsed.is_some_and(|(wanted, version)| wanted.contains(&version))
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::random_input::{choice, for_each_seed};

    #[test]
    fn a_pin_is_found_however_its_line_is_written() {
        let folder = tempfile::tempdir().expect("a folder");
        let file = folder.path().join("requirements.txt");
        for_each_seed(|random| {
            let parts = [
                &["", "\u{feff}", "# a==9\n", "-i https://example.invalid\r\n", "  "][..],
                &["my-pkg", "My_Pkg", "my.pkg", "my-pkg[a,b]"],
                &["==1.7", " == 1.7.0", "===1.7", "==1.7.*", " (==1.7)", ">=1,==1.7"],
                &["", " ; os_name == 'posix'", " \\\n --hash=sha256:00", "  # via b==2", "\r\n"],
            ];
            let line: String = parts.iter().map(|forms| choice(random, forms)).collect();
            std::fs::write(&file, &line).expect("written");
            let lock = LockFile::read(&file).expect("valid");
            for (version, mismatches) in [("1.7.0", 0), ("1.7+cpu", 0), ("1.6.1", 1), ("1.70", 1)] {
                let installed = [Distribution { name: "my_pkg".into(), version: version.into() }];
                assert_eq!(lock.mismatches(&installed).len(), mismatches, "{line:?} {version}");
            }
        });
    }
}
