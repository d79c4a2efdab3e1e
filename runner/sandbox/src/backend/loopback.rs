//! The only interface of the sandbox's network.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

/// The kernel gives `lo` this index in every network namespace.
const INDEX: i32 = 1;

type RequestValue = libc::__c_anonymous_ifr_ifru;

/// Makes a `request` about `lo`, and returns its value afterwards.
fn call(request: libc::Ioctl, value: RequestValue) -> io::Result<RequestValue> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut interface = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    for (slot, byte) in interface.ifr_name.iter_mut().zip(b"lo") {
        *slot = libc::c_char::from_ne_bytes([*byte]);
    }
    // SAFETY: every request in this file takes one `ifreq`, and keeps no pointer to it.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut interface) } {
        0 => Ok(interface.ifr_ifru),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Brings `lo` up, unless it is up already, as it always is on gVisor.
pub fn raise() -> io::Result<()> {
    // SAFETY: the flags are set before the call, so reading them back reads initialised memory.
    let is_up = |found: RequestValue| i32::from(unsafe { found.ifru_flags }) & libc::IFF_UP != 0;
    // With `AI_ADDRCONFIG`, `getaddrinfo` gives no address of a family in which the machine has only
    // 127.0.0.1 or ::1. A host that refuses these has such a network, and nothing is less protected.
    let (usual, other) = (Ipv4Addr::LOCALHOST.octets(), [127, 0, 0, 2]);
    if call(libc::SIOCGIFFLAGS, RequestValue { ifru_flags: 0 }).is_ok_and(is_up) {
        let _ = add_address(AddressFamily::INET, &other, &other, 8);
    } else {
        // glibc looks at an address's peer, and programs that list addresses still find only
        // 127.0.0.1. This must come first, or the kernel adds that address without a peer.
        let _ = add_address(AddressFamily::INET, &usual, &other, 8);
        let up = i16::try_from(libc::IFF_UP | libc::IFF_RUNNING).map_err(io::Error::other)?;
        call(libc::SIOCSIFFLAGS, RequestValue { ifru_flags: up })?;
    }
    let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets();
    let _ = add_address(AddressFamily::INET6, &link_local, &link_local, 128);
    Ok(())
}

/// Sends one `RTM_NEWADDR` request. An `ioctl` could add a second address only under a label such as
/// `lo:0`, which programs then list as an interface that has no statistics.
fn add_address(family: AddressFamily, address: &[u8], peer: &[u8], prefix: u8) -> io::Result<()> {
    let attribute_length = u16::try_from(4 + address.len()).map_err(io::Error::other)?;
    let flags =
        u16::try_from(libc::NLM_F_REQUEST | libc::NLM_F_CREATE).map_err(io::Error::other)?;
    let family = u8::try_from(family.as_raw()).map_err(io::Error::other)?;
    let request = [
        // The `nlmsghdr`, with no sequence number or port.
        &(24 + 2 * u32::from(attribute_length)).to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        // The `ifaddrmsg`.
        &[family, prefix, 0, libc::RT_SCOPE_HOST],
        &INDEX.to_ne_bytes(),
        // Two `rtattr`s. An address that is its own peer has none.
        &attribute_length.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        address,
        &attribute_length.to_ne_bytes(),
        &libc::IFA_ADDRESS.to_ne_bytes(),
        peer,
    ];
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    // The kernel has carried the request out when this returns.
    rustix::io::write(socket, &request.concat())?;
    Ok(())
}
