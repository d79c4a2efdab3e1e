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
use common::text::without_bom;
use common::{Error, Result, digest, parallel};
use files::{OrCannot, hashes, path};

const LOCK: &str = "dvc.lock";

/// One of the `outs` of a `.dvc` file, or of a stage in `dvc.lock`.
pub struct DvcOutput {
    pub declared_in: PathBuf,
    pub location: PathBuf,
    md5: String,
    /// DVC 2 hashed a text file as if its lines ended in LF.
    is_legacy: bool,
}

pub fn is_declaration(name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    name.ends_with(b".dvc") || name.ends_with(b"/dvc.lock") || name == LOCK.as_bytes()
}

fn load(file: &Path) -> Result<Yaml> {
    let bytes = fs::read(file).cannot_at("read", file)?;
    let text = String::from_utf8_lossy(&bytes);
    let documents = YamlLoader::load_from_str(without_bom(&text)).map_err(|cause| {
        Error::refused(format!("cannot read DVC's {}: {cause}", file.display()))
            .cure("mend it; `dvc status` reads it too")
    })?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// The outputs in `file` that lie in the `checkout`, and have an MD5.
pub fn outputs(file: &Path, checkout: &Path) -> Result<Vec<DvcOutput>> {
    let document = load(file)?;
    let folder = path::parent(file);
    let pipeline = folder.join("dvc.yaml");
    let pipeline =
        if file.ends_with(LOCK) && pipeline.is_file() { load(&pipeline)? } else { Yaml::Null };
    let stages = document["stages"].as_hash().into_iter().flatten().map(|(name, stage)| {
        // The lock file leaves a stage's folder to `dvc.yaml`. `NAME@ITEM` is one stage of a loop.
        let name = name.as_str().and_then(|name| name.split('@').next()).unwrap_or("");
        let defined = &pipeline["stages"][name];
        (stage, defined["wdir"].as_str().or(defined["do"]["wdir"].as_str()))
    });
    let mut found = Vec::new();
    for (stage, work_folder) in stages.chain([(&document, document["wdir"].as_str())]) {
        for out in stage["outs"].as_vec().into_iter().flatten() {
            let Some(written) = out["path"].as_str() else { continue };
            let (Yaml::String(md5) | Yaml::Real(md5)) = &out["md5"] else { continue };
            let location = path::locate(&folder.join(work_folder.unwrap_or(".")).join(written));
            if location.starts_with(checkout) && location != checkout && !written.contains("://") {
                let (md5, is_legacy) = (md5.to_lowercase(), out["hash"].is_badvalue());
                found.push(DvcOutput { declared_in: file.to_owned(), location, md5, is_legacy });
            }
        }
    }
    Ok(found)
}

/// As DVC 2 read a file: a megabyte at a time, each of which may or may not look like text.
fn legacy_md5(file: File) -> io::Result<String> {
    let mut file = BufReader::new(file);
    let mut hasher = Md5::new();
    let mut chunk = Vec::new();
    while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
        let start = &chunk[..chunk.len().min(512)];
        let is_text = |byte: &u8| matches!(byte, 32..127 | b'\n' | b'\r' | b'\t' | 8 | 12);
        let binary_bytes = start.iter().filter(|byte| !is_text(byte)).count();
        let mut from = 0;
        if !start.contains(&0) && binary_bytes * 10 <= start.len() * 3 {
            for end in memchr::memmem::find_iter(&chunk, b"\r\n") {
                hasher.update(&chunk[from..end]);
                from = end + 1;
            }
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

impl DvcOutput {
    fn md5(&self, scan: &Scan, entry: &str) -> Result<String> {
        let (file, name) = scan.open_entry(entry).cannot_at("read", &self.location)?;
        let plain_md5 = |file| Ok(digest::stream::<Md5>(&[], file, io::sink())?.0);
        if self.is_legacy {
            hashes::other("dvc2", &name, &file, legacy_md5).cannot_at("read", &name)
        } else {
            hashes::other("md5", &name, &file, plain_md5).cannot_at("read", &name)
        }
    }

    /// Takes what a `.dvcignore` above it names out of `scan`, as DVC does.
    fn leave_out_ignored(&self, scan: &mut Scan, checkout: &Path) {
        for folder in path::upward(path::parent(&self.location), checkout) {
            let text = fs::read_to_string(folder.join(".dvcignore")).unwrap_or_default();
            let mut rules = Vec::new();
            for line in without_bom(&text).lines().map(str::trim) {
                if !line.is_empty()
                    && !line.starts_with('#')
                    && let Ok(pattern) = PathPatterns::new(&[line.trim_start_matches('!').into()])
                {
                    rules.push((pattern, line.starts_with('!')));
                }
            }
            let below = self.location.strip_prefix(folder).unwrap_or(&self.location);
            scan.listing.0.retain(|name, _| {
                // The last line that matches a path decides, and one with `!` takes it back in.
                let last = rules.iter().rfind(|(pattern, _)| pattern.matches(&below.join(name)));
                name == ROOT || last.is_none_or(|(_, is_negated)| *is_negated)
            });
        }
    }

    fn matches_md5(&self, scan: &Scan) -> Result<bool> {
        let wanted = match (scan.listing.0.get(ROOT), self.md5.strip_suffix(".dir")) {
            (Some(Entry::Folder), Some(wanted)) => wanted,
            (Some(Entry::File { .. }), _) => return Ok(self.md5(scan, ROOT)? == self.md5),
            _ => return Ok(false),
        };
        let files = scan.listing.0.iter().filter(|(name, entry)| match entry {
            Entry::Symlink { .. } => self.location.join(name).is_file(),
            other => **other != Entry::Folder,
        });
        let lines = parallel::map(&Vec::from_iter(files), 16, |(name, _)| {
            let md5 = self.md5(scan, name)?;
            Ok(format!(r#"{{"md5": "{md5}", "relpath": {}}}"#, python_json(name)))
        });
        let lines: Vec<_> = lines.into_iter().collect::<Result<_>>()?;
        Ok(hex::encode(Md5::digest(format!("[{}]", lines.join(", ")))) == wanted)
    }

    /// The artifact as the work tree has it, if it does, and whether that has DVC's hash.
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
        let mut is_right = self.matches_md5(&scan)?;
        if !is_right {
            scan = scan.without_bytecode();
            is_right = self.matches_md5(&scan)?;
        }
        let manifest = Manifest::new(name.to_owned(), Vec::new(), scan.listing.clone());
        let (location, file) = (self.location.clone(), self.declared_in.clone());
        // The store may keep a copy under this name, which cannot have a slash.
        let artifact = Artifact::new(&name.replace('/', "+"), manifest, location, file);
        let condition = Condition { scan, differences: Vec::new() };
        Ok(Some((artifact.map_err(Error::usage)?, condition, is_right)))
    }
}
