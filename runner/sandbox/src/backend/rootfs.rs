//! Carries out the mount steps, inside the new namespaces.
//!
//! The root is switched first, with the host parked under `/.host`. An absolute link in a target
//! then resolves within the sandbox, so no step can create anything on the host.

use std::os::fd::AsFd;
use std::path::Path;
use std::{fs, io};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount};

use super::channel::{Channel, Degraded, FromSandbox, Overlay, Setup, Step};
use super::mounts::{HOST, PLAIN, bind, fresh, make_mount_point, make_read_only, mask};
use super::workspace::overlay::{self, Features};
use super::{SetupError, SetupResult, oci, procfs, refusals};
use common::{Error, Result};
use files::{OrCannot, path};
use model::plan::Layer;

pub fn build(channel: &Channel, setup: &Setup, degraded: &mut Degraded) -> SetupResult<()> {
    enter_new_root(setup)
        .cannot("mount in the new namespace")
        .map_err(|error| error.cure(refusals::of_namespaces()))?;
    let host = Path::new(HOST);
    for (target, step) in &setup.steps {
        match step {
            Step::Bind { source, writable: false, devices: true } => {
                device(&path::under(host, source), target, degraded)?
            }
            Step::Bind { source, writable, devices } => {
                bind(&path::under(host, source), target, *writable, *devices)?
            }
            Step::Overlay(layers) => overlay(channel, layers, host, target, degraded)?,
            Step::File(content) => write(target, content)?,
            Step::Memory => fresh("tmpfs", target, PLAIN, c"mode=1777")?,
            Step::Folder => fresh("tmpfs", target, PLAIN, c"mode=755")?,
            // A mask in /proc hides only a description of the host, and none of the user's files.
            Step::Mask if target.starts_with("/proc") => {
                let gap = format!("{} can be read", target.display());
                degraded.optional(mask(target, host), &gap);
            }
            Step::Mask => mask(target, host)?,
            Step::Symlink(text) => link(target, text)?,
            Step::Proc => procfs::mount(target, setup.level, degraded)?,
            Step::Terminals => terminals(target, degraded)?,
        }
    }
    if degraded.keeps_hostname && !setup.network {
        resolve_hostname_to_loopback()?;
    }
    rustix::mount::unmount(HOST, UnmountFlags::DETACH).cannot("detach the host")?;
    fs::remove_dir(HOST).cannot("detach the host")?;
    Ok(seal(setup)?)
}

/// Mounts the overlays where the OCI spec takes them from.
pub fn stage(channel: &Channel, setup: &Setup, degraded: &mut Degraded) -> SetupResult<()> {
    keep_private().cannot("mount in the new namespace")?;
    for (_, step) in &setup.steps {
        if let Step::Overlay(layers) = step {
            overlay(channel, layers, Path::new("/"), &oci::staged(layers), degraded)?;
        }
    }
    Ok(())
}

/// Does what an OCI spec cannot say, in the root that a runtime built from it.
pub fn complete(setup: &Setup) -> Result<()> {
    for (target, step) in &setup.steps {
        match step {
            Step::Symlink(text) => link(target, text)?,
            // In a user namespace the runtime binds the host's own nodes, writable.
            Step::Bind { writable: false, devices: true, .. } => bind(target, target, false, true)?,
            _ => {}
        }
    }
    // libcontainer links it where the kernel has one. The native root has no such thing.
    let _ = fs::remove_file("/dev/kcore");
    seal(setup)?;
    make_read_only(Path::new("/dev"))
}

fn write(target: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(path::parent(target))
        .and_then(|()| fs::write(target, content))
        .cannot_at("write", target)
}

/// What is at `target` already stays, as when an earlier run has left the link in the private home.
fn link(target: &Path, text: &Path) -> Result<()> {
    if files::present(target) {
        return Ok(());
    }
    fs::create_dir_all(path::parent(target))
        .and_then(|()| std::os::unix::fs::symlink(text, target))
        .cannot_at("link", target)
}

/// Writes the injected files, and makes the folders read-only that only had to hold mount points.
fn seal(setup: &Setup) -> Result<()> {
    for (file, content) in &setup.injected_files {
        // An injected file is only a backup for something that a mount provides too, so one that
        // cannot be written is left out.
        let _ = write(file, content);
    }
    // A folder that is still a part of procfs is one that could not be masked.
    let is_procfs = |folder: &Path| {
        rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == rustix::fs::PROC_SUPER_MAGIC)
    };
    for (target, step) in &setup.steps {
        if matches!(step, Step::Mask | Step::Folder) && target.is_dir() && !is_procfs(target) {
            make_read_only(target)?;
        }
    }
    let Some(root) = &setup.root_on_disk else { return make_read_only(Path::new("/")) };
    // As on the host, only root can write in these.
    let mode = if rustix::process::geteuid().is_root() { 0o755 } else { 0o555 };
    root.above.iter().try_for_each(|it| files::set_mode(it, mode).cannot_at("protect", it))
}

fn keep_private() -> io::Result<()> {
    let flags = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    Ok(rustix::mount::mount_change("/", flags)?)
}

/// Mounts the root on which the steps are carried out.
pub fn mount_root(Setup { root_folder, root_on_disk, .. }: &Setup) -> io::Result<()> {
    let Some(root) = root_on_disk else {
        return Ok(mount("tmpfs", &**root_folder, "tmpfs", PLAIN, c"mode=755")?);
    };
    // An earlier run on the same folders has left it locked.
    files::set_mode(&root.folder, 0o755)?;
    bind(&root.folder, root_folder, true, false).map_err(|error| io::Error::other(error.message))
}

fn enter_new_root(setup: &Setup) -> io::Result<()> {
    let root_folder = &*setup.root_folder;
    keep_private()?;
    mount_root(setup)?;
    let parked = path::under(root_folder, Path::new(HOST));
    fs::create_dir(&parked)?;
    if rustix::process::pivot_root(root_folder, &parked).is_err() {
        // Docker's seccomp filter denies `pivot_root`, and it never works on a ramfs root. Moving
        // the new root over the old one comes to the same, as with runc's `--no-pivot`.
        rustix::mount::mount_bind_recursive("/", &parked)?;
        std::env::set_current_dir(root_folder)?;
        rustix::mount::mount_move(".", "/")?;
        rustix::process::chroot(".")?;
    }
    std::env::set_current_dir("/")
}

/// On Linux, a device on a read-only mount can be written to, but not chmodded. gVisor refuses the
/// write too, so there the mount must be writable.
fn device(source: &Path, target: &Path, degraded: &mut Degraded) -> Result<()> {
    bind(source, target, false, true)?;
    if rustix::fs::access(target, Access::WRITE_OK) != Err(Errno::ROFS) {
        return Ok(());
    }
    let cause = Error::host("this host cannot write to a device on a read-only mount");
    degraded.optional(Err(cause), "the owner of a device node can change its mode");
    bind(source, target, true, true)
}

fn terminals(target: &Path, degraded: &mut Degraded) -> Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    let own = fresh("devpts", target, flags, c"newinstance,ptmxmode=0666,mode=0620");
    if !degraded.optional(own, "the host's terminals can be opened") {
        bind(&path::under(Path::new(HOST), target), target, true, true)?;
    }
    Ok(())
}

/// Suites bind to the address of their own hostname. The host's is out of reach with the network
/// off, so a first line in `/etc/hosts` leads that name to the loopback interface.
fn resolve_hostname_to_loopback() -> Result<()> {
    let (hosts, staged) = (Path::new("/etc/hosts"), Path::new("/.hosts"));
    let system = rustix::system::uname();
    let name = system.nodename().to_bytes();
    if !hosts.is_file() || name == b"localhost" {
        return Ok(());
    }
    let others = fs::read(hosts).cannot_at("read", hosts)?;
    fs::write(staged, [b"127.0.1.1 ", name, b"\n", &others].concat()).cannot_at("write", hosts)?;
    bind(staged, hosts, false, false)?;
    fs::remove_file(staged).cannot_at("remove", staged)
}

/// Shows a folder of the host, whose root is at `host`, on `target`. It adds a notice if the
/// folder had to be read-only.
fn overlay(
    channel: &Channel,
    overlay: &Overlay,
    host: &Path,
    target: &Path,
    degraded: &mut Degraded,
) -> SetupResult<()> {
    make_mount_point(target, true)?;
    let shown = &*overlay.source;
    let on_host = |path: &Path| path::under(host, path);
    let (source, folder) = (on_host(shown), on_host(&overlay.folder));
    let hidden = overlay.hidden.iter().map(|path| on_host(path)).collect();
    let layer = Layer { hidden, ..Layer::default() };
    let supplied = overlay.supplied.iter().map(|tree| path::under(&on_host(tree), shown));
    let supplied = Vec::from_iter(supplied);
    let attempt = |layer: &Layer, features| {
        overlay::mount(&source, layer, &supplied, &folder, target, features)
    };
    let features = overlay.features;
    if overlay.is_watched && features.lacks_attributes(&folder) {
        return Err(SetupError::Overlay(format!(
            "an overlay of {} needs extended attributes, which the file system of sealrun's state \
             folder lacks",
            shown.display()
        )));
    }
    let Err(cause) = attempt(&layer, features) else { return Ok(()) };
    let cause = format!("the kernel refuses an overlay of {} ({cause})", shown.display());
    if overlay.is_watched {
        return Err(SetupError::Overlay(cause));
    }
    // Overlayfs (as in Docker) and NFS cannot hold an upper layer. Memory can, and the supervisor
    // copies from there what must be kept.
    let hand_over = || {
        if !overlay.keeps_writes {
            return Ok(());
        }
        let memory = fs::File::open(&folder).cannot_at("open", &folder)?;
        channel.send_with(&FromSandbox::InMemory(overlay.clone()), &[memory.as_fd()])
    };
    let in_memory = |layer: &Layer, features| {
        fresh("tmpfs", &folder, PLAIN, c"mode=700").is_ok() && attempt(layer, features).is_ok()
    };
    if in_memory(&layer, features) {
        return Ok(hand_over()?);
    }
    // gVisor knows none of the options and makes no whiteouts, so masks cover what is hidden.
    if in_memory(&Layer::default(), Features::None) {
        hand_over()?;
    } else {
        bind(&source, target, false, false)?;
        degraded.notices.push(format!("{cause}, so it was read-only"));
    }
    for secret in &overlay.hidden {
        mask(&path::join(target, secret.strip_prefix(shown).unwrap_or(secret)), host)?;
    }
    Ok(())
}
