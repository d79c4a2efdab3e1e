//! Where a site folder's editable installs and path files lead.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use files::{path, tree};

/// The folders outside `site` that it makes importable, each with the file that does so.
pub fn editable_sources(site: &Path) -> BTreeSet<(PathBuf, PathBuf)> {
    let mut sources = BTreeSet::new();
    for entry in tree::children_if_any(site) {
        let targets = match entry.extension().and_then(|extension| extension.to_str()) {
            Some("pth" | "egg-link") => path_lines(&entry),
            // Import hooks, such as setuptools' finder, name their source only here.
            Some("dist-info") => Vec::from_iter(
                SourceFolder::of(&entry).filter(|it| it.is_editable).map(|it| it.path),
            ),
            _ => continue,
        };
        let targets = targets.into_iter().map(|target| path::resolve(&site.join(target)).real);
        sources.extend(
            targets
                .filter(|target| !target.starts_with(site) && target.exists())
                .map(|target| (target, entry.clone())),
        );
    }
    sources
}

/// Whether `site` runs this line of a `.pth` file instead of adding it to the path.
pub fn is_code(line: &[u8]) -> bool {
    line.starts_with(b"import ") || line.starts_with(b"import\t")
}

fn path_lines(file: &Path) -> Vec<PathBuf> {
    let text = fs::read(file).unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with(b"#") && !is_code(line))
        .map(path::from_bytes)
        .collect()
}

/// The folder from which a package was built, by its `direct_url.json`.
pub struct SourceFolder {
    pub path: PathBuf,
    pub is_editable: bool,
}

impl SourceFolder {
    /// None for a package that came from anywhere else.
    pub fn parse(direct_url: &[u8]) -> Option<Self> {
        let json: serde_json::Value = serde_json::from_slice(direct_url).ok()?;
        let is_editable = json.get("dir_info")?["editable"] == true;
        let location = json["url"].as_str()?.strip_prefix("file://")?;
        let path =
            path::from_bytes(&Vec::from_iter(percent_encoding::percent_decode_str(location)));
        Some(Self { path, is_editable })
    }

    /// `metadata` is the package's `.dist-info`.
    pub fn of(metadata: &Path) -> Option<Self> {
        Self::parse(&fs::read(metadata.join("direct_url.json")).ok()?)
    }
}
