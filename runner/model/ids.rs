//! The names of runs and of tests.

use crate::util::text_id::text_id;

text_id!(
    /// Such as `20260131-235959-123456`. Those of one machine sort by time.
    RunId
);

text_id!(
    /// A test as its runner names it, such as `tests/test_a.py::test_add[1]`.
    TestId
);

impl TestId {
    /// Redaction is all that changes an id once it has been read.
    pub fn text_to_redact(&mut self) -> &mut String {
        &mut self.0
    }
}
