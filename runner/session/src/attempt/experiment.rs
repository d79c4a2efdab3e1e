//! An attempt in an open sandbox. It leaves no log, report or file behind, since any of them could
//! hold what the caller's files and variables say.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::time::Duration;

use super::Session;
use super::execution::run_of;
use super::reports::Reports;
use crate::caches;
use crate::planning::{RESULTS, SUITE_FILES, Slot};
use common::{Error, Result};
use files::{OrCannot, path};
use model::Run;
use model::explanation::Grants;
use model::facts::AttemptFacts;
use model::lookups::{self, Lookup};
use project::TOOLS;
use tools::language::SandboxView;
use tools::runners::RunnerOptions;

pub struct Experiment<'a> {
    pub grants: &'a Grants,
    pub runner_options: RunnerOptions,
    pub is_traced: bool,
    pub timeout: Duration,
}

pub struct ExperimentResult {
    /// It has only its ending and its tests, and is not redacted.
    pub run: Run,
    /// None unless the attempt was traced to its end.
    pub lookups: Option<Vec<Lookup>>,
}

impl Session<'_> {
    /// An error where an open sandbox could leak.
    pub fn require_open_sandbox(&self) -> Result<()> {
        let abilities = self.inputs.available.abilities();
        if abilities.can_hide && abilities.has_private_network {
            return Ok(());
        }
        let level = self.inputs.available.level;
        Err(Error::host(format!(
            "at the `{level}` level, sealrun cannot keep a suite that has your files and variables \
             off the network"
        ))
        .cure("use a host that allows namespaces; `sealrun doctor` says what this one lacks"))
    }

    /// Whether the profile has a network or a socket, which no experiment gets.
    pub fn has_connections(&self) -> bool {
        self.inputs.has_connections()
    }

    pub fn experiment(&self, experiment: Experiment) -> Result<ExperimentResult> {
        self.require_open_sandbox()?;
        let mut slot = self.slots.take(&self.inputs);
        slot.plan.cached = self.caches.tree();
        let result = self.experiment_in(&slot, experiment);
        slot.start_afresh().cannot_at("empty", &slot.folder)?;
        self.slots.put_back(slot);
        result
    }

    fn experiment_in(&self, slot: &Slot, experiment: Experiment) -> Result<ExperimentResult> {
        let Experiment { grants, runner_options, is_traced, timeout } = experiment;
        let plan = &self.inputs.open_plan(slot, grants);
        let started = self.start_sandbox(slot, plan, None, &mut AttemptFacts::default());
        let (mut sandbox, prepared) = started.map_err(|failure| failure.error)?;
        if is_traced {
            sandbox.trace_lookups();
        }
        caches::restore_kernels(&self.inputs, plan, &prepared);
        let results = slot.folder.join(RESULTS);
        let options = RunnerOptions { marks: is_traced, ..runner_options };
        let passed = TOOLS.language.pass_options(&results, &options, &[self.invocation.root()]);
        passed.cannot_at("write in", &results)?;
        let view = SandboxView { plan, root: sandbox.root_path() };
        self.inputs.suite.installations.before_run(&view);

        let mut reports = Reports::expect(self.invocation, plan, &sandbox, &slot.folder);
        let ending = sandbox.run(Some(timeout), Box::new(io::sink()), true, drop)?;
        let report = match TOOLS.language.results(&results) {
            Some(direct) => reports.tests(Some(direct.report), &direct.own_junit),
            None => reports.tests(None, &[]),
        };
        drop(sandbox);
        let trace = slot.folder.join(SUITE_FILES).join(path::name(Path::new(lookups::FILE)));
        Ok(ExperimentResult { run: run_of(&ending, report), lookups: read_lookups(&trace) })
    }
}

fn read_lookups(file: &Path) -> Option<Vec<Lookup>> {
    // The suite could have left a FIFO there, and opening that would never return.
    if !file.is_file() {
        return None;
    }
    let lines = serde_json::Deserializer::from_reader(BufReader::new(File::open(file).ok()?));
    lines.into_iter().collect::<Result<_, _>>().ok()
}
