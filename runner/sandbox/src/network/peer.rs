//! One of the relay's sockets, and what it has learnt of the program at the other end.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::SetOnce;

/// Dropping a peer resets its connection, and so does the death of sealrun. A clean end says that
/// nothing is missing, so only [`Peer::half_close`] and [`Peer::close`] give one.
pub struct Peer {
    pub socket: TcpStream,
    /// The kernel reports a reset to one call only. If that was a write, a later read finds what
    /// looks like a clean end.
    first_error: SetOnce<Errno>,
}

impl Peer {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_zero_linger()?;
        // Each side has chosen already when to send.
        let _ = socket.set_nodelay(true);
        Ok(Self { socket, first_error: SetOnce::new() })
    }

    /// Connects in the host's network.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket =
            net::socket_with(family(address), SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        Self::connect_with(socket, address).await
    }

    /// Unlike tokio's `connect`, this succeeds if the server has accepted and reset the connection
    /// already. What it sent before that can still be read.
    pub async fn connect_with(socket: OwnedFd, address: SocketAddr) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(cause) => return Err(cause.into()),
        }
        let peer = Self::new(TcpStream::from_std(socket.into())?)?;
        peer.socket.writable().await?;
        match sockopt::socket_error(&peer.socket)? {
            Ok(()) => {}
            Err(cause @ (Errno::CONNRESET | Errno::PIPE)) => peer.note_error(cause),
            Err(cause) => return Err(cause.into()),
        }
        Ok(peer)
    }

    fn note_error(&self, cause: Errno) {
        if cause != Errno::AGAIN {
            let _ = self.first_error.set(cause);
        }
    }

    /// Returns once the connection has been reset or has failed, even if there is more to read.
    pub async fn broken(&self) {
        tokio::select! {
            _ = self.first_error.wait() => {}
            _ = self.socket.ready(Interest::ERROR) => {}
        }
    }

    /// Copies what has arrived, and leaves it in the socket. Only a clean end gives 0.
    pub fn try_peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.try_io(Interest::READABLE, || self.peek_now(buffer))
    }

    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.async_io(Interest::READABLE, || self.peek_now(buffer)).await
    }

    fn peek_now(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let peeked = net::recv(&self.socket, buffer, RecvFlags::PEEK);
        let (count, _) = peeked.inspect_err(|&cause| self.note_error(cause))?;
        match self.first_error.get() {
            // Linux gives `EPIPE` for a reset that came after a clean end.
            Some(&cause) if count == 0 && cause != Errno::PIPE => Err(cause.into()),
            _ => Ok(count),
        }
    }

    /// Takes `peeked` out of the socket. Its content is undefined afterwards.
    pub fn consume(&self, peeked: &mut [u8]) -> io::Result<()> {
        let wanted = peeked.len();
        // With this flag, TCP does not copy the bytes again.
        let cause = match net::recv(&self.socket, peeked, RecvFlags::TRUNC) {
            Ok((count, _)) if count == wanted => return Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Errno::IO,
            Err(cause) => cause,
        };
        self.note_error(cause);
        Err(cause.into())
    }

    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.try_io(Interest::WRITABLE, || self.send_now(bytes))
    }

    fn send_now(&self, bytes: &[u8]) -> io::Result<usize> {
        let sent = net::send(&self.socket, bytes, SendFlags::NOSIGNAL);
        Ok(sent.inspect_err(|&cause| self.note_error(cause))?)
    }

    /// If this fails, the peer is [`Peer::broken`].
    pub async fn send_all(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.socket.async_io(Interest::WRITABLE, || self.send_now(bytes)).await {
                Ok(count) => bytes = &bytes[count..],
                Err(_) => return,
            }
        }
    }

    /// How many bytes the kernel has taken and not yet sent. A reset would discard them.
    #[allow(unsafe_code)]
    pub fn unsent(&self) -> libc::c_int {
        let mut count: libc::c_int = 0;
        // SAFETY: this request writes one `int`, and keeps no pointer to it. A kernel that lacks the
        // request leaves the 0.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut count) };
        count
    }

    pub fn half_close(&self) {
        // This fails only for a connection that is broken.
        let _ = net::shutdown(&self.socket, Shutdown::Write);
    }

    /// The kernel goes on sending what it has taken, even after sealrun has exited.
    pub fn close(self) {
        let _ = sockopt::set_socket_linger(&self.socket, None);
    }
}

pub fn family(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Write};
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    /// An early server has answered and reset before the client has seen that it is connected.
    async fn answered_and_reset(half_closes: bool, is_early: bool) -> io::Result<Peer> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let serve = || {
            let (mut server, _) = listener.accept()?;
            server.write_all(b"half")?;
            if half_closes {
                server.shutdown(std::net::Shutdown::Write)?;
            }
            io::Result::Ok(sockopt::set_socket_linger(&server, Some(Duration::ZERO))?)
        };
        let connecting = Peer::connect(address);
        let peer = if is_early {
            let (peer, served) = tokio::join!(biased; connecting, async { serve() });
            served.and(peer)?
        } else {
            let peer = connecting.await?;
            serve()?;
            peer
        };
        tokio::time::timeout(Duration::from_secs(60), peer.broken()).await?;
        Ok(peer)
    }

    #[tokio::test]
    async fn a_reset_is_read_after_the_data_whichever_call_heard_of_it() -> io::Result<()> {
        for (half_closes, is_early) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let peer = answered_and_reset(half_closes, is_early).await?;
            peer.send_all(b"more").await;
            let mut buffer = [0; 10];
            let count = peer.peek(&mut buffer).await?;
            assert_eq!(&buffer[..count], b"half");
            peer.consume(&mut buffer[..count])?;
            let ending = peer.peek(&mut buffer).await.map_err(|cause| cause.kind());
            assert_eq!(ending, if half_closes { Ok(0) } else { Err(ErrorKind::ConnectionReset) });
        }
        Ok(())
    }
}
