//! `sealrun run` and `sealrun verify`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::config;
use crate::error::Result;
use crate::pipeline::{self, Request};
use crate::record::{Capture, Engine, Level, Mode, Series, Workspace};
use crate::suite::environment::Flag;
use crate::suite::shard;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// Run the suite again on what the first run left behind
    #[arg(long, conflicts_with = "repeat")]
    twice: bool,
    /// Run it in K fresh sandboxes, and report how often each test passes
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    repeat: Option<u16>,
    /// Run one part of the suite: I/N from 1, or `auto` to ask the scheduler
    #[arg(long, value_name = "I/N", value_parser = shard::parse)]
    shard: Option<shard::Choice>,
}

/// What `prove` takes too.
#[derive(clap::Args)]
pub struct Common {
    /// cpu, gpu, t4, stub-gpu, live, or a profile of sealrun.toml
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    profile: String,
    /// Copy the record, log, report and checksums to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stop the suite after this long, such as 90s or 30m
    #[arg(long, value_name = "TIME", value_parser = config::parse_timeout)]
    timeout: Option<Duration>,
    /// Pass a variable in, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable_parser())]
    env: Vec<Flag>,
    /// The least isolation to accept [default: the profile's, or shared-proc]
    #[arg(long, value_name = "LEVEL")]
    isolation: Option<Level>,
    /// How the checkout is made copy-on-write [default: overlay, where it works]
    #[arg(long)]
    workspace: Option<Workspace>,
    /// Run on this image, and not on the host's system folders
    #[arg(long, value_name = "NAME|PATH")]
    image: Option<String>,
    /// What builds the sandbox [default: native, or youki with `[limits]`]
    #[arg(long)]
    engine: Option<Engine>,
    /// How loaded libraries are observed [default: the first that the host allows]
    #[arg(long, value_name = "SOURCE")]
    capture: Option<Capture>,
    /// Let a `live` profile run under CI
    #[arg(long)]
    allow_ci: bool,
    /// The test command [default: `command` in sealrun.toml]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn variable_parser() -> impl TypedValueParser<Value = Flag> {
    OsStringValueParser::new().try_map(parse_variable)
}

fn parse_variable(text: OsString) -> std::result::Result<Flag, &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts
        .next()
        .and_then(|name| std::str::from_utf8(name).ok())
        .filter(|name| !name.is_empty());
    let name = name.ok_or("give a variable's name, as NAME or NAME=VALUE")?.to_owned();
    Ok(Flag { name, value: parts.next().map(|value| OsStr::from_bytes(value).to_owned()) })
}

impl Common {
    /// For one run of the whole suite.
    pub fn request(self, mode: Mode) -> Request {
        let Self {
            profile,
            out,
            timeout,
            env,
            isolation,
            engine,
            image,
            workspace,
            capture,
            allow_ci,
            command,
        } = self;
        let (series, times, shard, trials) = (Series::Once, 1, None, pipeline::Trials::default());
        Request {
            mode,
            profile,
            command,
            out,
            timeout,
            env,
            isolation,
            engine,
            image,
            workspace,
            capture,
            allow_ci,
            shard,
            trials,
            series,
            times,
        }
    }
}

impl Arguments {
    pub fn request(self, mode: Mode) -> Result<Request> {
        let (series, times) = match self.repeat {
            Some(times) => (Series::Repeat, times.into()),
            None if self.twice => (Series::Twice, 2),
            None => (Series::Once, 1),
        };
        let shard =
            self.shard.map(|choice| choice.resolve(&std::env::vars_os().collect())).transpose()?;
        Ok(Request { series, times, shard, ..self.common.request(mode) })
    }
}

pub fn run(mode: Mode, arguments: Arguments) -> Result<u8> {
    pipeline::run(&arguments.request(mode)?)
}
