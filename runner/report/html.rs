//! One self-contained page. The template escapes all that it is given, and the page allows no
//! script and no request.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::wording::{self, Headline, ON_STUB, Tone};
use super::{plain, plain_lines};
use crate::model::{Environment, Outcome, Run};
use crate::record::Record;
use crate::util::text::count;

/// `logs` are the ends of the runs' output.
pub fn page(record: &Record, logs: &[String]) -> String {
    let Headline { tone, word, on_stub, rest } = wording::headline(record);
    let tone = match tone {
        Tone::Good if !on_stub => "good",
        Tone::Good | Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    };
    let of = |number: usize| match record.runs.len() {
        1 => String::new(),
        _ => format!(" of run {}", number + 1),
    };
    let runs = || record.runs.iter().enumerate();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "sealrun: " (wording::verdict(record)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header class=(tone) {
                    h1 { strong { (word) @if on_stub { " " (ON_STUB) } } (rest) }
                    p { (plain(&wording::setting(record))) }
                }
                (problems(record))
                @if !record.proofs.is_empty() { h2 { "Patches" } pre { (super::proof_table(record)) } }
                (properties(record))
                @for (number, run) in runs() { h2 { "Tests" (of(number)) } (tests(run)) }
                @for (number, run) in runs() { h2 { "Changes" (of(number)) } (changes(run)) }
                @for (number, run) in runs() { h2 { "Libraries" (of(number)) } (libraries(run)) }
                h2 { "Provenance" }
                (table(wording::provenance(record)))
                @if let Some(environment) = &record.environment { (said(environment)) }
                @for (number, log) in logs.iter().enumerate() {
                    h2 { "Output" (of(number)) }
                    (folded("The end of the log", false, html! { pre { (output(log)) } }))
                }
                footer { "Run " (plain(&record.id)) ", by sealrun " (plain(&record.sealrun)) }
            }
        }
    }
    .into_string()
}

/// Colours go. Any other escape is shown as what it is.
fn output(log: &str) -> String {
    let mut parts = log.split("\x1b[");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part
            .trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ';')
            .strip_prefix('m')
        {
            Some(rest) => text.push_str(rest),
            None => text.extend(["\x1b[", part]),
        }
    }
    plain_lines(&text.replace('\t', "    "))
}

fn folded(title: &str, open: bool, content: Markup) -> Markup {
    html! { details open[open] { summary { (plain(title)) } (content) } }
}

fn table<A: AsRef<str>, B: AsRef<str>>(rows: impl IntoIterator<Item = (A, B)>) -> Markup {
    html! { table { @for (label, value) in rows {
        tr { th { (plain(label.as_ref())) } td { code { (plain(value.as_ref())) } } }
    } } }
}

fn problems(record: &Record) -> Markup {
    html! {
        h2 { "Problems" }
        @if record.problems.is_empty() { p { "None." } }
        @for problem in &record.problems {
            section.problem {
                p { strong.bad { (problem.code) } " " (plain(&problem.message)) }
                @for (heading, items) in wording::subjects(problem, record) {
                    @if let Some(heading) = heading { p { (plain(&heading)) } }
                    ul { @for item in &items { li { code { (plain(item)) } } } }
                }
                @if let Some(cure) = &problem.cure { p.quiet { (plain(cure)) } }
            }
        }
        @for hint in &record.hints { p { strong.doubtful { "hint" } " " (plain(hint)) } }
        @for notice in &record.notices { p.quiet { "note: " (plain(notice)) } }
    }
}

fn properties(record: &Record) -> Markup {
    let rows = wording::properties(record);
    html! { @if !rows.is_empty() {
        h2 { "Properties" }
        table { @for (name, values, expected) in &rows { tr {
            th { (plain(name)) }
            td { code { (plain(values)) } }
            td.quiet { @if let Some(expected) = expected { "must be " (plain(expected)) } }
        } } }
    } }
}

fn tests(run: &Run) -> Markup {
    let (passed, others): (Vec<_>, Vec<_>) =
        run.tests.iter().partition(|test| test.outcome == Outcome::Passed);
    let rows = |mut tests: Vec<&crate::model::Test>| {
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome));
        html! { table { @for test in tests { tr {
            th class=(test.outcome) { (test.outcome) }
            td {
                code { (plain(&test.id)) }
                @if let Some(message) = &test.message { pre { (output(message)) } }
            }
            td.number { (format!("{:.2} s", test.seconds)) }
        } } } }
    };
    html! {
        (rows(others))
        (table(run.unfinished.iter().map(|id| ("not run", id.as_str()))))
        (folded(&format!("{} passed", passed.len()), passed.len() <= 50, rows(passed)))
    }
}

fn changes(run: &Run) -> Markup {
    let rows = table(run.changes.iter().map(|change| (change.kind.to_string(), &change.path)));
    match run.changes.len() {
        0 => html! { p { "None." } },
        number => folded(&count(number, "file"), number <= 20, rows),
    }
}

fn libraries(run: &Run) -> Markup {
    let rows = html! { table { @for library in &run.libraries { tr {
        td { code { (plain(&library.path)) } @if library.stub { " " strong.doubtful { "stub" } } }
        td.number title=[library.sha256.as_deref().map(plain)] {
            code { (plain(library.sha256.as_deref().map_or("not read", crate::util::digest::short))) }
        }
    } } } };
    let title = format!("{}, seen by {}", count(run.libraries.len(), "library"), run.capture);
    folded(&title, false, rows)
}

fn said(environment: &Environment) -> Markup {
    let folders = environment.library_path.iter().map(|folder| {
        (&folder.path, folder.unreadable.clone().unwrap_or_else(|| folder.cuda.join(" ")))
    });
    html! {
        (folded("Variables", false, table(&environment.variables)))
        @if !environment.library_path.is_empty() { (folded("Library path", false, table(folders))) }
        @for python in &environment.pythons {
            @let title = format!("{} in {}", count(python.distributions.len(), "package"), python.prefix);
            (folded(&title, false, table(python.distributions.iter().map(|package| (&package.name, &package.version)))))
        }
    }
}
