//! Finds a declared secret in the forms that programs give it.
//!
//! Letter case is ignored, because programs change that of a host name.

use std::fmt::Write;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex::bytes::{Regex, RegexBuilder};

/// This many bytes of a secret in a row are a piece of it. A runner that shortens a long value may
/// show as few as 12 at each end, quote included.
const PIECE: usize = 10;

pub struct DeclaredSecrets {
    /// One for each secret, since two may overlap.
    spellings: Vec<Regex>,
    encoded: AhoCorasick,
    pieces: AhoCorasick,
    /// No form of a secret is longer.
    pub longest: usize,
    pub spans_lines: bool,
}

impl DeclaredSecrets {
    pub fn new(secrets: &[&[u8]]) -> Result<Self, String> {
        let secrets: Vec<_> = secrets.iter().map(|secret| secret.trim_ascii()).collect();
        // The libraries' own errors would quote the secret.
        let failed = || "it is too long".to_owned();
        let compile = |secret: &&[u8]| {
            let mut builder = RegexBuilder::new(&spelling(secret));
            builder.unicode(false).case_insensitive(true).size_limit(1 << 28).build().ok()
        };
        let pieces = secrets.iter().flat_map(|secret| secret.windows(PIECE));
        // Indentation and rules of dashes give nothing away, and are all over any log.
        let pieces = pieces
            .filter(|piece| piece.iter().filter(|byte| byte.is_ascii_alphanumeric()).count() > 4);
        let encoded = AhoCorasick::new(secrets.iter().flat_map(|secret| in_base64(secret)));
        let pieces = AhoCorasick::builder().ascii_case_insensitive(true).build(pieces);
        Ok(Self {
            spellings: secrets.iter().map(compile).collect::<Option<_>>().ok_or_else(failed)?,
            encoded: encoded.map_err(|_| failed())?,
            pieces: pieces.map_err(|_| failed())?,
            spans_lines: secrets.iter().any(|secret| secret.contains(&b'\n')),
            longest: secrets.iter().map(|secret| 16 * secret.len()).max().unwrap_or(0),
        })
    }

    pub fn find(&self, bytes: &[u8], pieces: bool, spans: &mut Vec<Range<usize>>) {
        for spelling in &self.spellings {
            spans.extend(spelling.find_iter(bytes).map(|found| found.range()));
        }
        spans.extend(self.encoded.find_overlapping_iter(bytes).map(|found| found.range()));
        if pieces {
            spans.extend(self.pieces.find_overlapping_iter(bytes).map(|found| found.range()));
        }
    }
}

/// An expression for `secret` with any of its characters escaped for XML, JSON, Python or a URL,
/// once or more.
fn spelling(secret: &[u8]) -> String {
    let mut expression = String::new();
    for chunk in secret.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_ascii_alphanumeric() {
                expression.push(letter);
            } else {
                let _ = write!(expression, "(?:{})", escapes(letter).join("|"));
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(expression, r"(?:\x{byte:02x}|(?i:(?:\\+x|\\+udc|%){byte:02x}))");
        }
    }
    expression
}

/// Longer forms come first, so that an escape at the end of a secret goes whole.
fn escapes(letter: char) -> Vec<String> {
    let point = u32::from(letter);
    let each =
        |form: &dyn Fn(u8) -> String| letter.to_string().bytes().map(form).collect::<String>();
    let units: String =
        letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let mut forms = vec![
        format!("(?i:&(?:amp;)*#(?:0*{point}|x0*{point:x});)"),
        format!(r"(?i:{units}|\\+(?:x|u\{{?)0*{point:x}\}}?)"),
        format!("(?i:{})", each(&|byte| format!(r"(?:%(?:25)*|\\+x){byte:02x}"))),
    ];
    let named = match letter {
        '&' => "&(?:amp;)+",
        '<' => "&(?:amp;)*lt;",
        '>' => "&(?:amp;)*gt;",
        '"' => r"\\*&(?:amp;)*quot;",
        '\'' => r#"\\*&(?:amp;)*apos;|'\\''|'"'"'"#,
        '\n' => r"\r+\n|\\+n",
        '\r' => r"\\+r",
        '\t' => r"\\+t",
        ' ' => r"\+|%(?:25)*2[bB]",
        _ => "",
    };
    if !named.is_empty() {
        forms.push(named.to_owned());
    }
    forms.push(format!(r"\\*{}", each(&|byte| format!(r"\x{byte:02x}"))));
    forms
}

/// The part of the encoding that depends on `secret` alone, at each offset that it can have, as in
/// `Basic dXNlcjpzZWNyZXQ=`.
fn in_base64(secret: &[u8]) -> Vec<String> {
    let parts = (0..3).filter_map(|skipped| secret.get(skipped..));
    let parts = parts.map(|rest| &rest[..rest.len() / 3 * 3]).filter(|part| part.len() >= 6);
    parts.flat_map(|part| [STANDARD_NO_PAD.encode(part), URL_SAFE_NO_PAD.encode(part)]).collect()
}
