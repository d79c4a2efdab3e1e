//! Redacts a record. Each field that can hold users' text is named here; sealrun's own words and
//! digests are left alone, whatever a secret happens to be.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::record::Record;
use crate::redact::{Redactor, Scope, is_secret_name};
use common::REDACTED;
use model::expect::{Expect, Property};
use model::explanation::Explanation;
use model::{Place, Run, TestAudit, TestId};

impl Redactor {
    fn each<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>, scope: Scope) {
        for text in texts {
            self.text(text, scope);
        }
    }

    /// Ids that differ only in what is taken out are numbered, so that they still differ.
    fn ids<'a>(&self, ids: impl IntoIterator<Item = &'a mut TestId>) {
        let mut changed: BTreeMap<String, BTreeMap<String, Vec<&mut String>>> = BTreeMap::new();
        for id in ids.into_iter().map(TestId::text_to_redact) {
            let mut clean = id.clone();
            self.text(&mut clean, Scope::Patterns);
            if clean != *id {
                changed.entry(clean).or_default().entry(id.clone()).or_default().push(id);
            }
        }
        for (clean, originals) in changed {
            for (number, places) in (1..).zip(originals.into_values()) {
                let id = if number == 1 { clean.clone() } else { format!("{clean} ({number})") };
                for place in places {
                    place.clone_from(&id);
                }
            }
        }
    }

    /// Redacts the words of a command. The word after an option such as `--token` is a secret too.
    pub fn words<'a>(&self, words: impl IntoIterator<Item = &'a mut String>) {
        let mut is_value = false;
        for word in words {
            if is_value && !word.starts_with('-') {
                REDACTED.clone_into(word);
            }
            is_value = word.starts_with("--") && !word.contains('=') && is_secret_name(word);
            self.text(word, Scope::Patterns);
        }
    }

    fn table<V>(&self, table: &mut BTreeMap<String, V>) {
        let clean = |(mut name, value)| {
            self.text(&mut name, Scope::Patterns);
            (name, value)
        };
        *table = std::mem::take(table).into_iter().map(clean).collect();
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text, Scope::Patterns),
            Value::Array(list) => {
                self.words(list.iter_mut().filter_map(|item| match item {
                    Value::String(word) => Some(word),
                    _ => None,
                }));
                for item in list.iter_mut().filter(|item| !item.is_string()) {
                    self.json(item);
                }
            }
            Value::Object(table) => {
                for (name, value) in table {
                    match value {
                        Value::String(text) if is_secret_name(name) => REDACTED.clone_into(text),
                        _ => self.json(value),
                    }
                }
            }
            _ => {}
        }
    }

    /// Redacts every text in `data`, which must hold none of sealrun's own words.
    fn all<T: Serialize + DeserializeOwned>(&self, data: &mut T) {
        let mut value = serde_json::to_value(&*data).expect("plain data serialises");
        self.json(&mut value);
        // An empty default here would hide a modified package from the verdict.
        *data = serde_json::from_value(value).expect("only texts have changed, into other texts");
    }

    pub fn expectations(&self, expect: &mut Expect) {
        let mut pinned = Vec::from_iter(std::mem::take(&mut expect.pinned_skips));
        let mut sessions = Vec::from_iter(std::mem::take(&mut expect.pinned_sessions));
        let repeated = sessions.iter_mut().map(|(id, _)| id);
        let mut cases = Vec::from_iter(std::mem::take(&mut expect.pinned_cases));
        let counted = cases.iter_mut().map(|(function, _)| function);
        let listed = expect.tests.iter_mut().flatten();
        self.ids(listed.chain(&mut pinned).chain(repeated).chain(counted));
        expect.pinned_cases = BTreeMap::from_iter(cases);
        expect.pinned_sessions = BTreeMap::from_iter(sessions);
        expect.pinned_skips = BTreeSet::from_iter(pinned);
        let Expect { skips, retries, thread_failures, reads, libraries, forbid_libraries, .. } =
            expect;
        for patterns in [skips, retries, thread_failures, reads, libraries, forbid_libraries] {
            self.each(patterns, Scope::Patterns);
        }
        self.each(expect.coverage.iter_mut().map(|floor| &mut floor.file), Scope::Patterns);
        self.each(expect.hollow.iter_mut().flatten(), Scope::Patterns);
        self.table(&mut expect.properties);
        for property in expect.properties.values_mut() {
            match property {
                Property::Text(text) => self.text(text, Scope::Pieces),
                Property::Rule(rule) => self.each(&mut rule.pattern, Scope::Values),
                Property::Flag(_) | Property::Number(_) => {}
            }
        }
    }

    /// A run is judged as the record will have it, so that the verdict can be derived again.
    /// Its changes are listed later, and redacted then.
    /// `expect` is as it was before redaction. Returns the run as it was, if a name has changed.
    pub fn run(&self, run: &mut Run, expect: &Expect) -> Option<Run> {
        self.compare_properties(run, expect);
        let ids = run.tests.iter().map(|test| test.id.as_str());
        let mut names = ids.chain(run.libraries.iter().map(|library| library.path.as_str()));
        let mut unredacted = None;
        if names.any(|name| self.changes(name, Scope::Patterns)) {
            unredacted = Some(Run { redacted_properties: BTreeMap::new(), ..run.clone() });
        }
        let ids = run.tests.iter_mut().map(|test| &mut test.id).chain(&mut run.unfinished);
        self.ids(ids.chain(run.warnings.iter_mut().map(|warning| &mut warning.test)));
        self.each(run.warnings.iter_mut().map(|warning| &mut warning.message), Scope::Pieces);
        for test in &mut run.tests {
            if let Some(TestAudit { finding, definition, unrun }) = &mut test.audit {
                self.each(definition, Scope::Patterns);
                for finding in finding.iter_mut().chain(unrun) {
                    self.place(&mut finding.place);
                }
            }
            self.table(&mut test.properties);
            let earlier =
                test.earlier_properties.iter_mut().flat_map(|(name, value)| [name, value]);
            let values = test.properties.values_mut().chain(earlier);
            self.each(values.chain(&mut test.message), Scope::Pieces);
        }
        let properties = run.properties.iter_mut().flat_map(|(name, value)| [name, value]);
        let errors = run.start_error.iter_mut().chain(&mut run.report_error);
        let errors = errors.chain(run.coverage.iter_mut().flat_map(|figures| &mut figures.error));
        self.each(properties.chain(errors).chain(&mut run.survivors), Scope::Pieces);
        self.each(run.libraries.iter_mut().map(|library| &mut library.path), Scope::Patterns);
        self.each(run.contacts.iter_mut().map(|contact| &mut contact.host), Scope::Pieces);
        self.all(&mut run.reads);
        self.all(&mut run.loaded);
        unredacted
    }

    pub fn explanation(&self, found: &mut Explanation) {
        self.each(found.needs.iter_mut().map(|need| &mut need.name), Scope::Patterns);
        self.each(&mut found.gap, Scope::Patterns);
        let tests = found.needs.iter_mut().flat_map(|need| &mut need.tests);
        self.ids(tests.chain(&mut found.flaky).chain(&mut found.failing_outside));
        // The patterns would take the list of `env.secrets` for a secret's value.
        self.text(&mut found.settings, Scope::Values);
    }

    fn place(&self, place: &mut Place) {
        self.text(&mut place.file, Scope::Patterns);
        self.each(&mut place.lines, Scope::Pieces);
    }

    fn changes(&self, text: &str, scope: Scope) -> bool {
        *self.bytes(text.as_bytes(), scope) != *text.as_bytes()
    }

    /// Two different secrets look the same once they are redacted, so they are compared first.
    fn compare_properties(&self, run: &mut Run, expect: &Expect) {
        let mut redacted = Expect { properties: expect.properties.clone(), ..Expect::default() };
        self.expectations(&mut redacted);
        for (name, expected) in &expect.properties {
            let mut public_name = name.clone();
            self.text(&mut public_name, Scope::Patterns);
            let values: Vec<_> = run.values_of(name).map(|(_, value)| value).collect();
            if redacted.properties[&public_name].to_string() != expected.to_string()
                || values.iter().any(|value| self.changes(value, Scope::Pieces))
            {
                let were_right = values.iter().all(|value| expected.accepts(value));
                *run.redacted_properties.entry(public_name).or_insert(true) &= were_right;
            }
        }
    }

    /// All but the runs and the expectations, which were redacted to be judged.
    pub(super) fn record(&self, record: &mut Record) {
        self.words(&mut record.command);
        if let Some(terms) = &mut record.terms {
            self.json(&mut terms.resolved);
            self.each(&mut terms.departures, Scope::Patterns);
        }
        self.each(record.image.iter_mut().map(|image| &mut image.name), Scope::Patterns);
        self.each(record.host.iter_mut().flat_map(|host| &mut host.via), Scope::Patterns);
        for proof in &mut record.proofs {
            self.each(proof.files.iter_mut().chain([&mut proof.name]), Scope::Patterns);
            self.each(&mut proof.message, Scope::Pieces);
        }
        for finding in &mut record.weakened {
            self.text(&mut finding.message, Scope::Pieces);
            self.ids(&mut finding.tests);
            for mutant in &mut finding.mutants {
                self.ids(&mut mutant.caught_by);
                self.text(&mut mutant.location, Scope::Patterns);
                self.each([&mut mutant.description, &mut mutant.diff], Scope::Pieces);
            }
        }
        if let Some(summary) = record.base.as_mut().and_then(|base| base.mutants.as_mut()) {
            self.table(&mut summary.by_assertions);
        }
        for mutant in record.mutants.iter_mut().flatten() {
            self.place(&mut mutant.place);
            let test = mutant.caught_by.iter_mut().map(TestId::text_to_redact);
            self.each(test.chain([&mut mutant.location]), Scope::Patterns);
            self.each(mutant.message.iter_mut().chain([&mut mutant.description]), Scope::Pieces);
        }
        if let Some(found) = &mut record.bisect {
            self.ids(found.culprits.iter_mut().chain([&mut found.test]));
            self.each(&mut found.paths, Scope::Patterns);
        }
        if let Some(found) = &mut record.explanation {
            self.explanation(found);
        }
        let mut hosts = Vec::from_iter(std::mem::take(&mut record.isolation.openings.hosts));
        self.each(&mut hosts, Scope::Pieces);
        record.isolation.openings.hosts = BTreeSet::from_iter(hosts);
        self.all(&mut record.environment);
        for problem in &mut record.problems {
            let tests = problem.tests.iter_mut().map(TestId::text_to_redact);
            self.each(problem.paths.iter_mut().chain(tests), Scope::Patterns);
            self.each(problem.cure.iter_mut().chain([&mut problem.message]), Scope::Pieces);
        }
        self.each(record.notices.iter_mut().chain(&mut record.hints), Scope::Pieces);
        let checkout = &mut record.checkout;
        self.table(&mut checkout.kept);
        let lists = checkout.edited.iter_mut().chain(&mut checkout.untracked);
        let lists = lists.chain(&mut checkout.hidden);
        self.each(lists.chain([&mut checkout.root, &mut record.cwd]), Scope::Patterns);
    }
}
