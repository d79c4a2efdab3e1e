//! `sealrun golden status`.

use super::{declared, extent};
use crate::golden::{Difference, Store};
use crate::model::facts::HOW_TO_GET;
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Result, status};
use crate::util::text::shell_word;

pub fn run(context: &Context, store: &Store) -> Result<u8> {
    let mut all_well = true;
    for artifact in declared(context, store, None)? {
        let condition = artifact.condition()?;
        let (entries, name) = (&artifact.manifest.entries, shell_word(&artifact.name));
        let unsaved: Vec<_> = entries
            .files()
            .filter(|(_, _, sha256)| !store.is_intact(sha256))
            .map(|(name, ..)| name)
            .collect();
        let state = match (condition.scan.listing.0.is_empty(), condition.differences.is_empty()) {
            (true, _) => "missing",
            (false, false) => "differs from its manifest",
            (false, true) => "ok",
        };
        let saved = if unsaved.is_empty() { "in the store" } else { "not whole in the store" };
        let (place, version) = (context.name(&artifact.location), entries.digest());
        report::list(&format!(
            "{}: {state}, {saved} ({place}, version {}, {})",
            artifact.name,
            digest::short(&version),
            extent(entries)
        ));
        for Difference { name, kind } in condition.differences.iter().filter(|_| state != "missing")
        {
            report::list(&format!(
                "  {}",
                report::change(*kind, &context.name(&artifact.place(name)))
            ));
        }
        for entry in &unsaved {
            report::list(&format!(
                "  missing or corrupt in the store: {}",
                context.name(&artifact.place(entry))
            ));
        }
        match (state, unsaved.is_empty()) {
            ("ok", true) => continue,
            ("ok", false) => report::list(&format!(
                "  `sealrun golden add {}` saves it",
                shell_word(&context.as_typed_from_here(&place))
            )),
            (_, true) => report::list(&format!("  `sealrun golden restore {name}` brings it back")),
            (_, false) => report::list(&format!("  {HOW_TO_GET}")),
        }
        all_well = false;
    }
    Ok(if all_well { status::DONE } else { status::REFUSED })
}
