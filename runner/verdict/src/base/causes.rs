//! Makes one finding of all the tests that show one cause.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Findings;
use common::count;
use model::TestId;
use model::comparison::EscapedMutant;

/// A finding shows at most this many mutants.
const MOST_MUTANTS: usize = 3;

/// What is wrong with one test of the base.
pub struct Symptom<'a> {
    pub kind: &'static str,
    pub test: &'a TestId,
    /// The end of a sentence that starts with the test.
    pub what: String,
    pub mutant: Option<&'a EscapedMutant>,
    /// What may have brought it about. Symptoms of one family that share any of these have one cause.
    pub causes: BTreeSet<String>,
    /// Stands for what has taken the test's place, which the finding's id covers.
    pub successor: String,
}

impl Symptom<'_> {
    /// One edit can both weaken a test and remove some of its cases.
    fn family(&self) -> &'static str {
        if self.kind == "test-gone" { "test-weaker" } else { self.kind }
    }
}

fn root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

pub fn add(symptoms: &[Symptom], findings: &mut Findings) {
    let mut parents = Vec::from_iter(0..symptoms.len());
    let mut first_with = HashMap::new();
    for (index, symptom) in symptoms.iter().enumerate() {
        for cause in symptom.causes.iter().map(String::as_str).chain([symptom.test.function()]) {
            let first = *first_with.entry((symptom.family(), cause)).or_insert(index);
            let (a, b) = (root(&mut parents, first), root(&mut parents, index));
            parents[a.max(b)] = a.min(b);
        }
    }
    let mut groups: BTreeMap<usize, Vec<&Symptom>> = BTreeMap::new();
    for (index, symptom) in symptoms.iter().enumerate() {
        groups.entry(root(&mut parents, index)).or_default().push(symptom);
    }
    for group in groups.into_values() {
        add_one(&group, findings);
    }
}

pub fn sentence(test: &TestId, others: usize, what: &str) -> String {
    match others {
        0 => format!("{test} {what}"),
        _ => format!("{test}, like {}, {what}", count(others, "other test")),
    }
}

fn add_one(group: &[&Symptom], findings: &mut Findings) {
    let Symptom { kind, test, what, .. } =
        group.iter().find(|symptom| symptom.mutant.is_some()).unwrap_or(&group[0]);
    let message = sentence(test, group.len() - 1, what);
    // The ids of a function's cases may differ from run to run, so they stay out of the finding's.
    let functions = BTreeSet::from_iter(group.iter().map(|it| (it.test.function(), &it.successor)));
    let finding = findings.add(group[0].family(), "", &format!("{functions:?}"), message);
    finding.kind = (*kind).into();
    finding.tests = group.iter().map(|symptom| symptom.test.clone()).collect();
    for mutant in group.iter().filter_map(|symptom| symptom.mutant) {
        if finding.mutants.len() < MOST_MUTANTS && !finding.mutants.contains(mutant) {
            finding.mutants.push(mutant.clone());
        }
    }
}
