//! Puts numbers and names into messages, commands and code.

/// "1 file", "2 files", "2 libraries", "2 ways".
pub fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{number} {stem}ies"),
        _ if noun.ends_with(['s', 'x']) || noun.ends_with("ch") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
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

/// Text as editors save it, without the byte-order mark that some add.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Stands where a secret was. It is a plain word, which needs no escaping in XML, JSON, a URL or a
/// pattern.
pub const REDACTED: &str = "REDACTED";

#[cfg(test)]
mod tests {
    #[test]
    fn a_noun_gets_its_plural() {
        let plurals =
            ["file", "library", "way", "process", "patch"].map(|noun| super::count(2, noun));
        assert_eq!(plurals, ["2 files", "2 libraries", "2 ways", "2 processes", "2 patches"]);
        assert_eq!(super::count(1, "library"), "1 library");
    }
}
