//! The single mount operations from which the sandbox's root is built.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::StatVfsMountFlags;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use common::Result;
use files::{OrCannot, path};

/// Where the host's root is mounted while the sandbox's root is being built.
pub const HOST: &str = "/.host";
pub const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub fn make_mount_point(target: &Path, is_folder: bool) -> Result<()> {
    let created = if target.exists() {
        Ok(())
    } else if is_folder {
        fs::create_dir_all(target)
    } else {
        fs::create_dir_all(path::parent(target)).and_then(|()| File::create_new(target).map(drop))
    };
    created.cannot_at("make a place in the sandbox for", target)
}

/// Mounts a new file system of this `kind`.
pub fn fresh(kind: &str, target: &Path, flags: MountFlags, options: &CStr) -> Result<()> {
    make_mount_point(target, true)?;
    mount(kind, target, kind, flags, options).cannot_at(&format!("mount a {kind} on"), target)
}

/// Shows `source` at `target`, with all that is mounted inside it.
pub fn bind(source: &Path, target: &Path, writable: bool, devices: bool) -> Result<()> {
    make_mount_point(target, source.is_dir())?;
    mount_bind_recursive(source, target).cannot_at("show", target)?;
    let mut flags = MountFlags::NOSUID;
    flags.set(MountFlags::RDONLY, !writable);
    flags.set(MountFlags::NODEV, !devices);
    set_attributes(target, flags, libc::AT_RECURSIVE)
        .or_else(|_| remount_tree(target, flags))
        .cannot_at("restrict the mount on", target)
}

/// Covers `target`. A folder stays writable until it has its mount points.
pub fn mask(target: &Path, host: &Path) -> Result<()> {
    if target.is_dir() {
        fresh("tmpfs", target, PLAIN, c"mode=755")?;
    } else if target.exists() {
        bind(&host.join("dev/null"), target, false, true)?;
    }
    Ok(())
}

/// Makes the mount on `target` read-only, and leaves the mounts inside it as they are.
pub fn make_read_only(target: &Path) -> Result<()> {
    set_attributes(target, MountFlags::RDONLY, 0)
        .or_else(|_| remount(target, MountFlags::RDONLY))
        .cannot_at("restrict the mount on", target)
}

pub fn is_read_only(path: &Path) -> bool {
    flags_of(path).is_ok_and(|flags| flags.contains(MountFlags::RDONLY))
}

/// Adds `flags` with `mount_setattr`, which can reach the mounts below `target` in one call.
fn set_attributes(target: &Path, flags: MountFlags, how: i32) -> io::Result<()> {
    let attributes = [
        (MountFlags::RDONLY, libc::MOUNT_ATTR_RDONLY),
        (MountFlags::NOSUID, libc::MOUNT_ATTR_NOSUID),
        (MountFlags::NODEV, libc::MOUNT_ATTR_NODEV),
    ];
    let attr_set =
        attributes.iter().filter(|(flag, _)| flags.contains(*flag)).map(|pair| pair.1).sum();
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let name = CString::new(target.as_os_str().as_bytes())?;
    let (path, size) = (name.as_ptr(), size_of_val(&change));
    // SAFETY: the kernel only reads `name`, which ends in NUL, and `change`, whose size is passed.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, how, &raw const change, size)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The fallback for hosts without `mount_setattr`, such as gVisor: one remount for each mount.
fn remount_tree(target: &Path, flags: MountFlags) -> io::Result<()> {
    remount(target, flags)?;
    if !target.is_dir() {
        return Ok(());
    }
    let (real, old_proc) = (fs::canonicalize(target)?, Path::new(HOST).join("proc"));
    let points = files::mounts::points_in(&old_proc).or_else(|_| files::mounts::points())?;
    // Outer mounts come first, so a mount that another one covers is found restricted already.
    for point in points.iter().filter(|point| point.starts_with(&real) && **point != real) {
        match flags_of(point) {
            // The suite has fewer rights than this process, so it cannot reach that mount either.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            _ => remount(point, flags)?,
        }
    }
    Ok(())
}

/// A remount replaces every flag, and a user namespace may not clear one, so those that the mount
/// has are named again. The kernel keeps the access-time flags by itself.
fn remount(target: &Path, flags: MountFlags) -> io::Result<()> {
    let present = flags_of(target)?;
    if !present.contains(flags) {
        mount_remount(target, MountFlags::BIND | present | flags, c"")?;
    }
    Ok(())
}

fn flags_of(path: &Path) -> rustix::io::Result<MountFlags> {
    let found = rustix::fs::statvfs(path)?.f_flag;
    let pairs = [
        (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    Ok(pairs.into_iter().filter(|(bit, _)| found.contains(*bit)).map(|(_, flag)| flag).collect())
}
