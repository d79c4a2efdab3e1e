//! Getting the right to build a sandbox, and giving it up again.

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{fs, io};

use caps::{CapSet, Capability, CapsHashSet};
use rustix::process::{getegid, geteuid};

use super::refusals;
use common::{Error, Result};
use files::OrCannot;
use model::plan::Instruction;

/// What root needs to work in a checkout that another user owns. `CAP_DAC_READ_SEARCH` is not
/// among them: it opens any file of the host by handle.
pub const FILE_ACCESS: [Capability; 4] = [
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_FSETID,
];

/// Whether namespaces can be made without a user namespace, in which other users' files have no
/// owner.
pub fn can_mount() -> bool {
    caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_ADMIN).unwrap_or(false)
}

pub fn can_configure_network() -> bool {
    caps::has_cap(None, CapSet::Effective, Capability::CAP_NET_ADMIN).unwrap_or(false)
}

/// Whether this is the initial user namespace, the only one with `trusted.*` attributes.
pub fn in_initial_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Maps ids into the user namespace of `pid` as themselves: all for root, else the caller's own.
pub fn map_ids(pid: u32) -> Result<()> {
    let write = |file: &str, text: &str| {
        File::options().write(true).open(format!("/proc/{pid}/{file}"))?.write_all(text.as_bytes())
    };
    let map = |file: &str, own: u32| {
        let ranges = fs::read_to_string(format!("/proc/self/{file}"))?;
        let identity = ranges.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (first, count) = (fields.next()?, fields.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        });
        write(file, &identity.collect::<String>())
            .or_else(|_| write(file, &format!("{own} {own} 1\n")))
    };
    // Denying `setgroups` is the kernel's price for a gid map. Supplementary groups still count.
    // gVisor has no such file, and does not ask for it.
    write("setgroups", "deny")
        .or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        .and_then(|()| map("uid_map", geteuid().as_raw()))
        .and_then(|()| map("gid_map", getegid().as_raw()))
        .cannot("map the caller's ids into a user namespace")
        .map_err(|error| error.cure(refusals::of_namespaces()))
}

/// Leaves this process and all that it starts without privileges, but for root's access to files.
pub fn drop_all() -> Result<()> {
    let drop = || -> Result<(), caps::errors::CapsError> {
        let permitted = caps::read(None, CapSet::Permitted)?;
        let mut kept = CapsHashSet::new();
        if geteuid().is_root() {
            kept.extend(FILE_ACCESS.into_iter().filter(|cap| permitted.contains(cap)));
        }
        // Where the bounding set cannot be changed, `no_new_privs` keeps `execve` from using it.
        if permitted.contains(&Capability::CAP_SETPCAP) {
            for capability in caps::all().difference(&kept) {
                let _ = caps::drop(None, CapSet::Bounding, *capability);
            }
        }
        // This empties the ambient set too, which gVisor has no call for.
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Effective, &kept)?;
        caps::set(None, CapSet::Permitted, &kept)
    };
    drop().map_err(|cause| Error::host(format!("cannot drop capabilities: {cause}")))?;
    rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")
}

/// Installs a seccomp program on this process and its future children; returns its listener.
pub fn install_filter(program: &[Instruction]) -> Result<OwnedFd> {
    let mut filter: Vec<_> =
        program.iter().map(|&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k }).collect();
    let mut install = |flags: libc::c_ulong| {
        let len = filter.len().try_into().map_err(io::Error::other)?;
        let program = libc::sock_fprog { len, filter: filter.as_mut_ptr() };
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` points at `filter`, with its true length, and both outlive the call.
        let fd = unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) };
        match i32::try_from(fd) {
            // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
            Ok(fd) if fd >= 0 => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SPEC_ALLOW keeps older kernels from slowing the suite down with Spectre mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // From Linux 5.19, a call that the listener has received can be shielded from signals.
    install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| install(flags))
        .cannot("install a seccomp filter")
}
