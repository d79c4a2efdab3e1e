//! Finds the ways in which a change lets more through than its base did.

mod causes;
mod changed_tests;
mod drift;
mod gaps;
mod rules;
mod successors;
mod test_changes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use self::changed_tests::{Catches, ChangedTests};
pub use self::gaps::{usual_budget, was_cut_short};
use super::Problem;
use common::{count, digest};
use model::comparison::{BaseRules, BaseTests, Comparison, Finding, RuleSet};
use model::{Code, Run, Test, TestId};

#[derive(Default)]
pub struct Findings {
    pub all: Vec<Finding>,
    pub notices: Vec<String>,
}

impl Findings {
    /// The id is the same after a rebase, and differs if the `subject` gets another `value`.
    fn add(&mut self, kind: &str, subject: &str, value: &str, message: String) -> &mut Finding {
        let digest = digest::sha256_bytes([kind, subject, value].join("\0").as_bytes());
        let id = digest::short(&digest).to_owned();
        let (kind, tests, mutants) = (kind.to_owned(), Vec::new(), Vec::new());
        self.all.push_mut(Finding { id, kind, message, accepted: false, tests, mutants })
    }

    /// Takes in the findings of a run with the same base, some of which only a run can make.
    pub fn add_recorded(&mut self, recorded: &[Finding], accepted: &[String]) {
        self.all.extend_from_slice(recorded);
        self.settle(accepted);
    }

    /// One finding for those of these `tests` that are in one file or class, which have one cause.
    fn add_for_tests<'a>(
        &mut self,
        kind: &str,
        tests: impl Iterator<Item = &'a TestId>,
        value: &str,
        what: &str,
    ) {
        let mut groups: BTreeMap<&str, Vec<&TestId>> = BTreeMap::new();
        for test in tests {
            groups.entry(test.split_name().0).or_default().push(test);
        }
        for tests in groups.into_values() {
            let subject = Vec::from_iter(tests.iter().map(|id| id.as_str())).join("\0");
            let message = causes::sentence(tests[0], tests.len() - 1, what);
            self.add(kind, &subject, value, message).tests = tests.into_iter().cloned().collect();
        }
    }

    /// Drops repeated findings, and marks those that have been accepted.
    fn settle(&mut self, accepted: &[String]) {
        let mut seen = BTreeSet::new();
        self.all.retain(|finding| seen.insert(finding.id.clone()));
        for finding in &mut self.all {
            finding.accepted = false;
        }
        mark_accepted(&mut self.all, accepted);
    }
}

pub(crate) fn mark_accepted(findings: &mut [Finding], ids: &[String]) {
    for finding in findings {
        finding.accepted |= ids.iter().any(|id| id.eq_ignore_ascii_case(&finding.id));
    }
}

/// `run` is the change's own. Without one, only the rules are compared.
pub fn find(comparison: &Comparison, run: Option<&Run>) -> Findings {
    let Comparison { old, new, tests, accepted, .. } = comparison;
    let mut findings = Findings::default();
    let judged = match (tests, run) {
        (BaseTests::Ran(runs), Some(run)) => {
            Some(test_changes::find(comparison, runs, run, &mut findings))
        }
        (BaseTests::Unchanged | BaseTests::OnlyAdded(_), _) => Some(BTreeSet::new()),
        (BaseTests::NotRun | BaseTests::Ran(_), _) => None,
    };
    if let Some(run) = run {
        drift::find(comparison, run, &mut findings);
    }
    let of_tests = std::mem::take(&mut findings.all);
    match old {
        BaseRules::Absent => findings.notices.push("the base has no rules to compare with".into()),
        BaseRules::Unreadable(cause) => {
            let message = format!("the base's rules cannot be read, so any may be looser: {cause}");
            findings.add("rules", "", &format!("{:?}", new.keys), message);
        }
        BaseRules::Read(old) => {
            rules::find(old, new, &mut findings);
            // Where the base's tests have not run, a test that was renamed would look as if it had gone.
            if let Some(judged) = judged {
                let is_added = |id: &TestId| matches!(tests, BaseTests::OnlyAdded(new) if new.contains(id.function()));
                rules::find_unlisted(old, new, &judged, &is_added, &mut findings);
            }
        }
    }
    // A test that now skips has usually been pinned again too, and that is the same cause.
    let may_skip = findings.all.iter().filter(|finding| finding.kind == "expect.tests");
    let may_skip: BTreeSet<_> = may_skip.flat_map(|finding| finding.tests.clone()).collect();
    let is_known =
        |it: &Finding| it.kind == "test-skips" && it.tests.iter().all(|id| may_skip.contains(id));
    findings.all.extend(of_tests.into_iter().filter(|finding| !is_known(finding)));
    findings.settle(accepted);
    findings
}

pub fn problem(findings: &[Finding]) -> Option<Problem> {
    let open: Vec<_> = findings.iter().filter(|finding| !finding.accepted).collect();
    let first = open.first()?;
    let message =
        format!("this change lets more through than its base, in {}", count(open.len(), "way"));
    Some(Problem::new(Code::Weakened, message).cure(format!(
        "undo each of these, or have a reviewer pass its id, as in `--accept {}`",
        first.id
    )))
}

/// Whether some property has a `worse_by`.
pub fn needs_properties(rules: &RuleSet) -> bool {
    !drift::properties(rules).is_empty()
}

/// Whether some id has left the list of tests. Only a run of the base's tests can say what became of it.
pub fn has_unlisted_tests(Comparison { old, new, .. }: &Comparison) -> bool {
    let BaseRules::Read(old) = old else { return false };
    old.tests.as_ref().zip(new.tests.as_ref()).is_some_and(|(old, new)| !old.is_subset(new))
}

/// What a comparison still lacks, if anything.
pub(crate) fn missing(comparison: &Comparison) -> Option<&'static str> {
    if matches!(comparison.tests, BaseTests::NotRun) {
        Some("the base's tests did not run")
    } else if comparison.properties.is_none() && needs_properties(&comparison.new) {
        Some("the base's properties are not known")
    } else {
        None
    }
}

/// Whether the test failed only because a name or a signature that it uses has changed.
pub fn lacks_a_name(test: &Test) -> bool {
    test.failure.as_ref().is_some_and(|failure| failure.is_missing_name)
        && test.outline.as_ref().is_none_or(|outline| !outline.has_raised_in_code)
}
