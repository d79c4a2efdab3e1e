//! The data that DVC tracks, as artifacts. DVC keeps their bytes, so the store does not.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::{fs, io};

use md5::{Digest, Md5};
use yaml_rust2::{Yaml, YamlLoader};

use super::listing::ROOT;
use super::{Artifact, Condition, Entry, Manifest, Scan};
use common::pattern::PathPatterns;
use common::{Error, Result, digest, parallel};
use files::{OrCannot, hashes, path};

const LOCK: &str = "dvc.lock";

/// One of the `outs` of a `.dvc` file, or of a stage in `dvc.lock`.
pub struct Output {
    pub declared_in: PathBuf,
    pub location: PathBuf,
    md5: String,
    /// DVC 2 hashed a text file as if its lines ended in LF.
    is_legacy: bool,
}

pub fn is_declaration(name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    name.ends_with(b".dvc")
        || name
            .strip_suffix(LOCK.as_bytes())
            .is_some_and(|rest| rest.last().is_none_or(|last| *last == b'/'))
}

fn load(file: &Path) -> Result<Yaml> {
    let text = fs::read(file).cannot_at("read", file)?;
    let documents =
        YamlLoader::load_from_str(common::text::without_bom(&String::from_utf8_lossy(&text)))
            .map_err(|cause| {
                Error::refused(format!("cannot read DVC's {}: {cause}", file.display()))
                    .cure("mend it; `dvc status` reads it too")
            })?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// The outputs in `file` that lie in the `checkout`, and have an MD5.
pub fn outputs(file: &Path, checkout: &Path) -> Result<Vec<Output>> {
    let (document, folder) = (load(file)?, path::parent(file));
    let pipeline = folder.join("dvc.yaml");
    let pipeline =
        if file.ends_with(LOCK) && pipeline.is_file() { load(&pipeline)? } else { Yaml::Null };
    let stages = document["stages"].as_hash().into_iter().flatten().map(|(name, stage)| {
        // The lock file leaves a stage's folder to `dvc.yaml`. `NAME@ITEM` is one stage of a loop.
        let defined = &pipeline["stages"]
            [name.as_str().and_then(|name| name.split('@').next()).unwrap_or("")];
        (stage, defined["wdir"].as_str().or(defined["do"]["wdir"].as_str()))
    });
    let mut found = Vec::new();
    for (stage, below) in stages.chain([(&document, document["wdir"].as_str())]) {
        found.extend(stage["outs"].as_vec().into_iter().flatten().filter_map(|out| {
            let location =
                path::locate(&folder.join(below.unwrap_or(".")).join(out["path"].as_str()?));
            let md5 = match &out["md5"] {
                Yaml::String(text) | Yaml::Real(text) => text.to_lowercase(),
                _ => return None,
            };
            let is_inside = location.starts_with(checkout)
                && location != checkout
                && !out["path"].as_str()?.contains("://");
            is_inside.then(|| Output {
                declared_in: file.to_owned(),
                location,
                md5,
                is_legacy: out["hash"].is_badvalue(),
            })
        }));
    }
    Ok(found)
}

/// As DVC 2 read a file: a megabyte at a time, each of which may or may not look like text.
fn legacy_md5(file: File) -> io::Result<String> {
    let (mut file, mut hasher, mut chunk) = (BufReader::new(file), Md5::new(), Vec::new());
    while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
        let start = &chunk[..chunk.len().min(512)];
        let odd = start
            .iter()
            .filter(|byte| !matches!(byte, 32..127 | b'\n' | b'\r' | b'\t' | 8 | 12))
            .count();
        let ends = memchr::memmem::find_iter(&chunk, b"\r\n")
            .filter(|_| !start.contains(&0) && odd * 10 <= start.len() * 3);
        let mut from = 0;
        for end in ends {
            hasher.update(&chunk[from..end]);
            from = end + 1;
        }
        hasher.update(&chunk[from..]);
        chunk.clear();
    }
    Ok(hex::encode(hasher.finalize()))
}

/// `text` as Python's `json.dumps` writes it.
fn python_json(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    let letter = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..127) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(letter).collect()
}

impl Output {
    fn md5(&self, scan: &Scan, entry: &str) -> Result<String> {
        let (file, name) = scan.open_entry(entry).cannot_at("read", &self.location)?;
        let found = if self.is_legacy {
            hashes::other("dvc2", &name, &file, legacy_md5)
        } else {
            hashes::other("md5", &name, &file, |file| {
                Ok(digest::stream::<Md5>(&[], file, io::sink())?.0)
            })
        };
        found.cannot_at("read", &name)
    }

    /// Takes what a `.dvcignore` above it names out of `scan`, as DVC does.
    fn leave_out_ignored(&self, scan: &mut Scan, checkout: &Path) {
        for folder in path::upward(path::parent(&self.location), checkout) {
            let text = fs::read_to_string(folder.join(".dvcignore")).unwrap_or_default();
            let lines = common::text::without_bom(&text)
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            // The last line that matches a path decides, and one with `!` takes the path back in.
            let rule = |line: &str| {
                Some((
                    PathPatterns::new(&[line.trim_start_matches('!').to_owned()]).ok()?,
                    line.starts_with('!'),
                ))
            };
            let rules = Vec::from_iter(lines.filter_map(rule));
            let below = self.location.strip_prefix(folder).unwrap_or(&self.location);
            scan.listing.0.retain(|name, _| {
                name == ROOT
                    || rules
                        .iter()
                        .rfind(|(rule, _)| rule.matches(&below.join(name)))
                        .is_none_or(|(_, is_back)| *is_back)
            });
        }
    }

    fn has_its_hash(&self, scan: &Scan) -> Result<bool> {
        let (Some(wanted), Some(Entry::Folder)) =
            (self.md5.strip_suffix(".dir"), scan.listing.0.get(ROOT))
        else {
            return Ok(matches!(scan.listing.0.get(ROOT), Some(Entry::File { .. }))
                && self.md5(scan, ROOT)? == self.md5);
        };
        let files = scan.listing.0.iter().filter(|(name, entry)| match entry {
            Entry::Symlink { .. } => self.location.join(name).is_file(),
            other => **other != Entry::Folder,
        });
        let lines = parallel::map(&Vec::from_iter(files), 16, |(name, _)| {
            Ok(format!(
                r#"{{"md5": "{}", "relpath": {}}}"#,
                self.md5(scan, name)?,
                python_json(name)
            ))
        });
        let lines: Vec<_> = lines.into_iter().collect::<Result<_>>()?;
        Ok(hex::encode(Md5::digest(format!("[{}]", lines.join(", ")))) == wanted)
    }

    /// The artifact as the work tree has it, and whether that has DVC's hash. None if it is not there.
    pub fn artifact(
        &self,
        name: &str,
        checkout: &Path,
    ) -> Result<Option<(Artifact, Condition, bool)>> {
        let mut scan = Scan::of(&self.location)?;
        if scan.listing.0.is_empty() {
            return Ok(None);
        }
        self.leave_out_ignored(&mut scan, checkout);
        // Bytecode is a part of the hash only if it was there when the folder was added.
        let mut is_right = self.has_its_hash(&scan)?;
        if !is_right {
            scan = scan.without_bytecode();
            is_right = self.has_its_hash(&scan)?;
        }
        let manifest = Manifest::new(name.to_owned(), Vec::new(), scan.listing.clone());
        // The store may keep a copy under this name, which cannot have a slash.
        let artifact = Artifact::new(
            &name.replace('/', "+"),
            manifest,
            self.location.clone(),
            self.declared_in.clone(),
        );
        Ok(Some((
            artifact.map_err(Error::usage)?,
            Condition { scan, differences: Vec::new() },
            is_right,
        )))
    }
}
