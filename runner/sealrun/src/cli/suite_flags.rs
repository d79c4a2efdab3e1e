//! The flags of the commands that run the suite.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};

use crate::commands::base::BaseFlags;
use crate::commands::run::Repetition;
use model::network::{Network, Openings, host_pattern};
use model::{Capture, Engine, Level, Workspace, config};
use session::Options;
use tools::runners::shard;
use tools::toolchains::variables::EnvFlag;

/// The flags of every command that runs the suite.
#[derive(clap::Args)]
pub struct SuiteFlags {
    /// cpu, gpu, t4, stub-gpu, live, or a profile of sealrun.toml; the last one given counts
    #[arg(long, value_name = "NAME", default_value = "cpu", overrides_with = "profile")]
    profile: String,
    /// Copy the record, log, report and checksums to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stop the suite after this long, such as 90s or 30m
    #[arg(long, value_name = "TIME", value_parser = config::parse_timeout)]
    timeout: Option<Duration>,
    /// Pass a variable in, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable_parser())]
    env: Vec<EnvFlag>,
    /// Also let the suite reach this port of localhost, or this host; `on` and `off` are for all
    #[arg(long, value_name = "PORT|HOST|on|off", value_delimiter = ',', value_parser = parse_network)]
    network: Vec<Network>,
    /// Let a debugger or a browser reach this port of the suite, at the same port of localhost
    #[arg(long, value_name = "PORT", hide = true, value_parser = refuse_listen)]
    listen: Option<u16>,
    /// The least isolation to accept [default: the profile's, or shared-proc]
    #[arg(long, value_name = "LEVEL", value_parser = one_of(Level::ALL))]
    isolation: Option<Level>,
    /// How the checkout is made copy-on-write [default: overlay, where it works]
    #[arg(long, value_parser = one_of(Workspace::ALL))]
    workspace: Option<Workspace>,
    /// Run on this image, and not on the host's system folders
    #[arg(long, value_name = "NAME|PATH")]
    image: Option<String>,
    /// What builds the sandbox [default: native, or youki with `[limits]`]
    #[arg(long, value_parser = one_of(Engine::ALL))]
    engine: Option<Engine>,
    /// How loaded libraries are observed [default: the first that the host allows]
    #[arg(long, value_name = "SOURCE", value_parser = one_of(Capture::ALL))]
    capture: Option<Capture>,
    /// Let a `live` profile run under CI
    #[arg(long)]
    allow_ci: bool,
    /// The test command, or after `--` options and test paths to add to it [default: `command` in sealrun.toml]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl From<SuiteFlags> for Options {
    fn from(flags: SuiteFlags) -> Self {
        Self {
            profile: flags.profile,
            out: flags.out,
            timeout: flags.timeout,
            env: flags.env,
            network: flags.network,
            listen: flags.listen,
            isolation: flags.isolation,
            workspace: flags.workspace,
            image: flags.image,
            engine: flags.engine,
            capture: flags.capture,
            allow_ci: flags.allow_ci,
            host: None,
            command: flags.command,
        }
    }
}

fn parse_network(text: &str) -> Result<Network, String> {
    let mut openings = Openings::default();
    match text.trim().to_lowercase().as_str() {
        "on" | "true" => return Ok(Network::Whole(true)),
        "off" | "false" => return Ok(Network::Whole(false)),
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            openings.ports.insert(digits.parse().map_err(|_| "a port is from 1 to 65535")?)
        }
        host => openings.hosts.insert(host_pattern(host)?),
    };
    Ok(Network::Only(openings))
}

fn refuse_listen(_port: &str) -> Result<u16, &'static str> {
    Err("whatever connects could change the result, so only `sealrun run` opens a port inwards")
}

/// Turns `--listen` on, which every other command refuses.
pub fn allow_listen(flag: clap::Arg) -> clap::Arg {
    flag.hide(false).value_parser(clap::value_parser!(u16).range(1..))
}

fn variable_parser() -> impl TypedValueParser<Value = EnvFlag> {
    OsStringValueParser::new().try_map(parse_variable)
}

fn parse_variable(text: OsString) -> std::result::Result<EnvFlag, &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts
        .next()
        .and_then(|name| std::str::from_utf8(name).ok())
        .filter(|name| !name.is_empty());
    let name = name.ok_or("give a variable's name, as NAME or NAME=VALUE")?.to_owned();
    Ok(EnvFlag { name, value: parts.next().map(|value| OsStr::from_bytes(value).to_owned()) })
}

/// The flags of `run`, `verify` and `plan`.
#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub suite: SuiteFlags,
    /// Run the suite again on what the first run left behind
    #[arg(long, conflicts_with = "repeat")]
    twice: bool,
    /// Run it in K fresh sandboxes, and report how often each test passes
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    repeat: Option<u16>,
    /// Run one part of the suite: I/N from 1, or `auto` to ask the scheduler
    #[arg(long, value_name = "I/N", value_parser = shard::parse)]
    pub shard: Option<shard::ShardChoice>,
}

impl RunFlags {
    pub fn repetition(&self) -> Repetition {
        match self.repeat {
            Some(times) => Repetition::Fresh(times.into()),
            None if self.twice => Repetition::Twice,
            None => Repetition::Once,
        }
    }
}

/// The flags of `verify` and `gate` that hold a change against the commit it started from.
#[derive(clap::Args)]
pub struct BaseArguments {
    /// Report whatever lets more through than the merge base of this commit and HEAD did
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Let the finding with this id pass; several may be joined with commas
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,
}

impl BaseArguments {
    pub fn accepted(&self) -> Vec<String> {
        self.accept.iter().map(|id| id.trim().to_owned()).collect()
    }

    pub fn flags(&self) -> Option<BaseFlags> {
        let (revision, accepted) = (self.base.clone()?, self.accepted());
        Some(BaseFlags { revision, accepted, budget: None, evidence: None })
    }
}

/// What only `verify` takes about the base.
#[derive(clap::Args)]
#[command(mut_arg("accept", |accept| accept.requires("base")))]
pub struct ComparisonArguments {
    #[command(flatten)]
    base: BaseArguments,
    /// How long old and new tests may be compared on mutants [default: a minute, or the suite's time]
    #[arg(long, value_name = "TIME", requires = "base", value_parser = config::parse_timeout)]
    budget: Option<Duration>,
    /// Evidence of the base, in place of a run of it [default: this checkout's runs]
    #[arg(long, value_name = "DIR|FILE", requires = "base")]
    base_evidence: Option<PathBuf>,
}

impl ComparisonArguments {
    pub fn flags(self) -> Option<BaseFlags> {
        Some(BaseFlags { budget: self.budget, evidence: self.base_evidence, ..self.base.flags()? })
    }
}

/// Lets a flag take one of `all`, spelled as the record spells them.
fn one_of<T: Copy + Display + Send + Sync>(all: &'static [T]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(T::to_string)).map(|text| {
        *all.iter().find(|value| value.to_string() == text).expect("clap has checked the text")
    })
}
