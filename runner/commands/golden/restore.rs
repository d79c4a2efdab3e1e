//! `sealrun golden restore`.

use super::declared;
use crate::golden::{self, Artifact, Restored, Store};
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Error, Result, status};
use crate::util::files::{self, path};
use crate::util::text::{count, shell_word};

pub fn run(
    context: &Context,
    store: &Store,
    name: Option<&str>,
    version: Option<&str>,
) -> Result<u8> {
    let mut exit = status::DONE;
    for artifact in declared(context, store, name)? {
        // One artifact that cannot be restored must not hold up the others.
        if let Err(error) = restore_one(store, &artifact, version) {
            report::error(&error);
            exit = error.kind.status();
        }
    }
    Ok(exit)
}

fn restore_one(store: &Store, artifact: &Artifact, version: Option<&str>) -> Result<()> {
    let name = &artifact.name;
    let wanted = match version {
        None => artifact.manifest.entries.clone(),
        Some(prefix) => {
            let mut digests = store.digests(name)?;
            digests.retain(|digest| digest.starts_with(prefix));
            let version =
                if let [digest] = &digests[..] { store.version(name, digest)? } else { None };
            let unknown = || {
                Error::usage(format!("`{prefix}` does not name one version of `{name}`"))
                    .cure("`sealrun golden log` lists them")
            };
            version.ok_or_else(unknown)?.entries
        }
    };
    let restored = golden::restore(artifact, &wanted, store, &|entry| artifact.is_gits(entry))?;
    report_rescue(name, &restored);
    report::say(&match (restored.written, restored.removed) {
        (0, 0) => format!("`{name}` is intact"),
        (written, removed) => {
            format!("restored `{name}`: wrote {}, removed {removed}", count(written, "file"))
        }
    });
    let is_gone = |name: &&String| artifact.is_gits(name) && !files::present(&artifact.place(name));
    if let Some(entry) = wanted.0.keys().find(is_gone) {
        let file = shell_word(&path::text(artifact.place(entry)));
        report::say(&format!("git's files are left to git; `git restore {file}` brings one back"));
    }
    if wanted != artifact.manifest.entries {
        report::say("this is not the version in its manifest; `sealrun golden add` makes it so");
    }
    Ok(())
}

pub fn report_rescue(name: &str, restored: &Restored) {
    if let Some(digest) = &restored.rescued {
        let digest = digest::short(digest);
        report::say(&format!(
            "saved what was there first; `sealrun golden restore {} --version {digest}` brings it \
             back",
            shell_word(name)
        ));
    }
}
