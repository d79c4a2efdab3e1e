//! Mounts the sandbox's `/proc`, and makes the kernel's controls in it read-only.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::mount::MountFlags;

use super::channel::Degraded;
use super::mounts::{HOST, PLAIN};
use super::{mounts, refusals};
use common::Result;
use files::path;
use model::Level;

/// Root can change the host's kernel through these without any capability. The rest of `/proc`
/// stays writable, because `cuInit` names its threads there.
const KERNEL_CONTROLS: [&str; 7] = [
    "/proc/sys",
    "/proc/sysrq-trigger",
    "/proc/irq",
    "/proc/bus",
    "/proc/fs",
    "/proc/acpi",
    "/proc/scsi",
];

/// None in the own `/proc` of an ordinary user, who cannot write to them. With anything mounted in
/// there, the kernel would refuse a new `/proc` to a sandbox that the suite starts.
pub fn controls_to_protect(level: Level) -> &'static [&'static str] {
    let user = rustix::process::geteuid();
    // A user namespace may give the host's root another id. An owner with no id there appears as
    // `nobody`, so that user cannot be told from root, and keeps the protection.
    let is_foreign = Path::new("/proc/sys").metadata().is_ok_and(|it| it.uid() != user.as_raw());
    if level == Level::Full && is_foreign && !user.is_root() { &[] } else { &KERNEL_CONTROLS }
}

pub fn mount(target: &Path, level: Level, degraded: &mut Degraded) -> Result<()> {
    let host = Path::new(HOST);
    if level == Level::Full {
        mounts::fresh("proc", target, PLAIN | MountFlags::NOEXEC, c"")
            .map_err(|error| refusals::of_new_proc(error, host))?;
    } else {
        // Containers cover files there with /dev/null, which must stay readable.
        mounts::bind(&path::under(host, target), target, true, true)?;
    }

    let protect = |control: &Path| {
        // Colab's AppArmor profile is reported to deny a bind whose source lies under /proc. The
        // same files can be bound from the host's root.
        mounts::bind(control, control, false, false)
            .or_else(|_| mounts::bind(&path::under(host, control), control, false, false))
    };
    let is_writable = |control: &Path| files::present(control) && !mounts::is_read_only(control);
    let mut unprotected = Vec::new();
    let mut outcome = Ok(());
    for control in
        controls_to_protect(level).iter().copied().filter(|control| is_writable(Path::new(control)))
    {
        if let Err(error) = protect(Path::new(control)) {
            unprotected.push(control);
            outcome = outcome.and(Err(error));
        }
    }
    let gap = format!("root can change the kernel's settings in {}", unprotected.join(", "));
    degraded.optional(outcome, &gap);
    Ok(())
}
