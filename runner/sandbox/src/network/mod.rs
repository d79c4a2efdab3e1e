//! Carries a suite's connections to the ports and hosts that it may reach, and notes each contact.
//!
//! The listeners belong to the sandbox's network, and the threads here to the host's. Nothing else
//! joins the two.

mod inward;
mod proxy;
mod servers;
mod upstream;

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags};

pub use self::inward::{InwardPort, check_inward_port};
pub use self::servers::listening_ports;
pub(crate) use self::upstream::check_upstream;
use crate::threads::{PollingThread, lock};
use model::ContactOutcome::{self, Reached, Unreachable};
use model::network::{Contact, Openings};
use model::plan::Variables;

/// What messages call `network = { ports, hosts }`.
pub(crate) const LIST: &str = "a list of ports and hosts in `network`";
pub(crate) const SETUP_LIST: &str = "a list of ports and hosts in `setup.network`";
const MOST_CONTACTS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(30);

/// Offers the proxy to the suite, in place of any proxy of the caller's.
pub fn add_variables(env: &mut Variables, openings: &Openings) {
    let Some(port) = openings.proxy_port() else { return };
    let address = format!("http://127.0.0.1:{port}");
    // The suite's own servers are on the sandbox's loopback, unless the list means the host's.
    let local = [("localhost", "localhost"), ("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")];
    let direct = local.into_iter().filter(|(entry, _)| !openings.names(entry));
    let direct = Vec::from_iter(direct.map(|(_, name)| name)).join(",");
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        let value = if name == "no_proxy" { &direct } else { &address };
        env.insert(name.into(), value.into());
        env.insert(name.to_uppercase().into(), value.into());
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
}

/// What the connections of one run have in common.
struct RelayState {
    openings: Openings,
    contacts: Mutex<BTreeMap<(String, u16, ContactOutcome), u64>>,
}

impl RelayState {
    fn note(&self, host: &str, port: u16, outcome: ContactOutcome) {
        let mut contacts = lock(&self.contacts);
        let key = (host.to_owned(), port, outcome);
        let fits = contacts.len() < MOST_CONTACTS || contacts.contains_key(&key);
        *contacts.entry(if fits { key } else { ("*".into(), 0, outcome) }).or_default() += 1;
    }
}

pub struct Relay {
    state: Arc<RelayState>,
    accepting: PollingThread<()>,
}

impl Relay {
    /// None if there is nothing to listen to.
    pub fn start(listeners: &[TcpListener], openings: &Openings) -> io::Result<Option<Self>> {
        if listeners.is_empty() {
            return Ok(None);
        }
        let listeners =
            listeners.iter().map(TcpListener::try_clone).collect::<io::Result<Vec<_>>>()?;
        for listener in &listeners {
            listener.set_nonblocking(true)?;
        }
        let state = Arc::new(RelayState { openings: openings.clone(), contacts: Mutex::default() });
        let for_thread = Arc::clone(&state);
        let accepting = PollingThread::start(move |ended| {
            accept(&listeners, &ended, |inside, port| relay(inside, port, Arc::clone(&for_thread)))
        })?;
        Ok(Some(Self { state, accepting }))
    }

    /// Call this once the suite has ended.
    pub fn finish(self) -> Vec<Contact> {
        let _ = self.accepting.finish();
        let mut contacts = Vec::new();
        for ((host, port, outcome), connections) in lock(&self.state.contacts).clone() {
            contacts.push(Contact { host, port, outcome, connections });
        }
        contacts
    }
}

/// Gives `serve` each connection and its port, until the pipe has `ended`.
fn accept(listeners: &[TcpListener], ended: &PipeReader, serve: impl Fn(TcpStream, u16)) {
    loop {
        let mut waiting =
            Vec::from_iter(listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)));
        waiting.push(PollFd::new(ended, PollFlags::IN));
        let _ = rustix::event::poll(&mut waiting, None);
        for listener in listeners {
            let port = listener.local_addr().map_or(0, |address| address.port());
            for (connection, _) in std::iter::from_fn(|| listener.accept().ok()) {
                serve(connection, port);
            }
        }
        if waiting.last().is_some_and(|end| !end.revents().is_empty()) {
            return;
        }
    }
}

fn relay(inside: TcpStream, port: u16, state: Arc<RelayState>) {
    // Without a thread the connection is dropped, as a server that is too busy would.
    if state.openings.proxy_port() == Some(port) {
        let _ = thread::Builder::new().spawn(move || proxy::serve(inside, &state));
    } else if let Some(outside) = reach_port(&inside, port, &state) {
        let _ = thread::Builder::new().spawn(move || forward(&inside, &inside, &outside));
    }
}

/// Has `connection` end with a reset, which is the nearest thing to a refusal.
fn reset(connection: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(connection, Some(Duration::ZERO));
}

fn connect(addresses: impl IntoIterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut last = Err(io::ErrorKind::NotFound.into());
    for address in addresses {
        last = last.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    last
}

fn reach_port(inside: &TcpStream, port: u16, state: &RelayState) -> Option<TcpStream> {
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let outside = connect(loopback.map(|address| SocketAddr::new(address, port))).ok();
    state.note("localhost", port, if outside.is_some() { Reached } else { Unreachable });
    if outside.is_none() {
        reset(inside);
    }
    outside
}

/// Copies `request` out and the answer back in, until both have ended.
fn forward(mut request: impl io::Read + Send, inside: &TcpStream, outside: &TcpStream) {
    // Each side has chosen already when to send.
    let _ = (inside.set_nodelay(true), outside.set_nodelay(true));
    let end = |copied: io::Result<u64>, to: &TcpStream| match copied {
        Ok(_) => to.shutdown(Shutdown::Write),
        Err(_) => inside.shutdown(Shutdown::Both).and(outside.shutdown(Shutdown::Both)),
    };
    let send = || end(io::copy(&mut request, &mut &*outside), outside);
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, send).is_ok() {
            let _ = end(io::copy(&mut &*outside, &mut &*inside), inside);
        }
    });
}
