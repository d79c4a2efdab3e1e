//! Finds what looks like a secret that nobody declared.
//!
//! Each search starts from a fixed mark, such as `://` or `=`, so that a gigabyte of output costs
//! little and a short run compiles nothing.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::{memchr2_iter, memmem};

/// No credential is looked for further than this from its mark.
pub const SPAN: usize = 8192;

/// How tokens start, and how many characters follow at least.
const TOKENS: [(&str, usize); 24] = [
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("github_pat_", 20),
    ("glpat-", 20),
    ("hf_", 30),
    ("sk-", 20),
    ("sk_live_", 16),
    ("sk_test_", 16),
    ("rk_live_", 16),
    ("gsk_", 30),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("xapp-", 10),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 30),
    ("ya29.", 20),
    ("pypi-", 40),
    ("npm_", 30),
    ("eyJ", 30),
    ("Bearer ", 12),
];

static KEY: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("PRIVATE KEY-----"));

/// Nothing else that is found by a pattern has several lines.
pub fn has_private_key(bytes: &[u8]) -> bool {
    KEY.find(bytes).is_some()
}

pub fn find(bytes: &[u8], spans: &mut Vec<Range<usize>>) {
    static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::new(TOKENS.map(|(start, _)| start)).expect("a few short words always fit")
    });
    static URL: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("://"));
    spans.extend(URL.find_iter(bytes).filter_map(|at| user_info(bytes, at + 3)));
    let mut values: [Stretch; 3] = Default::default();
    for at in memchr2_iter(b'=', b':', bytes) {
        spans.extend(assignment(bytes, at, &mut values));
    }
    let mut body = Stretch::default();
    spans.extend(KEY.find_iter(bytes).filter_map(|at| private_key(bytes, at, &mut body)));
    let mut bodies: [Stretch; TOKENS.len()] = Default::default();
    for found in STARTS.find_iter(bytes) {
        let kind = found.pattern().as_usize();
        spans.extend(token(bytes, found.start(), kind, &mut bodies[kind]));
    }
}

/// The bytes from `start` on for which `belongs` holds.
fn run(bytes: &[u8], start: usize, belongs: impl Fn(u8) -> bool) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..rest.iter().take(SPAN).take_while(|byte| belongs(**byte)).count()]
}

/// The last bytes that were found to be of one kind. Many marks may lie in one long word or line, which
/// is then read only once.
#[derive(Default)]
struct Stretch(Range<usize>);

impl Stretch {
    /// What [`run`] gives. `belongs` must be the same in each call.
    fn run<'a>(&mut self, bytes: &'a [u8], start: usize, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let known = if self.0.contains(&start) { self.0.end } else { start };
        self.0 = start..known + run(&bytes[..bytes.len().min(start + SPAN)], known, belongs).len();
        bytes.get(self.0.clone()).unwrap_or_default()
    }
}

/// None if `length` is 0, since an empty value is no secret.
fn span(start: usize, length: usize) -> Option<Range<usize>> {
    if length == 0 { None } else { Some(start..start + length) }
}

fn is_in_word(byte: u8) -> bool {
    byte > b' ' && !b"\"<>".contains(&byte)
}

/// A password may hold `@` and `/`, so it reaches to the last `@` before the next URL.
fn user_info(bytes: &[u8], start: usize) -> Option<Range<usize>> {
    let rest = bytes.get(start..)?;
    let rest = &rest[..rest.len().min(SPAN)];
    let url = run(&rest[..memmem::find(rest, b"://").unwrap_or(rest.len())], 0, is_in_word);
    let authority = run(url, 0, |byte| byte != b'/');
    let has_password = authority.contains(&b':') && !authority.starts_with(b"[");
    let end = memchr::memrchr(b'@', if has_password { url } else { authority })?;
    if &url[..end] == b"git" { None } else { span(start, end) }
}

/// Whether a variable, option or key of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let mut parts = lower.rsplit(['_', '-', '.']).filter(|part| !is_number(part));
    let (last, before) = (parts.next().unwrap_or(""), parts.next());
    let strong_words = ["secret", "password", "passwd", "passphrase", "apikey"];
    let is_strong = |part: &str| strong_words.iter().any(|word| part.ends_with(word));
    let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    match last {
        "file" | "path" | "dir" | "name" | "length" => false,
        _ if is_strong(last) || before.is_some_and(is_strong) || parts.any(is_strong) => true,
        "credential" | "credentials" | "authorization" => true,
        "key" => is_variable || matches!(before, Some("api" | "access" | "private" | "license")),
        "pass" | "pwd" | "auth" | "pat" => is_variable && before.is_some(),
        // A tokenizer's settings are not secrets.
        _ => {
            last.ends_with("token")
                && !matches!(before, Some("bos" | "eos" | "pad" | "unk" | "sep" | "cls" | "mask"))
        }
    }
}

const QUOTES: [&[u8]; 7] = [b"\"", b"'", b"\\\"", b"\\'", b"&quot;", b"&apos;", b"&#34;"];

/// The value in `NAME=value`, `name = "value"`, `"name": "value"` or `Authorization: value`.
fn assignment(bytes: &[u8], at: usize, values: &mut [Stretch; 3]) -> Option<Range<usize>> {
    let [line, words, word] = values;
    let before = &bytes[..at];
    let before = before.strip_suffix(b" ").unwrap_or(before);
    let unquoted = QUOTES.iter().rev().find_map(|quote| before.strip_suffix(*quote));
    let before = unquoted.unwrap_or(before);
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let length = before.iter().rev().take(80).take_while(is_in_name).count();
    let name = std::str::from_utf8(&before[before.len() - length..]).ok()?;
    // `a == b` and `module::name` assign nothing.
    if length < 3 || bytes.get(at + 1) == Some(&bytes[at]) || !is_secret_name(name) {
        return None;
    }
    let gap = usize::from(bytes.get(at + 1) == Some(&b' '));
    let start = at + 1 + gap;
    if let Some(quote) = QUOTES.iter().find(|quote| bytes[start..].starts_with(quote)) {
        let start = start + quote.len();
        let rest = line.run(bytes, start, |byte| byte >= b' ' && byte != b'<');
        // A quote that does not close is the end of the text around an empty value.
        let value = &rest[..memmem::find(rest, quote)?];
        let is_markup = value.starts_with(b" ") && value.ends_with(b"=");
        return if is_markup { None } else { span(start, value.len()) };
    }
    let value = match bytes[at] {
        b':' if name.eq_ignore_ascii_case("authorization") => {
            words.run(bytes, start, |byte| byte == b' ' || is_in_word(byte))
        }
        // With a space, it is prose or source code, unless the name is a variable's or a header's.
        b':' if gap == 1 && name.contains(['_', '-']) && !name.starts_with("test") => {
            word.run(bytes, start, is_in_word)
        }
        b'=' if gap == 0 => word.run(bytes, start, is_in_word),
        _ => return None,
    };
    // What closes the text around the value stays.
    let closing = value.iter().rev().take_while(|byte| b"])}',".contains(byte)).count();
    span(start, value.len() - closing)
}

fn private_key(bytes: &[u8], at: usize, body: &mut Stretch) -> Option<Range<usize>> {
    let line = &bytes[at.saturating_sub(24)..at];
    memmem::find(line, b"BEGIN")?;
    let start = at + KEY.needle().len();
    let body = body.run(bytes, start, |byte| !b"\"<>".contains(&byte));
    let unended =
        || run(body, 0, |byte| byte.is_ascii_alphanumeric() || b"+/=\\\r\n".contains(&byte)).len();
    span(start, memmem::find(body, b"-----END").unwrap_or_else(unended))
}

/// `kind` is an index into [`TOKENS`].
fn token(bytes: &[u8], at: usize, kind: usize, body: &mut Stretch) -> Option<Range<usize>> {
    let (start, least) = TOKENS[kind];
    let is_escape = at >= 2 && bytes[at - 2] == b'\\';
    if at > 0 && bytes[at - 1].is_ascii_alphanumeric() && !is_escape {
        return None;
    }
    let more: &[u8] = match start {
        "hf_" | "npm_" | "gsk_" | "AKIA" | "ASIA" => b"",
        "eyJ" | "ya29." => b"_-.",
        "Bearer " => b"_-.+/=~",
        _ => b"_-",
    };
    let from = at + start.len();
    let body = body.run(bytes, from, |byte| byte.is_ascii_alphanumeric() || more.contains(&byte));
    if body.len() < least || start == "eyJ" && !body.contains(&b'.') {
        return None;
    }
    let first = if start == "Bearer " { from } else { at };
    Some(first..from + body.len())
}

#[cfg(test)]
mod tests {
    use super::super::{Redactor, Scope};

    fn clean(text: &str) -> String {
        let mut text = text.to_owned();
        Redactor::default().text(&mut text, Scope::Patterns);
        text.replace("REDACTED", "#")
    }

    #[test]
    fn what_looks_secret_goes() {
        let long = "a1B2".repeat(9);
        for (text, expected) in [
            ("https://me:p@ss/w:rd@host/a", "https://#@host/a"),
            ("a://u:1@h1,b://u:2/x@h2:/lib", "a://#@h1,b://#@h2:/lib"),
            ("https://tok@host/@scope", "https://#@host/@scope"),
            ("DB_PASSWORD=a&b MY_KEY=c --api-key=d", "DB_PASSWORD=# MY_KEY=# --api-key=#"),
            ("{'HF_TOKEN': 'a b', \"secret\":\"c\"}", "{'HF_TOKEN': '#', \"secret\":\"#\"}"),
            ("<a m=\"password=&quot;x&quot;\"/>", "<a m=\"password=&quot;#&quot;\"/>"),
            ("<![CDATA[token=x]]>", "<![CDATA[token=#]]>"),
            ("Authorization: Basic abc\nX-Api-Key: abc", "Authorization: #\nX-Api-Key: #"),
            (&format!("ghp_{long} hf_{long}, sk-{long}\\nAKIA{long}"), "# #, #\\n#"),
            ("-----BEGIN PRIVATE KEY-----\nab\n-----END", "-----BEGIN PRIVATE KEY-----#-----END"),
        ] {
            assert_eq!(clean(text), expected);
            assert_eq!(clean(&expected.replace('#', "REDACTED")), expected);
        }
    }

    #[test]
    fn many_marks_in_one_word_read_each_byte_once() {
        let (text, reads) = ("token=".repeat(10_000), std::cell::Cell::new(0));
        let mut word = super::Stretch::default();
        for start in (6..text.len()).step_by(6) {
            let found =
                word.run(text.as_bytes(), start, |_| reads.replace(reads.get() + 1) < usize::MAX);
            assert_eq!(found.len(), super::SPAN.min(text.len() - start));
        }
        assert_eq!(reads.get(), text.len() - 6);
        assert_eq!(clean(&text), "token=#");
        assert_eq!(clean("token=a,password=\"x y\" z"), "token=#\"#\" z");
    }

    #[test]
    fn ordinary_text_stays() {
        for text in [
            "max_tokens=100 TOKENIZERS_PARALLELISM=false eos_token=x key=len PWD=/a",
            "tests/test_token.py::test_secret::test_password token == 1",
            "https://host/a@b ssh://git@host hf_hub_download_with_a_very_long_name_indeed",
            "task-0123456789012345678901234 <a m=\"token=\" n=\"1\"/> token = load()",
        ] {
            assert_eq!(clean(text), text);
        }
    }
}
