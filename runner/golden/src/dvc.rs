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

fn not_understood(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error::refused(format!("cannot read DVC's {}: {cause}", file.display()))
        .cure("mend it, or name it in a `.dvcignore` if DVC is not to read it either")
}

fn load(file: &Path) -> Result<Yaml> {
    let documents = YamlLoader::load_from_str(&files::read_text(file)?);
    let documents = documents.map_err(|cause| not_understood(file, cause))?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// The stages of a `dvc.lock`, each with the folder that `pipeline` gives it.
fn stages<'a>(
    lock: &'a Yaml,
    pipeline: &'a Yaml,
) -> Result<Vec<(&'a Yaml, Option<&'a str>)>, String> {
    if let Yaml::String(schema) | Yaml::Real(schema) = &lock["schema"]
        && !schema.starts_with("2.")
    {
        return Err(format!(
            "its schema is {schema}, and this release of sealrun knows those up to 2"
        ));
    }
    // DVC 1 had the stages at the top, and no schema.
    let stages = if lock["stages"].is_badvalue() { lock } else { &lock["stages"] };
    let stages = stages.as_hash().filter(|stages| stages.values().all(Yaml::is_hash));
    let stages = stages.ok_or("it has no table of stages")?.iter().map(|(name, stage)| {
        // The lock file leaves a stage's folder to `dvc.yaml`. `NAME@ITEM` is one stage of a loop.
        let name = name.as_str().and_then(|name| name.split('@').next()).unwrap_or("");
        let defined = &pipeline["stages"][name];
        (stage, defined["wdir"].as_str().or(defined["do"]["wdir"].as_str()))
    });
    Ok(stages.collect())
}

/// The outputs in `file` that lie in the `checkout`, and have an MD5.
pub fn outputs(file: &Path, checkout: &Path) -> Result<Vec<DvcOutput>> {
    let document = load(file)?;
    let folder = path::parent(file);
    let pipeline = folder.join("dvc.yaml");
    let pipeline =
        if file.ends_with(LOCK) && pipeline.is_file() { load(&pipeline)? } else { Yaml::Null };
    let stages = if file.ends_with(LOCK) {
        stages(&document, &pipeline).map_err(|cause| not_understood(file, cause))?
    } else if document["outs"].is_badvalue() && document["cmd"].is_badvalue() {
        return Err(not_understood(file, "it has no `outs`"));
    } else {
        vec![(&document, document["wdir"].as_str())]
    };
    let mut found = Vec::new();
    for (stage, work_folder) in stages {
        let outs = match &stage["outs"] {
            Yaml::Array(outs) => &outs[..],
            Yaml::BadValue => &[],
            _ => return Err(not_understood(file, "its `outs` are not a list")),
        };
        for out in outs {
            let written = match &out["path"] {
                Yaml::String(written) => written,
                _ => return Err(not_understood(file, "one of its `outs` has no path")),
            };
            let md5 = match (&out["md5"], out["hash"].as_str()) {
                (Yaml::String(md5) | Yaml::Real(md5), None | Some("md5")) => md5,
                // It has not been made yet, or a cloud's own versions stand for it.
                (Yaml::BadValue | Yaml::Null, None | Some("md5")) => continue,
                _ if written.contains("://") => continue,
                _ => return Err(not_understood(file, format!("the hash of {written} is no MD5"))),
            };
            let location = path::locate(&folder.join(work_folder.unwrap_or(".")).join(written));
            if location.starts_with(checkout) && location != checkout && !written.contains("://") {
                let (md5, is_legacy) = (md5.to_lowercase(), out["hash"].is_badvalue());
                found.push(DvcOutput { declared_in: file.to_owned(), location, md5, is_legacy });
            }
        }
    }
    Ok(found)
}

/// Returns a test of whether the `.dvcignore` in `folder` names a path from there.
fn ignore_rules(folder: &Path) -> impl Fn(&Path) -> bool + use<> {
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
    // The last line that matches a path decides, and one with `!` takes it back in.
    move |path| {
        rules
            .iter()
            .rfind(|(pattern, _)| pattern.matches(path))
            .is_some_and(|(_, is_negated)| !is_negated)
    }
}

/// Whether a `.dvcignore` above `file` names it.
pub fn is_ignored(file: &Path, checkout: &Path) -> bool {
    path::upward(path::parent(file), checkout)
        .any(|folder| ignore_rules(folder)(file.strip_prefix(folder).unwrap_or(file)))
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
            let is_ignored = ignore_rules(folder);
            let below = self.location.strip_prefix(folder).unwrap_or(&self.location);
            scan.listing.0.retain(|name, _| name == ROOT || !is_ignored(&below.join(name)));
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
