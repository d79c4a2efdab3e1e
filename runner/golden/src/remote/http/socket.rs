//! TCP connections that time out only when nothing moves on them.
//!
//! ureq's own connections cannot say that they are waiting, and they let the kernel buffer
//! megabytes. On a slow link, the time in which that buffer drains would look like a stall.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Error, Timeout};

use crate::remote::progress::TransferProgress;

/// How often a connection that waits looks at the clock.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct WatchedConnector(pub Arc<TransferProgress>);

#[derive(Debug)]
pub struct WatchedSocket {
    stream: TcpStream,
    buffers: LazyBuffers,
    progress: Arc<TransferProgress>,
}

impl WatchedConnector {
    /// The addresses share the timeout, so that one that hangs leaves time for the others.
    fn first_that_answers(&self, details: &ConnectionDetails) -> Result<TcpStream, Error> {
        let share = self.0.stall_timeout / u32::try_from(details.addrs.len()).unwrap_or(1).max(1);
        let mut last = Error::HostNotFound;
        for address in &details.addrs {
            last = match TcpStream::connect_timeout(address, share) {
                Ok(stream) => return Ok(stream),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    self.0.note_waiting(share);
                    Error::Timeout(Timeout::Connect)
                }
                Err(error) => error.into(),
            };
        }
        Err(last)
    }
}

impl<ToProxy: Transport> Connector<ToProxy> for WatchedConnector {
    type Out = Either<ToProxy, WatchedSocket>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        to_proxy: Option<ToProxy>,
    ) -> Result<Option<Self::Out>, Error> {
        if let Some(to_proxy) = to_proxy {
            return Ok(Some(Either::A(to_proxy)));
        }
        let stream = self.first_that_answers(details)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TICK))?;
        stream.set_write_timeout(Some(TICK))?;
        // Where the kernel lacks this, as gVisor does, a very slow link may need a longer timeout.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Either::B(WatchedSocket { stream, buffers, progress: self.0.clone() })))
    }
}

/// Repeats one read or write until it moves something, or the connection has stalled.
fn until_it_moves(
    progress: &TransferProgress,
    timeout: NextTimeout,
    mut call: impl FnMut() -> io::Result<usize>,
) -> Result<usize, Error> {
    let (begun, limit) = (Instant::now(), progress.stall_timeout.min(*timeout.after));
    loop {
        match call() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                progress.note_waiting(begun.elapsed());
                if begun.elapsed() >= limit {
                    return Err(Error::Timeout(timeout.reason));
                }
            }
            moved => return Ok(moved.inspect(|_| progress.note_traffic())?),
        }
    }
}

impl Transport for WatchedSocket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let mut rest = &self.buffers.output()[..amount];
        while !rest.is_empty() {
            rest = &rest[until_it_moves(&self.progress, timeout, || self.stream.write(rest))?..];
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let space = self.buffers.input_append_buf();
        let amount = until_it_moves(&self.progress, timeout, || self.stream.read(space))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// An idle connection can be used again if the server has neither closed it nor written to it.
    fn is_open(&mut self) -> bool {
        self.stream.set_nonblocking(true).is_ok()
            && self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            && self.stream.set_nonblocking(false).is_ok()
    }
}
