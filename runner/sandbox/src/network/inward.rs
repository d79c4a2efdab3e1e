//! Carries connections from a port of the host's loopback to the same port in the sandbox.

use std::io::{self, PipeReader};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rustix::net::{AddressFamily, sockopt};

use super::{PATIENCE, accept, forward, reset};
use crate::threads::PollingThread;
use crate::{Sandbox, SocketSource};
use common::{Error, Result};
use files::OrCannot;
use model::config::Settings;
use model::plan::Plan;

/// The port is closed when this is dropped.
#[derive(Default)]
pub struct InwardPort {
    /// Until the suite has started, connections wait in the listeners' queues.
    waiting: Option<(Vec<TcpListener>, SocketSource)>,
    accepting: Option<PollingThread<()>>,
}

impl InwardPort {
    /// Opens nothing where the suite has the host's network, and so takes the port itself.
    pub fn open(port: Option<u16>, plan: &Plan, sandbox: &Sandbox) -> Result<Self> {
        let Some(port) = port else { return Ok(Self::default()) };
        if plan.network {
            return Ok(Self::default());
        }
        let listeners = listen(port)?;
        for listener in &listeners {
            listener.set_nonblocking(true).cannot(format_args!("listen on port {port}"))?;
        }
        Ok(Self { waiting: Some((listeners, sandbox.socket_source()?)), accepting: None })
    }

    pub fn suite_started(&mut self) {
        let Some((listeners, sockets)) = self.waiting.take() else { return };
        let sockets = Arc::new(sockets);
        let serve = move |ended: PipeReader| {
            accept(&listeners, &ended, |outside, port| {
                let sockets = Arc::clone(&sockets);
                // Without a thread the connection is dropped, as a server that is too busy would.
                let _ = thread::Builder::new().spawn(move || match reach_suite(&sockets, port) {
                    Some(inside) => forward(&inside, &inside, &outside),
                    None => reset(&outside),
                });
            })
        };
        // Without this thread the port is closed again, which whoever connects is told.
        self.accepting = PollingThread::start(serve).ok();
    }
}

impl Drop for InwardPort {
    fn drop(&mut self) {
        // The next run of a series needs the port.
        if let Some(accepting) = self.accepting.take() {
            let _ = accepting.finish();
        }
    }
}

fn reach_suite(sockets: &SocketSource, port: u16) -> Option<TcpStream> {
    let loopback = [
        (AddressFamily::INET, SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        (AddressFamily::INET6, SocketAddr::from((Ipv6Addr::LOCALHOST, port))),
    ];
    loopback.into_iter().find_map(|(family, address)| {
        let socket = sockets.make(family)?;
        // This limit holds for `connect` too. A debugger may then pause the suite for any time.
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(PATIENCE)).ok()?;
        rustix::net::connect(&socket, &address).ok()?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, None).ok()?;
        Some(TcpStream::from(socket))
    })
}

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
