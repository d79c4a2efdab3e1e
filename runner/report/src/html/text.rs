//! The small parts that a page is made of.

use maud::{Markup, html};

use crate::{plain, plain_lines};

/// A browser lays out this many rows in a moment. The record has the rest.
pub const MOST: usize = 300;

/// One of sealrun's sentences, in which backticks enclose code.
pub fn prose(text: &str) -> Markup {
    let parts = Vec::from_iter(text.split('`'));
    html! { @for (index, part) in parts.iter().enumerate() {
        @if index % 2 == 0 { (plain(part)) }
        // A backtick with no partner is the user's own.
        @else if index + 1 == parts.len() { "`" (plain(part)) }
        @else { code { (plain(part)) } }
    } }
}

pub fn and_more(total: usize) -> Markup {
    html! { @if total > MOST { p.quiet { "and " (total - MOST) " more, listed in record.json" } } }
}

pub fn list(items: &[String]) -> Markup {
    html! { @if !items.is_empty() {
        ul { @for item in items.iter().take(MOST) { li { code { (plain(item)) } } } }
        (and_more(items.len()))
    } }
}

/// Removes the colours from `log`, and makes any other escape visible.
pub fn output(log: &str) -> String {
    let mut parts = log.split("\x1b[");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ';');
        match rest.strip_prefix('m') {
            Some(rest) => text.push_str(rest),
            None => text.extend(["\x1b[", part]),
        }
    }
    plain_lines(&text.replace('\t', "    "))
}

pub fn folded(title: &str, open: bool, content: Markup) -> Markup {
    html! { details open[open] { summary { (plain(title)) } (content) } }
}

pub fn table<A: AsRef<str>, B: AsRef<str>>(rows: impl IntoIterator<Item = (A, B)>) -> Markup {
    html! { table { @for (label, value) in rows {
        tr { th { (plain(label.as_ref())) } td { code { (plain(value.as_ref())) } } }
    } } }
}
