//! Finds the files that an entry of `junit` names, as the suite has them.

use std::path::{Path, PathBuf};

use globset::Glob;

use files::{Walk, path, tree};
use model::plan::Plan;
use project::TOOLS;
use sandbox::Sandbox;

pub struct ReportFinder<'a> {
    pub plan: &'a Plan,
    pub sandbox: &'a Sandbox,
}

impl ReportFinder<'_> {
    fn inside(&self, host: &Path) -> PathBuf {
        self.sandbox.resolve(&self.plan.to_sandbox(host))
    }

    fn children(&self, folder: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let inner = tree::children_if_any(&self.inside(folder)).into_iter();
        inner.filter_map(move |child| Some((folder.join(child.file_name()?), child)))
    }

    /// Adds `folder` and the folders in it, apart from git's and from installed dependencies.
    fn tree(&self, folder: PathBuf, found: &mut Vec<PathBuf>) {
        let top = self.inside(&folder);
        let is_foreign = |inner: &Path| inner.ends_with(".git") || TOOLS.holds_dependencies(inner);
        for inner in Walk::new(&top).only_folders().skipping(is_foreign).list().unwrap_or_default()
        {
            found.push(path::join(&folder, inner.path.strip_prefix(&top).unwrap_or(&inner.path)));
        }
    }

    /// The files that `entry` names, by their paths on the host. A folder stands for the XML files
    /// at any depth in it. `base` is the folder that `entry` is relative to.
    pub fn files(&self, base: &Path, entry: &str) -> Vec<PathBuf> {
        let mut matches = vec![base.to_owned()];
        for part in Path::new(entry).iter().map(path::text) {
            let glob = if globset::escape(&part) == part { None } else { Glob::new(&part).ok() };
            let glob = glob.map(|glob| glob.compile_matcher());
            for folder in std::mem::take(&mut matches) {
                let literal = path::locate(&folder.join(&part));
                match &glob {
                    _ if part == "**" => self.tree(folder, &mut matches),
                    _ if self.inside(&literal).exists() => matches.push(literal),
                    Some(glob) => matches.extend(
                        self.children(&folder)
                            .map(|(host, _)| host)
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
        found.extend(children.map(|(host, _)| host).filter(is_xml));
        found.sort();
        found.dedup();
        found
    }
}
