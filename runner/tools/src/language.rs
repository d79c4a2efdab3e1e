//! All that the rest of sealrun may ask of a language that it supports in depth.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checks::Checks;
use crate::packages::Packages;
use crate::runners::comparing::{EditedText, PortedTests};
use crate::runners::{Results, RunnerOptions, Suggestion};
use crate::toolchains::Surroundings;
use files::path;
use model::config::Settings;
use model::plan::{InjectedFile, Mount, Plan, SharedPath, Variables};
use model::policy::Policy;
use model::setup::BuiltFiles;
use model::{RunnerWording, SandboxPath, Shard, TestFailure};

pub trait Language: Sync {
    /// Finds the installations that the command is likely to use, by the `PATH` in `env`. What the
    /// sandbox must show of them goes into `shared_paths`.
    fn on_host(
        &self,
        around: &Surroundings,
        env: &Variables,
        shared_paths: &mut BTreeSet<SharedPath>,
    ) -> Box<dyn Installations>;

    /// The same for a suite that runs on the image whose files are at `root`.
    fn in_image(
        &self,
        around: &Surroundings,
        env: &Variables,
        root: &Path,
    ) -> Box<dyn Installations>;

    /// `folder` if it is an environment, or else the environments that a tool keeps in it.
    fn environments_in(&self, folder: &Path) -> Vec<PathBuf>;

    /// The modules that lie at the top of an environment, where no installer puts any.
    fn loose_modules(&self, environment: &Path) -> Vec<PathBuf>;

    /// Whether `file` lies in a package of the project at `root`, where the code may look for it.
    fn is_in_package(&self, file: &Path, root: &Path) -> bool;

    /// If the ignored `file` is a build product that the code needs: a folder around it, and a
    /// pattern from that folder for `checkout.keep`.
    fn build_product<'a>(&self, file: &'a Path, root: &'a Path) -> Option<(&'a Path, String)>;

    /// The words with which messages speak of its test runner.
    fn wording(&self) -> &'static RunnerWording;

    /// What `init` configures for a project of which it can tell nothing.
    fn usual_suggestion(&self) -> Suggestion;

    /// Passes `options` on, in the `folder` that the runner will write its results to. `roots` are
    /// the paths that the checkout has in the sandbox, and then on the host.
    fn pass_options(
        &self,
        folder: &Path,
        options: &RunnerOptions,
        roots: &[&Path],
    ) -> io::Result<()>;

    /// Reads what the runner wrote into that folder. None if it did not start.
    fn results(&self, folder: &Path) -> Option<Results>;

    /// Reads the message of a test that failed.
    fn failure(&self, message: &str) -> TestFailure;

    /// Rewrites the base's `tests` for the renames in `code`, given their `failures` for missing names.
    fn port_tests(
        &self,
        tests: &[EditedText],
        code: &[EditedText],
        failures: &[String],
    ) -> PortedTests;
}

/// The installations of a language that one suite may use.
pub trait Installations: Checks + Packages + Bytecode + Send + Sync {
    /// Takes in the environment at `prefix`, which a wrapper may choose over the usual one. Returns
    /// what the sandbox must show of it.
    fn add_environment(&mut self, around: &Surroundings, prefix: &Path) -> BTreeSet<SharedPath>;

    /// Takes in what `setup.command` made. A new environment is put on the `PATH` in `env`.
    fn add_built(&mut self, around: &Surroundings, built: Arc<BuiltFiles>, env: &mut Variables);

    /// The folders of the installations that are the project's own, and not the machine's.
    fn environments(&self) -> Vec<&Path>;

    /// The folders that hold the installations' packages.
    fn package_folders(&self) -> Vec<&Path>;

    /// The folders in the user's home that hold packages.
    fn user_folders(&self) -> Vec<PathBuf>;

    /// The folders of source from which packages are installed as editable.
    fn editable_sources(&self) -> Vec<PathBuf>;

    /// The library folders of NVIDIA's packages, in the installation that is most likely used.
    fn cuda_folders(&self, policy: Policy) -> Vec<PathBuf>;

    /// The names of the packages with plugins for the runner, if there is an environment.
    fn plugin_packages(&self) -> Option<BTreeSet<String>>;

    /// What `init` proposes as `setup.command` for the project in the folder `project`, whose ignored
    /// build `products` these are.
    fn suggest_setup(&self, project: &Path, products: &[&Path]) -> Option<SetupSuggestion>;

    /// Adds whatever makes the runner report to sealrun directly.
    fn instrument(
        &self,
        project: &ProjectView,
        setup: &RunnerSetup,
        env: &mut Variables,
    ) -> Additions;

    /// Call this once the sandbox is set up, and before the suite starts.
    fn before_run(&self, sandbox: &SandboxView);
}

pub struct SetupSuggestion {
    pub command: Vec<String>,
    /// The products that it makes anew.
    pub makes: Vec<PathBuf>,
    /// Whether it must download something first. Nobody is given the network unasked.
    pub needs_network: bool,
    /// Whether nothing shows that the tests need what it makes.
    pub is_guess: bool,
}

/// The files into which the language compiles its sources as it runs.
pub trait Bytecode {
    fn source_of(&self, compiled: &Path) -> Option<PathBuf>;

    /// Those that the host has for `source`.
    fn compiled_from(&self, source: &Path) -> Vec<PathBuf>;

    /// None for a file that sealrun cannot make itself.
    fn compiler_of(&self, compiled: &Path) -> Option<Compiler>;

    /// The files on which the output of `compiler` depends, apart from the source.
    fn compiler_inputs(&self, compiler: Compiler, project: &ProjectView) -> Vec<PathBuf>;

    /// The interpreter that writes the file `compiled`.
    fn interpreter_for(&self, compiled: &Path) -> Option<PathBuf>;

    /// Writes the task of making `modules` into the folder `out`, which the sandbox of `plan` has as
    /// `SEALRUN_OUT`. Each comes with what the test runner made of it, if that rewrote it. Returns
    /// the command, which leaves each result in `out` as `NUMBER.pyc`.
    fn write_task(
        &self,
        plan: &Plan,
        modules: &[(&Path, Option<&[u8]>)],
        out: &Path,
    ) -> io::Result<Vec<OsString>>;

    /// Says where every run compiles many `imported` modules again, that the tree `cached` lacks too.
    fn bytecode_notices(&self, cached: Option<&Path>, imported: &BTreeSet<PathBuf>) -> Vec<String>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compiler {
    Interpreter,
    /// It rewrites the module's assertions.
    TestRunner,
}

/// What a language may need to know of the project and the command.
pub struct ProjectView<'a> {
    pub checkout: &'a Path,
    /// The folder of `sealrun.toml`.
    pub folder: &'a Path,
    /// The folder in which the command starts.
    pub cwd: &'a Path,
    pub command: &'a [OsString],
    pub settings: &'a Settings,
    pub policy: Policy,
    /// The real paths of `host.share`.
    pub shared: &'a [PathBuf],
    /// The folder in which the user typed sealrun's own command.
    pub typed_in: &'a Path,
}

impl ProjectView<'_> {
    /// `paths` as records and messages have them.
    pub fn names<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<String> {
        paths.into_iter().map(|path| path::name_from(self.checkout, path)).collect()
    }
}

/// What the runner must be told of one sandbox.
pub struct RunnerSetup<'a> {
    /// An empty folder of the host, for the runner's results.
    pub results: &'a Path,
    /// The golden artifacts to watch.
    pub golden: &'a [&'a Path],
    pub shard: Option<Shard>,
    /// The sandbox's root, where that is only a folder.
    pub root_folder: Option<&'a Path>,
}

#[derive(Default)]
pub struct Additions {
    pub mounts: Vec<Mount>,
    pub files: Vec<InjectedFile>,
    /// What the record calls each addition.
    pub descriptions: Vec<String>,
    pub notices: Vec<String>,
}

/// The files of a sandbox that is still there.
pub struct SandboxView<'a> {
    pub plan: &'a Plan,
    /// A path at which this process finds the sandbox's root.
    pub root: PathBuf,
}

impl SandboxView<'_> {
    /// Where the suite has the host's `path`. In a root folder, only some paths have a copy.
    pub fn inside(&self, path: &Path) -> SandboxPath {
        if self.plan.abilities.keeps_paths || self.plan.copy_of(path).exists() {
            self.plan.to_sandbox(path)
        } else {
            SandboxPath::new(path)
        }
    }

    /// Where this process can read what the suite has at the host's `path`, with its links followed.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        path::under(
            &self.root,
            &path::resolve_under(&self.root, self.inside(path).as_inside()).real,
        )
    }
}
