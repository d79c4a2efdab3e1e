//! Keeps secrets out of the evidence: the declared ones by value, and others by pattern.

mod declared;
mod patterns;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use self::declared::DeclaredSecrets;
pub use self::patterns::is_secret_name;
pub use self::stream::Stream;
use common::REDACTED;

/// A shorter value turns up everywhere by chance.
pub const SHORTEST: usize = 4;

/// How much is taken out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Whole secrets alone: for the suite's own files, which may be binary.
    Values,
    /// Also what matches the pattern of a secret: for names and paths.
    Patterns,
    /// Also pieces of secrets: for output and messages, which get cut and wrapped.
    Pieces,
}

#[derive(Default)]
pub struct Redactor {
    declared: Option<DeclaredSecrets>,
}

impl Redactor {
    pub fn new(secrets: &[&[u8]]) -> Result<Self, String> {
        let declared = if secrets.is_empty() { None } else { Some(DeclaredSecrets::new(secrets)?) };
        Ok(Self { declared })
    }

    pub fn has_secrets(&self) -> bool {
        self.declared.is_some()
    }

    /// What must go, in order and without overlap.
    fn spans(&self, bytes: &[u8], scope: Scope) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        if let Some(declared) = &self.declared {
            declared.find(bytes, scope == Scope::Pieces, &mut spans);
        }
        if scope != Scope::Values {
            patterns::find(bytes, &mut spans);
        }
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        spans
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8], scope: Scope) -> Cow<'a, [u8]> {
        let spans = self.spans(bytes, scope);
        if spans.is_empty() { bytes.into() } else { replaced(bytes, &spans).into() }
    }

    /// Redacts `text` in place.
    pub fn text(&self, text: &mut String, scope: Scope) {
        if let Cow::Owned(clean) = self.bytes(text.as_bytes(), scope) {
            *text = String::from_utf8_lossy(&clean).into_owned();
        }
    }
}

fn replaced(bytes: &[u8], spans: &[Range<usize>]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(bytes.len());
    let mut from = 0;
    for span in spans {
        clean.extend_from_slice(&bytes[from..span.start]);
        clean.extend_from_slice(REDACTED.as_bytes());
        from = span.end;
    }
    clean.extend_from_slice(&bytes[from..]);
    clean
}
