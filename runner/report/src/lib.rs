//! Everything that sealrun prints. Its messages go to stderr, because stdout carries the suite's
//! output or a command's result.

pub mod diff;
mod doctor;
mod error_messages;
pub mod explanation;
mod findings;
pub mod hints;
pub mod html;
mod markdown;
mod plan;
mod problems;
mod progress;
mod proofs;
mod provenance;
mod summary;
#[cfg(test)]
mod tests;
mod wording;

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use anstyle::{AnsiColor, Style};

use common::{Error, Kind, Result};
use model::ChangeKind;

pub use doctor::doctor;
pub use findings::finding;
pub use markdown::markdown;
pub use plan::plan;
pub use progress::{Progress, time_left};
pub use proofs::proof_table;
pub use summary::{conclusion, summary, summary_again};
pub use wording::verdict;

const BAD: Style = AnsiColor::Red.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const WARN: Style = AnsiColor::Yellow.on_default().bold();
const QUIET: Style = Style::new().dimmed();

/// Makes users' text safe for a terminal: a file name cannot move the cursor or fake a line.
pub fn plain(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            safe.extend(letter.escape_default());
        } else {
            safe.push(letter);
        }
    }
    safe
}

fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{style}{label}:{style:#} {}", plain(text))
}

/// One row of a list of changes.
pub fn change(kind: ChangeKind, what: &str) -> String {
    format!("{:<9}{what}", kind.to_string())
}

pub fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => {
            format!("{}.{} {unit}", bytes >> shift, (bytes % (1 << shift) * 10) >> shift)
        }
        None => format!("{bytes} B"),
    }
}

/// A closed stderr is no reason to stop.
fn emit(styled: &str) {
    let _ = writeln!(anstream::stderr(), "{styled}");
}

fn print(styled: &str) {
    note_result(writeln!(anstream::stdout(), "{styled}"));
}

static STDOUT_ERROR: Mutex<Option<io::Error>> = Mutex::new(None);

/// A reader that has seen enough, such as `head`, closes the pipe. That is no failure.
fn note_result(written: io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        STDOUT_ERROR.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
    }
}

/// An error if some of the command's result could not be written.
pub fn check_stdout() -> Result<()> {
    let error = STDOUT_ERROR.lock().unwrap_or_else(PoisonError::into_inner).take();
    let Some(cause) = error else { return Ok(()) };
    Err(Error::host(format!("cannot write to standard output: {cause}"))
        .cure("send it to a disk that has room"))
}

/// A command's result, for scripts.
pub fn json(value: &impl serde::Serialize) {
    let text = serde_json::to_string_pretty(value).expect("plain data with text keys serialises");
    // JSON does not escape these control characters, and a terminal would obey them.
    let escape = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    raw(&text.chars().map(escape).collect::<String>());
}

/// A command's result, in a format that has escaped users' text in its own way.
pub fn raw(text: &str) {
    note_result(writeln!(io::stdout(), "{text}"));
}

pub fn say(text: &str) {
    emit(&plain(text));
}

pub fn warn(text: &str) {
    emit(&labelled(WARN, "warning", text));
}

/// One line of a command's result, on stdout.
pub fn list(text: &str) {
    raw(&plain(text));
}

pub fn error(error: &Error) {
    let label = if error.kind == Kind::Refused { "refused" } else { "error" };
    emit(&format!("sealrun: {BAD}{label}{BAD:#}: {}", plain_lines(&error.message)));
    if let Some(cure) = &error.cure {
        emit(&plain(cure));
    }
}
