//! What a run would mount, pass and hide.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::{list, size};
use common::shell_word;
use files::path::text;
use model::plan::{Mount, MountKind, Plan};
use model::{Level, Terms};
use verdict::record::Record;

fn section(title: &str, rows: impl IntoIterator<Item = String>) {
    for (index, row) in rows.into_iter().enumerate() {
        if index == 0 {
            list(title);
        }
        list(&format!("  {row}"));
    }
}

fn mount(Mount { target, kind }: &Mount) -> Option<String> {
    let (word, source) = match kind {
        MountKind::ReadOnly(source) => ("read-only", Some(source)),
        MountKind::Device(source) => ("device", Some(source)),
        MountKind::Symlink(to) => ("link", Some(to)),
        MountKind::Output(_) => ("output", None),
        MountKind::Layer(_) => ("copy-on-write", None),
        MountKind::Private(_) | MountKind::Memory | MountKind::Terminals => ("private", None),
        MountKind::File(_) => ("generated", None),
        MountKind::Proc => ("processes", None),
        MountKind::Mask => return None,
    };
    let source =
        source.filter(|source| *source != target).map(|source| format!(" ({})", text(source)));
    Some(format!("{word:<15}{}{}", text(target), source.unwrap_or_default()))
}

/// `withheld` are the caller's variables that are not passed.
pub fn plan<'a>(
    plan: &Plan,
    level: Level,
    record: &Record,
    withheld: impl Iterator<Item = &'a OsString>,
) {
    let words: Vec<_> = plan.command.iter().map(|word| shell_word(&text(word))).collect();
    let network = if plan.network {
        "the host's".into()
    } else if plan.openings.is_empty() {
        "loopback only".into()
    } else {
        format!("loopback, and {}", plan.openings)
    };
    let setup = record.terms.as_ref().and_then(Terms::setup_command);
    let rows = [
        ("command", Some(words.join(" "))),
        ("set-up", setup.map(|words| Vec::from_iter(words.into_iter().map(shell_word)).join(" "))),
        ("folder", Some(text(&plan.cwd))),
        ("isolation", Some(format!("{level}, by the {} engine", plan.engine))),
        ("image", record.image.as_ref().map(|image| format!("{} ({})", image.name, image.digest))),
        ("network", Some(network)),
        ("gpu", Some(super::doctor::gpu(&record.gpu).join("; "))),
        ("timeout", plan.timeout.map(|time| humantime::format_duration(time).to_string())),
        ("memory", plan.limits.memory.map(size)),
        ("processes", plan.limits.processes.map(|most| most.to_string())),
        ("cpus", plan.limits.cpus.map(|most| most.to_string())),
    ];
    let rows = rows.into_iter().filter_map(|(label, value)| Some(format!("{label:<15}{}", value?)));
    section(&format!("sealrun {}", record.mode), rows);
    let caveat = if plan.abilities.can_hide { "" } else { ", as far as a copy can imitate them" };
    section(&format!("mounts{caveat}"), plan.mounts.iter().filter_map(mount));
    let hidden = plan.mounts.iter().flat_map(|mount| match &mount.kind {
        MountKind::Layer(layer) => Vec::from_iter(&layer.hidden),
        MountKind::Mask => vec![&mount.target],
        _ => Vec::new(),
    });
    section("hidden in those", hidden.map(text).collect::<BTreeSet<_>>());
    let variables = plan.env.iter().map(|(name, value)| format!("{}={}", text(name), text(value)));
    section("variables", variables);
    let withheld = withheld.map(text).collect::<Vec<_>>().join(" ");
    section("variables that are not passed", Some(withheld).filter(|names| !names.is_empty()));
    section("added to the suite", record.injected.iter().cloned());
    section("notes", record.notices.iter().cloned());
}
