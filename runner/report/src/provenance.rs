//! Says what was tested, and on what: in one line for the summary, and as a table.

use std::collections::BTreeSet;

use super::{doctor, findings};
use common::digest::short;
use common::{count, shell_word};
use model::{Capture, GpuMode, GpuUse, OtherHost, Run};
use verdict::record::Record;

pub fn line(record: &Record) -> String {
    let mut parts = Vec::new();
    if let Some(commit) = record.commit.as_deref().map(short) {
        parts.push(match record.checkout.edited.len() + record.checkout.untracked.len() {
            0 => format!("commit {commit}"),
            files => format!("commit {commit} + {}", count(files, "uncommitted file")),
        });
    }
    parts.extend(record.base.iter().map(|base| format!("base {}", short(&base.commit))));
    parts.push(format!("profile {}", record.profile));
    parts.extend(record.host.iter().map(|host| format!("on {}", host.name)));
    parts.extend(record.shard.map(|shard| format!("shard {shard}")));
    if !record.merged.is_empty() {
        parts.push(count(record.merged.len(), "shard"));
    }
    if let Some(image) = &record.image {
        parts.push(format!("image {}", short(image.digest.trim_start_matches("sha256:"))));
    }
    let label = if record.gpu.mode == GpuMode::Stub { "stub " } else { "" };
    parts.extend(record.gpu.devices.iter().map(|device| format!("{label}{}", device.name)));
    parts.extend(gpu_use(record));
    if let Some(run) = record.runs.last() {
        // There is a reason only if the host could not give the best level.
        if let (Some(level), Some(_)) = (record.isolation.level, &record.isolation.reason) {
            parts.push(format!("isolation {level}"));
        }
        parts.extend(network(record).map(|network| format!("network {network}")));
        parts.extend(record.setup.iter().map(|setup| match setup.reused_from {
            Some(_) => "set-up reused".to_owned(),
            None => format!("set up in {:.1} s", setup.seconds),
        }));
        if !record.golden.is_empty() {
            parts.push(count(record.golden.len(), "golden artifact"));
        }
        parts.extend(repositories(record));
        let caveat = if run.capture == Capture::Sample { ", which may miss some" } else { "" };
        parts.push(format!("{} ({}{caveat})", count(run.libraries.len(), "library"), run.capture));
    }
    parts.join(", ")
}

/// Each row has a label and a value.
pub fn table(record: &Record) -> Vec<(&'static str, String)> {
    let Record { isolation, golden, merged, image, environment, .. } = record;
    let mut rows = Vec::from_iter(record.commit.clone().map(|commit| ("commit", commit)));
    let departures = record.terms.as_ref().map_or(String::new(), |it| it.departures.join(", "));
    let with = if departures.is_empty() { "" } else { ", with " };
    let words = Vec::from_iter(record.command.iter().map(|word| shell_word(word)));
    rows.push(("profile", format!("{}{with}{departures}", record.profile)));
    rows.push(("command", words.join(" ")));
    rows.extend(setup(record).map(|text| ("set-up", text)));
    rows.push(("started", record.started.clone()));
    if let Some(OtherHost { name, via, node }) = &record.host {
        rows.push(("ran on", format!("{name} ({node})")));
        rows.extend(via.iter().map(|launcher| ("via", launcher.clone())));
    }
    rows.extend(record.shard.map(|shard| ("shard", shard.to_string())));
    rows.extend(merged.iter().map(|part| ("shard", format!("{}, run {}", part.shard, part.id))));
    rows.extend(image.iter().map(|image| ("image", format!("{} ({})", image.name, image.digest))));
    let gpu = doctor::gpu(&record.gpu).into_iter().chain(gpu_use(record));
    rows.extend(gpu.map(|line| ("GPU", line)));
    rows.extend(golden.iter().map(|it| ("golden", format!("{} {}", it.name, it.digest))));
    rows.extend(repositories(record).into_iter().map(|name| ("read", name)));
    rows.extend(record.base.iter().map(|base| ("base", base.commit.clone())));
    let mutants = record.base.iter().flat_map(|base| &base.mutants).filter(|it| it.tried > 0);
    rows.extend(mutants.map(|it| {
        ("mutants", format!("the base's changed tests catch {} of {}", it.caught, it.tried))
    }));
    rows.extend(findings::accepted(record).map(|finding| ("accepted", finding)));
    if let Some(level) = isolation.level {
        let network = network(record).unwrap_or("off".into());
        rows.push(("isolation", format!("{level}, network {network}")));
    }
    rows.extend(isolation.unprotected.iter().map(|gap| ("not protected", gap.clone())));
    rows.extend(environment.iter().map(|it| ("host", format!("{}, uid {}", it.kernel, it.uid))));

    let Some(Run { loaded, coverage, contacts, .. }) = record.runs.first() else { return rows };
    for contact in contacts.iter().take(20) {
        rows.push(("contact", format!("{}:{} {}", contact.host, contact.port, contact.outcome)));
    }
    for python in &loaded.interpreters {
        rows.push(("Python", format!("{} at {}", python.version, python.executable)));
    }
    if !loaded.plugins.is_empty() {
        let names = Vec::from_iter(loaded.plugins.iter().map(|plugin| plugin.name.as_str()));
        rows.push(("plugins", names.join(", ")));
    }
    for file in &loaded.modified {
        rows.push(("patched", format!("{} of {}", file.name, file.distribution)));
    }
    if let Some(figures) = coverage.as_ref().filter(|figures| figures.error.is_none()) {
        let mut text = format!("{:.2}% of {} lines", figures.percent(), figures.lines);
        if figures.branches > 0 {
            text += &format!(", {:.2}% of {} branches", figures.branch_percent(), figures.branches);
        }
        rows.push(("coverage", text));
    }
    rows
}

/// What built the project, and when.
fn setup(record: &Record) -> Option<String> {
    let (setup, terms) = record.setup.as_ref().zip(record.terms.as_ref())?;
    let words = Vec::from_iter(terms.setup_command()?.into_iter().map(shell_word)).join(" ");
    let network = match &terms.resolved["setup"]["network"] {
        serde_json::Value::Bool(true) => ", with the network on",
        serde_json::Value::Object(_) => ", with a part of the network",
        _ => "",
    };
    let reused =
        setup.reused_from.as_ref().map_or(String::new(), |run| format!(", reused from run {run}"));
    let made = count(setup.products, "file");
    Some(format!("{words} ({made} in {:.1} s{network}{reused})", setup.seconds))
}

/// Each Hugging Face repository that the suite read from, with its revision.
fn repositories(record: &Record) -> BTreeSet<String> {
    let reads = record.runs.iter().flat_map(|run| &run.reads);
    let named = reads.filter_map(|read| read.repository.as_ref().zip(read.revision.as_ref()));
    named.map(|(name, revision)| format!("{name}@{}", short(revision))).collect()
}

/// What shows that the suite used a real GPU. None where it ran on none.
fn gpu_use(record: &Record) -> Option<String> {
    match record.gpu_use() {
        _ if record.gpu.mode != GpuMode::Real || record.runs.is_empty() => None,
        GpuUse::Context => Some("CUDA context observed".into()),
        GpuUse::Reported => Some("GPU use reported, not observed".into()),
        GpuUse::None => Some("no GPU use shown".into()),
    }
}

/// None if the network was off.
fn network(Record { isolation, .. }: &Record) -> Option<String> {
    match isolation.network {
        Some(true) => Some("on".into()),
        _ if isolation.openings.is_empty() => None,
        _ => Some(isolation.openings.to_string()),
    }
}
