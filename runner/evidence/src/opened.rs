//! Evidence that has been found whole: a folder, or an archive unpacked.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::bundle::RECORD;
use super::checksums::{CHECKSUMS, Sums};
use super::statement::STATEMENT;
use super::{archive, checksums, statement};
use common::{Error, Result, digest};
use files::{OrCannot, path, tree};
use verdict::record::{Record, SCHEMA};

/// The most that is read of the record, the statement or the checksums.
const LARGEST: u64 = 256 << 20;

pub struct Evidence {
    /// As the user named it.
    pub source: PathBuf,
    pub folder: PathBuf,
    pub record: Record,
    sums: Sums,
    _unpacked: Option<files::cleanup::TemporaryFolder>,
}

fn broken(source: &Path, faults: &[String]) -> Error {
    let shown: String = faults.iter().take(20).map(|fault| format!("\n  {fault}")).collect();
    Error::refused(format!("the evidence in {} is not intact{shown}", source.display()))
        .cure("get it again from where it was made, or verify again")
}

impl Evidence {
    /// Whether `source` is meant to be one run's evidence, intact or not.
    pub fn is_at(source: &Path) -> bool {
        let names = [RECORD, CHECKSUMS, "evidence/record.json"];
        archive::is_archive(source) || names.iter().any(|name| source.join(name).is_file())
    }

    /// Opens a folder of evidence, a run's folder around one, or an archive. An archive is
    /// unpacked below `scratch`.
    pub fn open(source: &Path, scratch: &Path) -> Result<Self> {
        let (folder, unpacked) = if source.is_file() {
            let unpacked = files::temporary_folder_in(scratch).cannot_at("write in", scratch)?;
            let outcome = archive::unpack(source, unpacked.path()).cannot_at("unpack", source)?;
            outcome.map_err(|fault| broken(source, &[fault]))?;
            (unpacked.path().to_owned(), Some(unpacked))
        } else if source.is_dir() {
            let inner = source.join("evidence");
            let is_run_folder = !source.join(CHECKSUMS).exists() && inner.join(RECORD).exists();
            (path::resolve(if is_run_folder { &inner } else { source }).real, None)
        } else {
            let error = Error::usage(format!("there is no evidence at {}", source.display()));
            return Err(error.cure(
                "name a folder that `--out` filled, or an archive from `sealrun evidence pack`",
            ));
        };
        let sums =
            check(&folder).cannot_at("read", source)?.map_err(|faults| broken(source, &faults))?;
        let record = read_record(&folder, source)?;
        let evidence =
            Self { source: source.to_owned(), folder, record, sums, _unpacked: unpacked };
        if let Some(fault) = evidence.packing_fault().cannot_at("read", source)? {
            return Err(broken(source, &[fault.into()]));
        }
        Ok(evidence)
    }

    pub fn files(&self) -> usize {
        self.sums.len()
    }

    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        super::out::copy(&self.folder, folder)
    }

    fn statement(&self) -> serde_json::Value {
        statement::of(&self.record, &self.sums[Path::new(RECORD)])
    }

    fn packing_fault(&self) -> io::Result<Option<&'static str>> {
        if self.sums.contains_key(Path::new(STATEMENT)) {
            let found = serde_json::from_slice(&read(&self.folder.join(STATEMENT))?).ok();
            if found != Some(self.statement()) {
                return Ok(Some("statement.json does not say what record.json does"));
            }
        }
        if !self.source.is_file() {
            return Ok(None);
        }
        let rest = BufReader::new(File::open(&self.source)?);
        let mut original = ComparingWriter { rest, is_same: true };
        self.write(&mut original)?;
        if original.is_same && original.rest.read(&mut [0])? == 0 {
            return Ok(None);
        }
        Ok(Some("the archive around the files is not as `evidence pack` writes it"))
    }

    fn write(&self, out: impl io::Write) -> io::Result<()> {
        let statement = [serde_json::to_vec_pretty(&self.statement())?, b"\n".to_vec()].concat();
        let mut sums = self.sums.clone();
        sums.insert(STATEMENT.into(), digest::sha256_bytes(&statement));
        archive::write(&self.folder, &sums, &statement, out)
    }

    /// Writes the archive. It replaces an earlier archive, and nothing else.
    pub fn pack(&self, file: &Path) -> Result<()> {
        let file = path::locate(file);
        if file.starts_with(&self.folder) {
            return Err(Error::usage("the archive cannot lie in the folder that it holds")
                .cure("name a file beside that folder"));
        }
        if files::present(&file) && !archive::is_archive(&file) {
            let message = format!("{} is there, and is no evidence archive", file.display());
            return Err(Error::usage(message).cure("name another file"));
        }
        if let Some(cause) = archive::obstacle(&self.sums) {
            return Err(Error::refused(format!("an archive cannot hold this evidence: {cause}"))
                .cure("have the suite leave such files in SEALRUN_OUT as one tar file"));
        }
        let pack = || {
            fs::create_dir_all(path::parent(&file))?;
            let staged = files::temporary_in(path::parent(&file))?;
            self.write(BufWriter::new(staged.as_file()))?;
            files::persist_durably(staged, &file)
        };
        pack().cannot_at("write", &file)
    }
}

/// Compares what is written to it with the next bytes of a file.
struct ComparingWriter {
    rest: BufReader<File>,
    is_same: bool,
}

impl io::Write for ComparingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut next = vec![0; bytes.len()];
        self.is_same &= self.rest.read_exact(&mut next).is_ok() && next == bytes;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    if fs::metadata(file)?.len() > LARGEST {
        let message = format!("{} is over {} MiB", path::name(file), LARGEST >> 20);
        return Err(io::Error::other(message));
    }
    fs::read(file)
}

/// The checksums of `folder`, or else each way in which it differs from them.
fn check(folder: &Path) -> io::Result<Result<Sums, Vec<String>>> {
    let list = folder.join(CHECKSUMS);
    if !list.is_file() {
        return Ok(Err(vec![format!("missing  {CHECKSUMS}")]));
    }
    let sums = match checksums::parse(&read(&list)?) {
        Ok(sums) => sums,
        Err(line) => return Ok(Err(vec![format!("changed  {CHECKSUMS}, in line {line}")])),
    };
    let mut unseen = sums.clone();
    unseen.entry(RECORD.into()).or_default();
    let mut faults = Vec::new();
    for file in tree::leaves(folder)?.iter().filter(|file| **file != list) {
        let name = file.strip_prefix(folder).unwrap_or(file);
        let fault = match unseen.remove(name) {
            None => "extra",
            Some(_) if !fs::symlink_metadata(file)?.is_file() => "changed",
            Some(sha256) if files::sha256(file)? != sha256 => "changed",
            Some(_) => continue,
        };
        faults.push(format!("{fault:<9}{}", path::text(name)));
    }
    faults.extend(unseen.keys().map(|name| format!("missing  {}", path::text(name))));
    Ok(if faults.is_empty() { Ok(sums) } else { Err(faults) })
}

fn read_record(folder: &Path, source: &Path) -> Result<Record> {
    #[derive(serde::Deserialize)]
    struct Head {
        schema: u32,
    }
    let unreadable = |cause: String| {
        Error::refused(format!("cannot understand the record in {}: {cause}", source.display()))
            .cure("if a newer sealrun made it, upgrade this one")
    };
    let json = read(&folder.join(RECORD)).cannot_at("read", source)?;
    let Head { schema } =
        serde_json::from_slice(&json).map_err(|cause| unreadable(cause.to_string()))?;
    if schema != SCHEMA {
        return Err(unreadable(format!("it has format {schema}, and this sealrun reads {SCHEMA}")));
    }
    serde_json::from_slice(&json).map_err(|error| unreadable(error.to_string()))
}
