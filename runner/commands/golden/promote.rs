//! `sealrun golden promote`: how a retrained model leaves the sandbox on purpose.

use super::restore::report_rescue;
use super::{declared, extent, warn_if_vanishing};
use crate::golden::{self, Difference, Manifest, Reason, Store};
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Error, Result, status};
use crate::util::files::path;

pub fn run(context: &Context, store: &Store, name: &str, run: Option<&str>) -> Result<u8> {
    let artifact = declared(context, store, Some(name))?.remove(0);
    let _hold = store.hold();
    let here = path::text(&artifact.location);
    let rewrites = store.rewrites(name)?;
    let rewrite = rewrites
        .iter()
        .rfind(|rewrite| run.map_or(rewrite.location == here, |run| *rewrite.run == *run));
    let version =
        rewrite.map(|rewrite| store.version(name, &rewrite.digest)).transpose()?.flatten();
    let Some((rewrite, version)) = rewrite.zip(version) else {
        let which = run.map_or("no run of this checkout has rewritten".into(), |run| {
            format!("run {run} did not rewrite")
        });
        return Err(Error::refused(format!(
            "{which} `{name}`; deleting or emptying it does not count"
        ))
        .cure("`sealrun golden log` lists the versions that runs left"));
    };

    if let Some(entry) = artifact.emptied_in(&version.entries) {
        let (place, short) = (context.name(&artifact.place(entry)), digest::short(&rewrite.digest));
        return Err(Error::refused(format!("run {} emptied {place}", rewrite.run)).cure(format!(
            "choose another with `--run`; if that was meant, restore `--version {short}` and add \
             it"
        )));
    }

    let had_links = artifact.location.is_symlink();
    // The manifest comes last. Cut short before it, this leaves a mismatch that a second try mends.
    let restored = golden::restore(&artifact, &version.entries, store)?;
    store.protect(name, &version.entries, Reason::Promoted)?;
    let old = &artifact.manifest;
    context.project().write(
        name,
        &Manifest::new(old.path.clone(), old.mutable.clone(), version.entries.clone()),
    )?;

    report_rescue(name, &restored);
    let (short, size) = (digest::short(&rewrite.digest), extent(&version.entries));
    report::say(&format!("promoted `{name}` from run {} as version {short} ({size})", rewrite.run));
    for Difference { name, kind } in old.entries.differences(&version.entries) {
        report::say(&format!("  {}", report::change(kind, &context.name(&artifact.place(&name)))));
    }
    if rewrite.exit_code != 0 {
        report::warn(&format!(
            "that run ended with status {}; check that its training finished",
            rewrite.exit_code
        ));
    }
    if had_links && !artifact.location.is_symlink() {
        report::say(&format!(
            "{} was a link and now holds the content; what it led to is untouched",
            old.path
        ));
    }
    report::say(&format!("wrote {}; commit it", context.name(&artifact.manifest_file)));
    warn_if_vanishing(store);
    Ok(status::DONE)
}
