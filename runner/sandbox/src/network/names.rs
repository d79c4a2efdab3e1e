//! Looks up the names of hosts, so that a slow name holds up only those who asked for it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OnceCell;

use crate::threads::lock;

type NameLookup = OnceCell<Result<Vec<SocketAddr>, String>>;

/// Each look-up blocks one of a limited number of threads, so all who want a name at the same time
/// share one. No answer is kept for later.
#[derive(Default)]
pub struct NameResolver {
    under_way: Mutex<HashMap<(String, u16), Weak<NameLookup>>>,
}

impl NameResolver {
    pub async fn addresses(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let host = host.trim_matches(['[', ']']);
        let look_up = || async {
            let found = tokio::net::lookup_host((host, port)).await;
            found.map(Vec::from_iter).map_err(|cause| cause.to_string())
        };
        self.shared(host, port).get_or_init(look_up).await.clone().map_err(io::Error::other)
    }

    fn shared(&self, host: &str, port: u16) -> Arc<NameLookup> {
        let mut under_way = lock(&self.under_way);
        under_way.retain(|_, lookup| lookup.upgrade().is_some_and(|it| !it.initialized()));
        let entry = under_way.entry((host.to_owned(), port)).or_default();
        let lookup = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lookup);
        lookup
    }
}
