//! Puts one record together from those of a suite's shards.

use super::Record;
use common::{Error, digest};
use model::{Coverage, CudaContext, Gpu, Part, Run, RunId, RunnerWording, Series};

/// One record for all `shards`, of which there is at least one. `coverage` gives the figures of
/// each run of the series over all of them. `unusable` says why other evidence was left out.
pub fn merge(
    mut shards: Vec<(Part, &Record)>,
    coverage: impl Fn(usize) -> Coverage,
    unusable: &[Error],
    runner: &'static RunnerWording,
) -> Record {
    shards.sort_by_key(|(part, record)| (record.runs.is_empty(), part.shard.index));
    let mut all = shards[0].1.clone();
    for (_, shard) in &shards[1..] {
        add(&mut all, shard);
    }
    take_best_gpu_use(&mut all, &shards);
    for (number, run) in (1..).zip(&mut all.runs) {
        if let Some(figures) = &mut run.coverage {
            *figures = coverage(number);
        }
    }
    all.shard = None;
    all.merged = shards.iter().map(|(part, _)| part.clone()).collect();
    let ids: String = all.merged.iter().map(|part| part.id.as_str()).collect();
    all.id = RunId::new(format!("merged-{}", digest::short(&digest::sha256_bytes(ids.as_bytes()))));
    if all.series == Series::Repeat {
        all.pass_rates = crate::series::pass_rates(&all.runs);
    }
    let whole = all.recorded(runner);
    let problems = crate::shards::judge(&whole, &shards, unusable);
    let complete = crate::is_complete(&whole.rules, &problems, all.runs.len());
    let hollow = crate::hollow::find(&whole.rules, &all.runs);
    let mut notices = all.notices.clone();
    if let Some(notice) = all.runs.first().and_then(|run| crate::run::notice(&whole.rules, run)) {
        join(&mut notices, &[notice]);
    }
    Record { problems, complete, hollow, notices, ..all }
}

/// One shard's use of the GPU is enough. Each shard is read by its own host's probe, so that what one
/// shard reported cannot stand in on another shard's host.
fn take_best_gpu_use(all: &mut Record, shards: &[(Part, &Record)]) {
    for (number, merged) in all.runs.iter_mut().enumerate() {
        let runs = shards.iter().filter_map(|(_, shard)| Some((shard, shard.runs.get(number)?)));
        let best = runs.max_by_key(|(shard, run)| {
            let usage = crate::gpu::use_in(shard.terms.as_ref(), &shard.gpu, run);
            let is_observed = run.cuda_context.is_some_and(|it| it != CudaContext::Unobservable);
            (usage, is_observed, crate::gpu::loaded_cuda(&shard.gpu, run))
        });
        let Some((shard, run)) = best else { continue };
        merged.cuda_context = run.cuda_context;
        merged.device_mappings.clone_from(&run.device_mappings);
        // Machines have different drivers. The record names one that the suite used.
        if number == 0 {
            all.gpu = Gpu { devices: std::mem::take(&mut all.gpu.devices), ..shard.gpu.clone() };
        }
    }
    all.gpu.usage = Some(all.gpu_use());
}

fn join<T: Clone + Ord>(all: &mut Vec<T>, more: &[T]) {
    all.extend_from_slice(more);
    all.sort();
    all.dedup();
}

fn add_run(all: &mut Run, run: &Run) {
    all.exit_code = if all.exit_code == 0 { run.exit_code } else { all.exit_code };
    all.session_status = all.session_status.or(run.session_status);
    all.seconds += run.seconds;
    all.timed_out |= run.timed_out;
    all.interrupted_by = all.interrupted_by.or(run.interrupted_by);
    all.killed_for_memory = all.killed_for_memory.saturating_add(run.killed_for_memory);
    all.forks_denied = all.forks_denied.saturating_add(run.forks_denied);
    all.start_error = all.start_error.take().or_else(|| run.start_error.clone());
    all.report_error = all.report_error.take().or_else(|| run.report_error.clone());
    all.capture = all.capture.max(run.capture);
    all.capture_lost = all.capture_lost.saturating_add(run.capture_lost);
    all.capture_interrupted = all.capture_interrupted.saturating_add(run.capture_interrupted);
    all.capture_denied = all.capture_denied.saturating_add(run.capture_denied);
    for (name, were_right) in &run.redacted_properties {
        *all.redacted_properties.entry(name.clone()).or_insert(true) &= were_right;
    }
    all.cache_changes = all.cache_changes.saturating_add(run.cache_changes);
    all.tests.extend_from_slice(&run.tests);
    all.unfinished.extend_from_slice(&run.unfinished);
    all.survivors.extend_from_slice(&run.survivors);
    join(&mut all.warnings, &run.warnings);
    join(&mut all.changes, &run.changes);
    all.reads_error = all.reads_error.take().or_else(|| run.reads_error.clone());
    all.contacts.extend_from_slice(&run.contacts);
    join(&mut all.reads, &run.reads);
    join(&mut all.libraries, &run.libraries);
    join(&mut all.properties, &run.properties);
    join(&mut all.loaded.interpreters, &run.loaded.interpreters);
    join(&mut all.loaded.plugins, &run.loaded.plugins);
    join(&mut all.loaded.distributions, &run.loaded.distributions);
    join(&mut all.loaded.modified, &run.loaded.modified);
    join(&mut all.loaded.unhashed, &run.loaded.unhashed);
    if let Some(origins) = &run.origins {
        all.origins.get_or_insert_default().add(origins);
    }
    all.loaded.checked = all.loaded.checked.max(run.loaded.checked);
}

fn add(all: &mut Record, shard: &Record) {
    all.started = all.started.clone().min(shard.started.clone());
    if let Some((terms, theirs)) = all.terms.as_mut().zip(shard.terms.as_ref()) {
        join(&mut terms.departures, &theirs.departures);
    }
    if shard.isolation.level > all.isolation.level {
        all.isolation = shard.isolation.clone();
    }
    for device in &shard.gpu.devices {
        if all.gpu.devices.iter().all(|known| known.uuid != device.uuid) {
            all.gpu.devices.push(device.clone());
        }
    }
    match (&mut all.ties, &shard.ties) {
        (Some(ties), Some(theirs)) => join(ties, theirs),
        _ => all.ties = None,
    }
    join(&mut all.notices, &shard.notices);
    join(&mut all.hints, &shard.hints);
    for (all, run) in all.runs.iter_mut().zip(&shard.runs) {
        add_run(all, run);
    }
}
