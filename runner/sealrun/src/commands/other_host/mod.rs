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

/// With a number after it, this variable carries the value of the `--env` with that number.
const VALUE: &str = "SEALRUN_ENV_VALUE_";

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
        LocalCheck::Passed(project) => project,
    };
    let Invocation { context, request: Request { options, .. }, out, holding, .. } = &invocation;
    let repository = context.checkout.repository.as_ref();
    let base =
        base.zip(repository).map(|(base, git)| git.merge_base(&base.revision)).transpose()?;

    let mut flags = command.flags;
    flags.push(format!("--client-on={host}").into());
    flags.extend(via.iter().map(|via| format!("--client-via={via}").into()));
    flags.extend(base.iter().map(|commit| format!("--base={commit}").into()));
    for (number, flag) in options.env.iter().enumerate() {
        flags.push(format!("--env={}", flag.name).into());
        let value = flag.value.clone().or_else(|| std::env::var_os(&flag.name));
        project.variables.extend(value.map(|value| (format!("{VALUE}{number}").into(), value)));
    }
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
        commit: project.repositories[0].1.clone(),
        profile: options.profile.clone(),
        golden: artifacts.into_iter().map(|it| (it.name, it.manifest.entries.digest())).collect(),
        // The suite saw the host's shared folders, and not the ones here.
        rules: HoldingRules { shared: Vec::new(), ..holding.clone() },
        out: out.as_ref().map(|out| RawText::new(&out.path)),
        is_sharded,
        hint: project.hint.take(),
    };
    let request = JobRequest { host: &host, via, commands, base, project, began, expected };
    concluding::conclude(context, client::run(context, request)?, out.as_ref())
}

/// On the host, gives each `--env` the value that the client has sent for it.
pub fn receive_values(options: &mut Options) {
    for (number, flag) in options.env.iter_mut().enumerate() {
        flag.value = std::env::var_os(format!("{VALUE}{number}"));
    }
}

pub fn attach(job: Option<&str>, leaves_files: bool, forget: bool) -> Result<u8> {
    let context = Context::here()?;
    if forget {
        return client::forget(&context, job).map(|()| status::DONE);
    }
    let mut out = None;
    let finished = client::attach(&context, job, leaves_files, |expected| {
        out = expected.out.as_ref().map(|folder| OutFolder::claim(folder.path())).transpose()?;
        Ok(())
    })?;
    concluding::conclude(&context, finished, out.as_ref())
}
