//! The one place that says which origin a file has.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::clones::Clones;
use super::used::Sightings;
use super::{is_named_in_keep, places};
use crate::preflight::Inputs;
use checkout::{LARGEST_POINTER, questions};
use common::{Result, digest};
use files::{OrCannot, hashes};
use model::plan::Plan;
use model::{Flaw, Loaded, Origin};
use tools::commit::Commit;
use tools::hub::StatedHash;
use tools::packages::{Traced, UsedFile};
use tools::products::{Product, SourceIndex};
use tools::{hub, products};

pub struct Classifier<'a> {
    inputs: &'a Inputs<'a>,
    plan: &'a Plan,
    seen: &'a Sightings<'a>,
    sources: SourceIndex<'a>,
    /// The names of the extension modules that `checkout.keep` shows.
    kept_modules: BTreeSet<String>,
    clones: Clones,
    hub_hashes: hub::StatedHashes<'a>,
}

impl<'a> Classifier<'a> {
    pub fn new(inputs: &'a Inputs<'a>, plan: &'a Plan, seen: &'a Sightings<'a>) -> Self {
        Self {
            inputs,
            plan,
            seen,

            sources: SourceIndex::new(inputs.invocation.root(), &inputs.tree),
            kept_modules: products::module_names(inputs.tree.kept.iter().map(PathBuf::as_path)),
            clones: Clones::default(),
            hub_hashes: hub::StatedHashes::new(&plan.mounts),
        }
    }

    /// Also adds to `loaded` what the language says of its packages.
    pub fn classify<'f>(
        &mut self,
        files: &'f [UsedFile],
        loaded: &mut Loaded,
    ) -> Result<Vec<(&'f UsedFile, Traced)>> {
        let Inputs { invocation, suite, tree, .. } = self.inputs;
        let (mut answers, mut others) = (Vec::new(), Vec::new());
        let pointers = Vec::from_iter(files.iter().map(|file| self.pointer_in(file)));
        let not_meant = pointers.iter().flatten().filter(|it| !is_named_in_keep(self.inputs, it));
        let unfetched = questions::standing_for_content(not_meant.copied())?;
        for (file, pointer) in files.iter().zip(pointers) {
            match self.of_project(file, pointer.filter(|it| unfetched.contains(*it))) {
                Some(traced) => answers.push((file, traced)),
                None => others.push(file),
            }
        }
        let installed =
            suite.installations.trace(&self.inputs.project_view(), tree, &others, loaded)?;
        for (file, installed) in others.into_iter().zip(installed) {
            // An environment that a test made in a private folder, such as `/tmp`, is its own business.
            let is_in_environment =
                installed.as_ref().is_some_and(|it| it.origin != Origin::System);
            if is_in_environment
                && file.is_mapped
                && file.sha256.is_none()
                && !places::is_private(self.plan, file)
            {
                loaded.unhashed.push(invocation.context.name(&file.host));
            }
            match installed {
                Some(traced) if traced.origin != Origin::Unknown => answers.push((file, traced)),
                unlisted => answers.push((file, self.of_other(file, unlisted)?)),
            }
        }
        Ok(answers)
    }

    /// For a file that the commit or a manifest vouches for. `pointer` is one that the file is.
    fn of_project(&self, file: &UsedFile, pointer: Option<&PathBuf>) -> Option<Traced> {
        if pointer.is_some() {
            Some(Traced::flawed(Origin::Commit, Flaw::Pointer, pointer.cloned()))
        } else if self.seen.golden.contains(&file.host) {
            Some(Traced::to(Origin::Golden))
        } else if self.inputs.tree.has(&file.host) {
            Some(Traced::to(Origin::Commit))
        } else {
            None
        }
    }

    /// The committed pointer that `file` is, or of which a build or an installer has made it a copy.
    fn pointer_in(&self, file: &UsedFile) -> Option<&PathBuf> {
        let pointers = &self.inputs.tree.pointers;
        if pointers.is_empty() || file.metadata.as_ref()?.len() > LARGEST_POINTER as u64 {
            return None;
        }
        let content = |file: &Path| files::head(file, LARGEST_POINTER as u64);
        let is_it = |pointer: &&PathBuf| content(pointer) == content(&file.place);
        if self.inputs.tree.has(&file.host) {
            return pointers.get(&file.host).filter(is_it);
        }
        self.sources.with_name_of(&file.host).iter().filter(|it| pointers.contains(*it)).find(is_it)
    }

    /// `unlisted` is the language's answer for a file in an installation that no package lists.
    fn of_other(&mut self, file: &UsedFile, unlisted: Option<Traced>) -> Result<Traced> {
        let (inputs, host) = (self.inputs, &file.host);
        let is_kept = inputs.tree.kept.contains(host);
        if file.was_built {
            return Ok(Traced::to(Origin::Setup));
        }
        if !is_kept && inputs.suite.installations.source_of(host).is_some() {
            return Ok(Traced::to(Origin::System));
        }
        if places::was_written(inputs, self.plan, file) {
            return Ok(Traced::to(Origin::Run));
        }
        let stated = self.hub_hashes.of(host)?;
        if !stated.is_empty() {
            return held_against(host, stated).cannot_at("read", host);
        }
        let is_shared = inputs.suite.shared.iter().any(|top| host.starts_with(top));
        if is_kept || is_shared && !host.starts_with(inputs.invocation.root()) {
            let source = self.newer_source(file, is_kept);
            let flaw = source.as_ref().map(|_| Flaw::StaleProduct);
            return Ok(Traced {
                flaw,
                source,
                ..Traced::to(if is_kept { Origin::Kept } else { Origin::Shared })
            });
        }
        if unlisted.is_some() && self.clones.vouch_for(inputs, host)? {
            return Ok(Traced::to(Origin::Package));
        }
        if unlisted.is_none()
            && let Some(origin) = places::origin(inputs, self.plan, host, &self.seen.opens.strays)
        {
            return Ok(Traced::to(origin));
        }
        if is_named_in_keep(inputs, host) {
            return Ok(Traced::to(Origin::Kept));
        }
        Ok(unlisted.unwrap_or(Traced::flawed(Origin::Unknown, Flaw::Unaccounted, None)))
    }

    /// The source by which a kept or a shared file is out of date, if it is a build product.
    fn newer_source(&self, file: &UsedFile, is_kept: bool) -> Option<PathBuf> {
        let product = Product { name: &file.host, place: &file.host };
        if file.host.ancestors().any(|folder| self.seen.opens.checked_folders.contains(folder)) {
            None
        } else if is_kept {
            self.sources.newer_source(&product, &self.kept_modules)
        } else if file.is_mapped {
            self.sources.newer_namesake(&product)
        } else {
            None
        }
    }
}

fn held_against(file: &Path, stated: Vec<StatedHash>) -> io::Result<Traced> {
    let (mut wrong, mut is_any_right) = (None, false);
    for StatedHash { hash, file: link } in stated {
        if has_hash(file, &hash)? {
            is_any_right = true;
        } else {
            wrong = Some(link);
        }
    }
    let Some(link) = wrong else { return Ok(Traced::to(Origin::ContentAddressed)) };
    // The library takes whatever the shared store has, so deleting a link to an altered blob cures
    // nothing. But if another link vouches for the blob, this link is what is wrong.
    let culprit = if is_any_right { Some(link) } else { None };
    Ok(Traced::flawed(Origin::ContentAddressed, Flaw::HashInName, culprit))
}

fn has_hash(file: &Path, hash: &str) -> io::Result<bool> {
    /// The Hub keeps any larger file in LFS.
    const LARGEST_IN_GIT: u64 = 10 << 20;
    let opened = File::open(file)?;
    let size = opened.metadata()?.len();
    if !digest::is_sha256(hash) {
        let blob_id = |content| checkout::blob_id(content, size, hash);
        return Ok(hashes::other("blob", file, &opened, blob_id)? == hash);
    }
    // In a repository that git keeps with SHA-256, git's id is as long as the hash of a file in LFS.
    Ok(hashes::of(file)?.as_str() == hash
        || size <= LARGEST_IN_GIT && checkout::blob_id(opened, size, hash)? == hash)
}
