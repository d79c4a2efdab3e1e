//! Gives every file that the suite used an origin. This is the one place that does.
//!
//! A file gets the first origin that fits it, and `unknown` if none does.

mod opens;
mod snapshots;
mod used;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use checkout::LARGEST_POINTER;
use model::plan::Mount;
use tools::products::{self, SourceIndex};

pub use self::opens::Opens;
pub use self::snapshots::add_snapshots;
pub use self::used::Sightings;
use crate::preflight::Inputs;
use checkout::questions;
use common::{Result, digest};
use files::{FileStamp, OrCannot, hashes, path};
use model::facts::Unknown;
use model::origins::{FlawedFile, Origins};
use model::plan::{MountKind, Plan};
use model::{Flaw, Loaded, Origin, Run};
use project::TOOLS;
use tools::commit::Commit;
use tools::hub;
use tools::language::SandboxView;
use tools::packages::{Traced, UsedFile};
use tools::products::Product;
use verdict::redact::Scope;

/// Call this after the run, while the sandbox is still there.
pub fn trace(
    inputs: &Inputs,
    view: &SandboxView,
    seen: Sightings,
    run: &mut Run,
    unknown: &mut Vec<Unknown>,
) {
    let files = used::list(inputs, view, &seen, run.reads_error.is_none());
    let classifier = Classifier {
        inputs,
        plan: view.plan,
        seen: &seen,
        golden: inputs.artifacts.files().into_keys().collect(),
        sources: SourceIndex::new(inputs.invocation.root(), &inputs.tree),
        kept_modules: products::module_names(inputs.tree.kept.iter().map(PathBuf::as_path)),
    };
    match classifier.all(&files, &mut run.loaded) {
        Ok(origins) => run.origins = Some(origins),
        Err(error) => unknown.push(Unknown {
            reason: format!("cannot tell where the files that the suite used came from: {error}"),
            cure: error.cure.or(Some("make it readable, or reinstall its package".into())),
        }),
    }
}

/// A path as the record has it.
fn recorded(inputs: &Inputs, file: &Path) -> String {
    let mut name = inputs.invocation.context.name(file);
    inputs.invocation.redactor.text(&mut name, Scope::Patterns);
    name
}

fn is_named_in_keep(Inputs { invocation, tree, .. }: &Inputs, file: &Path) -> bool {
    file.strip_prefix(&invocation.context.project).is_ok_and(|name| tree.keep.matches(name))
}

struct Classifier<'a> {
    inputs: &'a Inputs<'a>,
    plan: &'a Plan,
    seen: &'a Sightings<'a>,
    golden: HashSet<PathBuf>,
    sources: SourceIndex<'a>,
    /// The names of the extension modules that `checkout.keep` shows.
    kept_modules: BTreeSet<String>,
}

impl Classifier<'_> {
    fn all(&self, files: &[UsedFile], loaded: &mut Loaded) -> Result<Origins> {
        let inputs = self.inputs;
        let mut origins =
            Origins { unobserved: self.seen.opens.unobserved.clone(), ..Origins::default() };
        let mut answers = Vec::new();
        let mut others = Vec::new();
        for file in files {
            match self.of_project(file)? {
                Some(traced) => answers.push((file, traced)),
                None => others.push(file),
            }
        }
        let installed = inputs.suite.installations.trace(
            &inputs.project_view(),
            &inputs.tree,
            &others,
            loaded,
        )?;
        for (file, installed) in others.into_iter().zip(installed) {
            // An environment that a test made in a private folder, such as `/tmp`, is its own business.
            let is_in_environment =
                installed.as_ref().is_some_and(|it| it.origin != Origin::System);
            if is_in_environment
                && file.is_mapped
                && file.sha256.is_none()
                && !self.is_private(file)
            {
                loaded.unhashed.push(inputs.invocation.context.name(&file.host));
            }
            let traced = match installed {
                Some(traced) if traced.origin != Origin::Unknown => traced,
                unlisted => self.of_other(file, unlisted)?,
            };
            let is_hashed_elsewhere = inputs.tree.kept.contains(&file.host)
                || self.seen.read.contains(&file.host)
                || file.is_mapped;
            if matches!(traced.origin, Origin::Kept | Origin::Shared) && !is_hashed_elsewhere {
                origins.accepted.insert(recorded(inputs, &file.host), file.hash()?);
            }
            answers.push((file, traced));
        }
        for (file, Traced { origin, flaw, source, mut entry }) in answers {
            *origins.counts.entry(origin).or_default() += 1;
            if let Some(flaw) = flaw {
                if let Some(entry) = &mut entry {
                    inputs.invocation.redactor.text(entry, Scope::Patterns);
                }
                let source = source.map(|source| recorded(inputs, &source));
                origins.flawed.insert(FlawedFile {
                    flaw,
                    path: recorded(inputs, &file.host),
                    source,
                    entry,
                });
            }
        }
        Ok(origins)
    }

    /// For a file that the commit or a manifest vouches for.
    fn of_project(&self, file: &UsedFile) -> Result<Option<Traced>> {
        let host = &file.host;
        if let Some(pointer) = self.pointer_in(file)
            && !is_named_in_keep(self.inputs, pointer)
            && questions::stands_for_content(pointer)?
        {
            Ok(Some(Traced::flawed(Origin::Commit, Flaw::Pointer, Some(pointer.clone()))))
        } else if self.golden.contains(host) {
            Ok(Some(Traced::to(Origin::Golden)))
        } else if self.inputs.tree.has(host) {
            Ok(Some(Traced::to(Origin::Commit)))
        } else {
            Ok(None)
        }
    }

    /// The committed pointer that `file` is, or of which a build or an installer has made it a copy.
    fn pointer_in(&self, file: &UsedFile) -> Option<&PathBuf> {
        let pointers = &self.inputs.tree.pointers;
        if pointers.is_empty() || file.metadata.as_ref()?.len() > LARGEST_POINTER as u64 {
            return None;
        }
        let content = |file: &Path| files::head(file, LARGEST_POINTER as u64);
        let namesakes = self.sources.with_name_of(&file.host).iter();
        let copied =
            namesakes.filter(|it| pointers.contains(*it) && !self.inputs.tree.has(&file.host));
        pointers
            .get(&file.host)
            .into_iter()
            .chain(copied)
            .find(|it| content(it) == content(&file.place))
    }

    /// `unlisted` is the language's answer for a file in an installation that no package lists.
    fn of_other(&self, file: &UsedFile, unlisted: Option<Traced>) -> Result<Traced> {
        let Inputs { invocation, suite, tree, .. } = self.inputs;
        let (host, root) = (&file.host, invocation.root());
        let is_in_checkout = host.starts_with(root);
        let is_shared = !is_in_checkout && suite.shared.iter().any(|top| host.starts_with(top));
        let product = Product { name: host, place: &file.place };
        let built = |origin, newer: Option<PathBuf>| match newer {
            Some(_) => Traced::flawed(origin, Flaw::StaleProduct, newer),
            None => Traced::to(origin),
        };
        Ok(if file.was_built {
            Traced::to(Origin::Setup)
        } else if path::parent(host).ends_with("__pycache__") && !tree.kept.contains(host) {
            Traced::to(Origin::System)
        } else if self.was_written(file) {
            Traced::to(Origin::Run)
        } else if let Some(hash) = hub::hash_in_name(host) {
            let flaw = if has_hash(file, hash)? { None } else { Some(Flaw::HashInName) };
            Traced { flaw, ..Traced::to(Origin::ContentAddressed) }
        } else if tree.kept.contains(host) {
            let is_checked =
                host.ancestors().any(|folder| self.seen.opens.checked_folders.contains(folder));
            built(
                Origin::Kept,
                if is_checked {
                    None
                } else {
                    self.sources.newer_source(&product, &self.kept_modules)
                },
            )
        } else if is_shared {
            built(
                Origin::Shared,
                if file.is_mapped { self.sources.newer_namesake(&product) } else { None },
            )
        } else if unlisted.is_none()
            && let Some(origin) = self.by_place(host)
        {
            Traced::to(origin)
        } else if is_named_in_keep(self.inputs, host) {
            Traced::to(Origin::Kept)
        } else {
            unlisted.unwrap_or(Traced::flawed(Origin::Unknown, Flaw::Unaccounted, None))
        })
    }

    /// The origin that follows from why the sandbox shows a file.
    fn by_place(&self, file: &Path) -> Option<Origin> {
        let Inputs { invocation, artifacts, tree, .. } = self.inputs;
        if artifacts.locations().iter().any(|artifact| file.starts_with(artifact)) {
            return Some(Origin::Golden);
        }
        if !file.starts_with(invocation.root()) {
            let is_own = invocation.context.locations.all().iter().any(|own| file.starts_with(own));
            return if is_own || self.is_shown(file) { Some(Origin::System) } else { None };
        }
        if file.iter().any(|part| part == ".git") {
            return Some(Origin::System);
        }
        let is_dependency = file
            .ancestors()
            .any(|folder| tree.dependencies.contains(folder) && TOOLS.holds_dependencies(folder));
        let is_stray = file.ancestors().any(|part| self.seen.opens.strays.contains(part));
        if is_dependency && !is_stray { Some(Origin::Package) } else { None }
    }

    /// Outside the checkout and `host.share`, a plan shows only the system, toolchains, the GPU's
    /// libraries, git's folders and sealrun's own files.
    fn is_shown(&self, file: &Path) -> bool {
        let is_mounted = self.plan.mounts.covering(file).is_some_and(|mount| match mount.kind {
            MountKind::ReadOnly(_)
            | MountKind::Device(_)
            | MountKind::File(_)
            | MountKind::Layer(_)
            | MountKind::Output(_)
            | MountKind::Proc => true,
            MountKind::Private(_)
            | MountKind::Memory
            | MountKind::Mask
            | MountKind::Symlink(_)
            | MountKind::Terminals => false,
        });
        // Where nothing can be mounted, the suite finds such a file at the source of its mount.
        is_mounted || self.plan.mounts.iter().any(|mount| matches!(&mount.kind, MountKind::ReadOnly(source) if file.starts_with(source)))
    }

    /// Whether it lies in a folder that the suite got empty.
    fn is_private(&self, file: &UsedFile) -> bool {
        let covering = self.plan.mounts.covering(&file.host);
        let is_empty_at_first = covering.is_some_and(|mount| {
            matches!(mount.kind, MountKind::Private(_) | MountKind::Memory | MountKind::Output(_))
        });
        // Where nothing can be hidden, the host's own home and `/tmp` can be reached too.
        let is_of_host = !self.plan.abilities.can_hide && !file.is_copy;
        is_empty_at_first && !is_of_host
    }

    fn was_written(&self, file: &UsedFile) -> bool {
        let Some(metadata) = &file.metadata else { return true };
        if self.is_private(file) {
            return true;
        }
        if file.is_copy || self.plan.abilities.can_hide {
            let is_of_host = |mount: &Mount| matches!(&mount.kind, MountKind::Layer(layer) if layer.from.is_none());
            let is_writable = self.plan.mounts.covering(&file.host).is_some_and(is_of_host);
            return is_writable && (!file.is_as_on_host() || !self.plan.mounts.show(&file.host));
        }
        FileStamp::of(metadata).changed() >= self.inputs.invocation.folder.started_on_disk()
    }
}

fn has_hash(file: &UsedFile, hash: &str) -> Result<bool> {
    if digest::is_sha256(hash) {
        return Ok(hashes::of(&file.host).cannot_at("read", &file.host)?.as_str() == hash);
    }
    let blob_id = |content: File| checkout::blob_id(&content, content.metadata()?.len(), hash);
    let found = File::open(&file.host)
        .and_then(|opened| hashes::other("blob", &file.host, &opened, blob_id));
    Ok(found.cannot_at("read", &file.host)? == hash)
}
