//! The youki engine: libcontainer makes the namespaces, mounts and cgroup of the OCI spec, and our
//! init runs as its first process.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libcontainer::container::builder::ContainerBuilder;
use libcontainer::syscall::syscall::SyscallType;
use libcontainer::workload::{
    Executor, ExecutorError, ExecutorSetEnvsError, ExecutorValidationError,
};
use oci_spec::runtime::Spec;
use rustix::process::{DumpableBehavior, Pid};

use super::channel::{Channel, Degraded, FromSandbox, Launch, Setup, Step};
use super::{SetupResult, cgroup, init, intermediate, oci, rootfs};
use common::{Error, status};
use files::{OrCannot, tree};

#[derive(Clone)]
struct Init {
    channel: Rc<Channel>,
    setup: Setup,
    degraded: Degraded,
}

impl Init {
    fn run(&self) -> common::Result<()> {
        let Self { channel, setup, degraded } = self;
        intermediate::die_with_parent()?;
        // libcontainer hides its processes, and sealrun must attach to this one.
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).cannot("reveal init")?;
        rootfs::complete(setup)?;
        init::wait_for_messages(channel, setup, degraded.clone())
    }
}

impl Executor for Init {
    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        if let Err(error) = self.run() {
            let _ = self.channel.send(&FromSandbox::from(error));
        }
        std::process::exit(status::HOST.into())
    }

    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        Ok(())
    }

    fn setup_envs(&self, _: HashMap<String, String>) -> Result<(), ExecutorSetEnvsError> {
        Ok(())
    }
}

/// Runs in the intermediate process, in a mount namespace of its own. Returns init.
pub fn start(channel: &Channel, setup: &Setup, group: &Path) -> SetupResult<Pid> {
    let mut degraded = Degraded::default();
    rootfs::stage(channel, setup, &mut degraded)?;
    cgroup::narrow_view(&setup.root_folder)?;
    let bundle = write_bundle(setup, group)?;
    let init = Init { channel: Rc::new(channel.duplicate()?), setup: setup.clone(), degraded };
    let start = || {
        let builder = ContainerBuilder::new("sandbox".into(), SyscallType::default());
        let builder = builder.with_root_path(&bundle)?.with_executor(init);
        let mut container = builder.as_init(&bundle).with_systemd(false).build()?;
        container.start().map(|()| container.pid())
    };
    let pid = start().map_err(|cause: libcontainer::error::LibcontainerError| {
        Error::host(format!("the youki engine cannot start: {cause}")).cure(cgroup::CURE)
    })?;
    let pid = pid.and_then(|pid| Pid::from_raw(pid.as_raw()));
    Ok(pid.ok_or_else(|| Error::host("the youki engine started nothing"))?)
}

fn write_bundle(setup: &Setup, group: &Path) -> common::Result<PathBuf> {
    let mut paths = setup.steps.iter().flat_map(|(target, step)| match step {
        Step::Bind { source, .. } => [target, source],
        _ => [target, target],
    });
    if let Some(path) = paths.find(|path| path.to_str().is_none()) {
        let message = format!("an OCI spec cannot hold {}, which is not UTF-8", path.display());
        return Err(Error::host(message).cure("rename it, or use the native engine"));
    }
    // The command and its variables come over the channel, so that no secret is written down.
    let launch = Launch { command: vec!["sealrun".into()], cwd: "/".into(), ..Launch::default() };
    let mut spec = oci::spec(setup, &launch);
    if let Some(linux) = spec.linux_mut() {
        linux.set_cgroups_path(Some(group.to_owned()));
    }
    // Init makes the root read-only and drops its capabilities itself, once it has made the links
    // and raised the loopback.
    let root = spec.root().clone().map(|mut root| root.set_readonly(Some(false)).clone());
    if let Some(process) = spec.set_root(root).process_mut() {
        process.set_capabilities(None);
    }
    let bundle = setup.root_folder.with_file_name("bundle");
    let write = || {
        for folder in [&bundle, &*setup.root_folder] {
            tree::remove(folder).and_then(|()| fs::create_dir(folder))?;
        }
        fs::write(bundle.join("config.json"), serde_json::to_vec(&spec)?)
    };
    write().cannot_at("write", &bundle)?;
    rootfs::mount_root(setup).cannot("mount the sandbox's root")?;
    Ok(bundle)
}
