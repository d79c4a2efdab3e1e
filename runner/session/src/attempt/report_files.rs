//! Finds the files that an entry of `junit` names, as the suite has them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::Glob;

use files::{Walk, path, tree};
use model::plan::Plan;
use project::TOOLS;
use sandbox::Sandbox;

pub struct ReportFinder<'a> {
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    /// The places that may hold a report and cannot be read, each with the cause.
    pub unreadable: BTreeMap<PathBuf, String>,
}

impl<'a> ReportFinder<'a> {
    pub fn new(plan: &'a Plan, sandbox: &'a Sandbox) -> Self {
        Self { plan, sandbox, unreadable: BTreeMap::new() }
    }

    /// None if nothing is at `host`, or it cannot be read. The latter is noted.
    fn noting<T>(&mut self, host: &Path, result: io::Result<T>) -> Option<T> {
        tree::if_present(result).unwrap_or_else(|cause| {
            self.unreadable.insert(host.to_owned(), cause.to_string());
            None
        })
    }

    fn metadata(&mut self, host: &Path) -> Option<fs::Metadata> {
        self.noting(host, fs::metadata(self.inside(host)))
    }

    fn inside(&self, host: &Path) -> PathBuf {
        self.sandbox.resolve(&self.plan.to_sandbox(host))
    }

    fn children(&mut self, folder: &Path) -> Vec<PathBuf> {
        let inner = self.noting(folder, tree::children(&self.inside(folder))).unwrap_or_default();
        inner.iter().filter_map(|child| Some(folder.join(child.file_name()?))).collect()
    }

    /// Adds `folder` and the folders in it, apart from git's and from installed dependencies.
    fn tree(&mut self, folder: PathBuf, found: &mut Vec<PathBuf>) {
        let top = self.inside(&folder);
        let is_foreign = |inner: &Path| inner.ends_with(".git") || TOOLS.holds_dependencies(inner);
        let listed = Walk::new(&top).only_folders().skipping(is_foreign).list();
        for inner in self.noting(&folder, listed).unwrap_or_default() {
            let host = path::join(&folder, inner.path.strip_prefix(&top).unwrap_or(&inner.path));
            if self.noting(&host, inner.error.map_or(Ok(()), Err)).is_some() {
                found.push(host);
            }
        }
    }

    /// The files that `entry` names, by their paths on the host. A folder stands for the XML files
    /// at any depth in it. `base` is the folder that `entry` is relative to.
    pub fn files(&mut self, base: &Path, entry: &str) -> Vec<PathBuf> {
        let mut matches = vec![base.to_owned()];
        for part in Path::new(entry).iter().map(path::text) {
            let glob = if globset::escape(&part) == part { None } else { Glob::new(&part).ok() };
            let glob = glob.map(|glob| glob.compile_matcher());
            for folder in std::mem::take(&mut matches) {
                let literal = path::locate(&folder.join(&part));
                match &glob {
                    _ if part == "**" => self.tree(folder, &mut matches),
                    _ if self.metadata(&literal).is_some() => matches.push(literal),
                    Some(glob) => matches.extend(
                        self.children(&folder)
                            .into_iter()
                            .filter(|host| glob.is_match(path::name(host))),
                    ),
                    None => {}
                }
            }
        }
        let (folders, mut found): (Vec<_>, Vec<_>) =
            matches.into_iter().partition(|host| self.inside(host).is_dir());
        let mut all_folders = Vec::new();
        for folder in folders {
            self.tree(folder, &mut all_folders);
        }
        let children = all_folders.iter().flat_map(|folder| self.children(folder));
        let is_xml = |host: &PathBuf| path::name(host).to_lowercase().ends_with(".xml");
        found.extend(children.filter(is_xml));
        found.sort();
        found.dedup();
        for file in &found {
            if self.metadata(file).is_some_and(|metadata| metadata.is_file()) {
                self.noting(file, self.sandbox.open(&self.plan.to_sandbox(file)));
            }
        }
        found
    }
}
