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
/// This is enough for about a million files.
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
    let json = serde_json::to_vec(versions).expect("plain data with text keys serialises");
    digest::sha256_bytes(&json)
}

impl Index {
    /// The size of each object, by its SHA-256.
    fn objects(&self) -> BTreeMap<&Sha256, u64> {
        let files = self.versions.values().flat_map(|version| version.entries.files());
        files.map(|(_, size, sha256)| (sha256, size)).collect()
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

impl Store {
    pub fn export(&self, versions: &[(String, Version)], file: &Path) -> Result<()> {
        if files::present(file) && files::head(file, INDEX.len() as u64) != INDEX.as_bytes() {
            let message = format!("{} exists, and is not an earlier export", file.display());
            return Err(Error::usage(message).cure("name another file"));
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
        let place = path::locate(file);
        let mut staged = files::temporary_in(path::parent(&place)).cannot_at("write", file)?;
        let out = BufWriter::new(staged.as_file_mut());
        let corrupt = self.write_archive(&index, out).cannot_at("write", file)?;
        for (key, version) in &index.versions {
            let files = version.entries.files().filter(|(.., sha256)| Some(*sha256) == corrupt);
            let lacking: Vec<_> = files.map(|(entry, ..)| entry).collect();
            if !lacking.is_empty() {
                return Err(self.lacking(name_in(key), &lacking));
            }
        }
        files::persist_durably(staged, &place).cannot_at("write", file)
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
            // The member is written directly, so that its bytes are hashed as they pass.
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
        let members = archive.entries().map_err(|cause| bad(&cause))?.raw(true);
        let is_pax =
            |member: &tar::Entry<_>| member.header().entry_type().is_pax_local_extensions();
        let mut members = members.filter(|member| !member.as_ref().is_ok_and(is_pax));
        let name_of = |member: &tar::Entry<_>| {
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            let is_file = member.header().entry_type().is_file();
            if is_file { Ok(name) } else { Err(bad(&format!("`{name}` is not a plain file"))) }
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
        for (key, version) in &index.versions {
            if Project::check_name(name_in(key)).is_err() || !version.is_sound() {
                return Err(bad(&format!("its index of `{key}` is not valid")));
            }
        }
        if checksum(&index.versions) != index.sha256 {
            return Err(bad(&"its index does not have the hash that it states"));
        }

        let _hold = self.prepare()?;
        let mut awaited = index.objects();
        for member in members {
            let member = member.map_err(|cause| bad(&cause))?;
            let name = name_of(&member)?;
            let sha256 = name.strip_prefix("objects/").map(Sha256::new);
            let announced = sha256.and_then(|sha256| awaited.remove_entry(&sha256));
            let Some((sha256, _)) = announced.filter(|(_, size)| *size == member.size()) else {
                return Err(bad(&format!("its index does not announce `{name}`")));
            };
            let is_kept = self.put(sha256, |staged| Ok(digest::sha256_copy(member, staged)?.0));
            if !is_kept.cannot_at("import into the store", &self.root)? {
                return Err(bad(&format!("`{name}` does not have the hash that it is named for")));
            }
        }
        if let Some(sha256) = awaited.keys().next() {
            return Err(bad(&format!("it ends before objects/{sha256}")));
        }
        let mut imported = Vec::new();
        for (key, version) in index.versions {
            let mut added = version.clone();
            added.reason = Reason::Added;
            self.record(name_in(&key), added)?;
            imported.push((name_in(&key).to_owned(), version));
        }
        Ok(imported)
    }
}
