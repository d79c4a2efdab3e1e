//! Reads what a job has printed since the client last heard of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use super::job::JobFolder;
use crate::messages::FromHost;
use crate::wire::CHUNK;
use common::Result;
use files::{OrCannot, path, tree};

pub struct LogReader<'a> {
    pub job: &'a JobFolder,
    /// How much the client has of each log.
    pub offsets: BTreeMap<String, u64>,
}

impl LogReader<'_> {
    /// A chunk of each log that has grown. With `whole_lines`, a line that is being written must wait.
    pub fn next(&mut self, whole_lines: bool) -> Result<Vec<(FromHost, Vec<u8>)>> {
        let mut logs = vec!["launcher.log".to_owned()];
        for task in self.job.tasks() {
            logs.extend(["stdout", "stderr"].map(|it| format!("tasks/{}/{it}", path::name(&task))));
        }
        let mut found = Vec::new();
        for log in logs {
            let (file, offset) =
                (self.job.file(&log), self.offsets.entry(log.clone()).or_default());
            let read = tree::if_present(read_from(&file, *offset)).cannot_at("read", &file)?;
            let mut bytes = read.unwrap_or_default();
            if whole_lines && bytes.len() < CHUNK {
                bytes.truncate(bytes.iter().rposition(|it| *it == b'\n').map_or(0, |end| end + 1));
            }
            if !bytes.is_empty() {
                *offset += bytes.len() as u64;
                found.push((FromHost::Output { is_error: !log.ends_with("stdout"), log }, bytes));
            }
        }
        Ok(found)
    }
}

/// The file is opened anew each time, because only that makes NFS show what another node has written.
fn read_from(file: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(file)?, Vec::new());
    file.seek(io::SeekFrom::Start(offset))?;
    file.take(CHUNK as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
