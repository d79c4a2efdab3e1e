//! `sealrun golden`: add, status, restore and log.

use std::path::{Path, PathBuf};

use crate::checkout::{Audit, Thoroughness};
use crate::digest;
use crate::error::{Error, Result, status};
use crate::files::{self, path};
use crate::golden::{self, Artifact, Difference, Manifest, Project, Reason, Scan, Store};
use crate::pattern::PathPatterns;
use crate::pipeline::Context;
use crate::record::count;
use crate::report::{self, shell_word};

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
}

pub fn run(verb: Verb) -> Result<u8> {
    let context = Context::here()?;
    let store = context.store()?;
    match verb {
        Verb::Add { path, name, mutable } => add(&context, &store, &path, name, mutable),
        Verb::Status => show_status(&context, &store),
        Verb::Restore { name, version } => {
            restore(&context, &store, name.as_deref(), version.as_deref())
        }
        Verb::Log { name } => log(&context, &store, name.as_deref()),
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

fn add(
    context: &Context,
    store: &Store,
    given: &Path,
    name: Option<String>,
    mutable: Vec<String>,
) -> Result<u8> {
    let project = context.project();
    let (location, relative) = locate(context, given)?;
    PathPatterns::new(&mutable)
        .map_err(|cause| Error::usage(format!("bad `--mutable` pattern: {cause}")))?;
    let artifacts = project.artifacts(store)?;
    let same_place = artifacts.iter().find(|artifact| artifact.location == location);
    let name = name
        .or_else(|| Some(same_place?.name.clone()))
        .unwrap_or_else(|| path::name(&location).trim_start_matches('.').to_owned());
    Project::check_name(&name)?;
    let earlier = artifacts.iter().find(|artifact| artifact.name == name);
    let file = project.manifest_path(&name);
    if earlier.map_or_else(|| files::present(&file), |earlier| earlier.location != location) {
        return Err(Error::usage(format!("{} is in use for something else", context.name(&file)))
            .cure("choose another `--name`"));
    }
    let overlaps = |other: &&Artifact| {
        other.name != name
            && (other.location.starts_with(&location) || location.starts_with(&other.location))
    };
    if let Some(other) = artifacts.iter().find(overlaps) {
        return Err(Error::usage(format!(
            "{relative} overlaps the golden artifact `{}`",
            other.name
        ))
        .cure(format!(
            "add that one again, or delete {} first",
            context.name(&other.manifest_file)
        )));
    }
    let is_ignored = check_untracked(context, &location)?;

    let scan = Scan::of(&location)?;
    if let Some(link) = scan.broken.first() {
        return Err(Error::usage(format!(
            "the link {} leads nowhere, so its content cannot be saved",
            context.name(&link.at)
        ))
        .cure("mount or download what it points to, or remove it"));
    }
    if scan.listing.bytes() == 0 {
        let cure = if earlier.is_some() {
            "`sealrun golden restore` brings the saved version back"
        } else {
            "train the artifact first"
        };
        return Err(
            Error::refused(format!("{relative} is empty, so there is nothing to save")).cure(cure)
        );
    }
    let digest = store.save(&name, &scan, Reason::Added)?;
    let mutable = if mutable.is_empty() {
        earlier.map(|earlier| earlier.manifest.mutable.clone()).unwrap_or_default()
    } else {
        mutable
    };
    let manifest = Manifest::new(relative.clone(), mutable, scan.listing);
    report::say(&format!(
        "saved `{name}` as version {} ({}) in {}",
        digest::short(&digest),
        extent(&manifest),
        store.root.display()
    ));
    if earlier.is_none_or(|earlier| earlier.manifest != manifest) {
        project.write(&name, &manifest)?;
        report::say(&format!("wrote {}; commit it", context.name(&file)));
    }
    if !is_ignored {
        report::say(&format!(
            "git does not ignore {relative}; add it to .gitignore, so that it is not committed by accident"
        ));
    }
    Ok(status::DONE)
}

/// The artifact's real place, and its path in the manifest.
fn locate(context: &Context, given: &Path) -> Result<(PathBuf, String)> {
    let location = path::locate(given);
    if !files::present(&location) {
        return Err(Error::usage(format!("{} does not exist", given.display()))
            .cure("train it first; `sealrun take` copies out one that a run wrote, and `sealrun golden restore` a saved one"));
    }
    let outside = |cause: String| {
        Error::usage(cause).cure("name a file or folder inside the project; for one on another disk, name the link to it")
    };
    let relative = location.strip_prefix(&context.project).ok().and_then(Path::to_str);
    let relative = relative.ok_or_else(|| {
        outside(format!("{} is not inside {}", location.display(), context.project.display()))
    })?;
    Ok((context.project().locate(relative).map_err(outside)?, relative.to_owned()))
}

/// Returns whether git ignores `location`, or there is no git to mind.
fn check_untracked(context: &Context, location: &Path) -> Result<bool> {
    let Some(repository) = &context.checkout.repository else { return Ok(true) };
    let audit = Audit::of(repository, Thoroughness::TrustIndex)?;
    if !location.is_symlink() && audit.holds_all_of(location) {
        return Err(Error::usage(format!("{} is committed, so git keeps it safe already", context.name(location)))
            .cure("golden artifacts are for what git ignores; `git rm -r --cached` it first to move it to the store"));
    }
    Ok(!audit.untracked.iter().any(|file| file.starts_with(location)))
}

fn extent(manifest: &Manifest) -> String {
    format!(
        "{}, {}",
        count(manifest.entries.files().count(), "file"),
        report::size(manifest.entries.bytes())
    )
}

fn show_status(context: &Context, store: &Store) -> Result<u8> {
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
            extent(&artifact.manifest)
        ));
        for Difference { name, kind } in condition.differences.iter().filter(|_| state != "missing")
        {
            report::list(&format!(
                "  {:<9}{}",
                kind.to_string(),
                context.name(&artifact.place(name))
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
            (_, false) => report::list(
                "  copy the artifact here, or point SEALRUN_STORE at a store that has it",
            ),
        }
        all_well = false;
    }
    Ok(if all_well { status::DONE } else { status::REFUSED })
}

fn restore(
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
            exit = error.status;
        }
    }
    Ok(exit)
}

fn restore_one(store: &Store, artifact: &Artifact, version: Option<&str>) -> Result<()> {
    let name = &artifact.name;
    let wanted = match version {
        None => artifact.manifest.entries.clone(),
        Some(prefix) => {
            let mut digests = store.digests(name);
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
    let restored = golden::restore(artifact, &wanted, store)?;
    if let Some(digest) = &restored.rescued {
        let digest = digest::short(digest);
        report::say(&format!(
            "saved what was there first; `sealrun golden restore {} --version {digest}` brings it back",
            shell_word(name)
        ));
    }
    report::say(&match (restored.written, restored.removed) {
        (0, 0) => format!("`{name}` is intact"),
        (written, removed) => {
            format!("restored `{name}`: wrote {}, removed {removed}", count(written, "file"))
        }
    });
    if wanted != artifact.manifest.entries {
        report::say("this is not the version in its manifest; `sealrun golden add` makes it so");
    }
    Ok(())
}

fn log(context: &Context, store: &Store, name: Option<&str>) -> Result<u8> {
    let mut exit = status::DONE;
    for artifact in declared(context, store, name)? {
        let mut versions = Vec::new();
        for digest in store.digests(&artifact.name) {
            match store.version(&artifact.name, &digest) {
                Ok(version) => versions.extend(version.map(|version| (digest, version))),
                Err(error) => {
                    report::error(&error);
                    exit = error.status;
                }
            }
        }
        versions.sort_by(|(_, a), (_, b)| b.saved.cmp(&a.saved));
        report::list(&format!("{}: {}", artifact.name, count(versions.len(), "version")));
        for (digest, version) in versions {
            let mark = if version.entries == artifact.manifest.entries { "*" } else { " " };
            let reason = if version.reason == Reason::Rescued { "rescued" } else { "added" };
            let (when, size) = (
                version.saved.get(..19).unwrap_or_default(),
                report::size(version.entries.bytes()),
            );
            report::list(&format!(
                "{mark} {}  {when}Z  {reason:<7}  {size:>9}  from {}",
                digest::short(&digest),
                version.from
            ));
        }
    }
    Ok(exit)
}
