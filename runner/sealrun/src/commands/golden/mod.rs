//! `sealrun golden`.

pub mod add;
pub mod gc;
pub mod log;
pub mod promote;
pub mod restore;
pub mod status;
pub mod transfer;

use common::{Error, Result, count, shell_word};
use files::disk;
use golden::{Artifact, Difference, Listing, Rewrite, Store};
use project::Context;

/// Runs `command` on this project and the store. It reads every file anew, and trusts no cache.
pub fn in_project(command: impl FnOnce(&Context, &Store) -> Result<u8>) -> Result<u8> {
    files::hashes::read_anew();
    let context = Context::here()?;
    context.recover_runs();
    command(&context, &context.store()?)
}

/// The artifact called `name`, or all of them.
fn declared(context: &Context, store: &Store, name: Option<&str>) -> Result<Vec<Artifact>> {
    let mut artifacts = context.artifacts(store)?;
    let Some(name) = name else {
        if artifacts.is_empty() {
            report::say("there are no golden artifacts; `sealrun golden add PATH` declares one");
        }
        return Ok(artifacts);
    };
    let known = Vec::from_iter(artifacts.iter().map(|artifact| artifact.name.as_str()));
    let cure = match known[..] {
        [] => "`sealrun golden add PATH` declares one".into(),
        _ => format!("choose one of: {}", known.join(", ")),
    };
    artifacts.retain(|artifact| artifact.name == name);
    if artifacts.is_empty() {
        return Err(Error::usage(format!("there is no golden artifact `{name}`")).cure(cure));
    }
    Ok(artifacts)
}

/// "3 files, 4.0 GiB".
fn extent(listing: &Listing) -> String {
    format!("{}, {}", count(listing.files().count(), "file"), report::size(listing.bytes()))
}

fn warn_if_vanishing(store: &Store) {
    if let Some(why) = disk::will_vanish(&store.root) {
        report::warn(&format!("the store {} {why}", store.root.display()));
        report::say(
            "point SEALRUN_STORE at a disk that lasts, such as a mounted Drive, or run `sealrun \
             golden export FILE`",
        );
    }
}

/// A project with a remote expects its artifacts there, and the commit will name this one.
fn remind_to_push(context: &Context, name: &str) {
    // A configuration that cannot be read is reported by the commands that need it.
    if let Ok(Some(_)) = context.remote_address() {
        report::say(&format!(
            "the team cannot get this version until you run `sealrun golden push {}`",
            shell_word(name)
        ));
    }
}

fn describe_difference(context: &Context, artifact: &Artifact, entry: &Difference) -> String {
    format!("  {}", report::change(entry.kind, &context.name(&artifact.place(&entry.name))))
}

fn describe_run(rewrite: &Rewrite) -> String {
    format!("run {}{}", rewrite.run, if rewrite.unfinished { ", perhaps unfinished" } else { "" })
}
