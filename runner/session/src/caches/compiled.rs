//! Compiles bytecode from the sources, in a sandbox in which no test runs.
//!
//! A run decides only which modules are worth compiling. Nothing that it wrote is kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::layer::{CacheLayer, Stamp};
use super::sources::Sources;
use crate::Session;
use crate::planning::{SUITE_FILES, Slot};
use common::Result;
use files::{OrCannot, path};
use model::plan::{self, Plan};
use sandbox::{Sandbox, Write};
use tools::runners;
use tools::toolchains::python::bytecode;
use tools::toolchains::variables;

/// Less source than this is compiled by the suite in about the time that a sandbox takes to start.
const WORTHWHILE: u64 = 64 << 10;
/// A module that a test runner rewrites takes about this many times as long.
const REWRITING: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Wanted {
    /// The bytecode file's path on the host.
    host: PathBuf,
    stamp: Stamp,
    /// What the test runner made of the module, if it rewrote it.
    rewritten: Option<Vec<u8>>,
}

pub fn wanted(
    session: &Session,
    layer: &CacheLayer,
    sources: &Sources,
    writes: &[Write],
) -> Vec<Wanted> {
    let files = writes.iter().filter_map(|write| Some((&write.host, write.entry.as_ref()?)));
    let new = files.filter(|(host, (_, entry))| {
        entry.is_file() && bytecode::tag(host).is_some() && !layer.has(host)
    });
    let new = Vec::from_iter(
        new.filter_map(|(host, (file, _))| Some((host, file, sources.stamp_of_new(host)?))),
    );
    let work = |(host, ..): &(&PathBuf, _, _)| {
        let size = fs::metadata(bytecode::source_of(host)?).ok()?.len();
        Some(if bytecode::is_plain(host) { size } else { size * REWRITING })
    };
    // Most CI jobs throw sealrun's state away, so there it waits for a second run.
    let is_one_off = || {
        variables::ci_variable(&session.invocation.caller).is_some()
            && session.invocation.context.runs().finished().is_empty()
    };
    if new.iter().filter_map(work).sum::<u64>() < WORTHWHILE || is_one_off() {
        return Vec::new();
    }
    let wanted = |(host, file, stamp): (&PathBuf, &PathBuf, Stamp)| {
        let rewritten = if bytecode::is_plain(host) { None } else { Some(fs::read(file).ok()?) };
        Some(Wanted { host: host.clone(), stamp, rewritten })
    };
    new.into_iter().filter_map(wanted).collect()
}

impl Session<'_> {
    /// What cannot be compiled is left to each run, as it would be without sealrun.
    pub(crate) fn compile(&self, slot: &Slot, wanted: Vec<Wanted>) {
        let mut by_interpreter: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in wanted {
            if let Some(interpreter) = bytecode::interpreter_for(&self.suite.pythons, &file.host) {
                by_interpreter.entry(interpreter).or_default().push(file);
            }
        }
        for ((program, sites), wanted) in by_interpreter {
            let out = slot.folder.join(SUITE_FILES);
            if let Err(error) = self.run_compiler(slot, &program, &sites, &wanted) {
                return tracing::debug!(%error, "compiled no bytecode");
            }
            tracing::debug!(modules = wanted.len(), ?program, "compiled bytecode");
            let (sources, mut layer) = (Sources::new(self, &slot.plan), self.caches.layer());
            let Some(layer) = layer.as_mut() else { return };
            layer.change(&slot.plan.mounts, |edit| {
                for (number, Wanted { host, stamp, .. }) in wanted.iter().enumerate() {
                    let made = out.join(format!("{number}.pyc"));
                    if sources.stamp(host) == Some(*stamp) {
                        if made.is_file() {
                            edit.link(&made, host).and_then(|()| fs::remove_file(&made))?;
                        }
                        edit.stamp(host, *stamp)?;
                    }
                }
                Ok(())
            });
        }
    }

    fn run_compiler(
        &self,
        slot: &Slot,
        program: &Path,
        sites: &[PathBuf],
        wanted: &[Wanted],
    ) -> Result<()> {
        let (plan, out) = (&slot.plan, slot.folder.join(SUITE_FILES));
        let inside = |host: &Path| match plan.mounts.watched_around(host) {
            Some(_) => plan.copy_of(host),
            None => host.to_owned(),
        };
        let write_task = || -> io::Result<()> {
            slot.start_afresh()?;
            let mut modules = Vec::new();
            for (number, Wanted { host, rewritten, .. }) in wanted.iter().enumerate() {
                let source = bytecode::source_of(host).unwrap_or_default();
                modules.push((path::text(inside(&source)), bytecode::tag(host)));
                rewritten.iter().try_for_each(|theirs| {
                    fs::write(out.join(format!("{number}.theirs")), theirs)
                })?;
            }
            let sites = Vec::from_iter(sites.iter().map(|site| path::text(inside(site))));
            fs::write(
                out.join("task.json"),
                serde_json::json!({ "modules": modules, "sites": sites }).to_string(),
            )?;
            fs::write(out.join("sealrun_rewriter.py"), runners::REWRITER)?;
            fs::write(out.join("compile.py"), bytecode::COMPILER)
        };
        write_task().cannot_at("write in", &out)?;
        let script = Path::new(plan::OUT).join("compile.py");
        let command = [program, Path::new("-ISB"), &script].map(Into::into).into();
        let plan = Plan {
            command,
            openings: Default::default(),
            cached: self.caches.tree(),
            ..plan.clone()
        };
        let workspace = self.invocation.request.options.workspace;
        let (sandbox, prepared) =
            Sandbox::create(&plan, &self.available, &slot.folder, workspace, &mut Vec::new())?;
        let ending = sandbox.run(Some(PATIENCE), Box::new(io::sink()), true, drop)?;
        drop(sandbox);
        prepared.layers.release();
        match ending.status {
            0 => Ok(()),
            status => Err(common::Error::host(format!("the compiler exited with {status}"))),
        }
    }
}
