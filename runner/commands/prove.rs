//! `sealrun prove`.

use crate::model::Mode;
use crate::session::{self, Options, Request};
use crate::util::error::Result;

pub use crate::session::Trials as Patches;

pub fn run(options: Options, patches: &Patches) -> Result<u8> {
    session::run(&Request { trials: patches.clone(), ..Request::new(Mode::Prove, options) })
}
