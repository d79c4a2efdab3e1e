//! Reads a failed run's output for signs of something that the sandbox withheld, and names the
//! setting that grants it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::error_messages::{
    BUBBLEWRAP, GPU, GPU_VIDEO, HOST_SERVICE, MISSING, MOUNT_POINT, NETWORK, OVERLAY, UNSET,
};
use files::path;
use model::ContactOutcome;
use model::network::{Contact, Openings};
use model::plan::{MountKind, Plan};

/// What the suite did not get.
pub struct Withheld<'a> {
    pub plan: &'a Plan,
    /// Whether it is `setup.command` that failed, and not the suite.
    pub is_setup: bool,
    /// The folder that `checkout.keep` is relative to.
    pub project: &'a Path,
    pub home: &'a Path,
    /// Ignored files that `verify` hid.
    pub hidden: &'a BTreeSet<PathBuf>,
    /// Those of them that lie in one of the project's packages.
    pub hidden_in_packages: Vec<&'a PathBuf>,
    /// What `checkout.omit` hid.
    pub omitted: &'a BTreeSet<PathBuf>,
    /// The store and credentials, which no hint should lead to.
    pub concealed: &'a [PathBuf],
    /// The caller's variables that were not passed.
    pub variables: Vec<String>,
    /// Folders of importable code that were not shown.
    pub python_folders: &'a [PathBuf],
    /// Library folders of NVIDIA's wheels that are not on the loader's path.
    pub cuda_wheels: &'a [PathBuf],
    pub model_caches: Vec<CacheFolder>,
    pub missing_models: Option<MissingModels>,
    pub has_landlock: bool,
    pub has_gpu: bool,
    /// Whether the nodes of some of the host's GPUs were left out.
    pub hides_gpus: bool,
    /// Whether the suite loaded the driver's video encoder or decoder.
    pub uses_gpu_video: bool,
    /// Whether the checkout is a copy, over which other folders may be mounted.
    pub uses_copy: bool,
    /// The kernel counted a packet with no route.
    pub missed_the_network: bool,
}

/// A folder of the host in which a library keeps what it has downloaded.
pub struct CacheFolder {
    pub folder: PathBuf,
    /// Lower-case words, any of which shows that the library was in use.
    pub signs: &'static [&'static str],
    /// The variable that keeps the library from asking its server first.
    pub offline: Option<&'static str>,
}

/// What the suite wanted from Hugging Face's cache, and the host does not have there.
pub struct MissingModels {
    /// The name and revision of each, and the command that fetches it.
    pub commands: Vec<(String, String)>,
    /// The cache, unless the suite would see it.
    pub folder_to_share: Option<PathBuf>,
    /// Whether the library has been told not to ask its server.
    pub is_offline: bool,
}

const OPEN_PORT: &str = "the host's own servers are out of reach; `network = { ports = [PORT] }` in \
                         sealrun.toml opens one, and `network = true` all";
const GRANT_NETWORK: &str = "`network = true` in sealrun.toml turns the network on";
const USE_COPY: &str = "nothing can be renamed into an overlay, nor always within one; `workspace = \
                        \"copy\"` in sealrun.toml, or `--workspace copy`, copies all of the checkout but \
                        its environments, and `shutil.move` works anywhere";
const USE_OVERLAY: &str = "an environment or a large folder is a mount point in the checkout's copy, and \
                           cannot be removed or renamed; with `workspace = \"overlay\"` in sealrun.toml it can be removed";
const NESTED_SANDBOX: &str = "the suite starts a sandbox of its own; that needs an ordinary user, since \
                              root has no CAP_SYS_ADMIN here, and a /proc of which nothing is covered, as \
                              at the `full` level";
const USE_GPU: &str =
    "this profile shows no GPU; use `--profile gpu`, or `--profile stub-gpu` where NVML is enough";
const ALL_NODES: &str = "with drivers 570 and 580, NVENC and NVDEC can fail unless every GPU's node \
                         is there; `gpu.all_nodes = true` in sealrun.toml passes them all, and \
                         leaves the choice to CUDA_VISIBLE_DEVICES";
const LANDLOCK: &str = "on this host, Landlock lets the suite write only in its copy of the \
                        checkout, its own HOME and TMPDIR; have it use relative paths and \
                        `tempfile`";

const LANDLOCK_FOR_SETUP: &str = "on this host, Landlock lets the set-up write only in its copy of \
                                  the checkout, its own HOME and TMPDIR; have it install into an \
                                  environment in the checkout, such as `.venv`";

/// What to say of the connections that did not get through.
pub fn of_contacts(openings: &Openings, contacts: &[Contact]) -> Vec<String> {
    let with = |outcome| contacts.iter().filter(move |it| it.outcome == outcome && it.port != 0);
    let mut hints = Vec::new();
    let refused = with(ContactOutcome::Refused).take(5);
    let refused = BTreeSet::from_iter(refused.map(|contact| contact.host.clone()));
    if !refused.is_empty() {
        let wider = Openings { hosts: &openings.hosts | &refused, ports: openings.ports.clone() };
        let hosts = Vec::from_iter(refused).join(", ");
        hints.push(format!(
            "sealrun's proxy refused {hosts}; `network = {wider}` in sealrun.toml allows that"
        ));
    }
    for Contact { host, port, .. } in with(ContactOutcome::Unreachable).take(5) {
        hints.push(format!("{host}:{port} is allowed, and did not answer"));
    }
    hints
}

/// The same hint for `setup.command`, which has a key of its own for the network.
pub fn for_setup(hint: &str) -> String {
    if hint == LANDLOCK {
        return LANDLOCK_FOR_SETUP.into();
    }
    hint.replace("`network = ", "`setup.network = ").replace("the suite", "the set-up")
}

pub fn find(output: &str, withheld: &Withheld) -> Vec<String> {
    let lower = output.to_lowercase();
    let has = |messages: &[&str]| mentions(&lower, messages);
    let offline = !withheld.plan.network;
    let has_proxy = withheld.plan.openings.proxy_port().is_some();
    let from_wheels: BTreeSet<_> = output.lines().filter_map(|line| withheld.wheel(line)).collect();
    let lost_libraries =
        from_wheels.is_empty() && withheld.variables.iter().any(|name| name == "LD_LIBRARY_PATH");
    let mut hints = Vec::from_iter(from_wheels);
    // The more a hint names, the more likely it is to be the cause.
    let mut specific = match &withheld.missing_models {
        Some(missing) => withheld.fetch(missing),
        None => withheld.model_caches.iter().filter_map(|it| withheld.cache(it, &lower)).collect(),
    };
    let explains_the_network = !specific.is_empty();
    let git_config = withheld.home.join(".gitconfig");
    if lower.contains("please tell me who you are") && withheld.is_outside(&git_config) {
        specific.push(withheld.share(&git_config, "is hidden"));
    }
    for line in BTreeSet::from_iter(output.lines().filter(|line| line.len() < 4096)) {
        specific.extend(withheld.in_line(line));
    }
    for hint in specific {
        if hints.len() < 6 && !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    let tried = format!("the suite tried to use the network; {GRANT_NETWORK}");
    let bypassed =
        format!("a process went past the proxy, which it finds in `https_proxy`; {GRANT_NETWORK}");
    let general = [
        (lost_libraries && has(&["cannot open shared object file"]), pass("LD_LIBRARY_PATH")),
        (!withheld.has_gpu && has(&GPU), USE_GPU.into()),
        (withheld.hides_gpus && (withheld.uses_gpu_video || has(&GPU_VIDEO)), ALL_NODES.into()),
        (withheld.plan.abilities.keeps_paths && has(&OVERLAY), USE_COPY.into()),
        (withheld.uses_copy && has(&MOUNT_POINT), USE_OVERLAY.into()),
        (has(&BUBBLEWRAP), NESTED_SANDBOX.into()),
        (withheld.has_landlock && has(&["permission denied", "eacces"]), LANDLOCK.into()),
        (offline && has(&HOST_SERVICE), OPEN_PORT.into()),
        (offline && !has_proxy && has(&NETWORK) && !explains_the_network, tried),
        (has_proxy && withheld.missed_the_network, bypassed),
    ];
    hints.extend(general.into_iter().filter(|(applies, _)| *applies).map(|(_, hint)| hint));
    if let ([], [first, others @ ..]) = (&hints[..], &withheld.hidden_in_packages[..]) {
        let more = match others.len() {
            0 => String::new(),
            number => format!("; your packages hold {number} more like it"),
        };
        hints.push(withheld.keep(first) + &more);
    }
    // Update checks and telemetry try the network too, so this is the last guess.
    if hints.is_empty() && offline && withheld.missed_the_network {
        hints.push(format!(
            "a process tried to use the network; if the suite needs it, {GRANT_NETWORK}"
        ));
    }
    hints
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn pass(name: &str) -> String {
    format!("{name} is not passed in; `env.pass = {}` or `--env {name}` passes it", toml_list(name))
}

/// The pieces of `line` that could be a name: quoted ones whole, and every word.
fn names(line: &str) -> impl Iterator<Item = &str> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).chain(line.split(": "));
    let words =
        line.split(|letter: char| letter.is_whitespace() || "'\"`‘’()[]<>,;=".contains(letter));
    let names = quoted.chain(words).map(|name| name.trim().trim_end_matches([':', '.']));
    names.filter(|name| name.len() > 1)
}

fn toml_list(item: &str) -> String {
    format!("[{}]", serde_json::Value::from(item))
}

impl Withheld<'_> {
    fn in_line(&self, line: &str) -> Vec<String> {
        let lower = line.to_lowercase();
        let mut hints = Vec::new();
        if let Some((_, rest)) = line.split_once("No module named ") {
            hints.extend(names(rest).next().and_then(|module| self.module(module)));
        } else if lower.contains("cannot import name ") {
            hints.extend(line.split('\'').nth(1).and_then(|module| self.module(module)));
        } else if line.contains("No package metadata was found") {
            let metadata = self.hidden.iter().find(|path| path::name(path).ends_with(".egg-info"));
            hints.extend(metadata.map(|path| self.keep(path)));
        } else if lower.contains("read-only file system") {
            let is_read_only = |path: &&Path| {
                let mount = self.plan.mounts.covering(path);
                mount.is_some_and(|mount| matches!(mount.kind, MountKind::ReadOnly(_)))
            };
            let paths = names(line).map(Path::new).filter(|path| path.is_absolute());
            let written = paths.filter(is_read_only).last();
            hints.extend(written.map(|path| self.share(path::parent(path), "is read-only")));
        } else if mentions(&lower, &MISSING) || lower.contains("skip") {
            hints.extend(names(line).filter_map(|name| self.file(name)));
        }
        if mentions(&lower, &UNSET) {
            let is_named = |name: &&String| name.len() > 3 && names(line).any(|it| it == *name);
            hints.extend(self.variables.iter().filter(is_named).map(|name| pass(name)));
        }
        hints
    }

    fn fetch(&self, missing: &MissingModels) -> Vec<String> {
        let MissingModels { commands, folder_to_share, is_offline } = missing;
        let mut hints = Vec::from_iter(commands.iter().take(5).map(|(model, command)| {
            format!("the Hugging Face cache lacks {model}; `{command}` fetches it")
        }));
        let mut settings = Vec::from_iter(folder_to_share.iter().map(|folder| {
            format!("`host.share = {}`", toml_list(&path::with_tilde(folder, self.home)))
        }));
        if !is_offline {
            settings.push("`env.set.HF_HUB_OFFLINE = \"1\"`".into());
        }
        if !settings.is_empty() {
            let settings = settings.join(" and ");
            hints.push(format!("with {settings} in sealrun.toml, the suite reads from that cache"));
        }
        hints
    }

    /// `output` is in lower case.
    fn cache(&self, cache: &CacheFolder, output: &str) -> Option<String> {
        if !mentions(output, cache.signs) {
            return None;
        }
        let is_unset =
            |name: &&str| !self.plan.network && !self.plan.env.contains_key(OsStr::new(name));
        let go_offline = cache.offline.filter(is_unset).map(|name| {
            format!("`env.set.{name} = \"1\"` keeps the library from waiting for its server")
        });
        if !self.is_outside(&cache.folder) {
            return if mentions(output, &NETWORK) { go_offline } else { None };
        }
        let also = go_offline.map_or(String::new(), |hint| format!(", and {hint}"));
        Some(self.share(&cache.folder, "is hidden") + &also)
    }

    fn wheel(&self, line: &str) -> Option<String> {
        let lower = line.to_lowercase();
        if !mentions(&lower, &MISSING) && !lower.contains("load") {
            return None;
        }
        let mut libraries = line
            .split(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter))
            .map(|word| word.trim_end_matches('.'))
            .filter(|word| word.starts_with("lib") && word.contains(".so"));
        let found = libraries.find_map(|name| {
            self.cuda_wheels.iter().map(|folder| folder.join(name)).find(|file| file.exists())
        })?;
        Some(format!(
            "{} is in a wheel, at {}, where the loader does not look; `python.cuda_wheels = true` \
             in sealrun.toml puts it on the loader's path",
            path::name(&found),
            path::parent(&found).display()
        ))
    }

    /// Whether `path` is on the host, is missing from the sandbox, and could be shared.
    fn is_outside(&self, path: &Path) -> bool {
        let real = path::resolve(path).real;
        // A folder on the way to something that is shown exists in the sandbox too.
        let leads_somewhere = self.plan.mounts.at_or_below(&real).next().is_some();
        let is_off_limits = self.concealed.iter().any(|secret| real.starts_with(secret))
            || real.starts_with("/proc")
            || real.starts_with("/dev");
        // Where nothing can be hidden, only the real home folder is out of sight.
        let is_in_sight = !self.plan.abilities.can_hide && !real.starts_with(&self.plan.home);
        real.exists()
            && !is_in_sight
            && !self.plan.mounts.show(&real)
            && !leads_somewhere
            && !is_off_limits
            && !real.starts_with(self.project)
    }

    fn file(&self, name: &str) -> Option<String> {
        let wanted = path::resolve(&self.plan.cwd.join(path::expand_home(name, Some(self.home))));
        // A bare word such as "build" or "data" is too likely to be prose.
        let looks_like_path = name.contains(['/', '.']);
        let is_omitted = wanted.real.ancestors().any(|it| self.omitted.contains(it));
        if is_omitted && looks_like_path && wanted.real.exists() {
            let relative = path::typed_from(self.project, &wanted.real);
            return Some(format!("`checkout.omit` hides {relative}; narrow it in sealrun.toml"));
        }
        let mut hops = wanted.links.iter().map(|(link, _)| link).chain([&wanted.real]);
        let hidden = hops.find_map(|hop| hop.ancestors().find(|it| self.hidden.contains(*it)));
        match hidden {
            Some(hidden) if wanted.real.exists() && !path::name(hidden).contains("cache") => {
                Some(self.keep(hidden))
            }
            None if looks_like_path && self.is_outside(&wanted.real) => {
                Some(self.share(&wanted.real, "is hidden"))
            }
            _ => None,
        }
    }

    fn module(&self, module: &str) -> Option<String> {
        let first = module.split('.').next()?;
        let last = module.rsplit('.').next()?;
        let is_module = |path: &Path, name: &str| path::name(path).split('.').next() == Some(name);
        if let Some(hidden) = self.hidden.iter().find(|path| is_module(path, last)) {
            return Some(self.keep(hidden));
        }
        let folder = self.python_folders.iter().find(|folder| {
            files::tree::children_if_any(folder).iter().any(|path| is_module(path, first))
        })?;
        Some(self.share(folder, &format!("holds `{first}` and is hidden")))
    }

    fn keep(&self, hidden: &Path) -> String {
        let relative = path::typed_from(self.project, hidden);
        if self.is_setup {
            return format!(
                "{relative} is ignored by git, so `setup.command` does not see it; commit it, have \
                 the command make it, or use `sealrun golden add`"
            );
        }
        format!(
            "{relative} is ignored by git, so `verify` hides it; `checkout.keep = {}` shows it, \
             or `sealrun golden add` if it is a trained artifact",
            toml_list(&globset::escape(&relative))
        )
    }

    fn share(&self, path: &Path, state: &str) -> String {
        let short = path::with_tilde(path, self.home);
        format!(
            "{short} {state} in the sandbox; `host.share = {}` in sealrun.toml shares it, \
             copy-on-write",
            toml_list(&short)
        )
    }
}
