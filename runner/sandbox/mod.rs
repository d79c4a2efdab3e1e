//! Runs a plan in Linux namespaces.
//!
//! ```text
//! sealrun (supervisor)   outside; relays output, forwards signals, keeps the time
//!   keeper               sealrun again; makes the namespaces
//!     init               PID 1; builds the root, reaps, and takes every process with it
//!       bystander        idles, so that the process table is not a single chain
//!       leader           heads the suite's process group, as a shell would
//!         the command
//! ```

mod channel;
mod init;
mod keeper;
mod leader;
mod privileges;
mod rootfs;
mod steps;
mod streams;
mod supervise;
mod terminal;
mod workspace;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use self::channel::{Channel, Order, Report, Setup};
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::record::Workspace;

pub use keeper::{ARGUMENT, main as keeper_main};
pub use steps::Prepared;
pub use supervise::{Ending, expect_children};
pub use workspace::Touched;

/// A sandbox that is set up. Dropping it ends everything inside.
pub struct Sandbox {
    channel: Channel,
    root: OwnedFd,
    init: i32,
    _keeper: Keeper,
}

/// The keeper waits for init, which ends when its channel closes.
struct Keeper(Child, Channel);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.1.close();
        let _ = self.0.wait();
    }
}

enum Failure {
    /// The kernel would not mount the checkout's overlay; a copy may work.
    Overlay(String),
    Other(Error),
}

impl Failure {
    fn into_error(self) -> Error {
        match self {
            Self::Overlay(cause) => Error::host(cause).cure("use `--workspace copy`"),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Sandbox {
    /// Sets the sandbox up, keeping what it writes under `scratch`. With no `workspace` asked
    /// for, it uses an overlay where that works and otherwise a copy, with a notice.
    pub fn create(
        plan: &Plan,
        scratch: &Path,
        workspace: Option<Workspace>,
        notices: &mut Vec<String>,
    ) -> Result<(Self, Prepared)> {
        let mut attempt = |workspace, folder: &str| -> std::result::Result<_, Failure> {
            let prepared = steps::prepare(plan, &scratch.join(folder), workspace)?;
            let (sandbox, fallbacks) = Self::set_up(prepared.setup.clone())?;
            notices.extend(prepared.layers.notices().iter().cloned().chain(fallbacks));
            Ok((sandbox, prepared))
        };
        let mut result = attempt(workspace, "sandbox");
        if let (Err(Failure::Overlay(cause)), None) = (&result, workspace) {
            let notice = format!("the run used a copy of the checkout: {cause}");
            result = attempt(Some(Workspace::Copy), "sandbox-copy");
            notices.push(notice);
        }
        result.map_err(Failure::into_error)
    }

    /// A new sandbox on the checkout, home and `/tmp` that the last one left.
    pub fn resume(prepared: &Prepared) -> Result<Self> {
        Self::set_up(prepared.setup.clone())
            .map(|(sandbox, _)| sandbox)
            .map_err(Failure::into_error)
    }

    fn set_up(setup: Setup) -> std::result::Result<(Self, Vec<String>), Failure> {
        let (channel, far_end) = Channel::pair().cannot("make a socket pair")?;
        let for_keeper = channel.duplicate().cannot("copy a socket")?;
        let child = Command::new("/proc/self/exe")
            .arg0("sealrun")
            .arg(ARGUMENT)
            .env_clear()
            .stdin(far_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .cannot("start the sandbox's first process")?;
        let keeper = Keeper(child, for_keeper);
        let needs_mapping = !setup.privileged;
        channel.tell(&Order::Setup(setup))?;
        let (mut init, mut ready) = (None, None);
        loop {
            match channel.hear()? {
                (Report::Unshared, _) => {
                    if needs_mapping {
                        privileges::map_ids(keeper.0.id())?;
                    }
                    channel.tell(&Order::Proceed)?;
                }
                (Report::Forked(pid), _) => init = Some(pid),
                (Report::Ready { notices }, mut fds) => {
                    ready = fds.pop().map(|root| (root, notices))
                }
                (Report::OverlayRefused(cause), _) => return Err(Failure::Overlay(cause)),
                (other, _) => return Err(other.into_error().into()),
            }
            // The keeper and init report independently, in either order.
            if let Some(init) = init
                && let Some((root, notices)) = ready.take()
            {
                return Ok((Self { channel, root, init, _keeper: keeper }, notices));
            }
        }
    }

    /// The sandbox's root folder. It stays whole after the suite has ended.
    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// The host's id of the process that every process of the suite descends from.
    pub fn init_pid(&self) -> i32 {
        self.init
    }

    /// Puts the suite under a seccomp program that notifies, and returns the listener.
    pub fn install_filter(&self, program: Vec<crate::plan::Instruction>) -> Result<OwnedFd> {
        self.channel.tell(&Order::Filter(program))?;
        let (report, mut fds) = self.channel.hear::<Report>()?;
        fds.pop().ok_or_else(|| report.into_error())
    }

    /// Runs the command until it and every other process are gone, copying its output to `log`.
    /// `started` is called once the command has been executed.
    pub fn run(&self, plan: &Plan, log: File, started: impl FnOnce()) -> Result<Ending> {
        supervise::run(self, plan, log, started)
    }

    /// Whether the suite tried to reach an address that it had no route to.
    pub fn missed_the_network(&self) -> bool {
        let count = || {
            let snmp =
                crate::files::open_in_root(self.root(), Path::new("/proc/1/net/snmp")).ok()?;
            let snmp = std::io::read_to_string(snmp).ok()?;
            let mut rows =
                snmp.lines().filter(|line| line.starts_with("Ip:")).map(str::split_whitespace);
            let (_, value) =
                rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "OutNoRoutes")?;
            value.parse::<u64>().ok()
        };
        count().is_some_and(|count| count > 0)
    }
}
