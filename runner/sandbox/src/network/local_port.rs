//! Makes the onward connections to one port of a loopback, the host's or the sandbox's.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::peer::Peer;
use super::service::Arrival;

/// On a loopback, connecting takes this long only if the server's queue is full.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// A full queue slows a direct client down, but the relay's clients have all been accepted already.
/// If their connections were all tried at once, the kernel would drop most of them, retry those in
/// step, and in the end give up. So they take turns, which also keeps them in order.
#[derive(Default)]
pub struct LocalPort {
    turn: Mutex<()>,
    connected: AtomicU64,
}

impl LocalPort {
    /// Tries the address that the client used, and then the same port in the other family.
    pub async fn reach<F: Future<Output = io::Result<Peer>>>(
        &self,
        arrival: &Arrival,
        connect: impl Fn(SocketAddr) -> F,
    ) -> io::Result<Peer> {
        let other = match arrival.address {
            SocketAddr::V4(used) => SocketAddr::from((Ipv6Addr::LOCALHOST, used.port())),
            SocketAddr::V6(used) => SocketAddr::from((Ipv4Addr::LOCALHOST, used.port())),
        };
        let either = async {
            match connect(arrival.address).await {
                Ok(server) => Ok(server),
                Err(_) => connect(other).await,
            }
        };
        let progress = || self.connected.load(Ordering::Relaxed);
        let server = arrival.wait_for(self.in_turn(either), progress).await?;
        self.connected.fetch_add(1, Ordering::Relaxed);
        Ok(server)
    }

    async fn in_turn<T>(&self, connecting: impl Future<Output = T>) -> T {
        let mut connecting = pin!(connecting);
        let turn = self.turn.lock().await;
        if let Ok(result) = timeout(LONGEST_TURN, &mut connecting).await {
            return result;
        }
        drop(turn);
        connecting.await
    }
}
