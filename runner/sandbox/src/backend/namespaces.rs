//! Creates the sandbox's namespaces, and sets the hostname in them.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::WaitOptions;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::channel::{Channel, Degraded, Setup};
use super::{intermediate, privileges, refusals};
use common::{Error, Result};
use files::OrCannot;
use model::Level;
use model::plan::HOSTNAME;

struct Namespace {
    flag: UnshareFlags,
    name: &'static str,
    /// Its name in the kernel setting `user.max_*_namespaces`.
    key: &'static str,
}

const USER: Namespace = Namespace { flag: UnshareFlags::NEWUSER, name: "a user", key: "user" };
const MOUNT: Namespace = Namespace { flag: UnshareFlags::NEWNS, name: "a mount", key: "mnt" };
const PID: Namespace = Namespace { flag: UnshareFlags::NEWPID, name: "a PID", key: "pid" };
const NETWORK: Namespace = Namespace { flag: UnshareFlags::NEWNET, name: "a network", key: "net" };
const UTS: Namespace = Namespace { flag: UnshareFlags::NEWUTS, name: "a UTS", key: "uts" };
const IPC: Namespace = Namespace { flag: UnshareFlags::NEWIPC, name: "an IPC", key: "ipc" };

impl Namespace {
    fn create(&self) -> Result<()> {
        let Self { flag, name, key } = self;
        // SAFETY: only unsharing the descriptor table can invalidate what other threads own. None
        // of these flags asks for that, and there is no other thread.
        match unsafe { rustix::thread::unshare_unsafe(*flag) } {
            Ok(()) => Ok(()),
            // The kernel reports a limit that has been reached as "no space left on device".
            Err(Errno::NOSPC) => Err(Error::host(format!(
                "cannot create {name} namespace: `user.max_{key}_namespaces` allows no more"
            ))
            .cure(refusals::of_limit(key))),
            Err(cause) => Err(Error::host(format!("cannot create {name} namespace: {cause}"))
                .cure(refusals::of_namespaces())),
        }
    }
}

/// Moves this process, which must have only one thread, into new namespaces. They are created one
/// at a time, so that a refusal names the namespace, and an optional one can be left out.
pub fn create(setup: &Setup, degraded: &mut Degraded) -> Result<()> {
    if !setup.privileged {
        USER.create()?;
    }
    MOUNT.create()?;
    if setup.youki.is_some() {
        // libcontainer creates the other namespaces, and sets the hostname.
        return Ok(());
    }
    if !setup.network {
        create_network().map_err(|error| {
            let first = error.cure.clone().unwrap_or_default();
            error.cure(format!(
                "{first}; or set `network = true` in sealrun.toml, which needs no such namespace"
            ))
        })?;
    }
    // A PID namespace over the host's /proc breaks libcuda, so it is both or neither. It comes
    // after the network, because the next child of this process will be its PID 1.
    if setup.level == Level::Full {
        PID.create()?;
    }
    degraded.optional(IPC.create(), "the host's System V IPC and message queues can be reached");
    // Without a UTS namespace, `sethostname` would rename the host itself.
    let name = || rustix::system::sethostname(HOSTNAME.as_bytes()).cannot("set the hostname");
    let named = UTS.create().and_then(|()| name());
    degraded.keeps_hostname = !degraded.optional(named, "the suite sees the host's own hostname");
    Ok(())
}

/// Root without `CAP_NET_ADMIN`, as under Docker's `--cap-add SYS_ADMIN`, could not bring up the
/// loopback interface of a namespace that it created itself.
fn create_network() -> Result<()> {
    if !privileges::can_configure_network() && join_network_of_child().is_ok() {
        return Ok(());
    }
    NETWORK.create()
}

/// Has a child create the network namespace inside a user namespace, and joins only the former.
/// The owner of a user namespace has every capability over what belongs to it.
fn join_network_of_child() -> Result<()> {
    let (channel, far_end) = Channel::pair()?;
    let Some(child) = intermediate::fork()? else {
        let hand_over = || {
            USER.create().and_then(|()| NETWORK.create())?;
            let network = File::open("/proc/self/ns/net").cannot("open the network namespace")?;
            Channel::over(far_end).send_with(&(), &[network.as_fd()])
        };
        std::process::exit(hand_over().is_err().into());
    };
    drop(far_end);
    let received = channel.receive::<()>();
    rustix::process::waitpid(Some(child), WaitOptions::empty()).cannot("wait for a child")?;
    let network = received?.1.pop().ok_or_else(|| Error::host("no namespace arrived"))?;
    rustix::thread::move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
        .cannot("join the network namespace")
}
