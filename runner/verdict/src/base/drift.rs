//! Holds each property that has a `worse_by` against its value at the base.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Findings;
use crate::judgement::{self, Ruling};
use model::comparison::{Comparison, RuleSet};
use model::expect::Property;
use model::{Run, TestId};

/// So that 0.085 is not over 0.005 worse than 0.08, as it is in binary.
const ROUNDING: f64 = 1e-12;

pub(super) fn properties(rules: &RuleSet) -> BTreeMap<String, Property> {
    let table = rules.keys.get("expect.properties");
    let mut all = table.and_then(|table| BTreeMap::deserialize(table).ok()).unwrap_or_default();
    all.retain(|_, property: &mut Property| property.limit_on_drift().is_some());
    all
}

/// Each test's worst value, after `sign` has made the worse of two values the higher.
fn worst<'a>(run: &'a Run, name: &str, sign: f64) -> BTreeMap<Option<&'a TestId>, f64> {
    let mut worst = BTreeMap::new();
    for (test, _, value) in run.all_properties().filter(|(_, key, _)| *key == name) {
        if let Some(value) = value.trim().parse::<f64>().ok().filter(|value| value.is_finite()) {
            let known: &mut f64 = worst.entry(test).or_insert(f64::NEG_INFINITY);
            *known = known.max(sign * value);
        }
    }
    worst
}

/// The values at the base and now that are to be compared. A test is held against itself, and the
/// worst of the new tests against the worst of those that are gone.
fn pairs(base: &Run, now: &Run, name: &str, sign: f64) -> Vec<(f64, f64)> {
    let (mut old, mut new) = (worst(base, name, sign), worst(now, name, sign));
    let mut pairs = Vec::new();
    new.retain(|test, value| {
        let before = old.remove(test);
        pairs.extend(before.map(|before| (before, *value)));
        before.is_none()
    });
    let [old, new] = [old, new].map(|rest| rest.into_values().reduce(f64::max));
    pairs.extend(old.zip(new));
    pairs
}

pub(super) fn find(comparison: &Comparison, now: &Run, findings: &mut Findings) {
    let Some(base) = comparison.properties.as_ref().map(|base| &base.run) else { return };
    for (name, property) in properties(&comparison.new) {
        let Some((rule, allowed)) = property.limit_on_drift() else { continue };
        if worst(base, &name, 1.0).is_empty() {
            let is_new = base.values_of(&name).next().is_none();
            if is_new && judgement::judge(base).ruling() == Ruling::Passed {
                findings
                    .notices
                    .push(format!("the property `{name}` is new, so it has not drifted"));
            } else {
                let message =
                    format!("the base gives no number for `{name}`, so it may be worse now");
                findings.add("property-worse", &name, &comparison.content, message);
            }
            continue;
        }
        let signs = [rule.max.map(|_| 1.0), rule.min.map(|_| -1.0)].into_iter().flatten();
        let signed = |sign| pairs(base, now, &name, sign).into_iter().map(move |it| (sign, it));
        let drift = |(_, (old, new)): &(f64, (f64, f64))| new - old;
        let largest = signs.flat_map(signed).max_by(|a, b| drift(a).total_cmp(&drift(b)));
        let Some((sign, (old, new))) = largest else { continue };
        if new - old <= allowed + ROUNDING * old.abs().max(new.abs()) {
            continue;
        }
        // A metric is a little different in each run, so the id covers a step of the allowed size.
        let step = if allowed > 0.0 { (new / allowed).round() } else { new };
        let (old, new) = (sign * old, sign * new);
        let message = format!(
            "the property `{name}` was {old} at the base, and is now {new}, which is worse by over \
             {allowed}"
        );
        findings.add("property-worse", &name, &format!("{sign} {step}"), message);
    }
}
