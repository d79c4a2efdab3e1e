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
use super::{Failure, oci, privileges, workspace};
use crate::error::{Context, Result};
use crate::files::{self, path};
use crate::plan::Layer;
use crate::record::Level;

const HOST: &str = "/.host";
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Root can change the host's kernel through these without any capability. The rest of `/proc`
/// stays writable: `cuInit` names its threads there.
pub const KERNEL_CONTROLS: [&str; 7] = [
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
    for (target, step) in &setup.steps {
        match step {
            Step::Bind { source, writable, devices } => {
                bind(&on_host(source), target, *writable, *devices)?
            }
            Step::Overlay(layers) => {
                notices.extend(overlay(layers, Path::new(HOST), target, setup.privileged)?)
            }
            Step::File(content) => fs::create_dir_all(path::parent(target))
                .and_then(|()| fs::write(&**target, content))
                .cannot_at("write", target)?,
            Step::Memory => fresh("tmpfs", target, PLAIN, c"mode=1777")?,
            Step::Mask => mask(target, Path::new(HOST))?,
            Step::Symlink(text) => link(target, text)?,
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
    seal(setup)?;
    Ok(notices)
}

/// Mounts the overlays where the OCI spec takes them from. Returns what `build` does.
pub fn stage(setup: &Setup) -> std::result::Result<Vec<String>, Failure> {
    keep_private().cannot("mount in the new namespace")?;
    let mut notices = Vec::new();
    for (_, step) in &setup.steps {
        if let Step::Overlay(layers) = step {
            notices.extend(overlay(
                layers,
                Path::new("/"),
                &oci::staged(layers),
                setup.privileged,
            )?);
        }
    }
    Ok(notices)
}

/// Does what an OCI spec cannot say, in the root that a runtime built from it.
pub fn complete(setup: &Setup) -> Result<()> {
    for (target, step) in &setup.steps {
        match step {
            Step::Symlink(text) if !files::present(target) => link(target, text)?,
            // In a user namespace the runtime binds the host's own nodes, writable.
            Step::Bind { writable: false, devices: true, .. } => bind(target, target, false, true)?,
            _ => {}
        }
    }
    // libcontainer links it where the kernel has one. The native root has no such thing.
    let _ = fs::remove_file("/dev/kcore");
    seal(setup)?;
    restrict(Path::new("/dev"), libc::MOUNT_ATTR_RDONLY, 0)
}

fn link(target: &Path, text: &Path) -> Result<()> {
    fs::create_dir_all(path::parent(target))
        .and_then(|()| std::os::unix::fs::symlink(text, target))
        .cannot_at("link", target)
}

/// Writes the seeds, and makes the folders read-only that only had to hold mount points.
fn seal(setup: &Setup) -> Result<()> {
    for (file, content) in &setup.seeds {
        // A seed is a second way in for something that has a first; one that cannot be written is
        // left out.
        let _ = fs::create_dir_all(path::parent(file)).and_then(|()| fs::write(&**file, content));
    }
    let masks =
        setup.steps.iter().filter(|(target, step)| matches!(step, Step::Mask) && target.is_dir());
    let mut folders = masks.map(|(target, _)| &**target).chain([Path::new("/")]);
    folders.try_for_each(|folder| restrict(folder, libc::MOUNT_ATTR_RDONLY, 0))
}

fn keep_private() -> io::Result<()> {
    Ok(rustix::mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?)
}

pub fn empty_root(anchor: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", anchor, "tmpfs", PLAIN, c"mode=755")?)
}

fn enter_empty_root(anchor: &Path) -> io::Result<()> {
    keep_private()?;
    empty_root(anchor)?;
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

/// Covers `target`. A folder stays writable until it has its mount points.
fn mask(target: &Path, host: &Path) -> Result<()> {
    if target.is_dir() {
        fresh("tmpfs", target, PLAIN, c"mode=755")?;
    } else if target.exists() {
        bind(&host.join("dev/null"), target, false, true)?;
    }
    Ok(())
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

/// Shows a folder of the host, whose root is at `host`, on `target`. Returns a notice if
/// it had to be read-only.
fn overlay(
    overlay: &Overlay,
    host: &Path,
    target: &Path,
    privileged: bool,
) -> std::result::Result<Option<String>, Failure> {
    make_mount_point(target, true)?;
    let shown = &*overlay.source;
    let on_host = |path: &Path| path::under(host, path);
    let (source, folder) = (on_host(shown), on_host(&overlay.folder));
    let layer = Layer {
        hidden: overlay.hidden.iter().map(|path| on_host(path)).collect(),
        ..Layer::default()
    };
    let supplied = overlay.supplied.as_ref().map(|mirror| path::under(&on_host(mirror), shown));
    let attempt = || {
        workspace::overlay::mount(&source, &layer, supplied.clone(), &folder, target, privileged)
    };
    let Err(cause) = attempt() else {
        return Ok(None);
    };
    let cause = format!("the kernel refuses an overlay of {} ({cause})", shown.display());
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
        mask(&path::join(target, secret.strip_prefix(shown).unwrap_or(secret)), host)?;
    }
    Ok(Some(format!("{cause}, so it was read-only")))
}
