//! `sealrun plan`.

use common::Result;
use session::{Invocation, Request};

pub fn run(request: Request, as_oci: bool) -> Result<u8> {
    session::preview(&Invocation::dry(request)?, as_oci)
}
