//! Words what `explain` has found.

use super::wording::HeadedList;
use common::count;
use model::explanation::{Explanation, Need};
use model::{NeedKind, TestId};

/// The comment above a setting.
pub fn for_whom(need: &Need) -> String {
    match &need.tests[..] {
        [] => "for the suite".into(),
        [only] => format!("for {only}"),
        [first, others @ ..] => format!("for {first} and {} more", others.len()),
    }
}

/// The thing that is needed, for a sentence.
pub fn thing(need: &Need) -> String {
    let name = &need.name;
    match need.kind {
        NeedKind::Variable | NeedKind::Secret | NeedKind::Override => {
            format!("the variable {name}")
        }
        NeedKind::IgnoredPath => format!("the ignored {}", name.trim_start_matches('/')),
        NeedKind::Port => format!("port {name} of the host"),
        NeedKind::Path | NeedKind::Network | NeedKind::Gpu => name.clone(),
    }
}

/// How the user can grant what is withheld.
fn cure(need: &Need) -> String {
    let name = serde_json::Value::from(need.name.as_str());
    match (need.kind.list(), need.kind) {
        (Some((table, key)), _) => format!("`{table}.{key} = [{name}]` grants it"),
        (None, NeedKind::Network) => {
            "`network = true`, or a list in `network.hosts`, grants it".into()
        }
        (None, NeedKind::Port) => format!("`network = {{ ports = [{}] }}` grants it", need.name),
        (None, NeedKind::Gpu) => "`--profile gpu` grants it".into(),
        (None, _) => "put its effect in the project's own settings, or in `env.set`".into(),
    }
}

fn listed(heading: String, tests: &[TestId]) -> HeadedList {
    let colon = if tests.is_empty() { "" } else { ":" };
    HeadedList { heading: heading + colon, items: tests.iter().map(ToString::to_string).collect() }
}

fn of_need(need: &Need) -> HeadedList {
    let what = thing(need);
    let start = match (need.is_proven, need.tests.is_empty()) {
        (true, _) => format!("{what} changes these tests"),
        (false, false) => format!("these tests looked for {what}, and did not pass"),
        (false, true) => format!("the suite looked for {what}"),
    };
    let Some(reason) = &need.withheld else { return listed(start, &need.tests) };
    let mut list = listed(start, &need.tests);
    list.items.insert(0, format!("(withheld, because {reason}; {})", cure(need)));
    list
}

pub(crate) fn remarks(found: &Explanation) -> Vec<HeadedList> {
    let Explanation { needs, flaky, failing_outside, .. } = found;
    let mut all = Vec::from_iter(needs.iter().map(of_need));
    if !flaky.is_empty() {
        let heading = "these tests are flaky, since they end in different ways in the same sandbox";
        all.push(listed(heading.into(), flaky));
    }
    if !failing_outside.is_empty() {
        let heading = "these tests fail even with your files and variables, so the sandbox is not the \
                       cause, unless they examine the machine's own disks, processes or name";
        all.push(listed(heading.into(), failing_outside));
    }
    all
}

/// The answer in a few words.
pub(crate) fn gist(found: &Explanation) -> String {
    let causes = found.needs.iter().filter(|need| need.is_proven).count();
    let suspects = found.needs.iter().filter(|need| !need.tests.is_empty()).count();
    match (causes, suspects) {
        (0, 0) if found.gap.is_some() => "no cause found".into(),
        (0, 0) => "the sandbox is not the cause".into(),
        (0, _) => count(suspects, "possible cause"),
        _ => count(causes, "cause"),
    }
}

/// Prints the remarks by themselves.
pub fn say(found: &Explanation) {
    let mut lines = Vec::new();
    for HeadedList { heading, items } in remarks(found) {
        lines.push(heading);
        lines.extend(items.iter().take(10).map(|item| format!("  {item}")));
        if items.len() > 10 {
            lines.push(format!("  and {} more", items.len() - 10));
        }
    }
    for line in lines {
        super::say(&line);
    }
}
