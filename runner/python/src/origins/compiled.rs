//! Holds the bytecode in an installation against its source.
//!
//! Python compares only the source's size and mtime with what the bytecode says of them, and for some
//! bytecode nothing at all. So whatever was written after the package was installed is compiled
//! again, once, and compared.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::claims::Claims;
use crate::installations::Pythons;
use common::{Error, Result, digest, parallel};
use files::{FileStamp, OrCannot, hashes, path};
use tools::language::Bytecode;
use tools::packages::UsedFile;

/// One interpreter gets this many files, whose paths must fit on its command line.
const BATCH: usize = 100;

/// None for any file but the interpreter's own bytecode. What a test runner rewrote is not compared.
pub fn source_of(file: &UsedFile) -> Option<PathBuf> {
    let folder = file.host.parent().filter(|folder| folder.ends_with("__pycache__"))?;
    let (module, tag) = path::name(&file.host).strip_suffix(".pyc")?.rsplit_once(".cpython-")?;
    let version = tag.strip_suffix(".opt-1").or(tag.strip_suffix(".opt-2")).unwrap_or(tag);
    let is_plain = version.bytes().all(|byte| byte.is_ascii_digit());
    if is_plain { Some(folder.with_file_name(format!("{module}.py"))) } else { None }
}

pub fn is_from_after_install(file: &UsedFile, claims: &Claims) -> bool {
    let Some(installed) = source_of(file).and_then(|source| claims.installed_at(&source)) else {
        return false;
    };
    let written = file.metadata.as_ref().and_then(|metadata| metadata.modified().ok());
    written.is_some_and(|written| written > installed) && !file.was_built && file.is_as_on_host()
}

/// A name for the table of hashes, under which a comparison that went well is remembered for as long
/// as neither file changes.
fn name_in_table(compiled: &Path, source: &Path) -> PathBuf {
    let source_stamp = std::fs::metadata(source).map(|metadata| FileStamp::of(&metadata).bytes());
    compiled.join(format!("\0compiled from {}", hex::encode(source_stamp.unwrap_or([0; 48]))))
}

/// For each of `files`, whether Python would run the same code without it.
pub fn agree_with_sources(pythons: &Pythons, files: &[&UsedFile]) -> Result<Vec<bool>> {
    let mut by_interpreter: BTreeMap<PathBuf, Vec<(usize, PathBuf)>> = BTreeMap::new();
    let mut interpreters = BTreeMap::new();
    for (at, file) in files.iter().enumerate() {
        let source = source_of(file).unwrap_or_default();
        let name = name_in_table(&file.host, &source);
        if std::fs::metadata(&file.host)
            .is_ok_and(|metadata| hashes::known(&name, &metadata).is_some())
        {
            continue;
        }
        let tag = path::name(&file.host).rsplit_once(".cpython-").map(|(_, tag)| tag);
        if let Some(program) =
            interpreters.entry(tag).or_insert_with(|| pythons.interpreter_for(&file.host))
        {
            by_interpreter.entry(program.clone()).or_default().push((at, name));
        }
    }
    let mut agree = vec![true; files.len()];
    for (program, all) in by_interpreter {
        let batches = Vec::from_iter(all.chunks(BATCH));
        for differing in parallel::map(&batches, 1, |batch| compare(&program, files, batch)) {
            for at in differing? {
                agree[at] = false;
            }
        }
    }
    Ok(agree)
}

/// `batch` has places in `files`, each with its name in the table. Returns those that differ.
fn compare(program: &Path, files: &[&UsedFile], batch: &[(usize, PathBuf)]) -> Result<Vec<usize>> {
    let mut python = Command::new(program);
    python.env_clear().current_dir("/").stdin(Stdio::null()).args([
        "-ISB",
        "-c",
        include_str!("compare.py"),
    ]);
    let mut opened = Vec::new();
    for (at, _) in batch {
        let compiled = &files[*at].host;
        python.arg(compiled).arg(source_of(files[*at]).unwrap_or_default());
        let file = File::open(compiled).cannot_at("read", compiled)?;
        opened.push((file.metadata().cannot_at("read", compiled)?, file));
    }
    let mut readings = Vec::new();
    for ((_, name), (metadata, file)) in batch.iter().zip(&opened) {
        readings.push(hashes::Reading::begin(name, file, metadata));
    }
    let output = python.output().cannot_at("start", program)?;
    if !output.status.success() || output.stdout.len() != batch.len() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::host(format!(
            "{} could not compare bytecode: {}",
            program.display(),
            said.trim()
        )));
    }
    let mut differing = Vec::new();
    for (((at, _), reading), answer) in batch.iter().zip(readings).zip(output.stdout) {
        if answer == b'1' {
            reading.remember(&digest::sha256_bytes(b""));
        } else {
            differing.push(*at);
        }
    }
    Ok(differing)
}
