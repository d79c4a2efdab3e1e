//! Gets the supervisor sockets of the sandbox's network. Only a process inside can make those.

use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::Sandbox;
use super::channel::{Channel, ToSandbox};
use common::Result;

pub struct SocketSource(Channel);

impl Sandbox {
    /// It must not be used before the command has started.
    pub fn socket_source(&self) -> Result<SocketSource> {
        self.channel().duplicate().map(SocketSource)
    }
}

impl SocketSource {
    /// A TCP socket that is not connected yet. None if the sandbox has ended, or lacks that `family`.
    pub fn make(&self, family: AddressFamily) -> Option<OwnedFd> {
        let (answers, far_end) = Channel::pair().ok()?;
        self.0.send_with(&ToSandbox::MakeSocket(family.as_raw()), &[far_end.as_fd()]).ok()?;
        drop(far_end);
        answers.receive::<()>().ok()?.1.pop()
    }
}

/// Init's part. If it fails, the supervisor finds the channel for the answer closed.
pub fn answer(family: u16, mut channels: Vec<OwnedFd>) {
    let family = AddressFamily::from_raw(family);
    let made = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    if let (Some(channel), Ok(socket)) = (channels.pop(), made) {
        let _ = Channel::over(channel).send_with(&(), &[socket.as_fd()]);
    }
}
