//! What the caller has and the sealed sandbox lacks: the candidates for an open sandbox, and what
//! must stay withheld from it.

mod paths;
mod places;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use self::paths::SoughtPaths;
use self::places::{HostPlaces, Objection};
use crate::attempt::Session;
use crate::preflight::Inputs;
use common::pattern::any_wildcard;
use files::path;
use model::explanation::{Grant, Grants, Need};
use model::lookups::{Lookup, Sought};
use model::{GpuMode, NeedKind, TestId};
use project::TOOLS;
use tools::toolchains::Overrides;
use verdict::redact::{Redactor, Scope, is_secret_name};

const SECRET: &str = "it looks like a secret";
const OVERRIDE: &str = "it changes what runs, so `verify` refuses it";
const NOT_COMMITTED: &str = "it sets up or holds tests, so it belongs in the commit";
const NOT_TEXT: &str = "its name is not UTF-8, so sealrun.toml cannot hold it";
const WAY_OUT: &str = "it leads out of the sandbox";
const NO_GPU: &str = "this profile has none";

/// Where a look-up was made: in a test, in a file that was being collected, or elsewhere.
pub type Seeker = Option<TestId>;

pub struct Outside<'a> {
    inputs: &'a Inputs<'a>,
    places: HostPlaces<'a>,
    paths: SoughtPaths,
    /// The caller's variables that the suite lacks, and whether each looks like a secret.
    variables: BTreeMap<&'a str, bool>,
    /// For each look-up so far, the path that the sealed sandbox lacks for it.
    known: HashMap<Sought, Option<PathBuf>>,
    /// The withheld things that the suite sought, by their kinds and names.
    withheld: BTreeMap<(NeedKind, String), (Need, BTreeSet<Seeker>)>,
    /// The paths and the variables among the candidates that each test or file has sought.
    sought_by: HashMap<TestId, (BTreeSet<PathBuf>, BTreeSet<String>)>,
    /// The ports on which a server of the host listens.
    ports: BTreeSet<u16>,
}

impl<'a> Outside<'a> {
    pub fn of(session: &'a Session<'a>) -> Self {
        let inputs = &session.inputs;
        let slot = session.slots.take(inputs);
        let places = HostPlaces::new(inputs, slot.plan.mounts.clone());
        session.slots.put_back(slot);
        let mut variables = BTreeMap::new();
        for (name, value) in &inputs.invocation.caller {
            let Some(text) = name.to_str() else { continue };
            let is_dropped = any_wildcard(&inputs.invocation.settings.env_drop, text);
            // In `env.pass`, a name with `*` would be a pattern.
            if !inputs.suite.env.contains_key(name) && !is_dropped && !text.contains('*') {
                let redacted = Redactor::default().bytes(value.as_bytes(), Scope::Patterns);
                variables.insert(text, is_secret_name(text) || redacted != value.as_bytes());
            }
        }
        let (paths, known, withheld) = (SoughtPaths::default(), HashMap::new(), BTreeMap::new());
        let ports = sandbox::network::listening_ports();
        Self { inputs, places, paths, variables, known, withheld, sought_by: HashMap::new(), ports }
    }

    /// All that is worth trying, as far as the look-ups so far show. A credential is never among it,
    /// but a stand-in may take its place.
    pub fn candidates(&self, with_stand_ins: bool) -> Grants {
        let Inputs { invocation, artifacts, tree, .. } = self.inputs;
        let mut grants = self.paths.grants(&self.places, with_stand_ins);
        for (&name, &is_secret) in &self.variables {
            if !is_secret {
                grants.insert(Grant::Variable(name.into()));
            } else if with_stand_ins {
                grants.insert(Grant::StandInVariable(name.into()));
            }
        }
        // No setting shows these.
        let mut fixed = BTreeSet::from_iter(artifacts.undeclared(invocation.policy));
        fixed.extend(invocation.out.as_ref().map(|out| out.path.clone()));
        for file in tree.hidden.difference(&fixed) {
            if !TOOLS.is_named_cache(file) {
                grants.insert(Grant::Ignored(file.clone()));
            }
        }
        grants
    }

    /// Takes in the look-ups of an attempt, and returns who sought a path that is new among them.
    pub fn note(&mut self, lookups: &[Lookup], has_stand_ins: bool) -> BTreeSet<Seeker> {
        for lookup in lookups {
            if let Sought::NewFolder(folder) = &lookup.sought {
                self.paths.note_new_folder(folder.as_ref());
            }
        }
        let (mut seekers, mut new) = (BTreeSet::new(), HashMap::new());
        for Lookup { test, sought } in lookups {
            let is_new = !self.known.contains_key(sought);
            let place = self.known.get(sought).unwrap_or_else(|| {
                new.entry(sought.clone()).or_insert_with(|| self.paths.note(sought, &self.places))
            });
            if is_new && place.is_some() {
                seekers.insert(test.clone());
            }
            match (test, sought, place) {
                (Some(test), _, Some(place)) => {
                    self.sought_by.entry(test.clone()).or_default().0.insert(place.clone());
                }
                (Some(test), Sought::Variable(name), _) if self.variables.contains_key(&**name) => {
                    self.sought_by.entry(test.clone()).or_default().1.insert(name.clone());
                }
                _ => {}
            }
            // Whatever copies the environment reads each stand-in, and wants none of them.
            if has_stand_ins && matches!(sought, Sought::Variable(_)) {
                continue;
            }
            if let Some(need) = self.withheld_need(sought, place.as_deref()) {
                let entry = self.withheld.entry((need.kind, need.name.clone()));
                entry.or_insert((need, BTreeSet::new())).1.insert(test.clone());
            }
        }
        self.known.extend(new);
        seekers
    }

    /// Whether the test or file `seeker` has been seen to seek what `grant` gives.
    pub fn has_sought(&self, seeker: &TestId, grant: &Grant) -> bool {
        let Some((paths, variables)) = self.sought_by.get(seeker) else { return false };
        match grant {
            Grant::Variable(name) | Grant::StandInVariable(name) => variables.contains(name),
            Grant::Path(place) | Grant::EmptyFolder(place) | Grant::StandInFile(place) => {
                path::at_or_below(paths, place).next().is_some()
            }
            Grant::Ignored(_) => false,
        }
    }

    /// The withheld things that the suite has sought, each with who sought it.
    pub fn withheld(&self) -> impl Iterator<Item = &(Need, BTreeSet<Seeker>)> {
        self.withheld.values()
    }

    /// Whether `need` is for a credential or a secret.
    pub fn is_for_credential(need: &Need) -> bool {
        [Some(SECRET), Some(Objection::Credential.reason())].contains(&need.withheld.as_deref())
    }

    fn withheld_need(&self, sought: &Sought, place: Option<&Path>) -> Option<Need> {
        let settings = &self.inputs.invocation.settings;
        match sought {
            Sought::Variable(name) if self.variables.get(name.as_str()) == Some(&true) => {
                Some(Need::new(NeedKind::Secret, name, Some(SECRET)))
            }
            Sought::Network => Some(Need::new(NeedKind::Network, "the network", Some(WAY_OUT))),
            Sought::Port(port) if self.ports.contains(port) => {
                Some(Need::new(NeedKind::Port, port.to_string(), Some(WAY_OUT)))
            }
            Sought::Missing(_) => {
                let place =
                    place.filter(|place| !place.is_dir() || self.places.is_credential(place))?;
                let objection = self.places.objection(place)?;
                if place.metadata().is_ok_and(|it| it.file_type().is_block_device()) {
                    // A disk is not to be proposed to a test.
                    None
                } else if !path::text(place).starts_with("/dev/nvidia") {
                    Some(self.shared(place, Some(objection.reason())))
                } else if settings.gpu.mode == GpuMode::None {
                    Some(Need::new(NeedKind::Gpu, "the GPU", Some(NO_GPU)))
                } else {
                    None
                }
            }
            _ => None,
        }
    }

    /// The setting that stands for `grant`, and why it is not written unasked.
    pub fn need(&self, grant: &Grant) -> Need {
        let invocation = self.inputs.invocation;
        match grant {
            Grant::Variable(name) => {
                let value = invocation.caller.get(OsStr::new(name)).cloned().unwrap_or_default();
                if Overrides::new(&TOOLS).injects(name, &value) {
                    Need::new(NeedKind::Override, name, Some(OVERRIDE))
                } else {
                    Need::new(NeedKind::Variable, name, None)
                }
            }
            Grant::StandInVariable(name) => Need::new(NeedKind::Secret, name, Some(SECRET)),
            Grant::Path(place) | Grant::EmptyFolder(place) | Grant::StandInFile(place) => {
                let is_above = invocation.root().starts_with(path::parent(place));
                let is_settings =
                    TOOLS.runner_names(|it| it.inherited_files).contains(&path::name(place));
                let reason = if is_above && is_settings { Some(NOT_COMMITTED) } else { None };
                self.shared(place, self.objection(place).or(reason))
            }
            Grant::Ignored(file) => {
                // A link shows nothing of what it leads to.
                let objection = if file.is_symlink() { None } else { self.objection(file) };
                let reason = if self.steers_tests(file) { Some(NOT_COMMITTED) } else { None };
                let project = &invocation.context.project;
                let pattern = match file.strip_prefix(project) {
                    Ok(relative) => format!("/{}", globset::escape(&path::text(relative))),
                    Err(_) => globset::escape(&path::typed_from(project, file)),
                };
                Need::new(NeedKind::IgnoredPath, pattern, objection.or(reason))
            }
        }
    }

    /// Whether the ignored `file` is one of those that `verify` exists to keep out.
    fn steers_tests(&self, file: &Path) -> bool {
        let names = TOOLS.runner_names(|names| names.inherited_files);
        let patterns =
            Vec::from_iter(TOOLS.runner_names(|it| it.test_files).into_iter().map(String::from));
        let code =
            Vec::from_iter(TOOLS.runner_names(|it| it.mutable_files).into_iter().map(String::from));
        let steers = |place: &Path| {
            let name = path::name(place);
            names.contains(&name) || any_wildcard(&patterns, name) && any_wildcard(&code, name)
        };
        let inside = files::Walk::new(file).list().unwrap_or_default();
        inside.iter().any(|found| steers(&found.path))
            || self.inputs.tree.dependencies.iter().any(|folder| file.starts_with(folder))
    }

    fn objection(&self, place: &Path) -> Option<&'static str> {
        let not_text = if place.to_str().is_none() { Some(NOT_TEXT) } else { None };
        self.places.objection(place).map(Objection::reason).or(not_text)
    }

    /// A path is named from the home folder or the project, so that it may hold on another machine.
    fn shared(&self, place: &Path, withheld: Option<&str>) -> Need {
        let (home, invocation) = (self.places.home(), self.inputs.invocation);
        let beside = path::parent(invocation.root());
        let is_beside = place.starts_with(beside) && !home.starts_with(beside);
        let name = if is_beside {
            path::typed_from(&invocation.context.project, place)
        } else {
            path::with_tilde(place, home)
        };
        Need::new(NeedKind::Path, name, withheld)
    }
}
