//! Finds the ways in which a change lets more through than its base did.

mod rules;
mod successors;
mod test_changes;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::Problem;
use common::{count, digest};
use model::comparison::{BaseRules, BaseTests, Comparison, Finding};
use model::{Code, Run};

#[derive(Default)]
pub struct Findings {
    pub all: Vec<Finding>,
    pub notices: Vec<String>,
}

impl Findings {
    /// The id is the same after a rebase, and differs if the `subject` gets another `value`.
    fn add(&mut self, kind: &str, subject: &str, value: &str, message: String) {
        let digest = digest::sha256_bytes([kind, subject, value].join("\0").as_bytes());
        let id = digest::short(&digest).to_owned();
        self.all.push(Finding { id, kind: kind.to_owned(), message, accepted: false });
    }

    /// Takes in findings about tests that another run has made.
    pub fn add_recorded(&mut self, recorded: &[Finding], accepted: &[String]) {
        let of_tests = recorded.iter().filter(|finding| finding.kind.starts_with("test-"));
        self.all.extend(of_tests.cloned());
        self.settle(accepted);
    }

    /// Drops repeated findings, and marks those that have been accepted.
    fn settle(&mut self, accepted: &[String]) {
        let mut seen = BTreeSet::new();
        self.all.retain(|finding| seen.insert(finding.id.clone()));
        for finding in &mut self.all {
            finding.accepted = accepted.iter().any(|id| id.eq_ignore_ascii_case(&finding.id));
        }
    }
}

/// `run` is the change's own. Without one, only the rules are compared.
pub fn find(comparison: &Comparison, run: Option<&Run>) -> Findings {
    let Comparison { commit: _, old, new, tests, accepted } = comparison;
    let mut findings = Findings::default();
    let judged = match (tests, run) {
        (BaseTests::Ran { on_new_code, on_old_code }, Some(run)) => {
            let runs = test_changes::ComparedRuns {
                of_change: run,
                on_new_code,
                on_old_code: on_old_code.as_deref(),
                has_another_model: has_another_model(comparison),
            };
            Some(test_changes::find(&runs, &mut findings))
        }
        (BaseTests::Unchanged, _) => Some(BTreeSet::new()),
        (BaseTests::NotRun | BaseTests::Ran { .. }, _) => None,
    };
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
                rules::find_unlisted(old, new, &judged, &mut findings);
            }
        }
    }
    findings.all.extend(of_tests);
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

fn has_another_model(Comparison { old, new, .. }: &Comparison) -> bool {
    let BaseRules::Read(old) = old else { return false };
    old.artifacts.iter().any(|old| new.artifacts.iter().all(|new| new.version != old.version))
}
