//! Carries out the mount steps, inside the new namespaces.
//!
//! The root is switched first, with the host parked under `/.host`. An absolute link in a target
//! then resolves within the sandbox, so no step can create anything on the host.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive};

use super::channel::{Overlay, Setup, Step};
use super::{Failure, privileges, workspace};
use crate::error::{Context, Result};
use crate::files::{self, path};
use crate::plan::Layer;
use crate::record::Level;

const HOST: &str = "/.host";
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Root can change the host's kernel through these without any capability. The rest of `/proc`
/// stays writable: `cuInit` names its threads there.
const KERNEL_CONTROLS: [&str; 7] = [
    "/proc/sys",
    "/proc/sysrq-trigger",
    "/proc/irq",
    "/proc/bus",
    "/proc/fs",
    "/proc/acpi",
    "/proc/scsi",
];

/// Returns a notice for each folder that had to be read-only instead of copy-on-write.
pub fn build(setup: &Setup) -> std::result::Result<Vec<String>, Failure> {
    enter_empty_root(&setup.anchor)
        .cannot("mount in the new namespace")
        .map_err(|error| error.cure(privileges::cure()))?;
    let mut notices = Vec::new();
    let mut masks = Vec::new();
    for (target, step) in &setup.steps {
        match step {
            Step::Bind { source, writable, devices } => {
                bind(&on_host(source), target, *writable, *devices)?
            }
            Step::Overlay(layers) => notices.extend(overlay(layers, target, setup.privileged)?),
            Step::Memory => fresh("tmpfs", target, PLAIN, c"mode=1777")?,
            Step::Mask => masks.extend(mask(target)?.then_some(target)),
            Step::Symlink(text) => fs::create_dir_all(path::parent(target))
                .and_then(|()| std::os::unix::fs::symlink(&**text, &**target))
                .cannot_at("link", target)?,
            Step::Proc => proc(target, setup.level)?,
            Step::Terminals => {
                fresh(
                    "devpts",
                    target,
                    MountFlags::NOSUID | MountFlags::NOEXEC,
                    c"newinstance,ptmxmode=0666,mode=0620",
                )?;
            }
        }
    }
    rustix::mount::unmount(HOST, UnmountFlags::DETACH).cannot("detach the host")?;
    fs::remove_dir(HOST).cannot("detach the host")?;
    for (file, content) in &setup.seeds {
        // A seed is a second way in for something that has a first; one that cannot be written is
        // left out.
        let _ = fs::create_dir_all(path::parent(file)).and_then(|()| fs::write(&**file, content));
    }
    for folder in masks.into_iter().map(|target| &**target).chain([Path::new("/")]) {
        restrict(folder, libc::MOUNT_ATTR_RDONLY, 0)?;
    }
    Ok(notices)
}

fn enter_empty_root(anchor: &Path) -> io::Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("tmpfs", anchor, "tmpfs", PLAIN, c"mode=755")?;
    let parked = anchor.join(&HOST[1..]);
    fs::create_dir(&parked)?;
    rustix::process::pivot_root(anchor, &parked)?;
    std::env::set_current_dir("/")
}

fn on_host(path: &Path) -> PathBuf {
    path::under(Path::new(HOST), path)
}

fn make_mount_point(target: &Path, is_folder: bool) -> Result<()> {
    let made = if target.exists() {
        Ok(())
    } else if is_folder {
        fs::create_dir_all(target)
    } else {
        fs::create_dir_all(path::parent(target)).and_then(|()| File::create_new(target).map(drop))
    };
    made.cannot_at("make a place in the sandbox for", target)
}

fn fresh(kind: &str, target: &Path, flags: MountFlags, options: &CStr) -> Result<()> {
    make_mount_point(target, true)?;
    mount(kind, target, kind, flags, options).cannot_at(&format!("mount a {kind} on"), target)
}

fn bind(source: &Path, target: &Path, writable: bool, devices: bool) -> Result<()> {
    make_mount_point(target, source.is_dir())?;
    mount_bind_recursive(source, target).cannot_at("show", target)?;
    let read_only = if writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
    let no_devices = if devices { 0 } else { libc::MOUNT_ATTR_NODEV };
    restrict(target, libc::MOUNT_ATTR_NOSUID | read_only | no_devices, libc::AT_RECURSIVE)
}

/// Adds attributes to a mount. Unlike a remount, this reaches the mounts below it and keeps the
/// flags that a user namespace may not clear.
fn restrict(target: &Path, attributes: u64, flags: i32) -> Result<()> {
    let name = CString::new(target.as_os_str().as_bytes()).cannot_at("name", target)?;
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the kernel only reads `name`, which ends in NUL, and `change`, whose size is passed.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            name.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    if result == 0 {
        return Ok(());
    }
    Err(io::Error::last_os_error())
        .cannot_at("restrict the mount on", target)
        .map_err(|error| error.cure("sealrun needs Linux 5.14 or later"))
}

/// Covers `target`. Returns true for a folder, which stays writable until it has its mount points.
fn mask(target: &Path) -> Result<bool> {
    if target.is_dir() {
        fresh("tmpfs", target, PLAIN, c"mode=755")?;
    } else if target.exists() {
        bind(&on_host(Path::new("/dev/null")), target, false, true)?;
    }
    Ok(target.is_dir())
}

fn proc(target: &Path, level: Level) -> Result<()> {
    if level == Level::Full {
        fresh("proc", target, PLAIN | MountFlags::NOEXEC, c"").map_err(|error| {
            error.cure(
                "the kernel refuses a new /proc where parts of the old one are covered, as in \
                 most containers; start a Docker container with `--security-opt \
                 systempaths=unconfined`",
            )
        })?;
    } else {
        // Containers cover files there with /dev/null, which must stay readable.
        bind(&on_host(target), target, true, true)?;
    }
    let controls = KERNEL_CONTROLS.iter().map(Path::new).filter(|control| files::present(control));
    controls.into_iter().try_for_each(|control| bind(control, control, false, false))
}

/// Returns a notice if the folder had to be read-only.
fn overlay(
    overlay: &Overlay,
    target: &Path,
    privileged: bool,
) -> std::result::Result<Option<String>, Failure> {
    make_mount_point(target, true)?;
    let (source, folder) = (on_host(target), on_host(&overlay.folder));
    let layer = Layer {
        hidden: overlay.hidden.iter().map(|path| on_host(path)).collect(),
        ..Layer::default()
    };
    let supplied = overlay.supplied.as_ref().map(|mirror| path::under(&on_host(mirror), target));
    let attempt = || {
        workspace::overlay::mount(&source, &layer, supplied.clone(), &folder, target, privileged)
    };
    let Err(cause) = attempt() else {
        return Ok(None);
    };
    let cause = format!("the kernel refuses an overlay of {} ({cause})", target.display());
    if overlay.is_watched {
        return Err(Failure::Overlay(cause));
    }
    // Overlayfs (as in Docker) and NFS cannot hold an upper layer. Memory can, for writes that
    // nobody keeps.
    if fresh("tmpfs", &folder, PLAIN, c"mode=700").is_ok() && attempt().is_ok() {
        return Ok(None);
    }
    bind(&source, target, false, false)?;
    for secret in &overlay.hidden {
        mask(secret)?;
    }
    Ok(Some(format!("{cause}, so it was read-only")))
}
