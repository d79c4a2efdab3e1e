//! `sealrun golden gc`.

use std::time::Duration;

use common::{Result, count, digest, status};
use golden::{Garbage, Store, Sweep};
use project::Context;

pub fn run(
    context: &Context,
    store: &Store,
    named: &[String],
    older_than: Option<Duration>,
    dry_run: bool,
) -> Result<u8> {
    let artifacts = context.project().artifacts(store)?;
    let in_use: Vec<_> = artifacts.iter().map(|artifact| &artifact.manifest.entries).collect();
    let Sweep { versions, strays, files, bytes, kept_rewrites, kept_strays } =
        store.gc(&Garbage { named, older_than }, &in_use, dry_run)?;
    let (remove, free) =
        if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    for ((name, digest), reason) in versions {
        report::list(&format!("{remove} {name}@{} ({reason})", digest::short(&digest)));
    }
    for object in strays {
        report::list(&format!("{remove} {} (no version names it)", object.display()));
    }
    report::list(&format!("{free} {} in {}", report::size(bytes), count(files, "file")));
    let kept = [
        (kept_rewrites, "version", "that runs left"),
        (kept_strays, "file", "that no version names"),
    ];
    let kept = kept.iter().filter(|(number, ..)| *number > 0);
    let kept: Vec<_> =
        kept.map(|(number, noun, which)| format!("{} {which}", count(*number, noun))).collect();
    if older_than.is_none() && !kept.is_empty() {
        report::say(&format!(
            "kept {}; `sealrun golden gc --older-than 30d --dry-run` shows what that age would \
             remove",
            kept.join(", and ")
        ));
    }
    Ok(status::DONE)
}
