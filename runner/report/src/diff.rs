//! What differs between two runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{list, wording};
use common::digest::{self, short};
use model::Run;
use verdict::record::Record;

/// As JSON, its field names and the sections' are a contract.
#[derive(Serialize)]
pub struct RecordDifference {
    section: &'static str,
    name: String,
    /// Null where that run has no such thing.
    a: Option<String>,
    b: Option<String>,
}

const SECTIONS: [&str; 11] = [
    "run",
    "rules",
    "tests",
    "properties",
    "gpu",
    "golden",
    "reads",
    "packages",
    "plugins",
    "libraries",
    "changes",
];

/// A name has several values where a series, or a test, gave several.
#[derive(Default)]
struct Comparable(BTreeMap<(&'static str, String), BTreeSet<String>>);

impl Comparable {
    fn add(&mut self, section: &'static str, name: &str, value: impl ToString) {
        self.0.entry((section, name.to_owned())).or_default().insert(value.to_string());
    }

    fn get(&self, key: &(&'static str, String)) -> Option<String> {
        Some(self.0.get(key)?.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }

    fn of(record: &Record) -> Self {
        let mut facts = Self::default();
        facts.add("run", "verdict", wording::headline(record).word);
        facts.add("run", "profile", &record.profile);
        facts.add("run", "command", record.command.join(" "));
        record.commit.iter().for_each(|commit| facts.add("run", "commit", commit));
        record.isolation.level.iter().for_each(|level| facts.add("run", "isolation", level));
        record.problems.iter().for_each(|problem| facts.add("run", "problems", problem.code));
        record.image.iter().for_each(|image| facts.add("run", "image", &image.digest));
        if let Some(terms) = &record.terms {
            for (key, value) in terms.by_key() {
                match value.as_object() {
                    Some(table) => table.iter().for_each(|(name, value)| {
                        facts.add("rules", &format!("{key}.{name}"), value)
                    }),
                    // The section `run` has the command, and `gpu` the GPU.
                    None if ["command", "gpu.mode", "gpu.model"].contains(&key.as_str()) => {}
                    None => facts.add("rules", &key, value),
                }
            }
            for id in terms.expect.tests.iter().flatten() {
                let may_skip = terms.expect.pinned_skips.contains(id);
                facts.add("rules", id, if may_skip { "may skip" } else { "must pass" });
            }
        }
        facts.add("gpu", "mode", record.gpu.mode);
        facts.add("gpu", "use", record.gpu_use());
        record.gpu.driver.iter().for_each(|driver| facts.add("gpu", "driver", driver));
        record.gpu.cuda.iter().for_each(|cuda| facts.add("gpu", "CUDA", cuda));
        for (index, device) in record.gpu.devices.iter().enumerate() {
            facts.add(
                "gpu",
                &format!("device {index}"),
                format!("{} ({})", device.name, device.uuid),
            );
        }
        record
            .golden
            .iter()
            .for_each(|artifact| facts.add("golden", &artifact.name, &artifact.digest));
        if let Some(environment) = &record.environment {
            facts.add("run", "kernel", &environment.kernel);
            for package in environment.pythons.iter().flat_map(|python| &python.distributions) {
                facts.add("packages", &package.name, &package.version);
            }
        }
        record.runs.iter().for_each(|run| facts.add_run(run));
        facts
    }

    fn add_run(&mut self, run: &Run) {
        run.tests.iter().for_each(|test| self.add("tests", &test.id, test.outcome));
        run.unfinished.iter().for_each(|id| self.add("tests", id, "not run"));
        for (test, name, value) in run.all_properties() {
            self.add(
                "properties",
                &test.map_or(name.clone(), |test| format!("{name} of {test}")),
                value,
            );
        }
        run.coverage
            .iter()
            .for_each(|lines| self.add("run", "coverage", format!("{:.2}%", lines.percent())));
        run.loaded
            .interpreters
            .iter()
            .for_each(|python| self.add("packages", "Python", &python.version));
        run.loaded.modified.iter().for_each(|file| self.add("packages", &file.name, &file.sha256));
        run.loaded.plugins.iter().for_each(|plugin| self.add("plugins", &plugin.name, "loaded"));
        run.changes.iter().for_each(|change| self.add("changes", &change.path, change.kind));
        for read in &run.reads {
            let content = read.sha256.as_deref().unwrap_or("changed by the suite");
            // Two machines keep the same repository in different places.
            match read.repository.as_ref().zip(read.name_in_repository()) {
                Some((repository, name)) => {
                    self.add("reads", &format!("{repository}/{name}"), content);
                    read.revision
                        .iter()
                        .for_each(|revision| self.add("reads", repository, revision));
                }
                None => self.add("reads", &read.path, content),
            }
        }
        run.reads_error.iter().for_each(|cause| self.add("reads", "not all are known", cause));
        // By name, since two machines keep the same library in different places.
        for library in &run.libraries {
            let name = library.path.rsplit('/').next().unwrap_or_default();
            let content = if library.stub { Some("stub") } else { library.sha256.as_deref() };
            self.add("libraries", name, content.unwrap_or("not read"));
        }
    }
}

pub fn between(a: &Record, b: &Record) -> Vec<RecordDifference> {
    let (a, b) = (Comparable::of(a), Comparable::of(b));
    let keys: BTreeSet<_> = a.0.keys().chain(b.0.keys()).collect();
    let row = |key: &(_, String)| RecordDifference {
        section: key.0,
        name: key.1.clone(),
        a: a.get(key),
        b: b.get(key),
    };
    let mut rows: Vec<_> = keys.into_iter().map(row).filter(|row| row.a != row.b).collect();
    rows.sort_by_key(|row| SECTIONS.iter().position(|section| *section == row.section));
    rows
}

pub fn print(differences: &[RecordDifference]) {
    let side = |value: &Option<String>| match value.as_deref() {
        Some(hash) if digest::is_sha256(hash) => short(hash).to_owned(),
        other => other.unwrap_or("(none)").to_owned(),
    };
    for rows in differences.chunk_by(|a, b| a.section == b.section) {
        list(rows[0].section);
        rows.iter()
            .for_each(|row| list(&format!("  {}: {} -> {}", row.name, side(&row.a), side(&row.b))));
    }
    if differences.is_empty() {
        list("the two runs do not differ");
    }
}
