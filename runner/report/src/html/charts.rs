//! Figures drawn as bars: properties against their bounds, pass rates, and the slowest tests.

use maud::{Markup, html};

use super::text::{MOST, and_more, prose};
use crate::wording::PropertyRow;
use crate::{plain, wording};
use common::count;
use model::Run;
use model::expect::Property;
use verdict::record::Record;

/// The style of something that reaches from one share of its bar to another.
fn span(from: f64, to: f64) -> String {
    let [from, to] = [from, to].map(|share| 100.0 * share.clamp(0.0, 1.0));
    format!("left:{from:.1}%;width:{:.1}%", to - from)
}

/// Each value as a dot, over a band for the values that are allowed.
fn gauge(values: &[f64], min: Option<f64>, max: Option<f64>, scale: Option<(f64, f64)>) -> Markup {
    let all = || values.iter().copied().chain(min).chain(max);
    let least = all().fold(f64::MAX, f64::min);
    let most = all().fold(f64::MIN, f64::max);
    let margin = if most > least { (most - least) / 2.0 } else { most.abs().max(1.0) };
    let (left, right) = scale.unwrap_or((least - margin, most + margin));
    let share = |value: f64| (value - left) / (right - left);
    let is_allowed =
        |value: f64| min.is_none_or(|min| value >= min) && max.is_none_or(|max| value <= max);
    html! { div.bar {
        span.band style=(span(min.map_or(0.0, share), max.map_or(1.0, share))) {}
        @for bound in min.iter().chain(&max) { span.bound style=(span(share(*bound), share(*bound))) { small { (bound) } } }
        @for value in values.iter().take(MOST) {
            span.dot.(if is_allowed(*value) { "good" } else { "bad" }) style=(span(share(*value), share(*value))) title=(value) {}
        }
    } }
}

pub fn properties(record: &Record) -> Markup {
    let expect = record.terms.as_ref().map(|terms| &terms.expect);
    let chart = |name: &String| {
        let Property::Rule(rule) = expect?.properties.get(name)? else { return None };
        let values =
            record.runs.iter().flat_map(Run::all_properties).filter(|(_, key, _)| *key == name);
        let numbers = values.filter_map(|(.., value)| value.trim().parse::<f64>().ok());
        let numbers = Vec::from_iter(numbers.filter(|number| number.is_finite()));
        let has_bounds = rule.min.is_some() || rule.max.is_some();
        if has_bounds { Some(gauge(&numbers, rule.min, rule.max, None)) } else { None }
    };
    let mut rows =
        Vec::from_iter(wording::properties(record).into_iter().map(|row| (chart(&row.name), row)));
    rows.sort_by_key(|(_, row)| row.rule.is_none());
    if let Some(figures) = record.runs.first().and_then(|run| run.coverage.as_ref())
        && figures.error.is_none()
        && let Some(floor) = expect.and_then(|expect| expect.coverage.as_ref())
    {
        let mut add = |name: &str, found: f64, least: f64| {
            let rule = Some(format!("at least {least}%"));
            let row = PropertyRow {
                name: name.into(),
                values: format!("{found:.2}%"),
                at_base: None,
                rule,
            };
            rows.push((Some(gauge(&[found], Some(least), None, Some((0.0, 100.0)))), row));
        };
        add("line coverage", figures.percent(), floor.min);
        if figures.measures_branches
            && let Some(least) = floor.min_branches
        {
            add("branch coverage", figures.branch_percent(), least);
        }
    }
    html! { @if !rows.is_empty() {
        h2 { "Properties" }
        table { @for (chart, PropertyRow { name, values, rule, .. }) in rows.iter().take(MOST) { tr {
            th { (plain(name)) }
            td { code { (plain(values)) } }
            td.quiet { @if let Some(rule) = rule { "must be " (prose(rule)) } }
            td.chart { @if let Some(chart) = chart { (chart) } }
        } } }
        (and_more(rows.len()))
    } }
}

pub fn pass_rates(record: &Record) -> Markup {
    let (steady, mut others): (Vec<_>, Vec<_>) =
        record.pass_rates.iter().partition(|rate| rate.passes == rate.runs);
    others.sort_by_key(|rate| (rate.passes == 0, rate.passes));
    let rows = others.iter().take(MOST).map(|rate| (html! { code { (plain(&rate.id)) } }, rate));
    let all_steady = html! { (count(steady.len(), "test")) " that always passed" };
    let rows = rows.chain(steady.first().map(|rate| (all_steady, rate)));
    html! { @if !record.pass_rates.is_empty() {
        h2 { "Pass rates" }
        table { @for (label, rate) in rows {
            @let share = rate.passes as f64 / rate.runs.max(1) as f64;
            tr {
                td { (label) }
                td.quiet { (wording::pass_rate(rate)) }
                td.chart { div.bar {
                    span.interval style=(span(rate.interval.0, rate.interval.1)) {}
                    span.dot.(if rate.passes == rate.runs { "good" } else { "bad" }) style=(span(share, share)) {}
                } }
            }
        } }
        (and_more(others.len()))
    } }
}

pub fn slowest(run: &Run) -> Markup {
    let mut tests = Vec::from_iter(run.tests.iter().filter(|test| test.seconds >= 0.01));
    tests.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    html! { @if let Some(slowest) = tests.first() {
        h2 { "Slowest tests" }
        table { @for test in tests.iter().take(10) { tr {
            td { code { (plain(&test.id)) } }
            td.number { (format!("{:.2} s", test.seconds)) }
            td.chart { div.bar { span.interval style=(span(0.0, test.seconds / slowest.seconds)) {} } }
        } } }
    } }
}
