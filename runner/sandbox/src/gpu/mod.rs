//! NVML discovery: from a profile's need to devices, driver files and variables.

mod driver;
mod mig;
mod mps;
mod nodes;
mod nvml;
pub mod probe;
mod probe_process;
mod select;
mod stub;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use self::nodes::Nodes;
use self::nvml::{Card, Driver};
use self::stub::Stub;
use common::{Error, Result};
use files::{OrCannot, hashes, path};
use model::config::{GpuRequirement, Settings};
use model::plan::{Mount, MountKind, Variables};
use model::{GpuDevice, GpuMode, plan};

pub use stub::{has_drivers_name, is_stub, is_stub_digest};

/// Where the suite finds the driver, whatever the host's layout.
const LIBRARIES: &str = "/run/sealrun/gpu/lib";
const PROGRAMS: &str = "/run/sealrun/gpu/bin";
const DRIVER_STATE: &str = "/proc/driver/nvidia";
const WSL: &str = "/usr/lib/wsl";
/// JetPack puts this file on every Jetson.
const JETSON: &str = "/etc/nv_tegra_release";
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const ORDER: &str = "CUDA_DEVICE_ORDER";

/// Where a driver may be that the loader does not know: Colab, Kubernetes, WSL2 and NixOS.
const UNLISTED: [&str; 4] =
    ["/usr/lib64-nvidia", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"];
const UNLISTED_PROGRAMS: [&str; 4] =
    ["/usr/bin", "/opt/bin/.nvidia", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib"];
const DISTRIBUTIONS: [&str; 3] =
    ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"];

/// How a message about a missing GPU starts.
pub(crate) const NEEDED: &str = "this profile needs a real NVIDIA GPU: ";
const GRANT_ACCESS: &str = "join the group that owns /dev/nvidia*, often `video`; under a \
                            scheduler or in a container, ask for a GPU";
const MATCH_VERSIONS: &str = "reboot, so that the kernel module matches the libraries";

/// Where to look for a driver. This is all that tells the stub from a real one.
struct Site {
    is_real: bool,
    /// The NVML libraries to try; none stands for the loader's choice.
    nvml: Vec<Option<PathBuf>>,
    /// Where libcuda may be, if not beside NVML.
    libraries: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    nodes: PathBuf,
    mig_table: PathBuf,
}

impl Site {
    fn of_host(caller: &Variables) -> Self {
        let listed = |name: &str| {
            let folders = caller.get(OsStr::new(name)).into_iter().flat_map(std::env::split_paths);
            folders.filter(|folder| folder.is_absolute())
        };
        let unlisted = || listed("LD_LIBRARY_PATH").chain(UNLISTED.map(PathBuf::from));
        let others =
            unlisted().map(|folder| folder.join("libnvidia-ml.so.1")).filter(|file| file.exists());
        Self {
            is_real: true,
            nvml: std::iter::once(None).chain(others.map(Some)).collect(),
            libraries: unlisted().chain(DISTRIBUTIONS.map(PathBuf::from)).collect(),
            programs: listed("PATH").chain(UNLISTED_PROGRAMS.map(PathBuf::from)).collect(),
            nodes: "/dev".into(),
            mig_table: "/proc/driver/nvidia-caps/mig-minors".into(),
        }
    }

    fn is_wsl(&self) -> bool {
        self.nodes.join("dxg").exists() && !self.nodes.join("nvidiactl").exists()
    }
}

pub struct GpuRequest<'a> {
    pub need: &'a GpuRequirement,
    pub settings: &'a Settings,
    pub caller: &'a Variables,
    /// The suite's variables so far.
    pub env: &'a Variables,
    /// The stub is unpacked in here.
    pub scratch: &'a Path,
    /// False where the suite sees the host's own `/dev`.
    pub can_hide_nodes: bool,
}

#[derive(Default)]
pub struct Passthrough {
    pub facts: model::Gpu,
    pub mounts: Vec<Mount>,
    pub notices: Vec<String>,
    /// What the sandbox cannot protect, for the GPU's sake.
    pub unprotected: Vec<String>,
    /// Whether the host has working GPUs whose nodes the suite does not get.
    pub hides_some: bool,
    /// The nodes without which CUDA fails, by their paths in the sandbox.
    pub needed_nodes: Vec<PathBuf>,
    /// The real path on the host of each node of a real GPU, by the node's usual path.
    pub(crate) real_nodes: BTreeMap<PathBuf, PathBuf>,
    /// The variables that select the GPUs, and that lead to MPS.
    variables: Variables,
}

/// Finds what the profile asks for.
pub fn discover(request: &GpuRequest) -> Result<Passthrough> {
    let mut passthrough = match request.need.mode {
        GpuMode::None => Passthrough::default(),
        GpuMode::Stub => of_stub(request)?,
        GpuMode::Real => return of_host(request).map_err(unless_on_a_jetson),
    };
    let has_gpu = || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    if request.need.mode == GpuMode::None && !request.can_hide_nodes && has_gpu() {
        passthrough.variables.insert(VISIBLE.into(), "".into());
    }
    if Path::new(DRIVER_STATE).exists() {
        passthrough.mounts.push(Mount::new(DRIVER_STATE, MountKind::Mask));
    }
    Ok(passthrough)
}

fn of_stub(request: &GpuRequest) -> Result<Passthrough> {
    let folder = request.scratch.join("stub-gpu");
    let stub = Stub::unpack(&folder, &request.settings.stub_devices)?;
    let found = nvml::query(&stub.site).map_err(|cause| {
        Error::host(format!("cannot load the stub GPU driver: {cause}"))
            .cure("point SEALRUN_HOME at a file system that is not mounted `noexec`")
    })?;
    // CI hides real GPUs with an empty CUDA_VISIBLE_DEVICES, and still wants the usual stub.
    let none = Variables::new();
    let unset = GpuRequest { caller: &none, env: &none, ..*request };
    let request = if request.settings.stub_devices.is_empty() { &unset } else { request };
    let passthrough = pass_through(&stub.site, found, request)?;
    stub.keep_only(&folder, &passthrough.facts.devices)?;
    Ok(passthrough)
}

fn of_host(request: &GpuRequest) -> Result<Passthrough> {
    let site = Site::of_host(request.caller);
    let found = nvml::query(&site).map_err(|cause| nvml::explain(&cause))?;
    refuse_stub(&found.library)?;
    let mut passthrough = pass_through(&site, found, request)?;
    mps::connect(request, &mut passthrough);
    Ok(passthrough)
}

/// A Jetson's own GPU has other nodes and libraries, so the usual cures would mislead.
fn unless_on_a_jetson(error: Error) -> Error {
    if !Path::new(JETSON).exists() {
        return error;
    }
    let cause = error.message.trim_start_matches(NEEDED);
    unavailable(format!("this is a Jetson, whose built-in GPU is not supported ({cause})")).cure(
        "verify on another machine's GPU, and use `--profile cpu` or `--profile stub-gpu` here",
    )
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::host(format!("{NEEDED}{cause}"))
}

fn refuse_stub(library: &Path) -> Result<()> {
    if !File::open(library).is_ok_and(is_stub) {
        return Ok(());
    }
    let library = library.display();
    Err(Error::host(format!("this profile needs a real GPU, and {library} is sealrun's stub"))
        .cure("remove it or take its folder off LD_LIBRARY_PATH, or use `--profile stub-gpu`"))
}

fn pass_through(site: &Site, found: Driver, request: &GpuRequest) -> Result<Passthrough> {
    // The stub lists only the chosen GPUs at every level. WSL2 has one node for all of them.
    let sees_all = site.is_real
        && (!request.can_hide_nodes || site.is_wsl() || request.settings.all_gpu_nodes);
    let mut passthrough = choose_devices(&found.cards, request, sees_all)?;
    let (facts, mounts) = (&mut passthrough.facts, &mut passthrough.mounts);
    if let Some(model) = &request.need.model {
        require_model(model, &facts.devices)?;
    }

    let libraries = driver::libraries(site, &found)?;
    passthrough.notices.extend(libraries.notice);
    if site.is_real {
        refuse_stub(&libraries.cuda)?;
        let sha256 = hashes::of(&libraries.cuda).cannot_at("read", &libraries.cuda)?;
        facts.libcuda = Some(model::Library::new(&libraries.cuda, Some(sha256)));
    }
    let nodes = Nodes::find(site, &found.cards, &facts.devices, sees_all, &libraries.cuda)?;
    let usual_path = |name: &String| Path::new("/dev").join(name);
    passthrough.needed_nodes = nodes.needed.iter().map(usual_path).collect();
    for name in nodes.needed.union(&nodes.optional) {
        let real = path::resolve(&site.nodes.join(name)).real;
        if site.is_real && !real.is_dir() {
            passthrough.real_nodes.insert(usual_path(name), real.clone());
        }
        mounts.push(Mount::new(usual_path(name), MountKind::Device(real)));
    }
    mounts.extend(libraries.mounts);
    mounts.extend(driver::nvidia_smi(site));
    let is_hidden = |card| !facts.devices.iter().any(|device| nodes::is_on(device, card));
    passthrough.hides_some =
        site.is_real && !sees_all && found.cards.iter().filter_map(Card::working).any(is_hidden);
    facts.mode = request.need.mode;
    facts.driver = Some(found.driver);
    facts.cuda = found.cuda;
    Ok(passthrough)
}

/// A passthrough that has only the chosen devices, the variables that select them, and notices.
fn choose_devices(cards: &[Card], request: &GpuRequest, sees_all: bool) -> Result<Passthrough> {
    let variable = |env: &Variables, name: &str| env.get(OsStr::new(name)).map(path::text);
    let allocation = variable(request.caller, VISIBLE);
    let mut devices = select::allocated(cards, allocation.as_deref())?;
    // What the configuration or `--env` sets can only narrow the caller's allocation.
    let configured = variable(request.env, VISIBLE);
    if configured != allocation
        && let Some(configured) = &configured
    {
        devices = match allocation {
            Some(_) => select::among(devices, configured)?,
            None => select::allocated(cards, Some(configured))?,
        };
    }
    let mut chosen = Passthrough::default();
    for failure in select::failures(cards) {
        chosen.notices.push(format!("{failure}, so the suite does not get it"));
    }
    if let Some(asked) = configured.or(allocation.clone()) {
        let mut values = allocation.iter().chain([&asked]);
        if let Some(doubtful) = values.find(|value| select::depends_on_order(cards, value)) {
            let order = variable(request.env, ORDER).or_else(|| variable(request.caller, ORDER));
            if order.as_deref() != Some("PCI_BUS_ID") {
                chosen.notices.push(format!(
                    "{VISIBLE}={doubtful} was counted as `nvidia-smi -L` does, where CUDA alone \
                     counts the fastest GPU first, so the suite gets {ORDER}=PCI_BUS_ID; UUIDs \
                     leave no doubt"
                ));
            }
            chosen.variables.insert(ORDER.into(), "PCI_BUS_ID".into());
        }
        let value = select::value_inside(cards, &devices, &asked, sees_all);
        chosen.variables.insert(VISIBLE.into(), value.into());
    }
    chosen.facts.devices = devices;
    Ok(chosen)
}

fn require_model(model: &str, devices: &[GpuDevice]) -> Result<()> {
    for GpuDevice { name, .. } in devices {
        if !name.split([' ', '-']).any(|word| word == model) {
            return Err(Error::host(format!(
                "this profile needs a {model}, and the GPU is a {name}"
            ))
            .cure("use `--profile gpu` for any NVIDIA GPU"));
        }
    }
    Ok(())
}

impl Passthrough {
    /// Fails unless the devices that CUDA `found` in the sandbox are the chosen ones.
    pub(crate) fn confirm(&self, found: &probe_process::CudaDevices) -> Result<()> {
        let is_named = self.variables.contains_key(OsStr::new(VISIBLE));
        select::confirm(&self.facts.devices, is_named, found)
    }

    /// Puts the driver first on the search paths, and names the GPUs that are there.
    pub fn add_variables(&self, env: &mut Variables) {
        env.extend(self.variables.clone());
        if self.facts.mode != GpuMode::None {
            plan::prepend(env, "LD_LIBRARY_PATH", Path::new(LIBRARIES));
        }
        if self.mounts.iter().any(|mount| mount.target.starts_with(PROGRAMS)) {
            plan::prepend(env, "PATH", Path::new(PROGRAMS));
        }
    }
}
