//! Tells which TCP ports have a server on the host, without connecting to any.

use std::collections::BTreeSet;
use std::fs;

const LISTENING: &str = "0A";

/// Empty where the kernel does not say.
pub fn listening_ports() -> BTreeSet<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(listening_port).collect()
}

/// A row has a number, the local and the remote address, and the state, all in hexadecimal.
fn listening_port(row: &str) -> Option<u16> {
    let mut fields = row.split_whitespace();
    let (local, state) = (fields.nth(1)?, fields.nth(1)?);
    if state == LISTENING { u16::from_str_radix(local.split_once(':')?.1, 16).ok() } else { None }
}
