//! Runs the base's tests on the new code, with the new names of whatever the change has renamed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::change::{ChangedFiles, Side};
use super::extra_attempts::{Abandoned, ExtraAttempts, Finished};
use checkout::Variant;
use common::{Result, digest};
use model::Run;
use project::TOOLS;
use tools::runners::RunnerOptions;
use tools::runners::comparing::PortedTests;
use verdict::base::lacks_a_name;

/// A module that does not load names only the first thing that it lacks.
const MOST_ROUNDS: usize = 3;

/// The base's tests, as they are laid over the change.
pub struct OldTests<'a> {
    change: &'a ChangedFiles,
    /// The files whose text is not the base's, because it has been given new names.
    ported: BTreeMap<PathBuf, String>,
    pub renames: BTreeMap<String, String>,
}

impl<'a> OldTests<'a> {
    pub fn variant(&self, folder: &Path) -> Result<Variant> {
        let mut variant = self.change.as_at_base(self.change.tests.clone(), folder)?;
        for (name, text) in self.change.settings.iter().chain(&self.ported) {
            variant.put(&self.change.repository.root, name, text.as_bytes())?;
        }
        Ok(variant)
    }

    fn attempt(&self, attempts: &ExtraAttempts, folder: &str) -> Result<Finished, Abandoned> {
        let outlines = Some(self.change.test_files(Side::Base)?);
        let options = RunnerOptions { outlines, ..RunnerOptions::default() };
        attempts.shown(&self.variant(&attempts.folder())?, folder, options)
    }

    pub fn run(
        change: &'a ChangedFiles,
        attempts: &ExtraAttempts,
    ) -> Result<(Self, Finished), Abandoned> {
        let short = digest::short(&change.commit);
        report::say(&format!("sealrun: the tests of the base, {short}, on the new code"));
        let mut best = Self { change, ported: BTreeMap::new(), renames: BTreeMap::new() };
        let mut finished = best.attempt(attempts, "base-tests")?;
        let mut failures = Vec::new();
        for round in 1..=MOST_ROUNDS {
            let missing = missing_names(&finished.run);
            if missing.is_empty() || !change.touches_code() {
                break;
            }
            failures.extend(missing);
            let other = Self::ported(change, &failures)?;
            if other.ported == best.ported {
                break;
            }
            report::say("sealrun: the same tests, with the names that the code has now");
            let again = other.attempt(attempts, &format!("base-tests-renamed-{round}"))?;
            // A wrong guess must not lose a test that ran without it.
            if again.run.passed_tests().count() < finished.run.passed_tests().count()
                || again.run.tests.len() < finished.run.tests.len()
            {
                break;
            }
            (best, finished) = (other, again);
        }
        Ok((best, finished))
    }

    fn ported(change: &'a ChangedFiles, failures: &[String]) -> Result<Self> {
        let (names, tests): (Vec<_>, Vec<_>) = change.edited_modules(true)?.into_iter().unzip();
        let code = Vec::from_iter(change.edited_modules(false)?.into_iter().map(|(_, text)| text));
        let PortedTests { texts, renames } = TOOLS.language.port_tests(&tests, &code, failures);
        let all = names.into_iter().zip(texts).zip(&tests);
        let ported = all.filter(|((_, text), old)| *text != old.before).map(|(it, _)| it).collect();
        Ok(Self { change, ported, renames })
    }
}

/// What the tests that lack a name have failed with.
fn missing_names(run: &Run) -> Vec<String> {
    let failures = run.tests.iter().filter(|test| lacks_a_name(test));
    let mut messages =
        Vec::from_iter(failures.filter_map(|it| Some(it.failure.as_ref()?.summary.clone())));
    // A `conftest.py` that does not load ends the run before it has any test.
    if run.tests.is_empty() {
        messages.push(String::new());
    }
    messages
}
