//! What the command line asks for.

mod command;
mod invocation;
mod secret_files;
mod secrets;
pub(crate) mod sent_values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use model::config::Settings;
use model::network::Network;
use model::policy::Policy;
use model::{Capture, Engine, Level, Mode, OtherHost, Series, Shard, Workspace};
use tools::toolchains::variables::EnvFlag;

pub use self::invocation::Invocation;
pub(crate) use self::secret_files::{is_env_file, is_example};

pub struct Request {
    pub mode: Mode,
    /// The mode's own, unless the command has a reason to show the suite less.
    pub policy: Policy,
    pub options: Options,
    pub shard: Option<Shard>,
    pub series: Series,
    /// The golden artifacts that the command is meant to rewrite.
    pub retrain: Vec<String>,
}

impl Request {
    /// For one run of the whole suite.
    pub fn new(mode: Mode, options: Options) -> Self {
        let policy = Policy::of(mode);
        Self { mode, policy, options, shard: None, series: Series::Once, retrain: Vec::new() }
    }
}

/// What builds the project before the suite.
pub struct SetupRequest {
    pub command: Vec<OsString>,
    /// The profile's, with `setup.network` in place of the suite's network.
    pub settings: Settings,
}

/// The choices that every command which runs the suite offers. None stands for the default.
#[derive(Clone, Default)]
pub struct Options {
    pub profile: String,
    pub out: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub env: Vec<EnvFlag>,
    pub isolation: Option<Level>,
    pub workspace: Option<Workspace>,
    pub image: Option<String>,
    pub engine: Option<Engine>,
    pub capture: Option<Capture>,
    pub network: Vec<Network>,
    /// The port of the host's loopback that leads to the suite's.
    pub listen: Option<u16>,
    pub allow_ci: bool,
    /// Present where another machine has asked for this run.
    pub host: Option<OtherHost>,
    /// Empty for the configured command.
    pub command: Vec<OsString>,
}
