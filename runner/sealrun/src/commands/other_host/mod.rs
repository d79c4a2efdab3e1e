//! `--on HOST` for `run`, `verify` and `doctor`, and `sealrun attach`.

mod concluding;

use std::ffi::OsString;

use super::base::BaseFlags;
use common::{Error, Result, status};
use evidence::{HoldingRules, OutFolder};
use model::Mode;
use project::Context;
use session::{Invocation, LocalCheck, Options, Request};
use ssh::client::{self, ExpectedRun, JobRequest, RawText};
use tools::runners::shard::ShardChoice;

pub struct Destination {
    pub host: String,
    pub via: Option<String>,
    /// How many shards to launch.
    pub shards: Option<u16>,
    pub command: ForwardedCommand,
}

pub struct ForwardedCommand {
    pub verb: String,
    pub flags: Vec<OsString>,
}

pub fn run(
    destination: Destination,
    request: Request,
    shard: Option<ShardChoice>,
    base: Option<BaseFlags>,
) -> Result<u8> {
    if base.as_ref().is_some_and(|base| base.evidence.is_some()) {
        return Err(Error::usage(
            "`--base-evidence` names a file that the other machine does not have",
        )
        .cure("leave it out, and the base is run there if that is needed"));
    }
    let is_divided_there = matches!(shard, Some(ShardChoice::Auto(_)));
    let is_sharded = destination.shards.is_some() || is_divided_there;
    let mode = request.mode;
    send(destination, Invocation::for_sending(request, true)?, Some(mode), is_sharded, base)
}

/// The host gets the work in progress too, and says what `verify` would make of it.
pub fn doctor(destination: Destination, profile: &str) -> Result<u8> {
    let options = Options { profile: profile.to_owned(), allow_ci: true, ..Options::default() };
    let invocation = Invocation::for_sending(Request::new(Mode::Run, options), false)?;
    send(destination, invocation, None, false, None)
}

fn send(
    Destination { host, via, shards, command }: Destination,
    invocation: Invocation,
    mode: Option<Mode>,
    is_sharded: bool,
    base: Option<BaseFlags>,
) -> Result<u8> {
    let began = invocation.folder.started_on_disk();
    let mut project = match session::check_before_sending(&invocation)? {
        LocalCheck::Refused(status) => return Ok(status),
        LocalCheck::Passed(project) => *project,
    };
    let Invocation { context, request: Request { options, .. }, out, holding, .. } = &invocation;
    let repository = context.checkout.repository.as_ref();
    let base =
        base.zip(repository).map(|(base, git)| git.merge_base(&base.revision)).transpose()?;

    let mut flags = command.flags;
    flags.push(format!("--client-on={host}").into());
    flags.extend(via.iter().map(|via| format!("--client-via={via}").into()));
    flags.extend(base.iter().map(|commit| format!("--base={commit}").into()));
    flags.extend(options.env.iter().map(|flag| format!("--env={}", flag.name).into()));
    let command_for = |shard: Option<String>| {
        let mut words = vec![OsString::from(&command.verb)];
        words.extend(flags.iter().cloned().chain(shard.map(OsString::from)));
        if !options.command.is_empty() {
            words.push("--".into());
            words.extend(options.command.iter().cloned());
        }
        words
    };
    let commands = match shards {
        Some(total) => {
            (1..=total).map(|it| command_for(Some(format!("--shard={it}/{total}")))).collect()
        }
        None => vec![command_for(None)],
    };

    for notice in project.notices.drain(..) {
        report::say(&format!("note: {notice}"));
    }
    let artifacts = context.project().artifacts(&context.store()?)?;
    let expected = ExpectedRun {
        mode,
        commit: project.work_tree.repositories[0].1.clone(),
        profile: options.profile.clone(),
        golden: artifacts.into_iter().map(|it| (it.name, it.manifest.entries.digest())).collect(),
        // The suite saw the host's shared folders, and not the ones here.
        rules: HoldingRules { shared: Vec::new(), ..holding.clone() },
        out: out.as_ref().map(|out| RawText::new(&out.path)),
        is_sharded,
        hint: project.work_tree.hint.take(),
    };
    let request = JobRequest { host: &host, via, commands, base, project, began, expected };
    concluding::conclude(context, client::run(context, request)?, out.as_ref())
}

pub fn attach(job: Option<&str>, leaves_files: bool, forget: bool) -> Result<u8> {
    let context = Context::here()?;
    if forget {
        return client::forget(&context, job).map(|()| status::DONE);
    }
    let finished = client::attach(&context, job, leaves_files)?;
    let claim = |folder: &RawText| {
        // The evidence is among this checkout's runs in any case.
        OutFolder::claim(folder.path()).map_err(|error| report::warn(&error.message)).ok()
    };
    let out = finished.expected.out.as_ref().and_then(claim);
    concluding::conclude(&context, finished, out.as_ref())
}
