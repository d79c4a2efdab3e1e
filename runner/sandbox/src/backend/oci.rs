//! A sandbox's steps as an OCI runtime spec, mount for mount.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{
    Capability, Linux, LinuxCapabilities, LinuxCpu, LinuxMemoryBuilder, LinuxNamespace,
    LinuxNamespaceType, LinuxPids, LinuxResources, Mount, Process, Root, Spec, User,
};

use super::channel::{Launch, Overlay, Setup, Step};
use super::privileges::FILE_ACCESS;
use super::procfs;
use files::path::{self, text};
use model::plan::HOSTNAME;
use model::{Level, Limits};

/// Every runtime makes these itself.
const USUAL_DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The period of the CPU quota, in microseconds.
const PERIOD: u32 = 100_000;
/// The tasks that are sealrun's: init with its second thread, the idle process, and the launcher.
pub const OWN_TASKS: u64 = 4;

/// Where an overlay is mounted before the runtime starts. A spec cannot describe its whiteouts.
pub fn staged(overlay: &Overlay) -> PathBuf {
    overlay.folder.with_extension("merged")
}

fn new_mount(target: &Path, kind: &str, source: &Path, options: &[&str]) -> Mount {
    let mut mount = Mount::default();
    mount
        .set_destination(text(target).into())
        .set_typ(Some(kind.into()))
        .set_source(Some(text(source).into()))
        .set_options(Some(options.iter().map(|option| (*option).to_owned()).collect()));
    mount
}

fn mount(target: &Path, step: &Step, level: Level) -> Option<Mount> {
    let fresh = |kind: &str, options: &[&str]| new_mount(target, kind, Path::new(kind), options);
    let bind = |source: &Path, writable: bool, devices: bool| {
        // The recursive forms reach the mounts inside, and keep the flags that a namespace locks.
        let mut options = vec!["rbind", "rnosuid"];
        if !devices {
            options.push("rnodev");
        }
        if !writable {
            options.push("rro");
        }
        new_mount(target, "bind", source, &options)
    };
    if path::parent(target) == Path::new("/dev") && USUAL_DEVICES.contains(&path::name(target)) {
        return None;
    }
    Some(match step {
        Step::Bind { source, writable, devices } => bind(source, *writable, *devices),
        Step::Overlay(overlay) => bind(&staged(overlay), true, false),
        Step::Memory => fresh("tmpfs", &["nosuid", "nodev", "mode=1777"]),
        Step::Folder if target == Path::new("/dev") => return None,
        Step::Folder => fresh("tmpfs", &["nosuid", "nodev", "mode=755"]),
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

fn resources(Limits { memory, processes, cpus }: Limits) -> LinuxResources {
    let memory = memory.map(|bytes| {
        let limit = LinuxMemoryBuilder::default().limit(i64::try_from(bytes).unwrap_or(i64::MAX));
        limit.build().expect("no other field is required")
    });
    let pids = processes
        .map(|most| *LinuxPids::default().set_limit(i64::from(most) + OWN_TASKS.cast_signed()));
    let cpu = cpus.map(|cpus| {
        LinuxCpu::default().set_quota(Some(quota(cpus))).set_period(Some(PERIOD.into())).clone()
    });
    LinuxResources::default().set_memory(memory).set_pids(pids).set_cpu(cpu).clone()
}

// The crate's defaults are those of a typical container, so each one that we do not want is unset.
fn process(launch: &Launch) -> Process {
    let (uid, gid) = (uzers::get_effective_uid(), uzers::get_effective_gid());
    let names: &[_] = if uid == 0 { &FILE_ACCESS } else { &[] };
    let parse = |name: &caps::Capability| serde_json::from_value(name.to_string().into()).ok();
    let kept: HashSet<Capability> = names.iter().filter_map(parse).collect();
    let mut capabilities = LinuxCapabilities::default();
    capabilities.set_bounding(Some(kept.clone())).set_effective(Some(kept.clone()));
    capabilities.set_permitted(Some(kept)).set_inheritable(None).set_ambient(None);
    let env = launch.env.iter().map(|(name, value)| format!("{}={}", text(name), text(value)));
    let mut process = Process::default();
    process
        .set_user(User::default().set_uid(uid).set_gid(gid).clone())
        .set_args(Some(launch.command.iter().map(text).collect()))
        .set_env(Some(env.collect()))
        .set_cwd(text(&*launch.cwd).into())
        .set_no_new_privileges(Some(true))
        .set_capabilities(Some(capabilities))
        .set_terminal(None)
        .set_rlimits(None);
    process
}

fn linux(setup: &Setup) -> Linux {
    use LinuxNamespaceType::{Ipc, Mount, Network, Pid, Uts};
    let mut kinds = vec![Mount, Uts, Ipc];
    if setup.level == Level::Full {
        kinds.push(Pid);
    }
    if !setup.network {
        kinds.push(Network);
    }
    let namespaces = kinds.into_iter().map(|kind| LinuxNamespace::default().set_typ(kind).clone());
    let mut linux = Linux::default();
    linux
        .set_namespaces(Some(namespaces.collect()))
        .set_readonly_paths(Some(
            procfs::controls_to_protect(setup.level).iter().map(text).collect(),
        ))
        .set_masked_paths(None)
        .set_resources(Some(resources(setup.limits)));
    linux
}

/// The intermediate process has made the user namespace by then, if one is needed.
pub fn spec(setup: &Setup, launch: &Launch) -> Spec {
    let devices = new_mount("/dev".as_ref(), "tmpfs", "tmpfs".as_ref(), &["nosuid", "mode=755"]);
    let mounts = setup.steps.iter().filter_map(|(target, step)| mount(target, step, setup.level));
    let links = setup.steps.iter().filter_map(|(link, step)| match step {
        Step::Symlink(to) => Some((text(&**link), text(&**to))),
        _ => None,
    });
    let links = serde_json::Value::from_iter(links).to_string();
    let mut root = Root::default();
    root.set_path(text(&*setup.root_folder).into());
    root.set_readonly(Some(setup.root_on_disk.is_none()));
    let mut spec = Spec::default();
    spec.set_version("1.1.0".into())
        .set_hostname(Some(HOSTNAME.into()))
        .set_root(Some(root))
        .set_process(Some(process(launch)))
        .set_mounts(Some(std::iter::once(devices).chain(mounts).collect()))
        .set_linux(Some(linux(setup)))
        .set_annotations(Some([("sealrun.links".into(), links)].into()));
    spec
}
