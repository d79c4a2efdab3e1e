//! What differs between two runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::Serialize;

use super::{list, wording};
use common::digest::{self, short};
use model::{GpuDevice, Run};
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

/// The values of a record, by section and name. A series or a test may give a name several.
#[derive(Default)]
struct Comparable(BTreeMap<(&'static str, String), BTreeSet<String>>);

impl Comparable {
    fn add(&mut self, section: &'static str, name: &str, value: impl Display) {
        self.0.entry((section, name.to_owned())).or_default().insert(value.to_string());
    }

    fn add_each(
        &mut self,
        section: &'static str,
        name: &str,
        all: impl IntoIterator<Item: Display>,
    ) {
        for value in all {
            self.add(section, name, value);
        }
    }

    fn get(&self, key: &(&'static str, String)) -> Option<String> {
        Some(self.0.get(key)?.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }

    fn of(record: &Record) -> Self {
        let mut facts = Self::default();
        facts.add("run", "verdict", wording::headline(record).word);
        facts.add("run", "profile", &record.profile);
        facts.add("run", "command", record.command.join(" "));
        facts.add_each("run", "commit", &record.commit);
        facts.add_each("run", "isolation", record.isolation.level);
        facts.add_each("run", "problems", record.problems.iter().map(|problem| problem.code));
        facts.add_each("run", "image", record.image.iter().map(|image| &image.digest));
        if let Some(terms) = &record.terms {
            for (key, value) in terms.by_key() {
                // The section `run` has the command, and `gpu` the GPU.
                let is_elsewhere = ["command", "gpu.mode", "gpu.model"].contains(&key.as_str());
                if let Some(table) = value.as_object() {
                    for (name, value) in table {
                        facts.add("rules", &format!("{key}.{name}"), value);
                    }
                } else if !is_elsewhere {
                    facts.add("rules", &key, value);
                }
            }
            for id in terms.expect.tests.iter().flatten() {
                let may_skip = terms.expect.pinned_skips.contains(id);
                facts.add("rules", id, if may_skip { "may skip" } else { "must pass" });
            }
            for (function, cases) in &terms.expect.pinned_cases {
                facts.add("rules", function, cases.to_string());
            }
        }
        facts.add("gpu", "mode", record.gpu.mode);
        facts.add("gpu", "use", record.gpu_use());
        facts.add_each("gpu", "driver", &record.gpu.driver);
        facts.add_each("gpu", "CUDA", &record.gpu.cuda);
        for (index, GpuDevice { name, uuid, .. }) in record.gpu.devices.iter().enumerate() {
            facts.add("gpu", &format!("device {index}"), format!("{name} ({uuid})"));
        }
        for artifact in &record.golden {
            facts.add("golden", &artifact.name, &artifact.digest);
        }
        if let Some(environment) = &record.environment {
            facts.add("run", "kernel", &environment.kernel);
            for package in environment.pythons.iter().flat_map(|python| &python.distributions) {
                facts.add("packages", &package.name, &package.version);
            }
        }
        for run in &record.runs {
            facts.add_run(run);
        }
        facts
    }

    fn add_run(&mut self, run: &Run) {
        for test in &run.tests {
            self.add("tests", &test.id, test.outcome);
        }
        for id in &run.unfinished {
            self.add("tests", id, "not run");
        }
        for (test, name, value) in run.all_properties() {
            let name = test.map_or(name.clone(), |test| format!("{name} of {test}"));
            self.add("properties", &name, value);
        }
        let coverage = run.coverage.iter().map(|lines| format!("{:.2}%", lines.percent()));
        self.add_each("run", "coverage", coverage);
        self.add_each("packages", "Python", run.loaded.interpreters.iter().map(|it| &it.version));
        for file in &run.loaded.modified {
            self.add("packages", &file.name, &file.sha256);
        }
        for plugin in &run.loaded.plugins {
            self.add("plugins", &plugin.name, "loaded");
        }
        for change in &run.changes {
            self.add("changes", &change.path, change.kind);
        }
        for read in &run.reads {
            let content = read.sha256.as_deref().unwrap_or("changed by the suite");
            // Two machines keep the same repository in different places.
            if let Some((repository, name)) =
                read.repository.as_ref().zip(read.name_in_repository())
            {
                self.add("reads", &format!("{repository}/{name}"), content);
                self.add_each("reads", repository, &read.revision);
            } else {
                self.add("reads", &read.path, content);
            }
        }
        self.add_each("reads", "not all are known", &run.reads_error);
        // A library goes by its name, since two machines keep the same one in different places.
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
        for row in rows {
            list(&format!("  {}: {} -> {}", row.name, side(&row.a), side(&row.b)));
        }
    }
    if differences.is_empty() {
        list("the two runs do not differ");
    }
}
