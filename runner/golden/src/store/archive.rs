//! Moves versions between stores as one tar file: an index, then `objects/SHA256` for each file.
//!
//! Importing never unpacks. A member's name is only compared with what the index announced, so no
//! name or link in an archive decides where anything is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Reason, Store, Version};
use crate::Project;
use common::{Error, Result, Sha256, digest};
use files::{OrCannot, path, progress};

/// Format 2 can hold several versions of one artifact. It is written only where that is needed.
const SCHEMA: u32 = 2;
const INDEX: &str = "sealrun-export.json";
/// Room for about a million files.
const INDEX_LIMIT: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    schema: u32,
    /// By artifact name, or in format 2 by `NAME@DIGEST`.
    versions: BTreeMap<String, Version>,
    /// The SHA-256 of `versions` as compact JSON, so that a damaged index is noticed too.
    sha256: Sha256,
}

fn name_in(key: &str) -> &str {
    key.split_once('@').map_or(key, |(name, _)| name)
}

fn checksum(versions: &BTreeMap<String, Version>) -> Sha256 {
    digest::sha256_bytes(
        &serde_json::to_vec(versions).expect("plain data with text keys serialises"),
    )
}

impl Index {
    /// The size of each object, by its SHA-256.
    fn objects(&self) -> BTreeMap<&Sha256, u64> {
        self.versions
            .values()
            .flat_map(|version| version.entries.files())
            .map(|(_, size, sha256)| (sha256, size))
            .collect()
    }
}

fn header(name: &str, size: u64) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    Ok(header)
}

fn is_export(file: &Path) -> bool {
    let mut start = [0; INDEX.len()];
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == INDEX.as_bytes()
}

impl Store {
    pub fn export(&self, versions: &[(String, Version)], file: &Path) -> Result<()> {
        if files::present(file) && !is_export(file) {
            return Err(Error::usage(format!(
                "{} exists, and is not an earlier export",
                file.display()
            ))
            .cure("name another file"));
        }
        let _hold = self.hold();
        let by_name: BTreeMap<_, _> = versions.iter().cloned().collect();
        let (schema, versions) = if by_name.len() == versions.len() {
            (1, by_name)
        } else {
            let key = |(name, version): &(String, Version)| {
                (format!("{name}@{}", version.entries.digest()), version.clone())
            };
            (SCHEMA, versions.iter().map(key).collect())
        };
        let index = Index { schema, sha256: checksum(&versions), versions };
        let mut staged =
            files::temporary_in(path::parent(&path::locate(file))).cannot_at("write", file)?;
        let corrupt = self
            .write_archive(&index, BufWriter::new(staged.as_file_mut()))
            .cannot_at("write", file)?;
        for (name, version) in &index.versions {
            let bad: Vec<_> = version
                .entries
                .files()
                .filter(|(_, _, sha256)| Some(*sha256) == corrupt)
                .map(|(entry, ..)| entry)
                .collect();
            if !bad.is_empty() {
                return Err(self.lacking(name_in(name), &bad));
            }
        }
        files::persist_durably(staged, &path::locate(file)).cannot_at("write", file)
    }

    /// Stops at an object that is missing or corrupt, and returns its hash.
    fn write_archive<'a>(
        &self,
        index: &'a Index,
        out: impl Write,
    ) -> io::Result<Option<&'a Sha256>> {
        let mut archive = tar::Builder::new(out);
        let json = crate::to_json(index);
        archive.append(&header(INDEX, json.len() as u64)?, &json[..])?;
        for (sha256, size) in index.objects() {
            let Ok(object) = File::open(self.object(sha256)) else { return Ok(Some(sha256)) };
            // Written by hand, so that the bytes are hashed as they pass.
            let out = archive.get_mut();
            out.write_all(header(&format!("objects/{sha256}"), size)?.as_bytes())?;
            let content = progress::reading(object, "exporting", Path::new(sha256.as_str()));
            if digest::sha256_copy(content, &mut *out)? != (sha256.to_owned(), size) {
                return Ok(Some(sha256));
            }
            io::copy(&mut io::repeat(0).take(size.next_multiple_of(512) - size), out)?;
        }
        archive.into_inner()?.flush().map(|()| None)
    }

    /// Returns what was imported. No version appears unless every object of the archive is sound.
    pub fn import(&self, file: &Path) -> Result<Vec<(String, Version)>> {
        let bad = |cause: &dyn std::fmt::Display| {
            Error::refused(format!("{} is not a whole export: {cause}", file.display()))
                .cure("copy it again, or make it anew with `sealrun golden export`")
        };
        let opened = File::open(file)
            .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", file.display())))?;
        let mut archive =
            tar::Archive::new(BufReader::new(progress::reading(opened, "importing", file)));
        // Raw members keep a long-name record of any size from being read into memory.
        let mut members =
            archive.entries().map_err(|cause| bad(&cause))?.raw(true).filter(|member| {
                !member
                    .as_ref()
                    .is_ok_and(|member| member.header().entry_type().is_pax_local_extensions())
            });
        let name_of = |member: &tar::Entry<_>| {
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            if member.header().entry_type().is_file() {
                Ok(name)
            } else {
                Err(bad(&format!("`{name}` is not a plain file")))
            }
        };

        let first = members.next().ok_or_else(|| bad(&"it is empty"))?;
        let mut first = first.map_err(|_| bad(&"it is not a plain tar file"))?;
        if name_of(&first)? != INDEX || first.size() > INDEX_LIMIT {
            return Err(bad(&format!("it does not start with {INDEX}, of at most 256 MiB")));
        }
        let mut json = Vec::new();
        first.read_to_end(&mut json).map_err(|cause| bad(&cause))?;
        crate::check_schema(&json, SCHEMA, file)?;
        let index: Index = serde_json::from_slice(&json).map_err(|cause| bad(&cause))?;
        if let Some((name, _)) = index.versions.iter().find(|(name, version)| {
            Project::check_name(name_in(name)).is_err() || !version.is_sound()
        }) {
            return Err(bad(&format!("its index of `{name}` is not valid")));
        }
        if checksum(&index.versions) != index.sha256 {
            return Err(bad(&"its index does not have the hash that it states"));
        }

        let _hold = self.prepare()?;
        let mut awaited = index.objects();
        for member in members {
            let member = member.map_err(|cause| bad(&cause))?;
            let name = name_of(&member)?;
            let announced = name
                .strip_prefix("objects/")
                .and_then(|sha256| awaited.remove_entry(&Sha256::new(sha256)));
            let Some((sha256, _)) = announced.filter(|(_, size)| *size == member.size()) else {
                return Err(bad(&format!("its index does not announce `{name}`")));
            };
            if !self.put_stream(member, sha256).cannot_at("import into the store", &self.root)? {
                return Err(bad(&format!("`{name}` does not have the hash that it is named for")));
            }
        }
        if let Some(sha256) = awaited.keys().next() {
            return Err(bad(&format!("it ends before objects/{sha256}")));
        }
        for (name, version) in &index.versions {
            let mut version = version.clone();
            version.reason = Reason::Added;
            self.record(name_in(name), version)?;
        }
        Ok(index
            .versions
            .into_iter()
            .map(|(key, version)| (name_in(&key).to_owned(), version))
            .collect())
    }
}
