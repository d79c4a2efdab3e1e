//! What the command line asks for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::Trials;
use crate::model::{Capture, Engine, Level, Mode, Series, Shard, Workspace, config};
use crate::toolchains::variables::Flag;

pub struct Request {
    pub mode: Mode,
    pub options: Options,
    pub shard: Option<Shard>,
    pub trials: Trials,
    pub series: Series,
    /// How many runs the series has.
    pub times: usize,
    /// False where the plan is only shown. Nothing is then saved or supplied.
    pub will_run: bool,
}

impl Request {
    /// For one run of the whole suite.
    pub fn new(mode: Mode, options: Options) -> Self {
        let (series, trials) = (Series::Once, Trials::default());
        Self { mode, options, shard: None, trials, series, times: 1, will_run: true }
    }
}

/// The flags of every command that runs the suite.
#[derive(clap::Args)]
pub struct Options {
    /// cpu, gpu, t4, stub-gpu, live, or a profile of sealrun.toml; the last one given counts
    #[arg(long, value_name = "NAME", default_value = "cpu", overrides_with = "profile")]
    pub profile: String,
    /// Copy the record, log, report and checksums to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Stop the suite after this long, such as 90s or 30m
    #[arg(long, value_name = "TIME", value_parser = config::parse_timeout)]
    pub timeout: Option<Duration>,
    /// Pass a variable in, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable_parser())]
    pub env: Vec<Flag>,
    /// The least isolation to accept [default: the profile's, or shared-proc]
    #[arg(long, value_name = "LEVEL")]
    pub isolation: Option<Level>,
    /// How the checkout is made copy-on-write [default: overlay, where it works]
    #[arg(long)]
    pub workspace: Option<Workspace>,
    /// Run on this image, and not on the host's system folders
    #[arg(long, value_name = "NAME|PATH")]
    pub image: Option<String>,
    /// What builds the sandbox [default: native, or youki with `[limits]`]
    #[arg(long)]
    pub engine: Option<Engine>,
    /// How loaded libraries are observed [default: the first that the host allows]
    #[arg(long, value_name = "SOURCE")]
    pub capture: Option<Capture>,
    /// Let a `live` profile run under CI
    #[arg(long)]
    pub allow_ci: bool,
    /// The test command [default: `command` in sealrun.toml]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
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
