//! Reads the reports that a run left, and keeps them as evidence: the one that `junit` names, and
//! coverage.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Invocation;
use crate::evidence;
use crate::model::facts::Unknown;
use crate::model::plan::Plan;
use crate::model::{Coverage, Run, SandboxPath};
use crate::runners::coverage::Lines;
use crate::runners::{self, TestReport, junit};
use crate::sandbox::Sandbox;
use crate::util::error::OrCannot;
use crate::util::files::{FileStat, path};
use crate::util::redact::{Scope, Stream};

const LARGEST: u64 = 256 << 20;

pub struct Reports<'a> {
    invocation: &'a Invocation,
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    evidence: &'a Path,
    /// When each report last changed before the run. A second run finds the first one's there.
    old: Vec<(PathBuf, SystemTime)>,
    /// Why the evidence lacks one.
    pub not_kept: Vec<Unknown>,
}

impl<'a> Reports<'a> {
    /// Call this before the run.
    pub fn expect(
        invocation: &'a Invocation,
        plan: &'a Plan,
        sandbox: &'a Sandbox,
        evidence: &'a Path,
    ) -> Self {
        let mut reports =
            Self { invocation, plan, sandbox, evidence, old: Vec::new(), not_kept: Vec::new() };
        let dated =
            invocation.reports().filter_map(|report| Some((reports.open(&report)?.1, report)));
        reports.old = dated.map(|(changed, report)| (report, changed)).collect();
        reports
    }

    fn open(&self, report: &Path) -> Option<(File, SystemTime)> {
        let file = self.sandbox.open(&self.plan.to_sandbox(report)).ok()?;
        let changed = FileStat::of(&file.metadata().ok()?).changed();
        Some((file, changed))
    }

    /// Opens `report` if this run wrote it, and keeps a redacted copy under the name `kept`.
    fn take(&mut self, report: &Path, kept: &str, what: &str) -> Result<BufReader<File>, String> {
        let is_new =
            |(_, changed): &(File, SystemTime)| !self.old.contains(&(report.into(), *changed));
        let name = self.invocation.context.name(report);
        let (mut file, _) = self
            .open(report)
            .filter(is_new)
            .ok_or_else(|| format!("the command wrote no {what} report at {name}"))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > LARGEST) {
            return Err(format!(
                "{name} is over {} MiB; leave the tests' output out of it",
                LARGEST >> 20
            ));
        }
        let kept = self.evidence.join(kept);
        let copied = File::create(&kept).and_then(|copy| {
            let mut copy = Stream::new(&self.invocation.redactor, Scope::Pieces, copy);
            io::copy(&mut file, &mut copy).and_then(|_| copy.flush())
        });
        self.not_kept.extend(copied.cannot_at("write", &kept).err().map(Unknown::from));
        file.rewind()
            .map(|()| BufReader::new(file))
            .map_err(|cause| format!("cannot read {name}: {cause}"))
    }

    /// Joins what a runner reported `directly` with the report that `junit` names, unless that is
    /// one of the runner's `own_junit`, which hold the same tests again.
    pub fn tests(&mut self, directly: Option<TestReport>, own_junit: &[SandboxPath]) -> TestReport {
        let plan = self.plan;
        let is_own = |junit: &PathBuf| {
            own_junit.iter().any(|own| path::locate(&plan.to_host(own)) == *junit)
        };
        let other = self.invocation.junit_report().filter(|junit| !is_own(junit)).map(|junit| {
            let name = self.invocation.context.name(&junit);
            self.take(&junit, evidence::JUNIT, "test")
                .map_or_else(TestReport::missing, |file| junit::read(file, &name))
        });
        match directly {
            Some(mut report) => {
                report.merge(other.unwrap_or_default());
                report
            }
            None => other.unwrap_or_else(runners::no_report),
        }
    }

    /// Writes the JUnit report of a `run` that was reported directly, and has been redacted.
    pub fn write_junit(&mut self, run: &Run) {
        let kept = self.evidence.join(evidence::JUNIT);
        let written = fs::write(&kept, junit::write(&run.tests, &run.unfinished));
        self.not_kept.extend(written.cannot_at("write", &kept).err().map(Unknown::from));
    }

    pub fn coverage(&mut self) -> Option<Coverage> {
        let report = self.invocation.coverage_report()?;
        let (name, mut lines) = (self.invocation.context.name(&report), Lines::default());
        let file = self.take(&report, evidence::COVERAGE, "coverage");
        Some(match file.and_then(|file| lines.add(file, &name)) {
            Ok(()) => lines.totals(),
            Err(cause) => Coverage { error: Some(cause), ..Coverage::default() },
        })
    }
}
