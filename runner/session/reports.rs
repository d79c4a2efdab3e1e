//! Reads the reports that a run left, and keeps them as evidence: pytest's sessions, the one that
//! `junit` names, and coverage.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Job, planning};
use crate::evidence;
use crate::model::plan::Plan;
use crate::model::{Coverage, Run};
use crate::runners::coverage::Lines;
use crate::runners::{TestReport, junit, pytest};
use crate::sandbox::Sandbox;
use crate::util::error::{Error, OrCannot};
use crate::util::files::{self, FileStat, path};
use crate::util::redact::{Scope, Stream};

const NONE: &str = "there is no test report: pytest did not run, or ran with plugin autoloading \
                    off, and `junit` in sealrun.toml names no other runner's";

const LARGEST: u64 = 256 << 20;

pub struct Reports<'a> {
    job: &'a Job<'a>,
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    evidence: &'a Path,
    /// When each report last changed before the run. A second run finds the first one's there.
    old: Vec<(PathBuf, SystemTime)>,
    /// Why the evidence lacks one.
    pub not_kept: Vec<Error>,
}

impl<'a> Reports<'a> {
    /// Call this before the run.
    pub fn expect(job: &'a Job, plan: &'a Plan, sandbox: &'a Sandbox, evidence: &'a Path) -> Self {
        let mut reports =
            Self { job, plan, sandbox, evidence, old: Vec::new(), not_kept: Vec::new() };
        let with_metadata =
            planning::report_paths(job).filter_map(|it| Some((reports.open(&it)?.1, it)));
        reports.old = with_metadata.map(|(changed, report)| (report, changed)).collect();
        reports
    }

    fn open(&self, report: &Path) -> Option<(File, SystemTime)> {
        let file = files::open_in_root(self.sandbox.root(), &self.plan.place(report)).ok()?;
        let changed = FileStat::of(&file.metadata().ok()?).changed();
        Some((file, changed))
    }

    /// Opens `report` if this run wrote it, and keeps a redacted copy under the name `kept`.
    fn take(&mut self, report: &Path, kept: &str, what: &str) -> Result<BufReader<File>, String> {
        let is_new =
            |(_, changed): &(File, SystemTime)| !self.old.contains(&(report.into(), *changed));
        let name = self.job.context.name(report);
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
            let mut copy = Stream::new(&self.job.redactor, Scope::Pieces, copy);
            io::copy(&mut file, &mut copy).and_then(|_| copy.flush())
        });
        self.not_kept.extend(copied.cannot_at("write", &kept).err());
        file.rewind()
            .map(|()| BufReader::new(file))
            .map_err(|cause| format!("cannot read {name}: {cause}"))
    }

    /// Returns pytest's interpreters too, if it ran.
    pub fn tests(&mut self) -> (TestReport, Option<Vec<PathBuf>>) {
        let sessions = pytest::read(&planning::journals(self.job));
        let from_pytest = |junit: &PathBuf| {
            let mut own = sessions.iter().flat_map(|it| &it.junits);
            own.any(|own| path::locate(&self.plan.unplace(own)) == *junit)
        };
        let other =
            planning::junit_path(self.job).filter(|junit| !from_pytest(junit)).map(|junit| {
                let name = self.job.context.name(&junit);
                self.take(&junit, evidence::JUNIT, "test")
                    .map_or_else(TestReport::missing, |file| junit::read(file, &name))
            });
        match sessions {
            Some(pytest::Sessions { mut report, pythons, .. }) => {
                report.merge(other.unwrap_or_default());
                (report, Some(pythons))
            }
            None => (other.unwrap_or_else(|| TestReport::missing(NONE)), None),
        }
    }

    /// Writes the JUnit report for a `run` of pytest's, which has been redacted.
    pub fn write_junit(&mut self, run: &Run) {
        let kept = self.evidence.join(evidence::JUNIT);
        let written = fs::write(&kept, junit::write(&run.tests, &run.unfinished));
        self.not_kept.extend(written.cannot_at("write", &kept).err());
    }

    pub fn coverage(&mut self) -> Option<Coverage> {
        let report = planning::coverage_path(self.job)?;
        let (name, mut lines) = (self.job.context.name(&report), Lines::default());
        let file = self.take(&report, evidence::COVERAGE, "coverage");
        Some(match file.and_then(|file| lines.add(file, &name)) {
            Ok(()) => lines.totals(),
            Err(cause) => Coverage { error: Some(cause), ..Coverage::default() },
        })
    }
}
