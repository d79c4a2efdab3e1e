//! The words with which messages speak of a test runner.

/// The words for the runner that reports plugins, properties and unfinished tests.
pub struct RunnerWording {
    pub name: &'static str,
    /// What the names of its plugins' distributions start with.
    pub plugin_prefix: &'static str,
    /// The cure for selected tests that have no outcome.
    pub unfinished_cure: &'static str,
    /// The cure for a property that no test reported.
    pub property_cure: &'static str,
    /// The cure for a test whose body never ran.
    pub never_ran_cure: &'static str,
    /// What a suite must use, for its tests to be watched or chosen.
    pub needed_to_watch: &'static str,
    /// The cure for a coverage report without branches.
    pub branch_coverage_cure: &'static str,
    /// The comment that excuses the mutants of its line.
    pub no_mutate_comment: &'static str,
    /// Why it may have written no report.
    pub why_silent: &'static str,
}
