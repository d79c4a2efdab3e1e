//! `sealrun golden`.

mod add;
mod gc;
mod log;
mod promote;
mod restore;
mod status;
mod transfer;

use std::path::PathBuf;

use crate::golden::{Artifact, Listing, Store};
use crate::report;
use crate::session::Context;
use crate::util::error::{Error, Result};
use crate::util::text::count;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Save a trained file or folder in the store, and write its manifest
    Add {
        path: PathBuf,
        /// The manifest is golden/NAME.json [default: the last part of the path]
        #[arg(long)]
        name: Option<String>,
        /// Files in it that tests may change [default: what the manifest has]
        #[arg(long, value_name = "GLOB")]
        mutable: Vec<String>,
    },
    /// Hold each artifact against its manifest and the store
    Status,
    /// Put artifacts back as their manifests have them, saving what is there first
    Restore {
        name: Option<String>,
        /// Another saved version, as `golden log` names it
        #[arg(long, value_name = "DIGEST", requires = "name")]
        version: Option<String>,
    },
    /// List the saved versions
    Log { name: Option<String> },
    /// Adopt an artifact as a run rewrote it: in the store, the work tree and the manifest
    Promote {
        name: String,
        /// The run's id [default: the latest run of this checkout that rewrote it]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Write the artifacts that the manifests name to one tar file
    Export {
        file: PathBuf,
        /// [default: every artifact]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Put an exported file's artifacts in the store
    Import { file: PathBuf },
    /// Free space: remove what no version needs, superseded versions that runs left, and those
    /// named
    Gc {
        /// Only say what would go
        #[arg(long, short = 'n')]
        dry_run: bool,
        /// Saved versions to remove for good
        #[arg(value_name = "[NAME@]DIGEST")]
        versions: Vec<String>,
    },
}

pub fn run(verb: Verb) -> Result<u8> {
    crate::util::hashes::read_anew();
    let in_project = |command: &dyn Fn(&Context, &Store) -> Result<u8>| {
        let context = Context::here()?;
        command(&context, &context.store()?)
    };
    match verb {
        Verb::Add { path, name, mutable } => {
            in_project(&|here, store| add::run(here, store, &path, name.clone(), mutable.clone()))
        }
        Verb::Status => in_project(&status::run),
        Verb::Restore { name, version } => in_project(&|here, store| {
            restore::run(here, store, name.as_deref(), version.as_deref())
        }),
        Verb::Log { name } => in_project(&|here, store| log::run(here, store, name.as_deref())),
        Verb::Promote { name, run } => {
            in_project(&|here, store| promote::run(here, store, &name, run.as_deref()))
        }
        Verb::Export { file, names } => {
            in_project(&|here, store| transfer::export(here, store, &file, &names))
        }
        // This needs no project, so that a new machine's store can be filled before the clone.
        Verb::Import { file } => transfer::import(&file),
        Verb::Gc { dry_run, versions } => {
            in_project(&|here, store| gc::run(here, store, &versions, dry_run))
        }
    }
}

/// The artifact called `name`, or all of them.
fn declared(context: &Context, store: &Store, name: Option<&str>) -> Result<Vec<Artifact>> {
    let mut artifacts = context.project().artifacts(store)?;
    let known =
        artifacts.iter().map(|artifact| artifact.name.as_str()).collect::<Vec<_>>().join(", ");
    artifacts.retain(|artifact| name.is_none_or(|name| artifact.name == name));
    match name {
        Some(name) if artifacts.is_empty() => {
            let cure = if known.is_empty() {
                "`sealrun golden add PATH` declares one".into()
            } else {
                format!("choose one of: {known}")
            };
            return Err(Error::usage(format!("there is no golden artifact `{name}`")).cure(cure));
        }
        None if artifacts.is_empty() => {
            report::say("there are no golden artifacts; `sealrun golden add PATH` declares one")
        }
        _ => {}
    }
    Ok(artifacts)
}

fn extent(listing: &Listing) -> String {
    format!("{}, {}", count(listing.files().count(), "file"), report::size(listing.bytes()))
}

fn warn_if_vanishing(store: &Store) {
    if let Some(why) = store.will_vanish() {
        report::warn(&format!("the store {} {why}", store.root.display()));
        report::say(
            "point SEALRUN_STORE at a disk that lasts, such as a mounted Drive, or run `sealrun \
             golden export FILE`",
        );
    }
}
