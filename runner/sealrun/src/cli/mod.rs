//! Parses the arguments, calls one command, and renders its error.

mod arguments;
mod host_flags;
mod logging;
mod suite_flags;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{
    CacheCommand, Cli, Command, Document, EvidenceCommand, GoldenCommand, ImageCommand,
};
use self::host_flags::HostFlags;
use self::suite_flags::RunFlags;
use crate::commands::base::BaseFlags;
use crate::commands::prove::Patches;
use crate::commands::{
    bisect, cache, diff, discard, doctor, evidence, evidence_push, explain, gate, golden, image,
    init, merge, other_host, pin, prove, run, schema, show, take,
};
use common::{Error, Result, status};
use files::{cleanup, trash};
use model::Mode;
use sandbox::gpu;
use session::{Options, Request};

pub fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([sandbox::ARGUMENT]) {
        return sandbox::intermediate_main();
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == gpu::probe::ARGUMENT) {
        return gpu::probe::main(std::env::args_os().skip(2));
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == trash::ARGUMENT) {
        return trash::main(std::env::args_os().nth(2).unwrap_or_default().as_ref());
    }
    sandbox::expect_children();
    if let Some(status) = ssh::host::main(&Vec::from_iter(std::env::args_os().skip(1))) {
        return status;
    }
    let Cli { verbose, command } = Cli::parse();
    cleanup::at_start();
    let result = logging::start(verbose).and_then(|()| call(command));
    let result = result.and_then(|status| report::check_stdout().map(|()| status));
    cleanup::at_end();
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::debug!(?error, "stopped");
        report::error(&error);
        error.kind.status()
    }))
}

/// Returns the exit status.
fn call(command: Command) -> Result<u8> {
    match command {
        Command::Run { retrain, host, flags } => {
            run_suite(Mode::Run, flags, retrain, None, Some((host, None)))
        }
        Command::Verify { base, host, shards, flags } => {
            run_suite(Mode::Verify, flags, Vec::new(), base.flags(), Some((host, shards)))
        }
        Command::Attach { job, leave_files, forget } => {
            other_host::attach(job.as_deref(), leave_files, forget)
        }
        Command::Prove { tests, auto, suite, .. } if auto.auto => {
            prove::auto::run(suite.into(), &auto, &tests)
        }
        Command::Prove { patches, revisions, tests, suite, .. } => {
            prove::run(suite.into(), &Patches { files: patches, revisions, tests })
        }
        Command::Audit { flags } if flags.shard.is_some() => Err(Error::usage(
            "`audit` judges the cases of a test together, so it needs the whole suite",
        )
        .cure("leave out `--shard`; with `expect.hollow`, `merge` audits the shards of `verify`")),
        Command::Audit { flags } => run_suite(Mode::Audit, flags, Vec::new(), None, None),
        Command::Bisect { test, suite } => bisect::run(suite.into(), &test),
        Command::Explain { suite } => explain::run(suite.into()),
        Command::Plan { verify, oci, run } => {
            let mode = if verify { Mode::Verify } else { Mode::Run };
            session::preview(run::request(mode, run.suite.into(), run.shard)?, oci)
        }
        Command::Merge { out, sources } => merge::run(&out, &sources),
        Command::Take { list: true, run, json, paths, .. } => {
            take::listing::run(run.as_deref(), json, &paths)
        }
        Command::Take { run, force, all, paths, .. } => {
            take::run(run.as_deref(), force, if all { None } else { Some(&paths) })
        }
        Command::Discard(flags) => discard::run(&flags),
        Command::Cache(CacheCommand::Status) => cache::status(),
        Command::Cache(CacheCommand::Clear) => cache::clear(),
        Command::Doctor { profile, json, host } => match host.destination(None) {
            Some(destination) => other_host::doctor(destination, &profile),
            None => doctor::run(&profile, json),
        },
        Command::Pin { reads: true, source, .. } => pin::reads(source.as_deref()),
        Command::Pin { hollow: true, source, .. } => pin::hollow(source.as_deref()),
        Command::Pin { force, source, .. } => pin::run(source.as_deref(), force),
        Command::Show { source, markdown, html } => {
            show::run(source.as_deref(), markdown, html.as_deref())
        }
        Command::Diff { a, b, json, exit_code } => diff::run(&a, &b, json, exit_code),
        Command::Gate { flags, base } => gate::run(&flags, base.flags(), &base.accepted()),
        Command::Init { pin, stage, command } => init::run(pin, stage, &command),
        Command::Evidence(EvidenceCommand::Pack { source, file, sign }) => {
            evidence::pack(&source, &file, sign.as_deref())
        }
        Command::Evidence(EvidenceCommand::Push(flags)) => evidence_push::run(&flags),
        Command::Evidence(EvidenceCommand::Check { source }) => evidence::check(&source),
        Command::Image(ImageCommand::Import { source, name }) => {
            image::import(&source, name.as_deref())
        }
        Command::Image(ImageCommand::List) => image::list(),
        Command::Image(ImageCommand::Remove { names }) => image::remove(&names),
        Command::Schema { subject: Document::Record } => Ok(schema::of_record()),
        Command::Schema { subject: Document::Config } => Ok(schema::of_configuration()),
        Command::Golden(command) => call_golden(command),
        Command::Completions { shell } => {
            // Written to stdout directly, a closed pipe would be a panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sealrun", &mut script);
            report::raw(&String::from_utf8_lossy(&script));
            Ok(status::DONE)
        }
    }
}

fn run_suite(
    mode: Mode,
    flags: RunFlags,
    retrain: Vec<String>,
    base: Option<BaseFlags>,
    host: Option<(HostFlags, Option<u16>)>,
) -> Result<u8> {
    if base.is_some() && flags.shard.is_some() {
        return Err(Error::usage("`--base` needs the whole suite, to tell which tests are gone")
            .cure("leave out `--shard`"));
    }
    let repetition = flags.repetition();
    let mut options = Options::from(flags.suite);
    if let Some((host, shards)) = host {
        if let Some(destination) = host.destination(shards) {
            let request = Request { retrain, ..Request::new(mode, options) };
            return other_host::run(destination, request, flags.shard, base);
        }
        options.host = host.asked_by_client();
    }
    let request = run::request(mode, options, flags.shard)?;
    run::run(Request { retrain, ..request }, repetition, base)
}

fn call_golden(command: GoldenCommand) -> Result<u8> {
    use golden::{add, gc, in_project, log, promote, restore, transfer};
    match command {
        GoldenCommand::Add { path, name, mutable } => {
            in_project(|here, store| add::run(here, store, &path, name, mutable))
        }
        GoldenCommand::Status => in_project(golden::status::run),
        GoldenCommand::Restore { name, version } => {
            in_project(|here, store| restore::run(here, store, name.as_deref(), version.as_deref()))
        }
        GoldenCommand::Log { name } => {
            in_project(|here, store| log::run(here, store, name.as_deref()))
        }
        GoldenCommand::Promote { name, run } => {
            in_project(|here, store| promote::run(here, store, &name, run.as_deref()))
        }
        GoldenCommand::Export { file, choice } => {
            in_project(|here, store| transfer::export(here, store, &file, &choice))
        }
        GoldenCommand::Push { choice, remote, force } => {
            in_project(|here, store| transfer::push(here, store, remote.as_deref(), &choice, force))
        }
        GoldenCommand::Pull { names, remote } => {
            in_project(|here, store| transfer::pull(here, store, remote.as_deref(), &names))
        }
        GoldenCommand::Import { file } => transfer::import(&file),
        GoldenCommand::Gc { dry_run, older_than, versions } => {
            in_project(|here, store| gc::run(here, store, &versions, older_than, dry_run))
        }
    }
}
