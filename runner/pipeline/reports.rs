//! Joins pytest's sessions with the report that `junit` names, and keeps the result as evidence.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Job, planning};
use crate::error::{Context, Error};
use crate::evidence;
use crate::files::{self, Stamp, path};
use crate::plan::Plan;
use crate::sandbox::Sandbox;
use crate::suite::{Report, junit, pytest};

const NONE: &str = "there is no test report: pytest did not run, or ran with plugin autoloading \
                    off, and `junit` in sealrun.toml names no other runner's";

pub struct Reports {
    pub report: Report,
    pub pythons: Vec<PathBuf>,
    /// Why the evidence lacks the report.
    pub not_kept: Option<Error>,
}

/// When the report that `junit` names last changed. A second run finds the first one's there.
pub fn stamp(job: &Job, plan: &Plan, sandbox: &Sandbox) -> Option<SystemTime> {
    let file =
        files::open_in_root(sandbox.root(), &plan.place(&planning::junit_path(job)?)).ok()?;
    Some(Stamp::of(&file.metadata().ok()?).changed())
}

/// `old` is the [`stamp`] from before the run.
pub fn read(
    job: &Job,
    plan: &Plan,
    sandbox: &Sandbox,
    old: Option<SystemTime>,
    evidence: &Path,
) -> Reports {
    let kept = evidence.join(evidence::JUNIT);
    let mut written = Ok(());
    let sessions = pytest::read(&planning::journals(job));
    let from_pytest = |junit: &PathBuf| {
        sessions
            .iter()
            .flat_map(|it| &it.junits)
            .any(|own| path::locate(&plan.unplace(own)) == *junit)
    };
    let other = planning::junit_path(job).filter(|junit| !from_pytest(junit)).map(|junit| {
        let name = job.context.name(&junit);
        match files::open_in_root(sandbox.root(), &plan.place(&junit)) {
            Ok(mut file) if stamp(job, plan, sandbox) != old => {
                written = File::create(&kept)
                    .and_then(|mut copy| io::copy(&mut file, &mut copy))
                    .map(drop);
                match file.rewind() {
                    Ok(()) => junit::read(BufReader::new(file), &name),
                    Err(cause) => Report::missing(format!("cannot read {name}: {cause}")),
                }
            }
            _ => Report::missing(format!("the command wrote no test report at {name}")),
        }
    });
    let (report, pythons) = match sessions {
        Some(pytest::Sessions { mut report, pythons, .. }) => {
            report.merge(other.unwrap_or_default());
            written = fs::write(&kept, junit::write(&report));
            (report, pythons)
        }
        None => (other.unwrap_or_else(|| Report::missing(NONE)), Vec::new()),
    };
    Reports { report, pythons, not_kept: written.cannot_at("write", &kept).err() }
}
