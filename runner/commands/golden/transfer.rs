//! `sealrun golden export` and `import`.

use std::collections::BTreeMap;
use std::path::Path;

use super::{declared, extent, warn_if_vanishing};
use crate::golden::{Store, Version};
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Error, Result, status};
use crate::util::files::path;
use crate::util::state::Locations;

pub fn export(context: &Context, store: &Store, file: &Path, names: &[String]) -> Result<u8> {
    let mut artifacts = if names.is_empty() { declared(context, store, None)? } else { Vec::new() };
    for name in names {
        artifacts.extend(declared(context, store, Some(name))?);
    }
    if artifacts.is_empty() {
        return Err(Error::refused("there is nothing to export"));
    }
    let mut versions = BTreeMap::new();
    for artifact in &artifacts {
        let (name, entries) = (&artifact.name, &artifact.manifest.entries);
        if path::locate(file).starts_with(&artifact.location) {
            return Err(Error::usage(format!("{} lies in the artifact `{name}`", file.display()))
                .cure("name another file"));
        }
        artifact.secure(&artifact.condition()?, store)?;
        let lacking = store.lacks(entries);
        let version = store.version(name, &entries.digest())?.filter(|_| lacking.is_empty());
        versions.insert(name.clone(), version.ok_or_else(|| store.lacking(name, &lacking))?);
    }
    store.export(versions.clone(), file)?;
    report_versions("exported", &versions);
    Ok(status::DONE)
}

/// This needs no project, so that a new machine's store can be filled before the clone.
pub fn import(file: &Path) -> Result<u8> {
    crate::util::hashes::read_anew();
    let store = Store::open(&Locations::find()?.store)?;
    report_versions("imported", &store.import(file)?);
    report::say(
        "runs now get these from the store; `sealrun golden restore` puts them in the work tree",
    );
    warn_if_vanishing(&store);
    Ok(status::DONE)
}

fn report_versions(done: &str, versions: &BTreeMap<String, Version>) {
    for (name, Version { entries, .. }) in versions {
        report::say(&format!(
            "{done} `{name}`, version {} ({})",
            digest::short(&entries.digest()),
            extent(entries)
        ));
    }
}
