//! Compiles bytecode from the sources, in a sandbox in which no test runs.
//!
//! A run decides only which modules are worth compiling. Nothing that it wrote is kept.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use super::RunCaches;
use super::layer::{CacheLayer, Fingerprint};
use super::sources::Sources;
use crate::planning::{SUITE_FILES, Slot};
use crate::preflight::Inputs;
use common::{Error, Result};
use files::OrCannot;
use model::network::Openings;
use model::plan::Plan;
use sandbox::{Sandbox, Write};
use tools::language::Compiler;
use tools::toolchains::variables;

/// Less source than this is compiled by the suite in about the time that a sandbox takes to start.
const WORTHWHILE: u64 = 64 << 10;
/// A module that a test runner rewrites takes about this many times as long.
const REWRITING: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(600);

pub struct WantedBytecode {
    /// The bytecode file's path on the host.
    host: PathBuf,
    stamp: Fingerprint,
    /// What the test runner made of the module, if it rewrote it.
    rewritten: Option<Vec<u8>>,
}

pub fn wanted(
    inputs: &Inputs,
    layer: &CacheLayer,
    sources: &Sources,
    writes: &[Write],
) -> Vec<WantedBytecode> {
    let installations = &inputs.suite.installations;
    let mut new = Vec::new();
    let mut work = 0;
    for Write { host, entry, .. } in writes {
        if let Some((file, metadata)) = entry
            && metadata.is_file()
            && let Some(compiler) = installations.compiler_of(host)
            && !layer.has(host)
            && let Some(stamp) = sources.stamp_of_new(host)
        {
            let source = installations.source_of(host).map(|source| sources.on_disk(source));
            let source = source.and_then(|source| fs::metadata(source).ok());
            let size = source.map_or(0, |source| source.len());
            work += if compiler == Compiler::Interpreter { size } else { size * REWRITING };
            new.push((host, file, compiler, stamp));
        }
    }
    // Most CI jobs throw sealrun's state away, so there it waits for a second run.
    let is_one_off = || {
        variables::ci_variable(&inputs.invocation.caller).is_some()
            && inputs.invocation.context.runs().finished().is_empty()
    };
    if work < WORTHWHILE || is_one_off() {
        return Vec::new();
    }
    let wanted = new.into_iter().filter_map(|(host, file, compiler, stamp)| {
        let rewritten =
            if compiler == Compiler::Interpreter { None } else { Some(fs::read(file).ok()?) };
        Some(WantedBytecode { host: host.clone(), stamp, rewritten })
    });
    wanted.collect()
}

impl RunCaches {
    /// What cannot be compiled is left to each run, as it would be without sealrun.
    pub fn compile(&self, inputs: &Inputs, slot: &Slot, wanted: Vec<WantedBytecode>) {
        let mut by_interpreter: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in wanted {
            if let Some(interpreter) = inputs.suite.installations.interpreter_for(&file.host) {
                by_interpreter.entry(interpreter).or_default().push(file);
            }
        }
        for (program, wanted) in by_interpreter {
            if let Err(error) = self.run_compiler(inputs, slot, &wanted) {
                return tracing::debug!(%error, "compiled no bytecode");
            }
            tracing::debug!(modules = wanted.len(), ?program, "compiled bytecode");
            let (sources, mut layer) = (Sources::new(inputs, &slot.plan), self.layer());
            let Some(layer) = layer.as_mut() else { return };
            layer.change(&slot.plan, |edit| {
                for (number, WantedBytecode { host, stamp, .. }) in wanted.iter().enumerate() {
                    let made = slot.folder.join(SUITE_FILES).join(format!("{number}.pyc"));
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

    fn run_compiler(&self, inputs: &Inputs, slot: &Slot, wanted: &[WantedBytecode]) -> Result<()> {
        let out = slot.folder.join(SUITE_FILES);
        let modules =
            Vec::from_iter(wanted.iter().map(|file| (&*file.host, file.rewritten.as_deref())));
        let command = slot
            .start_afresh()
            .and_then(|()| inputs.suite.installations.write_task(&slot.plan, &modules, &out))
            .cannot_at("write in", &out)?;
        let plan = Plan {
            command,
            openings: Openings::default(),
            cached: self.tree(),
            ..slot.plan.clone()
        };
        let workspace = inputs.invocation.request.options.workspace;
        let (sandbox, prepared) =
            Sandbox::create(&plan, &inputs.available, &slot.folder, workspace, &mut Vec::new())?;
        let ending = sandbox.run(Some(PATIENCE), Box::new(io::sink()), true, drop)?;
        drop(sandbox);
        prepared.layers.release();
        match ending.status {
            0 => Ok(()),
            status => Err(Error::host(format!("the compiler exited with {status}"))),
        }
    }
}
