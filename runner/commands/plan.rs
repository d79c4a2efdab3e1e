//! `sealrun plan`.

use crate::session::{self, Invocation, Request};
use crate::util::error::Result;

pub fn run(request: Request, as_oci: bool) -> Result<u8> {
    session::preview(&Invocation::dry(request)?, as_oci)
}
