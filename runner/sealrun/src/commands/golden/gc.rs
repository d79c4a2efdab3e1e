//! `sealrun golden gc`.

use std::time::Duration;

use common::{Result, count, digest, status};
use golden::{Store, Sweep};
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
        store.gc(named, older_than, &in_use, dry_run)?;
    let (remove, free) =
        if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    for ((name, digest), reason) in versions {
        report::list(&format!("{remove} {name}@{} ({reason})", digest::short(&digest)));
    }
    for object in strays {
        report::list(&format!("{remove} {} (no version names it)", object.display()));
    }
    report::list(&format!("{free} {} in {}", report::size(bytes), count(files, "file")));
    let mut kept = Vec::new();
    if kept_rewrites > 0 {
        kept.push(format!("{} that runs left", count(kept_rewrites, "version")));
    }
    if kept_strays > 0 {
        kept.push(format!("{} that no version names", count(kept_strays, "file")));
    }
    if older_than.is_none() && !kept.is_empty() {
        report::say(&format!(
            "kept {}; `sealrun golden gc --older-than 30d --dry-run` shows what that age would \
             remove",
            kept.join(", and ")
        ));
    }
    Ok(status::DONE)
}
