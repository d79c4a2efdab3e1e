//! `sealrun run` and `sealrun verify`.

use crate::model::{Mode, Series};
use crate::runners::shard;
use crate::session::{self, Options, Request};
use crate::util::error::Result;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Run the suite again on what the first run left behind
    #[arg(long, conflicts_with = "repeat")]
    twice: bool,
    /// Run it in K fresh sandboxes, and report how often each test passes
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    repeat: Option<u16>,
    /// Run one part of the suite: I/N from 1, or `auto` to ask the scheduler
    #[arg(long, value_name = "I/N", value_parser = shard::parse)]
    shard: Option<shard::ShardChoice>,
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
        Ok(Request { series, times, shard, ..Request::new(mode, self.options) })
    }
}

pub fn run(mode: Mode, arguments: Arguments) -> Result<u8> {
    session::run(&arguments.request(mode)?)
}
