//! The names of runs and of tests.

use std::time::SystemTime;

use common::text_id;

text_id!(
    /// Such as `20260131-235959-123456`. Those of one machine sort by time.
    RunId
);

text_id!(
    /// A test as its runner names it, such as `tests/test_a.py::test_add[1]`.
    TestId
);

impl TestId {
    /// The id without the parameters of a case.
    pub fn function(&self) -> &str {
        let name = self.find("::").unwrap_or(0);
        &self[..self[name..].find('[').map_or(self.len(), |start| name + start)]
    }

    /// The file that the test is in. None for an id that stands for a whole file.
    pub fn file(&self) -> Option<&str> {
        Some(self.split_once("::")?.0)
    }

    /// The file and the classes that the test is in, and then its own name with its parameters.
    pub fn split_name(&self) -> (&str, &str) {
        let parameters = self.find('[').unwrap_or(self.len());
        self.split_at(self[..parameters].rfind("::").map_or(0, |start| start + 2))
    }

    /// Whether this is `other`, or stands for the file or class that `other` is in.
    pub fn contains_test(&self, other: &Self) -> bool {
        let rest = other.strip_prefix(self.as_str());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
    }

    /// What the ids of the tests in this file or class start with.
    pub fn as_prefix(&self) -> String {
        format!("{self}::")
    }

    /// Redaction is all that changes an id once it has been read.
    pub fn text_to_redact(&mut self) -> &mut String {
        &mut self.0
    }
}

impl RunId {
    /// The time is in UTC.
    pub fn at(time: SystemTime) -> Self {
        let text = humantime::format_rfc3339_micros(time).to_string();
        Self(text.replace(['-', ':', 'Z'], "").replace(['T', '.'], "-"))
    }

    /// None for text that is not the id of a run.
    pub fn started(&self) -> Option<SystemTime> {
        let part = |from, to| self.get(from..to);
        let date = [part(0, 4)?, part(4, 6)?, part(6, 8)?].join("-");
        let time = [part(9, 11)?, part(11, 13)?, part(13, 15)?].join(":");
        humantime::parse_rfc3339(&format!("{date}T{time}.{}Z", part(16, 22)?)).ok()
    }
}
