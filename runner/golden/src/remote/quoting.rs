//! Makes the words of a server or a credentials program fit to show.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

const MOST_LETTERS: usize = 400;
/// A word that has this many bytes in a row of a secret is withheld.
const TELLING: usize = 8;

/// The secrets that a server has been sent, and may repeat.
#[derive(Default)]
pub struct KnownSecrets(Mutex<Vec<String>>);

impl KnownSecrets {
    pub fn add(&self, secret: &str) {
        let mut secrets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Anything shorter is a placeholder, and would hide half of the message.
        if secret.len() > 3 && !secrets.iter().any(|known| known == secret) {
            secrets.push(secret.to_owned());
        }
    }

    /// `text` without secrets, as a short part of one line. A server may repeat a secret cut short
    /// or escaped, so pieces of one count too.
    pub fn quote(&self, text: &str) -> String {
        let secrets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let pieces: HashSet<_> =
            secrets.iter().flat_map(|secret| secret.as_bytes().windows(TELLING)).collect();
        let is_secret = |word: &str| {
            word.as_bytes().windows(TELLING).any(|piece| pieces.contains(piece))
                || secrets.iter().any(|secret| word.contains(secret))
        };
        let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
        let words = words.filter(|word| !word.is_empty());
        let words = words.map(|word| if is_secret(word) { common::REDACTED } else { word });
        // GitHub's and Azure's runners obey `##[...]` and `##vso[...]` anywhere in a line.
        let line = Vec::from_iter(words).join(" ").replace("##", "# # ");
        match line.char_indices().nth(MOST_LETTERS) {
            Some((end, _)) => format!("{}...", &line[..end]),
            None => line,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::KnownSecrets;

    #[test]
    fn no_piece_of_a_secret_is_shown_wherever_the_text_is_cut() {
        let token = String::from_iter((0..200).map(|number| format!("q{number:07}z+/")));
        let secrets = KnownSecrets::default();
        secrets.add(&token);
        let escaped = token.replace('+', "%2B").replace('/', "%2F");
        for repeated in [&token, &token[..90], &token[700..], &escaped] {
            for before in 380..410 {
                let quoted = secrets.quote(&format!("{} {repeated}", "x".repeat(before)));
                assert!(!quoted.contains('q'), "{quoted}");
            }
            assert_eq!(secrets.quote(&format!("bad token {repeated} !")), "bad token REDACTED !");
        }
    }

    #[test]
    fn the_words_stay_text_on_one_line() {
        let quoted = KnownSecrets::default().quote("no\r\n::error::a\u{2028}b\x1b[2J ###[error]c");
        assert_eq!(quoted, "no ::error::a b [2J # # #[error]c");
    }
}
