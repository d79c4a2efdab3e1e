//! Puts what the experiments showed, and what the suite was seen to seek, into one list of needs.

use std::collections::BTreeSet;

use super::outcomes::{Outcomes, Units, command, outermost_in};
use super::search::Causes;
use model::explanation::{Grant, Need};
use model::{NeedKind, TestId};
use session::{Outside, Seeker};

const NOT_ENOUGH: &str = "its tests also need something else that is withheld";
const NOT_TRIED: &str = "the profile has it, but no experiment does";

pub struct NeedSources<'a> {
    pub outside: &'a Outside<'a>,
    /// How the tests ended with all that may be granted.
    pub open: &'a Outcomes,
    pub of_grants: &'a Causes,
    pub of_stand_ins: &'a Causes,
    pub is_online: bool,
}

impl NeedSources<'_> {
    pub fn needs(&self) -> Vec<Need> {
        let proven = |(grant, units): (&Grant, &Units)| Need {
            is_proven: true,
            tests: units.iter().cloned().collect(),
            ..self.outside.need(grant)
        };
        let mut needs = Vec::from_iter(self.of_grants.needed.iter().map(proven));
        // A grant that leaves its test failing for want of a withheld thing would only spoil the run.
        let mut blocked = Units::new();
        for need in needs.iter().filter(|need| need.withheld.is_some()) {
            blocked.extend(need.tests.iter().cloned());
        }
        let mut withheld = Vec::from_iter(self.of_stand_ins.needed.iter().map(proven));
        withheld.retain(|need| needs.iter().all(|known| !is_same(known, need)));
        for (sought, seekers) in self.outside.withheld() {
            if needs.iter().chain(&withheld).all(|known| !is_same(known, sought)) {
                withheld.extend(self.unproven(sought, seekers));
            }
        }
        for need in &mut withheld {
            if self.is_online && need.kind == NeedKind::Network {
                need.withheld = Some(NOT_TRIED.into());
                continue;
            }
            need.withheld.get_or_insert_with(|| NOT_ENOUGH.into());
            blocked
                .extend(need.tests.iter().filter(|unit| self.open.get(unit).failed > 0).cloned());
        }
        for need in &mut needs {
            if need.tests.iter().all(|unit| blocked.contains(unit)) {
                need.withheld.get_or_insert_with(|| NOT_ENOUGH.into());
            }
        }
        [needs, withheld].concat()
    }

    /// A credential is named whatever came of it. Anything else matters only to a test that did not pass.
    fn unproven(&self, sought: &Need, seekers: &BTreeSet<Seeker>) -> Option<Need> {
        let known: Units = seekers.iter().flatten().cloned().collect();
        // A test in a file that is skipped whole has sought on that file's behalf.
        let in_trouble = self.open.with_trouble();
        let mut tests: Units =
            known.iter().filter_map(|it| outermost_in(&in_trouble, it)).collect();
        let has_sought =
            |unit: &&TestId| **unit == command() || outermost_in(&known, unit).is_some();
        tests.extend(in_trouble.iter().filter(has_sought).cloned());
        let may_matter = !tests.is_empty() || seekers.contains(&None) && !in_trouble.is_empty();
        if may_matter || Outside::is_for_credential(sought) {
            Some(Need { tests: Vec::from_iter(tests), ..sought.clone() })
        } else {
            None
        }
    }
}

fn is_same(a: &Need, b: &Need) -> bool {
    (a.kind, &a.name) == (b.kind, &b.name)
}
