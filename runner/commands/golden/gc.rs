//! `sealrun golden gc`.

use crate::golden::{Store, Sweep};
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Result, status};
use crate::util::text::count;

pub fn run(context: &Context, store: &Store, named: &[String], dry_run: bool) -> Result<u8> {
    let artifacts = context.project().artifacts(store)?;
    let in_use: Vec<_> = artifacts.iter().map(|artifact| &artifact.manifest.entries).collect();
    let Sweep { versions, files, bytes } = store.gc(named, &in_use, dry_run)?;
    let (remove, free) =
        if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    for ((name, digest), reason) in versions {
        report::list(&format!("{remove} {name}@{} ({reason})", digest::short(&digest)));
    }
    report::list(&format!("{free} {} in {}", report::size(bytes), count(files, "file")));
    Ok(status::DONE)
}
