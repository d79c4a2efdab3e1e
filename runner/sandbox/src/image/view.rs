//! What the suite sees: the system folders of the host or of an image, what it needs, and nothing
//! else.

use std::path::{Path, PathBuf};

use super::etc::Identity;
use super::{etc, mounts};
use files::{path, tree};
use model::plan::{Access, Layer, Mount, MountKind, Mounts, SharedPath};

const SYSTEM: [&str; 16] = [
    "/usr",
    "/etc",
    "/opt",
    "/sys",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/cache/fontconfig",
];
/// Folders that the system needs, even when a checkout lies right inside one.
const STRUCTURAL: [&str; 6] = [
    "/usr/local",
    "/usr/lib",
    "/usr/share",
    "/usr/local/lib",
    "/usr/local/share",
    "/usr/local/bin",
];
const RESOLVER: &str = "/etc/resolv.conf";
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/run", "../run"),
];

/// Collects mounts. A path keeps its place on the host, and so do the links that lead to it.
#[derive(Default)]
pub struct View {
    mounts: Mounts,
    shared_paths: Vec<SharedPath>,
    links: Vec<(PathBuf, PathBuf)>,
    secrets: Vec<PathBuf>,
    /// An image's unpacked root, and the home in which its files show too.
    image: Option<(PathBuf, PathBuf)>,
}

/// The private home lies where the real one does, so that `~/.cargo` and its like are in place.
pub fn home(real: Option<PathBuf>) -> PathBuf {
    let is_usable = |home: &PathBuf| {
        let home = path::resolve(home).real;
        let is_system =
            SYSTEM.iter().any(|folder| path::resolve(Path::new(folder)).real.starts_with(&home));
        let in_system = SYSTEM.iter().any(|folder| home.starts_with(folder));
        let in_kernel = home.starts_with("/proc") || home.starts_with("/dev");
        !is_system
            && !in_kernel
            && !home.is_file()
            && (!in_system || home.is_dir() && !home.ends_with("sbin"))
    };
    real.filter(is_usable).unwrap_or_else(|| PathBuf::from("/home/sealrun"))
}

impl View {
    /// `image` is an unpacked root that stands in for the host's system folders.
    pub fn new(identity: &Identity, network: bool, image: Option<&Path>) -> Self {
        let image = image.map(|root| (root.to_owned(), path::resolve(&identity.home).real));
        let mut view = Self { image, ..Self::default() };
        view.add([
            Mount::new("/proc", MountKind::Proc),
            Mount::new("/dev/pts", MountKind::Terminals),
            Mount::new("/dev/shm", MountKind::Memory),
        ]);
        let devices = DEVICES.into_iter().filter(|node| Path::new(node).exists());
        view.add(devices.map(|node| Mount::new(node, MountKind::Device(node.into()))));
        view.links.extend(LINKS.map(|(link, text)| (link.into(), text.into())));
        view.place(&identity.home, MountKind::Private(0o700));
        view.place(Path::new("/tmp"), MountKind::Private(0o1777));
        view.place(Path::new("/var/tmp"), MountKind::Private(0o1777));
        // sysfs shows the interfaces of the network in which it was mounted, and that is the host's.
        let (interfaces, loopback) = (Path::new("/sys/class/net"), "../../devices/virtual/net/lo");
        if !network && interfaces.join(loopback).exists() {
            let only = Mount::new(interfaces.join("lo"), MountKind::Symlink(loopback.into()));
            view.add([Mount::new(interfaces, MountKind::Mask), only]);
        }
        if let Some((root, _)) = &view.image {
            for (file, content) in etc::files(root, identity) {
                view.mounts.push(Mount::new(file, MountKind::File(content)));
            }
            if network && let Ok(content) = std::fs::read_to_string(RESOLVER) {
                view.mounts.push(Mount::new(RESOLVER, MountKind::File(content)));
            }
            view.add([Mount::new("/sys", MountKind::ReadOnly("/sys".into()))]);
            return view;
        }
        for folder in SYSTEM.map(Path::new).into_iter().filter(|folder| folder.is_dir()) {
            let real = view.follow(folder);
            if !view.mounts.show(&real) {
                view.mounts.push(Mount::new(&real, MountKind::ReadOnly(real.clone())));
            }
        }
        for (file, content) in etc::files(Path::new("/"), identity) {
            view.place(file, MountKind::File(content));
        }
        // These are often links into /run.
        let read_only = |file: &str| SharedPath { path: file.into(), access: Access::ReadOnly };
        view.share([read_only("/etc/localtime")]);
        if network {
            view.share([read_only(RESOLVER)]);
        }
        view
    }

    /// The real path of `path`. The links on the way will exist in the sandbox too.
    pub fn follow(&mut self, path: &Path) -> PathBuf {
        let resolved = path::resolve(path);
        self.links.extend(resolved.links);
        resolved.real
    }

    fn place(&mut self, path: &Path, kind: MountKind) {
        let target = self.follow(path);
        self.mounts.replace(Mount { target, kind });
    }

    pub fn add(&mut self, mounts: impl IntoIterator<Item = Mount>) {
        self.mounts.extend(mounts);
    }

    /// Lays `layer` over the real path `target`, unless a layer around it reports changes already.
    pub fn layer(&mut self, target: &Path, layer: Layer) {
        if !self.mounts.is_layered(target) {
            self.place(target, MountKind::Layer(layer));
        }
    }

    /// Shows each path that exists, unless it is shown already.
    pub fn share(&mut self, shared_paths: impl IntoIterator<Item = SharedPath>) {
        for share in shared_paths.into_iter().filter(|share| share.path.exists()) {
            let path = self.follow(&share.path);
            // An overlay cannot hold devices, so a folder of them is shown node by node.
            if path.starts_with("/dev") && !path.starts_with("/dev/shm") && path.is_dir() {
                let inside = tree::leaves(&path).unwrap_or_default();
                let nodes = inside.into_iter().filter(|node| !node.is_dir());
                let shares = nodes.map(|path| SharedPath { path, access: share.access });
                self.share(Vec::from_iter(shares));
            } else {
                self.shared_paths.push(SharedPath { path, ..share });
            }
        }
    }

    /// Keeps these out of sight, whichever folder around them is shown.
    pub fn conceal(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.secrets.extend(paths);
    }

    /// Adds the checkout, and returns the mounts.
    pub fn finish(mut self, checkout: &Path, layer: Layer) -> Mounts {
        self.mask_parents(checkout);
        self.mounts.push(Mount::new(checkout, MountKind::Layer(layer)));
        let mut shared_paths = std::mem::take(&mut self.shared_paths);
        shared_paths.sort();
        for share in shared_paths.iter().filter(|share| !share.path.starts_with(checkout)) {
            self.mount_shared(share);
        }
        let secrets = std::mem::take(&mut self.secrets);
        for secret in secrets.into_iter().filter(|path| files::present(path)) {
            let secret = path::locate(&secret);
            // What the configuration shares by its own name is meant to be seen.
            if !shared_paths.iter().any(|share| share.path == secret) {
                self.hide(secret);
            }
        }
        for (link, text) in std::mem::take(&mut self.links) {
            let is_free = self.mounts.covering(&link).is_none_or(|mount| {
                matches!(mount.kind, MountKind::Private(_) | MountKind::Mask | MountKind::Memory)
            });
            if is_free && self.mounts.at_or_below(&link).next().is_none() {
                self.mounts.push(Mount::new(link, MountKind::Symlink(text)));
            }
        }
        if let Some((root, home)) = &self.image {
            let added = mounts::around(&self.mounts, root, home);
            self.mounts.extend(added);
        }
        self.mounts
    }

    /// A checkout in `/usr/src/app` or `/opt/team/app` must not bring its neighbours along.
    fn mask_parents(&mut self, checkout: &Path) {
        let is_not_system = |folder: &&Path| {
            !SYSTEM.iter().chain(&STRUCTURAL).any(|system| Path::new(system).starts_with(folder))
        };
        let parents = checkout.ancestors().skip(1).filter(is_not_system);
        if let Some(outermost) = parents.filter(|folder| self.mounts.show(folder)).last() {
            self.mounts.push(Mount::new(outermost, MountKind::Mask));
        }
    }

    fn mount_shared(&mut self, SharedPath { path, access }: &SharedPath) {
        let is_shown = self.mounts.show(path);
        let is_layered = self.mounts.is_layered(path);
        let kind = match access {
            _ if is_shown && is_layered => return,
            Access::ReadOnly if is_shown => return,
            Access::ReadOnly => MountKind::ReadOnly(path.clone()),
            Access::CopyOnWrite if path.is_dir() || path.is_file() => {
                MountKind::Layer(Layer::default())
            }
            // A socket or device has no content to copy; sharing one means talking to it.
            Access::CopyOnWrite => MountKind::Device(path.clone()),
        };
        self.mounts.replace(Mount::new(path, kind));
    }

    fn hide(&mut self, path: PathBuf) {
        let target = match self.mounts.covering(&path) {
            Some(cover) if self.mounts.show(&path) => cover.target.clone(),
            _ => return,
        };
        if target != path
            && let Some(layer) = self.mounts.layer_at(&target)
        {
            layer.hidden.insert(path);
        } else {
            self.mounts.push(Mount::new(path, MountKind::Mask));
        }
    }
}
