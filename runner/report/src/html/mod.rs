//! One self-contained page. The template escapes all that it is given, and the page allows no
//! script and no request.

mod charts;
mod source;
mod text;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::text::{MOST, and_more, folded, list, output, prose, table};
use super::wording::{HeadedList, Headline, ON_STUB, Tone};
use super::{findings, plain, problems, provenance, wording};
use common::count;
use model::origins::Origins;
use model::{Code, Environment, Origin, Outcome, Run};
use verdict::record::Record;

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
    // Pass rates say how the runs of a long series differ.
    let shown = if record.pass_rates.is_empty() { usize::MAX } else { 1 };
    let runs = || record.runs.iter().enumerate().take(shown);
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
                    p { (plain(&provenance::line(record))) }
                }
                (advice(record))
                @if !record.proofs.is_empty() { h2 { "Patches" } pre { (super::proof_table(record)) } }
                (source::hollow(record))
                (source::mutants(record))
                (charts::properties(record))
                (charts::pass_rates(record))
                @if let Some(run) = record.runs.first() { (charts::slowest(run)) }
                @for (number, run) in runs() { h2 { "Tests" (of(number)) } (tests(run)) }
                @for (number, run) in runs() { h2 { "Changes" (of(number)) } (changes(run)) }
                @for (number, run) in runs() { h2 { "Libraries" (of(number)) } (libraries(run)) }
                @for (number, run) in runs() { @if let Some(found) = &run.origins {
                    h2 { "Origins of the files used" (of(number)) } (origins(found))
                } }
                h2 { "Provenance" }
                (table(provenance::table(record)))
                @if let Some(environment) = &record.environment { (setup(environment)) }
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

/// What is wrong and what to do about it, or else the answer that was asked for.
fn advice(record: &Record) -> Markup {
    // Hollow tests and mutants are shown in their source lines further down.
    let has_own_section = |code| match code {
        Code::HollowTest => !record.hollow.is_empty(),
        _ => problems::mutant_outcome(code, record).is_some(),
    };
    html! {
        @if !record.problems.is_empty() { h2 { "What to do" } }
        @for problem in &record.problems {
            section.problem {
                p { strong.bad { (problem.code) } " " (prose(&problem.message)) }
                @if let Some(cure) = &problem.cure { p.cure { (prose(cure)) } }
                @if !has_own_section(problem.code) {
                    @for group in problems::subjects(problem, record).iter().take(MOST) { (subjects(group)) }
                }
            }
        }
        @for hint in &record.hints { p { strong.doubtful { "hint" } " " (prose(hint)) } }
        @for HeadedList { heading, items } in findings::of_search(record) { p { (plain(&heading)) } (list(&items)) }
        @for notice in record.notices.iter().take(MOST) { p.quiet { "note: " (prose(notice)) } }
    }
}

fn subjects(HeadedList { heading, items }: &HeadedList) -> Markup {
    html! {
        @if !heading.is_empty() { p { (plain(heading)) } }
        @if items.len() <= 10 { (list(items)) } @else { (folded(&format!("All {}", items.len()), false, list(items))) }
    }
}

fn tests(run: &Run) -> Markup {
    let (passed, others): (Vec<_>, Vec<_>) =
        run.tests.iter().partition(|test| test.outcome == Outcome::Passed);
    let rows = |mut tests: Vec<&model::Test>| {
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome));
        html! { table { @for test in tests.iter().take(MOST) { tr {
            th class=(test.outcome) { (test.outcome) }
            td {
                code { (plain(&test.id)) }
                @if let Some(message) = &test.message { pre { (output(message)) } }
            }
            td.number { (format!("{:.2} s", test.seconds)) }
        } } } (and_more(tests.len())) }
    };
    // One block of text stays quick where a table would not.
    let as_text = || html! { pre { @for test in &passed { (plain(&test.id)) "\n" } } };
    let passes = if passed.len() > MOST { as_text() } else { rows(passed.clone()) };
    html! {
        (rows(others))
        (table(run.unfinished.iter().take(MOST).map(|id| ("not run", id.as_str()))))
        (and_more(run.unfinished.len()))
        (folded(&format!("{} passed", passed.len()), passed.len() <= 20, passes))
    }
}

fn changes(run: &Run) -> Markup {
    let rows = table(run.changes.iter().map(|change| (change.kind.to_string(), &change.path)));
    match run.changes.len() {
        0 => html! { p { "None." } },
        number => folded(&count(number, "file"), number <= 20, rows),
    }
}

fn origins(found: &Origins) -> Markup {
    let row = |(origin, number): (&Origin, &usize)| {
        let label = match origin {
            Origin::Commit => "the commit",
            Origin::Golden => "golden artifacts",
            Origin::Package => "installed packages",
            Origin::System => "the system and toolchains",
            Origin::ContentAddressed => "content-addressed caches",
            Origin::Setup => "setup.command",
            Origin::Kept => "checkout.keep",
            Origin::Shared => "host.share",
            Origin::Run => "written by this run",
            Origin::Unknown => "unknown",
        };
        (label, count(*number, "file"))
    };
    html! {
        (table(found.counts.iter().map(row)))
        p.quiet { "Files of the commit, the system and setup.command count only if they were imported or mapped." }
    }
}

fn libraries(run: &Run) -> Markup {
    let rows = html! { table { @for library in &run.libraries { tr {
        td { code { (plain(&library.path)) } @if library.stub { " " strong.doubtful { "stub" } } }
        td.number title=[library.sha256.as_deref().map(plain)] {
            code { (plain(library.sha256.as_deref().map_or("not read", common::digest::short))) }
        }
    } } } };
    let title = format!("{}, seen by {}", count(run.libraries.len(), "library"), run.capture);
    folded(&title, false, rows)
}

fn setup(environment: &Environment) -> Markup {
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
