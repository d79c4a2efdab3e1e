//! What the verdict must know about a test runner, as plain data.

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
    /// Whether a failure's message says only that a name or a signature has changed.
    pub is_missing_name: fn(&str) -> bool,
    /// How a failure's message starts when the code did not even load.
    pub load_errors: &'static [&'static str],
}
