//! Carries a suite's connections to the ports and hosts that it may reach, and notes each contact.
//!
//! The listeners belong to the sandbox's network, and the onward connections to the host's. Nothing else
//! joins the two.

mod contacts;
mod inward;
mod local_port;
mod names;
mod peer;
mod proxy;
mod servers;
mod service;
mod upstream;
mod variables;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use self::contacts::ContactCounts;
pub use self::inward::{InwardPort, check_inward_port};
use self::local_port::LocalPort;
use self::names::NameResolver;
use self::peer::Peer;
pub use self::servers::listening_ports;
use self::service::{Arrival, Carrier, RelayThread, RunDeadline};
pub(crate) use self::upstream::check_upstream;
pub use self::variables::add_variables;
pub use crate::data::Relayed;
use model::ContactOutcome::Reached;
use model::network::Openings;

/// What messages call `network = { ports, hosts }`.
pub(crate) const LIST: &str = "a list of ports and hosts in `network`";
pub(crate) const SETUP_LIST: &str = "a list of ports and hosts in `setup.network`";

/// The listeners on a sandbox's loopback, and the deadline of the run that connects to them.
#[derive(Default)]
pub struct Listeners {
    pub(crate) sockets: Vec<TcpListener>,
    pub(crate) deadline: RunDeadline,
}

/// What the connections of one run have in common.
struct RelayState {
    openings: Openings,
    ports: BTreeMap<u16, LocalPort>,
    names: NameResolver,
    contacts: ContactCounts,
    turned_away: AtomicUsize,
}

impl Carrier for RelayState {
    async fn carry(&self, arrival: Arrival) {
        let port = arrival.address.port();
        let Some(listed) = self.ports.get(&port) else {
            return proxy::serve(arrival, self).await;
        };
        let contact = self.contacts.begin("localhost", port);
        // If this fails the client is reset, which is the nearest thing to a refusal.
        if let Ok(outside) = listed.reach(&arrival, Peer::connect).await {
            contact.settle(Reached);
            wire::join(arrival.client, outside, None, &arrival.suite_ended).await;
        }
    }

    fn turned_away(&self) {
        self.turned_away.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Relay {
    state: Arc<RelayState>,
    thread: RelayThread,
}

impl Relay {
    /// None if there is nothing to listen to.
    pub fn start(listeners: &Listeners, openings: &Openings) -> io::Result<Option<Self>> {
        let Listeners { sockets, deadline } = listeners;
        if sockets.is_empty() {
            return Ok(None);
        }
        crate::open_files::raise_limit();
        let sockets = sockets.iter().map(TcpListener::try_clone).collect::<io::Result<_>>()?;
        let state = Arc::new(RelayState {
            openings: openings.clone(),
            ports: openings.ports.iter().map(|port| (port.get(), LocalPort::default())).collect(),
            names: NameResolver::default(),
            contacts: ContactCounts::default(),
            turned_away: AtomicUsize::new(0),
        });
        let thread = RelayThread::start(sockets, deadline.clone(), Arc::clone(&state))?;
        Ok(Some(Self { state, thread }))
    }

    /// Call this once the suite has ended.
    pub fn finish(self) -> Relayed {
        drop(self.thread);
        let notice = match self.state.turned_away.load(Ordering::Relaxed) {
            0 => None,
            number => Some(format!(
                "sealrun reset {} for lack of file descriptors; raise `ulimit -Hn` to three times \
                 the number that are open at once",
                common::count(number, "connection")
            )),
        };
        Relayed { contacts: self.state.contacts.list(), notice }
    }
}
