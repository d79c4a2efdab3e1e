//! Collects what the suite's environment said, and what it loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use crate::request::Invocation;
use common::pattern::any_wildcard;
use files::path;
use model::facts::Unknown;
use model::plan::{Plan, Variables};
use model::{Environment, GpuMode, Library, SandboxPath};
use sandbox::observe::MappedFile;
use sandbox::{Sandbox, gpu};
use tools::language::SandboxView;
use tools::toolchains::gpu_settings::describe_folder;
use verdict::redact::{self, Scope};

/// The suite's variables, fit to be shown.
pub fn variables(invocation: &Invocation, env: &Variables) -> BTreeMap<String, String> {
    let redacted = |(name, value)| {
        let (name, mut value) = (path::text(name), path::text(value));
        invocation.redactor.text(&mut value, Scope::Patterns);
        let is_secret =
            any_wildcard(&invocation.settings.secrets, &name) || redact::is_secret_name(&name);
        (name, if is_secret { common::REDACTED.to_owned() } else { value })
    };
    env.iter().map(redacted).collect()
}

/// The language adds its installations afterwards.
pub fn environment(invocation: &Invocation, view: &SandboxView) -> Environment {
    let variables = variables(invocation, &view.plan.env);
    // Split after redaction: a password may hold the separator.
    let folders =
        variables.get("LD_LIBRARY_PATH").into_iter().flat_map(|list| list.split([':', ';']));
    let system = rustix::system::uname();
    let kernel =
        [system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy());
    Environment {
        uid: uzers::get_effective_uid(),
        kernel: kernel.join(" "),
        library_path: folders.map(|folder| describe_folder(view, Path::new(folder)).0).collect(),
        pythons: Vec::new(),
        variables,
    }
}

/// The mapped files as the record has them, each marked if it is a part of the stub GPU.
pub fn libraries(
    inputs: &Inputs,
    plan: &Plan,
    sandbox: &Sandbox,
    mapped: &[MappedFile],
    unknown: &mut Vec<Unknown>,
) -> Vec<Library> {
    let mut libraries = BTreeSet::new();
    for MappedFile { path, sha256 } in mapped {
        let mut library = Library::new(&plan.to_host(path), sha256.clone());
        let matters =
            inputs.gpu.facts.mode == GpuMode::Real && gpu::has_drivers_name(path.as_inside());
        match (sandbox.open(path), sha256) {
            (Ok(file), _) => library.stub = gpu::is_stub(file),
            (Err(_), Some(sha256)) => library.stub = gpu::is_stub_digest(sha256),
            (Err(cause), None) if matters => unknown.push(Unknown {
                reason: format!("cannot tell whether {} was the stub GPU: {cause}", library.path),
                cure: Some("use `--capture seccomp`, which reads each library in time".into()),
            }),
            (Err(_), None) => {}
        }
        libraries.insert(library);
    }
    Vec::from_iter(libraries)
}

/// Those of the `loaded` files that came from the checkout itself, and not from its copy.
pub fn originals_used<'a>(
    inputs: &Inputs,
    plan: &Plan,
    loaded: impl Iterator<Item = &'a SandboxPath>,
) -> BTreeSet<PathBuf> {
    if plan.abilities.can_hide {
        return BTreeSet::new();
    }
    let root = inputs.invocation.root();
    let environments = inputs.suite.installations.environments();
    // An environment's packages are the same in both places.
    let is_of_project = |file: &PathBuf| {
        file.starts_with(root)
            && !environments.iter().any(|prefix| *prefix != root && file.starts_with(prefix))
    };
    // Where nothing can be hidden, the suite's paths are the host's own.
    loaded.map(|file| path::resolve(file.as_inside()).real).filter(is_of_project).collect()
}
