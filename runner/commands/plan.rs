//! `sealrun plan`.

use crate::session::{self, Request};
use crate::util::error::Result;

pub fn run(request: Request, as_oci: bool) -> Result<u8> {
    session::preview(&Request { will_run: false, ..request }, as_oci)
}
