//! The thread that accepts connections and carries them all, each as a task of its own.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::net::SocketFlags;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout_at};

use super::peer::Peer;
use super::wire::{LONGEST_STALL, until_stalled};
use crate::{Ending, interruption, open_files};

/// Even after a timeout or Ctrl-C, the suite's last bytes get this long to go out.
const LAST_MOMENT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(20);
/// About as long as Linux tries to connect.
const LONGEST_WAIT: Duration = Duration::from_secs(130);

/// A permit for each connection that this process can carry, over all its attempts. Each takes two
/// descriptors, and some must remain for observing the suite and writing its record.
static CAPACITY: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = usize::try_from(open_files::raise_limit()).unwrap_or(usize::MAX);
    let in_use = files::tree::children_if_any("/proc/self/fd".as_ref()).len();
    let free = limit.saturating_sub(in_use);
    let kept = (free / 4).min(1024);
    Semaphore::new(((free - kept) / 2).min(Semaphore::MAX_PERMITS))
});

/// The time after which a run that has ended may no longer wait for its connections.
#[derive(Clone, Default)]
pub struct RunDeadline(Arc<OnceLock<Option<Instant>>>);

impl RunDeadline {
    pub fn set(&self, timeout: Option<Duration>, ending: &Ending) {
        let is_stopped = ending.timed_out || ending.interrupted_by.is_some();
        let allowed = if is_stopped { Some(Duration::ZERO) } else { timeout };
        let left = allowed.map(|allowed| allowed.saturating_sub(ending.elapsed));
        let _ = self.0.set(left.and_then(|left| Instant::now().checked_add(left)));
    }

    fn has_passed(&self) -> bool {
        match self.0.get() {
            Some(deadline) => deadline.is_some_and(|deadline| deadline <= Instant::now()),
            // The run did not reach its end.
            None => true,
        }
    }
}

/// A connection that has been accepted.
pub struct Arrival {
    pub client: Peer,
    /// The address that the client connected to.
    pub address: SocketAddr,
    pub suite_ended: Arc<SetOnce<()>>,
}

impl Arrival {
    /// Waits for the client's onward connection. Once the client has been reset or the suite has
    /// ended, it waits only for as long as `progress` changes.
    pub async fn wait_for<T>(
        &self,
        connecting: impl Future<Output = io::Result<T>>,
        progress: impl Fn() -> u64,
    ) -> io::Result<T> {
        let abandoned = async {
            tokio::select! {
                () = self.client.broken() => {}
                _ = self.suite_ended.wait() => {}
            }
            until_stalled(|| Some(progress())).await;
        };
        tokio::select! {
            biased;
            connected = connecting => connected,
            () = abandoned => Err(ErrorKind::TimedOut.into()),
            () = sleep(LONGEST_WAIT) => Err(ErrorKind::TimedOut.into()),
        }
    }
}

pub trait Carrier: Send + Sync + 'static {
    fn carry(&self, arrival: Arrival) -> impl Future<Output = ()> + Send;

    /// A connection was reset, because there were no descriptors for it.
    fn turned_away(&self) {}
}

/// Drop this once the suite has ended. That waits for the suite's last bytes to go out, resets each
/// connection for which they cannot, and closes the listeners.
pub struct RelayThread {
    suite_ended: Arc<SetOnce<()>>,
    thread: Option<JoinHandle<()>>,
}

impl RelayThread {
    pub fn start(
        listeners: Vec<std::net::TcpListener>,
        deadline: RunDeadline,
        carrier: Arc<impl Carrier>,
    ) -> io::Result<Self> {
        LazyLock::force(&CAPACITY);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let suite_ended = Arc::new(SetOnce::new());
        let mut accepting = JoinSet::new();
        for listener in listeners {
            let _context = runtime.enter();
            // The standard library's queue holds 128, and a client that finds it full waits a second.
            rustix::net::listen(&listener, i32::MAX)?;
            listener.set_nonblocking(true)?;
            let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
            accepting.spawn(accept(listener, address, suite_ended.clone(), carrier.clone()));
        }
        let ended = Arc::clone(&suite_ended);
        let out_of_time = async move {
            ended.wait().await;
            sleep(LAST_MOMENT).await;
            while !deadline.has_passed() && interruption().is_none() {
                sleep(PAUSE).await;
            }
        };
        let thread = thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = accepting.join_all() => {}
                    () = out_of_time => {}
                }
            });
            // This drops every task, and does not wait for a name that is still being looked up.
            runtime.shutdown_background();
        })?;
        Ok(Self { suite_ended, thread: Some(thread) })
    }
}

impl Drop for RelayThread {
    fn drop(&mut self) {
        let _ = self.suite_ended.set(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// None once the suite has ended and the queue is empty.
async fn next_client(listener: &TcpListener, suite_ended: &SetOnce<()>) -> Option<Peer> {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted.map(|(client, _)| client),
            _ = suite_ended.wait() => {
                // The kernel is asked, because tokio may not have heard of the last clients yet.
                let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
                TcpStream::from_std(rustix::net::accept_with(listener, flags).ok()?.into())
            }
        };
        match accepted.and_then(Peer::new) {
            Ok(client) => return Some(client),
            // The usual cause is a lack of descriptors, and the client then stays in the queue.
            Err(_) => sleep(PAUSE).await,
        }
    }
}

/// Returns once the suite and all the connections to `listener` have ended.
async fn accept(
    listener: TcpListener,
    address: SocketAddr,
    suite_ended: Arc<SetOnce<()>>,
    carrier: Arc<impl Carrier>,
) {
    let mut connections = JoinSet::new();
    let mut full_since = None;
    while let Some(client) = next_client(&listener, &suite_ended).await {
        while connections.try_join_next().is_some() {}
        // A burst of short connections needs only a little patience.
        let patience = *full_since.get_or_insert_with(Instant::now) + LONGEST_STALL;
        let Ok(permit) = timeout_at(patience.into(), CAPACITY.acquire()).await else {
            tracing::debug!(%address, "`ulimit -Hn` allows no more connections, so one is reset");
            carrier.turned_away();
            continue;
        };
        full_since = None;
        let arrival = Arrival { client, address, suite_ended: Arc::clone(&suite_ended) };
        let carrier = Arc::clone(&carrier);
        connections.spawn(async move {
            carrier.carry(arrival).await;
            drop(permit);
        });
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}
