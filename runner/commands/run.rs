//! `sealrun run` and `sealrun verify`.

use crate::model::{Mode, Series};
use crate::runners::shard::ShardChoice;
use crate::session::{self, Options, Request};
use crate::util::error::Result;

/// How often the suite runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repetition {
    Once,
    /// The second run starts on the files that the first one left.
    Twice,
    /// This many runs, each in a fresh sandbox.
    Fresh(usize),
}

pub fn request(mode: Mode, options: Options, shard: Option<ShardChoice>) -> Result<Request> {
    let shard = shard.map(|choice| choice.resolve(&std::env::vars_os().collect())).transpose()?;
    Ok(Request { shard, ..Request::new(mode, options) })
}

pub fn run(request: &Request, repetition: Repetition) -> Result<u8> {
    let (series, times) = match repetition {
        Repetition::Once => (Series::Once, 1),
        Repetition::Twice => (Series::Twice, 2),
        Repetition::Fresh(times) => (Series::Repeat, times),
    };
    session::run(&Request { series, times, ..request.clone() })
}
