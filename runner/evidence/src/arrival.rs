//! Makes a run of another machine one of this checkout's runs.
//!
//! Its folder is put together apart, and then moved in whole. So no command ever sees half of it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::bundle::RECORD;
use super::killed::KILLED;
use super::locks;
use super::outputs::{Fate, Keeping, KeptFile, Output, Sorting, UNSEEN};
use super::pruning::WROTE;
use super::run_note::{HoldingRules, RunNote, SCHEMA};
use super::runs::{HELD, RunFolder, Runs};
use files::tree;
use model::RunId;

pub struct ArrivingRun {
    folder: PathBuf,
    outputs: Vec<ArrivingOutput>,
    unseen: Vec<u8>,
}

struct ArrivingOutput {
    number: u32,
    deleted: Vec<String>,
    was_killed: bool,
    keeping: HashMap<PathBuf, Keeping>,
}

impl ArrivingRun {
    /// `staging` is a folder on the disk of the runs. `id` must be a valid one.
    pub fn new(staging: &Path, id: &RunId) -> io::Result<Self> {
        let folder = staging.join(id.as_str());
        tree::make_empty(&folder)?;
        fs::create_dir(folder.join("evidence"))?;
        Ok(Self { folder, outputs: Vec::new(), unseen: Vec::new() })
    }

    pub fn evidence(&self) -> PathBuf {
        self.folder.join("evidence")
    }

    /// Begins the output to which the next files belong.
    pub fn add_output(&mut self, number: u32, deleted: Vec<String>, was_killed: bool) {
        self.outputs.push(ArrivingOutput { number, deleted, was_killed, keeping: HashMap::new() });
    }

    /// Returns where to put the file that the suite wrote as `name`, and the folder that this lies
    /// below. `was_seen` says whether the suite started with a file of that name.
    pub fn add_file(
        &mut self,
        name: &Path,
        keeping: Keeping,
        was_seen: bool,
    ) -> (PathBuf, PathBuf) {
        if !was_seen {
            self.unseen.extend([name.as_os_str().as_encoded_bytes(), &[0]].concat());
        }
        let last = self.outputs.last_mut().expect("an output is added before its files");
        last.keeping.insert(name.to_owned(), keeping);
        let output = Output::in_run(&self.folder, last.number);
        (output.place(Keeping::Held, name), output.tree(Keeping::Held))
    }
}

impl Runs {
    /// Whether the run with this id, or anything that it wrote, is here.
    pub fn has(&self, id: &RunId) -> bool {
        let outliving = self.folder.join(HELD).join(format!("{id}.1"));
        files::present(&self.folder.join(id.as_str())) || files::present(&outliving)
    }

    /// `began` is the time, by this disk's clock, at which the run's files were read for sending.
    pub fn adopt(
        &self,
        run: ArrivingRun,
        began: SystemTime,
        command: Vec<String>,
        rules: HoldingRules,
    ) -> io::Result<RunFolder> {
        fs::write(run.folder.join(UNSEEN), &run.unseen)?;
        if !run.evidence().join(RECORD).exists() {
            File::create(run.folder.join(KILLED))?;
        }
        if run.outputs.iter().any(|output| !output.keeping.is_empty()) {
            File::create(run.folder.join(WROTE))?;
        }
        let place = self.folder.join(run.folder.file_name().unwrap_or_default());
        let adopted = {
            // Pruning must not come between moving the folder in and locking it.
            let lock = locks::lock_folder(&self.folder)?;
            let number = self.next_number(&lock)?;
            RunNote { schema: SCHEMA, number, command, rules }.write(&run.folder)?;
            RunNote::set_written_at(&run.folder, began)?;
            fs::rename(&run.folder, &place)?;
            self.open(place)?
        };
        for ArrivingOutput { number, deleted, was_killed, keeping } in run.outputs {
            let fate =
                |file: &KeptFile| Fate::Keep(*keeping.get(&file.name).unwrap_or(&Keeping::Held));
            let choose =
                |_: &Path, _: &HoldingRules, files: &[KeptFile]| files.iter().map(fate).collect();
            let sorting = if was_killed {
                Sorting::afterwards(&choose, true)
            } else {
                Sorting::at_the_end(&choose, deleted)
            };
            adopted.sort(&Output::in_run(adopted.path(), number), sorting)?;
        }
        Ok(adopted)
    }
}
