//! The cgroup of a sandbox under the youki engine.
//!
//! libcontainer applies the limits. This chooses a place for them that lifts none of the caller's
//! own, checks that they apply, and reads what they stopped.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use rustix::mount::{MountFlags, UnmountFlags};

use super::oci;
use crate::data::Hits;
use common::{Error, Result};
use files::{OrCannot, path, tree};
use model::Limits;

const ROOT: &str = "/sys/fs/cgroup";
/// libcontainer insists on `devices` on cgroup v1, where it denies no device.
const CONTROLLERS: [&str; 4] = ["memory", "pids", "cpu", "devices"];
pub const CURE: &str = "it needs cgroups that you may write to: start sealrun as root, or on \
                        cgroup v2 under `systemd-run --user --scope`; without `[limits]` the \
                        native engine needs none";

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The folder of this process's cgroup for `controller`, which is "" on cgroup v2.
fn own(controller: &str) -> io::Result<PathBuf> {
    let list = fs::read_to_string("/proc/self/cgroup")?;
    let mut rows = list.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, inner) = rows
        .find(|(names, _)| names.split(',').any(|name| name == controller))
        .ok_or_else(|| io::Error::other(format!("there is no {controller} cgroup")))?;
    Ok(path::under(&path::join(Path::new(ROOT), Path::new(controller)), Path::new(inner)))
}

/// On cgroup v1 libcontainer joins one path in every hierarchy, which would take the suite out of a
/// scheduler's cgroups. So it is shown just those that it needs, each from the caller's own
/// down. `aside` is an empty folder.
pub fn narrow_view(aside: &Path) -> Result<()> {
    if is_v2() {
        return Ok(());
    }
    let narrow = || -> io::Result<()> {
        // A mount that is detached cannot be bound, so they are bound aside first.
        rustix::mount::mount("tmpfs", aside, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
        for controller in CONTROLLERS {
            fs::create_dir(aside.join(controller))?;
            rustix::mount::mount_bind(own(controller)?, aside.join(controller))?;
        }
        rustix::mount::unmount(ROOT, UnmountFlags::DETACH)?;
        Ok(rustix::mount::mount_move(aside, ROOT)?)
    };
    narrow().cannot("use this host's cgroups").map_err(|error| error.cure(CURE))
}

/// Removed when it is dropped.
pub struct Cgroup {
    /// Its path within the hierarchy, which is what libcontainer is given.
    pub path: PathBuf,
    /// One for each of `CONTROLLERS`.
    folders: [PathBuf; 4],
    limits: Limits,
}

impl Cgroup {
    pub fn make(limits: Limits) -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("sealrun-{}-{number}", std::process::id());
        let unable = |cause: io::Error| {
            let what = if limits.are_set() { "enforce `[limits]`" } else { "run the youki engine" };
            Error::host(format!("this host cannot {what}: {cause}")).cure(CURE)
        };
        let group = Self::choose(&name, limits).map_err(unable)?;
        for folder in &group.folders {
            remove_abandoned(path::parent(folder));
            match fs::create_dir_all(folder) {
                // Without limits, libcontainer gets by on v2 where it is.
                Err(_) if is_v2() && !limits.are_set() && uzers::get_effective_uid() != 0 => {}
                created => created.map_err(|cause| {
                    unable(io::Error::other(format!("{}: {cause}", folder.display())))
                })?,
            }
        }
        Ok(group)
    }

    fn choose(name: &str, limits: Limits) -> io::Result<Self> {
        if !is_v2() {
            let [a, b, c, d] =
                CONTROLLERS.map(|controller| own(controller).map(|own| own.join(name)));
            return Ok(Self { path: Path::new("/").join(name), folders: [a?, b?, c?, d?], limits });
        }
        // A cgroup with processes cannot hand controllers down, so ours lies beside the caller's.
        let own = own("")?;
        let is_beside = limits.are_set() && own != Path::new(ROOT);
        let parent = if is_beside { path::parent(&own) } else { &own };
        for file in ["memory.max", "memory.high", "cpu.max"] {
            let is_limit = |text: String| !text.starts_with("max");
            if is_beside && fs::read_to_string(own.join(file)).is_ok_and(is_limit) {
                let message = format!("they would lift the {file} of {}", own.display());
                return Err(io::Error::other(message));
            }
        }
        let needed = [limits.memory.is_some(), limits.processes.is_some(), limits.cpus.is_some()];
        let control = parent.join("cgroup.subtree_control");
        let enabled = fs::read_to_string(&control)?;
        for (controller, is_needed) in CONTROLLERS.into_iter().zip(needed) {
            if is_needed && !enabled.split_whitespace().any(|name| name == controller) {
                let lack = format!("{} has no {controller} controller", parent.display());
                fs::write(&control, format!("+{controller}"))
                    .map_err(|cause| io::Error::other(format!("{lack}: {cause}")))?;
            }
        }
        let folder = parent.join(name);
        let path = Path::new("/").join(folder.strip_prefix(ROOT).unwrap_or(&folder));
        Ok(Self { path, folders: CONTROLLERS.map(|_| folder.clone()), limits })
    }

    /// Fails unless each limit holds for `init`: libcontainer passes over some that it cannot
    /// apply.
    pub fn confirm(&self, init: i32) -> Result<()> {
        let Limits { memory, processes, cpus } = self.limits;
        let wanted = [
            (memory, ["memory.max", "memory.limit_in_bytes"]),
            (processes.map(|most| u64::from(most) + oci::OWN_TASKS), ["pids.max"; 2]),
            (cpus.map(|cpus| oci::quota(cpus).unsigned_abs()), ["cpu.max", "cpu.cfs_quota_us"]),
        ];
        for (folder, (most, files)) in self.folders.iter().zip(wanted) {
            let Some(most) = most else { continue };
            let read = |file: &str| fs::read_to_string(folder.join(file)).unwrap_or_default();
            let is_member = read("cgroup.procs").lines().any(|pid| pid.parse() == Ok(init));
            let limit_in = |file| read(file).split_whitespace().next()?.parse::<u64>().ok();
            let found = files.into_iter().find_map(limit_in);
            if !is_member || found.is_none_or(|found| found > most) {
                let message = format!("this host did not apply `[limits]` in {}", folder.display());
                return Err(Error::host(message).cure(CURE));
            }
        }
        let Some(bytes) = memory else { return Ok(()) };
        // With swap, a runaway test would go on past its limit and grind the machine down.
        let no_swap = [("swap.max", 0), ("memsw.limit_in_bytes", bytes), ("swappiness", 0)];
        for (name, value) in no_swap {
            let file = self.folders[0].join(format!("memory.{name}"));
            if file.exists() {
                fs::write(&file, value.to_string()).cannot_at("write", &file)?;
            }
        }
        Ok(())
    }

    pub fn hits(&self) -> Result<Hits> {
        let count = |folder: &Path, file: &str, key: &str| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        let [memory, pids, ..] = &self.folders;
        let killed = count(memory, "memory.events", "oom_kill ")
            .or_else(|| count(memory, "memory.oom_control", "oom_kill "));
        // A limit that was reached, and could not be counted, must not read as one that was not.
        let known = |count: Option<u64>, is_limited: bool, what: &str| match count {
            None if is_limited => {
                Err(Error::host(format!("cannot tell whether the suite reached its {what} limit")))
            }
            _ => Ok(count.unwrap_or(0)),
        };
        let denied = count(pids, "pids.events", "max ");
        Ok(Hits {
            memory: known(killed, self.limits.memory.is_some(), "memory")?,
            processes: known(denied, self.limits.processes.is_some(), "process")?,
        })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A sealrun that was killed leaves an empty cgroup. The kernel refuses to remove one in use.
fn remove_abandoned(parent: &Path) {
    for folder in tree::children_if_any(parent) {
        if let Some(rest) = path::name(&folder).strip_prefix("sealrun-")
            && let Some((pid, _)) = rest.split_once('-')
            && pid.parse::<u32>().is_ok_and(|pid| !Path::new(&format!("/proc/{pid}")).exists())
        {
            let _ = fs::remove_dir(folder);
        }
    }
}
