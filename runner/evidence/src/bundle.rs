//! The files that are a run's evidence.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::checksums::{self, CHECKSUMS, Sums};
use common::{Result, digest};
use files::{Found, OrCannot, Walk, path, tree};
use verdict::record::Record;
use verdict::redact::{Redactor, Scope, Stream};

pub const RECORD: &str = "record.json";
pub const LOG: &str = "output.log";
/// The output of `setup.command`.
pub const SETUP_LOG: &str = "setup.log";
pub const JUNIT: &str = "junit.xml";
/// The report that `expect.coverage` names, in either format.
pub const COVERAGE: &str = "coverage.report";
/// The table that `prove` prints.
pub const PROOFS: &str = "proofs.txt";
/// What the suite left in `SEALRUN_OUT`.
const SUITE_FILES: &str = "out";

/// Where run `number` of a series, counted from 1, keeps its log and report.
pub fn folder_of_run(evidence: &Path, number: usize) -> PathBuf {
    if number == 1 { evidence.to_owned() } else { evidence.join(format!("run-{number}")) }
}

/// Writes the record and the checksums into the run's `evidence` folder.
pub fn seal(evidence: &Path, record: &Record) -> Result<()> {
    let seal = || -> io::Result<()> {
        File::options().append(true).create(true).open(evidence.join(LOG))?;
        let json = [serde_json::to_vec_pretty(record)?, b"\n".to_vec()].concat();
        let mut sums = Sums::from([(RECORD.into(), digest::sha256_bytes(&json))]);
        for file in keep_plain_files(evidence)? {
            let name = file.strip_prefix(evidence).unwrap_or(&file);
            sums.insert(name.to_owned(), files::sha256(&file)?);
        }
        files::write_atomically(&evidence.join(CHECKSUMS), &checksums::write(&sums))?;
        files::write_atomically(&evidence.join(RECORD), &json)
    };
    seal().cannot_at("write the evidence in", evidence)
}

/// Moves what the suite `left` into `evidence`, with no secret in a file or in its name.
pub fn keep_suite_files(left: &Path, evidence: &Path, redactor: &Arc<Redactor>) -> io::Result<()> {
    // Moving a folder takes the right to write in it, which the suite may have removed.
    files::set_mode(left, 0o755)?;
    let kept = evidence.join(SUITE_FILES);
    if !redactor.has_secrets() {
        return fs::rename(left, kept);
    }
    for file in &keep_plain_files(left)? {
        let name = file.strip_prefix(left).unwrap_or(file).as_os_str().as_bytes();
        let mut copy = kept.join(path::from_bytes(&redactor.bytes(name, Scope::Values)));
        while files::present(&copy) {
            copy.as_mut_os_string().push("~");
        }
        fs::create_dir_all(path::parent(&copy))?;
        let mut copy = Stream::new(redactor, Scope::Values, File::create_new(copy)?);
        io::copy(&mut File::open(file)?, &mut copy)?;
        copy.flush()?;
    }
    Ok(())
}

/// Leaves only readable regular files in `folder`, and returns them. A link would lead somewhere
/// else on the host.
fn keep_plain_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    let all = Walk::new(folder).unlocking().list_whole()?;
    for Found { path, metadata, depth, .. } in all.into_iter().rev() {
        if metadata.is_file() {
            if metadata.mode() & 0o400 == 0 {
                files::set_mode(&path, 0o644)?;
            }
            kept.push(path);
        } else if !metadata.is_dir() {
            fs::remove_file(path)?;
        } else if depth > 0 && tree::children(&path)?.is_empty() {
            fs::remove_dir(path)?;
        }
    }
    kept.sort();
    Ok(kept)
}
