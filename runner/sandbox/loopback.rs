//! The only interface of the sandbox's network.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

/// The kernel gives `lo` this index in every network namespace.
const INDEX: i32 = 1;

type Value = libc::__c_anonymous_ifr_ifru;

/// Makes a `request` about the interface `name`, and returns its value afterwards.
fn call(name: &[u8], request: libc::Ioctl, value: Value) -> io::Result<Value> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut interface = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    for (slot, byte) in interface.ifr_name.iter_mut().zip(name) {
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
    let is_up = |found: Value| i32::from(unsafe { found.ifru_flags }) & libc::IFF_UP != 0;
    if !call(b"lo", libc::SIOCGIFFLAGS, Value { ifru_flags: 0 }).is_ok_and(is_up) {
        let up = i16::try_from(libc::IFF_UP | libc::IFF_RUNNING).map_err(io::Error::other)?;
        call(b"lo", libc::SIOCSIFFLAGS, Value { ifru_flags: up })?;
    }
    // With `AI_ADDRCONFIG`, `getaddrinfo` gives no address of a family in which the machine has only
    // 127.0.0.1 or ::1. A host that refuses these has such a network, and nothing is less protected.
    let _ = (
        add_ipv4(Ipv4Addr::new(127, 0, 0, 2)),
        add_ipv6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1)),
    );
    Ok(())
}

fn add_ipv4(address: Ipv4Addr) -> io::Result<()> {
    // The bytes of a `sockaddr_in` after its family are the port, and then the address.
    let mut sa_data = [0; 14];
    sa_data[2..6]
        .copy_from_slice(&address.octets().map(|byte| libc::c_char::from_ne_bytes([byte])));
    let ifru_addr = libc::sockaddr { sa_family: AddressFamily::INET.as_raw(), sa_data };
    // The same name, with a label, adds an address and does not replace the first.
    call(b"lo:0", libc::SIOCSIFADDR, Value { ifru_addr }).map(drop)
}

fn add_ipv6(address: Ipv6Addr) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET6, SocketType::DGRAM, None)?;
    let request = libc::in6_ifreq {
        ifr6_addr: libc::in6_addr { s6_addr: address.octets() },
        ifr6_prefixlen: 128,
        ifr6_ifindex: INDEX,
    };
    // SAFETY: on an IPv6 socket this request reads one `in6_ifreq`, and writes nothing.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
