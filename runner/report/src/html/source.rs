//! Hollow tests and the mutants that no test caught, each in its lines of source.

use maud::{Markup, html};

use super::text::{MOST, and_more, folded, prose};
use crate::{findings, plain};
use common::count;
use model::{Hollow, MutantOutcome, Place, Strength};
use verdict::record::Record;

fn excerpt(place: &Place, heading: Markup) -> Markup {
    html! { figure {
        figcaption { code { (plain(&place.to_string())) } " " (heading) }
        pre.source { @for (number, line) in place.numbered_lines() {
            span.marked[number == u64::from(place.line)] { small { (number) } (plain(&line.replace('\t', "    "))) "\n" }
        } }
    } }
}

pub fn hollow(record: &Record) -> Markup {
    let show = |all: Vec<&Hollow>| {
        html! {
            @for finding in all.iter().take(MOST) {
                (excerpt(&finding.place, html! { code { (plain(&finding.test)) } ": " (prose(&finding.message)) }))
            }
            (and_more(all.len()))
        }
    };
    let [strong, advisory] = [Strength::Strong, Strength::Advisory]
        .map(|strength| Vec::from_iter(findings::unexcused(record, strength)));
    let excused = Vec::from_iter(record.hollow.iter().filter(|finding| finding.excused));
    html! { @if !record.hollow.is_empty() {
        h2 { "Hollow tests" }
        (show(strong))
        @for (noun, all) in [("advisory finding", advisory), ("excused finding", excused)] {
            @if !all.is_empty() { (folded(&count(all.len(), noun), false, show(all))) }
        }
    } }
}

pub fn mutants(record: &Record) -> Markup {
    let groups = [
        ("Mutants that survived", MutantOutcome::Survived),
        ("Code that no test reaches", MutantOutcome::Unreached),
        ("Mutants with which no test ran", MutantOutcome::Broken),
    ];
    html! { @for (title, outcome) in groups {
        @let all = Vec::from_iter(findings::with_outcome(record, outcome));
        @if !all.is_empty() { h2 { (title) } }
        @for mutant in all.iter().take(MOST) {
            (excerpt(&mutant.place, html! {
                (prose(&findings::change(mutant)))
                @for more in mutant.patch.iter().chain(&mutant.message) { " " span.quiet { "(" (plain(more)) ")" } }
            }))
        }
        (and_more(all.len()))
    } }
}
