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
            Some("dist-info") => direct_url(&entry.join("direct_url.json")).into_iter().collect(),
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

fn direct_url(file: &Path) -> Option<PathBuf> {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    if json["dir_info"]["editable"] != true {
        return None;
    }
    let location = json["url"].as_str()?.strip_prefix("file://")?;
    Some(path::from_bytes(&percent_encoding::percent_decode_str(location).collect::<Vec<_>>()))
}
