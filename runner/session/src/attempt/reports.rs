//! Reads the reports that a run left, and keeps them as evidence: those that `junit` names, and
//! coverage.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::report_files::ReportFinder;
use crate::request::Invocation;
use files::{FileStamp, OrCannot, path};
use model::facts::Unknown;
use model::plan::Plan;
use model::{Coverage, Run, SandboxPath};
use project::TOOLS;
use sandbox::Sandbox;
use tools::runners::coverage::Lines;
use tools::runners::{TestReport, junit};
use verdict::redact::{Scope, Stream};

const LARGEST: u64 = 256 << 20;

pub struct Reports<'a> {
    invocation: &'a Invocation,
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    evidence: &'a Path,
    /// When each report last changed before the run. A second run finds the first one's there.
    old: HashMap<PathBuf, SystemTime>,
    /// The places that could not be read even before the run, and so hold no report of it.
    locked_before: HashSet<PathBuf>,
    /// How many more bytes of test reports may be read.
    bytes_left: u64,
    /// Whether the evidence has the runner's own report. Otherwise sealrun writes one.
    has_copy: bool,
    /// The reports that have been found, by their paths on the host.
    pub found: HashSet<PathBuf>,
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
        let mut reports = Self {
            invocation,
            plan,
            sandbox,
            evidence,
            old: HashMap::new(),
            locked_before: HashSet::new(),
            bytes_left: LARGEST,
            has_copy: false,
            found: HashSet::new(),
            not_kept: Vec::new(),
        };
        let (mut finder, project) = (ReportFinder::new(plan, sandbox), &invocation.context.project);
        let tests = invocation.settings.junit.iter().flat_map(|entry| finder.files(project, entry));
        let all = tests.chain(invocation.coverage_report());
        let dated = all.filter_map(|report| Some((reports.open(&report)?.1, report)));
        reports.old = dated.map(|(changed, report)| (report, changed)).collect();
        reports.locked_before = finder.unreadable.into_keys().collect();
        reports
    }

    fn open(&self, report: &Path) -> Option<(File, SystemTime)> {
        let file = self.sandbox.open(&self.plan.to_sandbox(report)).ok()?;
        let changed = FileStamp::of(&file.metadata().ok()?).changed();
        Some((file, changed))
    }

    /// Opens `report` if this run wrote it.
    fn open_new(&self, report: &Path) -> Option<File> {
        let opened = self.open(report).filter(|(_, changed)| self.old.get(report) != Some(changed));
        opened.map(|(file, _)| file)
    }

    fn count_size(&mut self, file: &File, name: &str) -> Result<(), String> {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(|| {
            format!(
                "{name} takes the reports over {} MiB; leave the tests' output out",
                LARGEST >> 20
            )
        })?;
        Ok(())
    }

    /// Keeps a redacted copy of `file` under the name `kept`.
    fn keep(&mut self, mut file: &File, kept: &str) {
        let kept = self.evidence.join(kept);
        let copied = file.rewind().and_then(|()| File::create(&kept)).and_then(|copy| {
            let mut copy = Stream::new(&self.invocation.redactor, Scope::Pieces, copy);
            io::copy(&mut file, &mut copy).and_then(|_| copy.flush())
        });
        if let Err(error) = copied.cannot_at("write", &kept) {
            self.not_kept.push(error.into());
        }
    }

    /// Joins what a runner reported `directly` with the reports that `junit` names, apart from the
    /// runner's `own_junit`, which hold the same tests again.
    pub fn tests(&mut self, directly: Option<TestReport>, own_junit: &[SandboxPath]) -> TestReport {
        let Invocation { context, settings, .. } = self.invocation;
        let own = own_junit.iter().map(|own| path::locate(&self.plan.to_host(own)));
        let (mut taken, is_direct): (HashSet<_>, _) = (own.collect(), directly.is_some());
        let (mut reports, mut last) = (Vec::from_iter(directly), None);
        for entry in &settings.junit {
            let named = path::locate(&context.project.join(entry));
            let mut has_any = taken.contains(&named);
            let mut finder = ReportFinder::new(self.plan, self.sandbox);
            for report in finder.files(&context.project, entry) {
                let is_other = |file| junit::is_other_xml(BufReader::new(file));
                if report != named && self.open_new(&report).is_some_and(is_other) {
                    continue;
                }
                let Some(file) = self.open_new(&report) else { continue };
                let name = context.name(&report);
                has_any = true;
                if !taken.insert(report) {
                    continue;
                }
                match self.count_size(&file, &name) {
                    Ok(()) => reports.push(junit::read(BufReader::new(&file), &name)),
                    Err(cause) => return TestReport::missing(cause),
                }
                last = Some(file);
            }
            finder.unreadable.retain(|place, _| !self.locked_before.contains(place));
            if let Some((place, cause)) = finder.unreadable.first_key_value() {
                reports.push(TestReport::missing(format!(
                    "cannot read {}, which `junit` covers: {cause}; have the command leave it readable",
                    context.name(place)
                )));
            } else if !has_any {
                let missing =
                    format!("the command wrote no test report at {}", context.name(&named));
                reports.push(TestReport::missing(missing));
            }
        }
        self.found.extend(taken);
        // Redaction cannot find a secret in another encoding than UTF-8.
        let is_only = reports.len() == 1 && !is_direct;
        if let Some(file) = last.filter(|file| is_only && is_utf8(file)) {
            self.keep(&file, evidence::JUNIT);
            self.has_copy = true;
        }
        if reports.is_empty() {
            TestReport::missing(format!(
                "there is no test report: {}, and `junit` in sealrun.toml names no other runner's",
                TOOLS.language.wording().why_silent
            ))
        } else {
            TestReport::join(reports)
        }
    }

    /// Writes a JUnit report of `run`, which has been redacted, unless the runner's own was kept.
    pub fn write_junit(&mut self, run: &Run, is_direct: bool) {
        if is_direct || !self.has_copy && !run.tests.is_empty() {
            let kept = self.evidence.join(evidence::JUNIT);
            let written = fs::write(&kept, junit::write(&run.tests, &run.unfinished));
            if let Err(error) = written.cannot_at("write", &kept) {
                self.not_kept.push(error.into());
            }
        }
    }

    pub fn coverage(&mut self) -> Option<Coverage> {
        let report = self.invocation.coverage_report()?;
        let (name, mut lines) = (self.invocation.context.name(&report), Lines::default());
        self.found.insert(report.clone());
        let mut read = || {
            let missing = || format!("the command wrote no coverage report at {name}");
            let file = self.open_new(&report).ok_or_else(missing)?;
            self.bytes_left = LARGEST;
            self.count_size(&file, &name)?;
            let added = lines.add(BufReader::new(&file), &name);
            self.keep(&file, evidence::COVERAGE);
            added
        };
        Some(match read() {
            Ok(()) => lines.totals(),
            Err(cause) => Coverage { error: Some(cause), ..Coverage::default() },
        })
    }
}

fn is_utf8(mut file: &File) -> bool {
    let is_text = |line: io::Result<String>| line.is_ok_and(|line| !line.contains('\0'));
    file.rewind().is_ok() && BufReader::new(file).lines().all(is_text)
}
