//! A sandbox's steps as an OCI runtime spec, mount for mount.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::channel::{Launch, Overlay, Setup, Step};
use super::privileges::FILE_ACCESS;
use super::procfs::KERNEL_CONTROLS;
use crate::model::plan::HOSTNAME;
use crate::model::{Level, Limits};
use crate::util::files::path::{self, text};

/// Every runtime makes these itself.
const USUAL_DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// In microseconds.
pub const PERIOD: u32 = 100_000;
/// Init with its second thread, the idle process, and the launcher.
pub const OWN_TASKS: u64 = 4;

/// Where an overlay is mounted before the runtime starts. A spec cannot describe its whiteouts.
pub fn staged(overlay: &Overlay) -> PathBuf {
    overlay.folder.with_extension("merged")
}

fn mount(target: &Path, step: &Step, level: Level) -> Option<Value> {
    let fresh = |kind: &str, options: &[&str]| json!({ "destination": text(target), "type": kind, "source": kind, "options": options });
    let bind = |source: &Path, writable: bool, devices: bool| {
        // The recursive forms reach the mounts inside, and keep the flags that a namespace locks.
        let options = [
            Some("rbind"),
            Some("rnosuid"),
            (!devices).then_some("rnodev"),
            (!writable).then_some("rro"),
        ];
        let options: Vec<_> = options.into_iter().flatten().collect();
        json!({ "destination": text(target), "type": "bind", "source": text(source), "options": options })
    };
    Some(match step {
        _ if path::parent(target) == Path::new("/dev")
            && USUAL_DEVICES.contains(&path::name(target)) =>
        {
            return None;
        }
        Step::Bind { source, writable, devices } => bind(source, *writable, *devices),
        Step::Overlay(overlay) => bind(&staged(overlay), true, false),
        Step::Memory => fresh("tmpfs", &["nosuid", "nodev", "mode=1777"]),
        Step::Mask if target.is_dir() => fresh("tmpfs", &["nosuid", "nodev", "mode=755"]),
        Step::Mask if target.exists() => bind(Path::new("/dev/null"), false, true),
        Step::Mask | Step::Symlink(_) | Step::File(_) => return None,
        Step::Proc if level == Level::Full => fresh("proc", &["nosuid", "nodev", "noexec"]),
        Step::Proc => bind(target, true, true),
        Step::Terminals => {
            fresh("devpts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"])
        }
    })
}

#[expect(clippy::cast_possible_truncation, reason = "`cpus` is at most 10,000")]
pub fn quota(cpus: f64) -> i64 {
    (cpus * f64::from(PERIOD)).round() as i64
}

fn resources(Limits { memory, processes, cpus }: Limits) -> Value {
    let parts = [
        memory.map(|bytes| ("memory", json!({ "limit": bytes }))),
        processes.map(|most| ("pids", json!({ "limit": u64::from(most) + OWN_TASKS }))),
        cpus.map(|cpus| ("cpu", json!({ "quota": quota(cpus), "period": PERIOD }))),
    ];
    Value::from_iter(parts.into_iter().flatten())
}

/// The intermediate process has made the user namespace by then, if one is needed.
pub fn spec(setup: &Setup, launch: &Launch) -> Value {
    let devices = json!({ "destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"] });
    let mounts = setup.steps.iter().filter_map(|(target, step)| mount(target, step, setup.level));
    let namespaces = [
        ("mount", true),
        ("uts", true),
        ("ipc", true),
        ("pid", setup.level == Level::Full),
        ("network", !setup.network),
    ];
    let namespaces =
        namespaces.iter().filter(|(_, is_new)| *is_new).map(|(kind, _)| json!({ "type": kind }));
    let links = setup.steps.iter().filter_map(|(link, step)| match step {
        Step::Symlink(to) => Some((text(&**link), text(&**to))),
        _ => None,
    });
    let (uid, gid) = (uzers::get_effective_uid(), uzers::get_effective_gid());
    let kept: Vec<_> = FILE_ACCESS.iter().filter(|_| uid == 0).map(ToString::to_string).collect();
    json!({
        "ociVersion": "1.1.0",
        "hostname": HOSTNAME,
        "root": { "path": text(&*setup.root_folder), "readonly": true },
        "process": {
            "user": { "uid": uid, "gid": gid },
            "args": launch.command.iter().map(text).collect::<Vec<_>>(),
            "env": launch.env.iter().map(|(name, value)| format!("{}={}", text(name), text(value))).collect::<Vec<_>>(),
            "cwd": text(&*launch.cwd),
            "noNewPrivileges": true,
            "capabilities": { "bounding": kept, "effective": kept, "permitted": kept },
        },
        "mounts": std::iter::once(devices).chain(mounts).collect::<Vec<_>>(),
        "linux": {
            "namespaces": namespaces.collect::<Vec<_>>(),
            "readonlyPaths": KERNEL_CONTROLS,
            "resources": resources(setup.limits),
        },
        "annotations": { "sealrun.links": Value::from_iter(links).to_string() },
    })
}
