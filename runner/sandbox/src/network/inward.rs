//! Carries connections from a port of the host's loopback to the same port in the sandbox.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use super::local_port::LocalPort;
use super::peer::{Peer, family};
use super::service::{Arrival, Carrier, RelayThread};
use super::{Listeners, wire};
use crate::{Sandbox, SocketSource};
use common::{Error, Result};
use model::config::Settings;
use model::plan::Plan;

/// The port is closed when this is dropped, so that the next run of a series can have it.
#[derive(Default)]
pub struct InwardPort {
    /// Until the suite has started, connections wait in the listeners' queues.
    waiting: Option<(Listeners, SocketSource)>,
    accepting: Option<RelayThread>,
}

impl InwardPort {
    /// Opens nothing where the suite has the host's network, and so takes the port itself.
    pub fn open(port: Option<u16>, plan: &Plan, sandbox: &Sandbox) -> Result<Self> {
        let Some(port) = port else { return Ok(Self::default()) };
        if plan.network {
            return Ok(Self::default());
        }
        let deadline = sandbox.listeners().deadline.clone();
        let listeners = Listeners { sockets: listen(port)?, deadline };
        Ok(Self { waiting: Some((listeners, sandbox.socket_source()?)), accepting: None })
    }

    pub fn suite_started(&mut self) {
        let Some((listeners, sockets)) = self.waiting.take() else { return };
        let suite = Arc::new(SuitePort { sockets: Arc::new(sockets), port: LocalPort::default() });
        // Without this thread the port is closed again, which whoever connects is told.
        self.accepting = RelayThread::start(listeners.sockets, listeners.deadline, suite).ok();
    }
}

struct SuitePort {
    sockets: Arc<SocketSource>,
    port: LocalPort,
}

impl SuitePort {
    async fn connect(&self, address: SocketAddr) -> io::Result<Peer> {
        let sockets = Arc::clone(&self.sockets);
        let socket = tokio::task::spawn_blocking(move || sockets.make(family(address))).await?;
        Peer::connect_with(socket.ok_or(io::ErrorKind::AddrNotAvailable)?, address).await
    }
}

impl Carrier for SuitePort {
    async fn carry(&self, arrival: Arrival) {
        if let Ok(inside) = self.port.reach(&arrival, |address| self.connect(address)).await {
            wire::join(inside, arrival.client, None, &arrival.suite_ended).await;
        }
    }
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
