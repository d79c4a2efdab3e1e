//! Archives of evidence in a remote. This knows where they lie, and nothing of what is in them.
//!
//! ```text
//! evidence/1/archives/XX/YYYY…     an archive, under its SHA-256
//! evidence/1/trees/DIGEST/N.json   the Nth push for one project, profile and tree
//! ```
//!
//! A remote cannot be listed, so pushes are numbered from 1 with no gap. Each is written after its
//! archive, in one step with its signature, and never replaces another.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Remote;
use super::storage::{ByteRequest, Object, ReadOutcome};
use crate::{schema_of, to_json};
use common::{Error, Result, Sha256, digest};
use files::OrCannot;

const SCHEMA: u32 = 1;
const ARCHIVES: &str = "evidence/1/archives";
const TREES: &str = "evidence/1/trees";
const LARGEST_ARCHIVE: u64 = 1 << 30;
const LARGEST_ENTRY: u64 = 128 << 10;
const MOST_PUSHES: usize = 1000;

/// What evidence is filed under.
pub struct EvidenceKey<'a> {
    pub project: &'a str,
    pub profile: &'a str,
    /// The same for all commits for which the evidence may stand.
    pub tree: &'a str,
}

impl EvidenceKey<'_> {
    fn entry(&self, number: usize) -> String {
        let all = [self.project, self.profile, self.tree].join("\0");
        format!("{TREES}/{}/{number}.json", digest::sha256_bytes(all.as_bytes()))
    }
}

/// The content of one `N.json`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct PushedArchive {
    schema: u32,
    sha256: Sha256,
    size: u64,
    pub signature: Option<String>,
}

impl PushedArchive {
    fn object(&self) -> Object<'_> {
        Object { folder: ARCHIVES, name: "the evidence", size: self.size, sha256: &self.sha256 }
    }

    fn parse(json: &[u8]) -> Result<Self, &'static str> {
        if schema_of(json).is_some_and(|schema| schema > SCHEMA.into()) {
            return Err("a newer sealrun pushed it; upgrade this one");
        }
        match serde_json::from_slice::<Self>(json) {
            Ok(entry) if entry.size > LARGEST_ARCHIVE => Err("its archive is over 1 GiB"),
            Ok(entry) if digest::is_sha256(&entry.sha256) => Ok(entry),
            _ => Err(CORRUPT),
        }
    }
}

const CORRUPT: &str = "its description is corrupt";

/// What a remote has under one number.
enum NumberedPush {
    /// The error says why it is of no use.
    Taken(Result<PushedArchive, &'static str>),
    Free,
    /// The server does not say which.
    FreeOrForbidden(Error),
}

/// The pushes for one key, oldest first.
#[derive(Default)]
pub struct Pushes {
    /// An error says why that one is of no use.
    pub found: Vec<Result<PushedArchive, &'static str>>,
    /// Whether the server may have refused the next one, and not lacked it.
    pub may_be_forbidden: bool,
    /// Why it is unknown whether there are more.
    pub failure: Option<Error>,
}

impl Remote {
    fn numbered_push(&self, key: &str) -> Result<NumberedPush> {
        Ok(match self.read_whole(key, LARGEST_ENTRY)? {
            (ReadOutcome::Found, json) => NumberedPush::Taken(PushedArchive::parse(&json)),
            (ReadOutcome::WrongSize, _) => NumberedPush::Taken(Err(CORRUPT)),
            (ReadOutcome::Absent, _) => NumberedPush::Free,
            (ReadOutcome::Denied(refusal), _) if !self.is_readable => return Err(refusal),
            (ReadOutcome::Denied(refusal), _) => NumberedPush::FreeOrForbidden(refusal),
        })
    }

    /// False where nothing was ever pushed, as at a wrong address or on a disk that is not mounted.
    pub fn has_marker(&self) -> bool {
        self.is_readable
    }

    pub fn pushes(&self, key: &EvidenceKey) -> Pushes {
        let mut pushes = Pushes::default();
        for number in 1..=MOST_PUSHES {
            match self.numbered_push(&key.entry(number)) {
                Ok(NumberedPush::Taken(entry)) => {
                    pushes.found.push(entry);
                    continue;
                }
                Ok(NumberedPush::Free) => {}
                Ok(NumberedPush::FreeOrForbidden(_)) => pushes.may_be_forbidden = true,
                Err(error) => pushes.failure = Some(error),
            }
            break;
        }
        pushes
    }

    /// Writes the archive to `file`. The inner error is a fault of what the remote has.
    pub fn fetch_archive(
        &self,
        pushed: &PushedArchive,
        file: &Path,
    ) -> Result<Result<(), &'static str>> {
        let (key, size) = (pushed.object().key(), pushed.size);
        let request = ByteRequest { key: &key, bytes: 0..size, sizes: size..=size };
        let mut copy = File::create(file).cannot_at("write", file)?;
        let outcome = self.progress.with_bar(size, "pulling", || {
            self.storage().read(&request, &mut |chunk| {
                self.progress.advance(chunk.len() as u64);
                copy.write_all(chunk).cannot_at("write", file)
            })
        })?;
        Ok(match outcome {
            ReadOutcome::Found if files::sha256(file).cannot_at("read", file)? == pushed.sha256 => {
                Ok(())
            }
            ReadOutcome::Found | ReadOutcome::WrongSize => {
                Err("its archive is corrupt; push it again")
            }
            ReadOutcome::Absent => Err("its archive is missing; push it again"),
            ReadOutcome::Denied(_) => Err("its archive is missing, or may not be read"),
        })
    }

    /// Returns the number of the push. The same archive with the same signature keeps its number.
    pub fn push_archive(
        &self,
        key: &EvidenceKey,
        archive: &Path,
        signature: Option<String>,
    ) -> Result<usize> {
        let storage = self.writable()?;
        let size = archive.metadata().cannot_at("read", archive)?.len();
        if size > LARGEST_ARCHIVE {
            return Err(Error::refused("a remote takes no evidence of over 1 GiB")
                .cure("have the suite leave less in SEALRUN_OUT, or use `sealrun evidence pack`"));
        }
        let sha256 = files::sha256(archive).cannot_at("read", archive)?;
        let own = PushedArchive { schema: SCHEMA, sha256, size, signature };
        // It is sent even if it is there, which mends a corrupt one.
        let send = || storage.upload(&own.object(), archive, 4);
        if !self.progress.with_bar(size, "pushing", send)? {
            return Err(Error::host("the archive changed while it was sent").cure("push it again"));
        }
        for number in 1..=MOST_PUSHES {
            let entry = key.entry(number);
            let mut found = self.numbered_push(&entry)?;
            if !matches!(found, NumberedPush::Taken(_)) {
                // Someone else may take this number first.
                storage.write_if_absent(&entry, &to_json(&own))?;
                found = self.numbered_push(&entry)?;
            }
            match found {
                NumberedPush::Taken(Ok(found)) if found == own => return Ok(number),
                NumberedPush::Taken(_) => {}
                NumberedPush::FreeOrForbidden(refusal) => return Err(refusal),
                NumberedPush::Free => {
                    let message = format!("the remote {} did not keep the evidence", self.address);
                    return Err(Error::host(message)
                        .cure("check that what is written there can be read, and push again"));
                }
            }
        }
        let (address, first) = (&self.address, key.entry(1));
        Err(Error::refused(format!("the remote {address} has {MOST_PUSHES} pushes for this tree"))
            .cure(format!("delete the folder of {first} there, and push again")))
    }
}
