//! `sealrun golden log`.

use super::{declared, describe_run};
use common::{Result, count, digest, status};
use golden::{Project, Store};
use project::Context;

pub fn run(context: &Context, store: &Store, name: Option<&str>) -> Result<u8> {
    // The store remembers an artifact after its manifest has gone.
    let names = match name {
        Some(name) if Project::check_name(name).is_ok() && store.knows(name) => {
            vec![name.to_owned()]
        }
        _ => declared(context, store, name)?.into_iter().map(|artifact| artifact.name).collect(),
    };
    let mut exit = status::DONE;
    for name in names {
        let current =
            context.project().artifact(&name, store)?.map(|artifact| artifact.manifest.entries);
        let rewrites = store.rewrites(&name)?;
        let mut versions = Vec::new();
        for digest in store.digests(&name)? {
            match store.version(&name, &digest) {
                Ok(version) => versions.extend(version.map(|version| (digest, version))),
                Err(error) => {
                    report::error(&error);
                    exit = error.kind.status();
                }
            }
        }
        versions.sort_by(|(_, a), (_, b)| b.saved.cmp(&a.saved));
        report::list(&format!("{name}: {}", count(versions.len(), "version")));
        for (digest, version) in versions {
            let mark = if Some(&version.entries) == current.as_ref() { "*" } else { " " };
            let when = version.saved.get(..19).unwrap_or_default();
            let (short, size) = (digest::short(&digest), report::size(version.entries.bytes()));
            let rewrite = rewrites.iter().rfind(|rewrite| rewrite.digest == digest);
            let run = rewrite.map_or(String::new(), |it| format!(" ({})", describe_run(it)));
            let (reason, from) = (version.reason.to_string(), version.from);
            report::list(&format!("{mark} {short}  {when}Z  {reason:<9}  {size:>9}  {from}{run}"));
        }
    }
    Ok(exit)
}
