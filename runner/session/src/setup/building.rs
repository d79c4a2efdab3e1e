//! Runs `setup.command` once.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::{fs, io};

use super::products::{self, Products};
use super::usage::{Usage, UsageWatch};
use crate::preflight::Inputs;
use crate::preflight::ties::TieWatch;
use common::Result;
use files::cache::TREE;
use files::{OrCannot, tree};
use model::facts::{Failure, Stage};
use model::plan::Plan;
use model::setup::{SetupFacts, SetupRun};
use model::{Isolation, TiedCommand};
use sandbox::network::Relay;
use sandbox::{ProductWatch, Sandbox};
use tools::language::SandboxView;
use verdict::redact::{Scope, Stream};

pub struct Builder<'a> {
    pub inputs: &'a Inputs<'a>,
    pub plan: &'a Plan,
    /// The sandbox's scratch folder.
    pub slot: &'a Path,
    /// The folder that gets the tree of products.
    pub folder: &'a Path,
    /// The folder that gets the log.
    pub evidence: &'a Path,
    pub is_quiet: bool,
}

pub struct Ended {
    pub facts: SetupFacts,
    /// None if the command failed.
    pub products: Option<Products>,
    pub isolation: Isolation,
    pub missed_the_network: bool,
    pub notices: Vec<String>,
}

/// Standard input and output belong to the suite, so the command's output is shown on standard error.
struct ShownLog<W>(W);

impl<W: Write> Write for ShownLog<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A closed stream is no reason to stop.
        let _ = io::stderr().write_all(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Builder<'_> {
    /// With a `usage`, it also fills that in.
    pub fn run(&self, usage: Option<&mut Usage>) -> Result<Ended, Failure> {
        let Self { inputs, plan, slot, folder, .. } = *self;
        let Inputs { invocation, available, artifacts, .. } = inputs;
        tree::make_empty(slot).cannot_at("create", slot)?;
        let workspace = invocation.request.options.workspace;
        let mut notices = Vec::new();
        let (mut sandbox, mut prepared) =
            Sandbox::create(plan, available, slot, workspace, &mut notices)
                .map_err(|error| Stage::StartingSandbox.failed(error))?;
        let isolation = sandbox.isolation(plan, available, &prepared);
        let written = ProductWatch::start(plan, &mut sandbox, &mut prepared)?;
        let run = self.execute(&sandbox, usage);
        let missed_the_network = sandbox.missed_the_network();
        drop(sandbox);
        let golden_repairs = artifacts.repair_originals(&invocation.context);
        let mut run = run?;

        let mut products = None;
        if verdict::setup::failure_with_patch(&run).is_none() {
            prepared.layers.examine();
            let touched = prepared.layers.changes()?;
            let writes = written.writes(&prepared)?;
            let moved = products::move_out(inputs, plan, writes, &folder.join(TREE));
            let moved = moved.cannot_at("keep what `setup.command` built in", folder)?;
            products::note_changes(inputs, &touched, &folder.join(TREE), &mut run);
            run.products = moved.count;
            products = Some(moved);
        }
        prepared.layers.release();
        self.redact(&mut run);
        let facts = SetupFacts { run, golden_repairs };
        Ok(Ended { facts, products, isolation, missed_the_network, notices })
    }

    fn execute(&self, sandbox: &Sandbox, usage: Option<&mut Usage>) -> Result<SetupRun> {
        let Self { inputs, plan, .. } = *self;
        let log = self.log().cannot_at("write in", self.evidence)?;
        let relay =
            Relay::start(sandbox.listeners(), &plan.openings).cannot("open the listed ports")?;
        let _screened = inputs.tree.screen_from(sandbox.root_path());
        let ties = TieWatch::start(inputs, &SandboxView { plan, root: sandbox.root_path() });
        let ending = match usage {
            None => sandbox.run(plan.timeout, log, true, drop)?,
            Some(usage) => {
                let mut watch = UsageWatch::start(inputs, plan, sandbox, usage)?;
                let started = |launcher| watch.observer.suite_started(launcher);
                let ending = sandbox.run(plan.timeout, log, true, started)?;
                watch.finish();
                ending
            }
        };
        let ties = ties.map_or(Vec::new(), |watch| watch.finish(TiedCommand::Setup));
        if let Some(cause) = ending.log_error {
            let error = io::Error::other(cause);
            return Err(error).cannot_at("keep the output of `setup.command` in", self.evidence);
        }
        let relayed = relay.map(Relay::finish).unwrap_or_default();
        if let Some(notice) = &relayed.notice {
            report::warn(notice);
        }
        Ok(SetupRun {
            exit_code: ending.status,
            seconds: ending.elapsed.as_secs_f64(),
            timed_out: ending.timed_out,
            interrupted_by: ending.interrupted_by,
            start_error: ending.start_error,
            killed_for_memory: sandbox.limit_hits()?.memory,
            contacts: relayed.contacts,
            ties,
            ..SetupRun::default()
        })
    }

    fn log(&self) -> io::Result<Box<dyn Write + Send>> {
        fs::create_dir_all(self.evidence)?;
        let file = File::create(self.evidence.join(evidence::SETUP_LOG))?;
        let log = Stream::new(&self.inputs.invocation.redactor, Scope::Pieces, file);
        Ok(if self.is_quiet { Box::new(log) } else { Box::new(ShownLog(log)) })
    }

    fn redact(&self, run: &mut SetupRun) {
        let redactor = &self.inputs.invocation.redactor;
        let hosts = run.contacts.iter_mut().map(|contact| &mut contact.host);
        for text in hosts.chain(&mut run.start_error) {
            redactor.text(text, Scope::Pieces);
        }
        for file in run.changed.iter_mut().chain(&mut run.changed_golden) {
            redactor.text(file, Scope::Patterns);
        }
    }
}
