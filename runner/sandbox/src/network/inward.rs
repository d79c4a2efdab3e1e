//! Carries connections from a port of the host's loopback to the same port in the sandbox.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use common::{Error, Result};
use model::config::Settings;

/// Fails if `port` cannot be opened inwards, so that nothing is built or run in vain.
pub fn check_inward_port(port: u16, settings: &Settings) -> Result<()> {
    let openings = &settings.openings;
    if openings.ports.iter().map(|it| it.get()).chain(openings.proxy_port()).any(|it| it == port) {
        let message = format!("port {port} leads out of the sandbox, so it cannot also lead in");
        return Err(
            Error::usage(message).cure("give `--listen` a port that `network` does not use")
        );
    }
    listen(port).map(drop)
}

fn listen(port: u16) -> Result<Vec<TcpListener>> {
    let refuse = |cause: io::Error| {
        Error::host(format!("cannot listen on port {port} of localhost: {cause}")).cure(
            if cause.kind() == io::ErrorKind::AddrInUse {
                format!(
                    "end the program that `ss -ltnp 'sport = {port}'` shows, or use another port"
                )
            } else {
                "give `--listen` another port, from 1024 up".to_owned()
            },
        )
    };
    let mut listeners = vec![TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(refuse)?];
    match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
        Ok(listener) => listeners.push(listener),
        // An editor that looks up `localhost` would reach that other program.
        Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(refuse(cause)),
        // A host without IPv6 has no second address.
        Err(_) => {}
    }
    Ok(listeners)
}
