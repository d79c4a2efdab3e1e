//! Puts numbers and names into messages, commands and code.

use std::path::Path;

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    if let Some(stem) = noun.strip_suffix('y').filter(|_| number != 1) {
        return format!("{number} {stem}ies");
    }
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `word` as a shell would take it back.
pub fn shell_word(word: &str) -> String {
    let is_safe = |letter: char| letter.is_alphanumeric() || "_-./+,:@=".contains(letter);
    if !word.is_empty() && word.chars().all(is_safe) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `path` as a string in Python's syntax. A byte that is not UTF-8 is as `os.fsdecode` gives it.
pub fn python_literal(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    let points = chunks.flat_map(|chunk| {
        let escaped = chunk.invalid().iter().map(|byte| 0xDC00 + u32::from(*byte));
        chunk.valid().chars().map(u32::from).chain(escaped)
    });
    let letter = |point: u32| match char::from_u32(point) {
        Some(plain) if plain.is_ascii_alphanumeric() || "/._-".contains(plain) => plain.to_string(),
        _ => format!("\\U{point:08x}"),
    };
    format!("\"{}\"", points.map(letter).collect::<String>())
}

/// Text as editors save it, without the byte-order mark that some add.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Stands where a secret was. It is a plain word, which needs no escaping in XML, JSON, a URL or a
/// pattern.
pub const REDACTED: &str = "REDACTED";
