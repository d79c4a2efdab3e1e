//! Says where the files in Python's installations came from, and holds each against its package.

mod claims;
mod compiled;
mod conda;
mod copies;
mod sites;

use std::collections::BTreeSet;

use self::claims::{Claim, Claims, Owner};
use self::copies::Copies;
use self::sites::SiteFolder;
use crate::installations::Pythons;
use common::pattern::wildcard;
use common::{Result, Sha256, digest, parallel};
use files::path;
use model::{Flaw, Loaded, Modified, Origin};
use tools::commit::Commit;
use tools::language::ProjectView;
use tools::packages::{InstalledFolder, Packages, Traced, UsedFile};

/// What the record has for the distribution of a file that none lists.
const NO_PACKAGE: &str = "no package";

impl Packages for Pythons {
    fn installed_folders(&self) -> Vec<InstalledFolder> {
        let mut folders = Vec::new();
        for python in &self.on_host {
            if python.is_environment {
                // conda's base environment holds the others, and the cache of packages.
                let apart = ["envs", "pkgs"].map(|name| python.prefix.join(name)).into();
                folders.push(InstalledFolder { top: python.prefix.clone(), apart });
            }
            let sites = if python.is_environment { &[][..] } else { &python.sites };
            for site in sites
                .iter()
                .chain(&python.base_sites)
                .filter(|site| !sites::is_of_distribution(site))
            {
                folders.push(InstalledFolder { top: site.clone(), apart: Vec::new() });
            }
        }
        folders
    }

    fn trace(
        &self,
        project: &ProjectView,
        commit: &dyn Commit,
        files: &[&UsedFile],
        loaded: &mut Loaded,
    ) -> Result<Vec<Option<Traced>>> {
        let mut traced = vec![None; files.len()];
        let groups = sites::group(&self.on_host, files);
        if groups.is_empty() {
            return Ok(traced);
        }
        let copies = Copies::new(project, commit);
        let mut doubtful_bytecode = Vec::new();
        let mut distributions = BTreeSet::new();
        for (site, members) in groups {
            let own = Vec::from_iter(members.iter().map(|at| files[*at]));
            let claims = Claims::on(&site, &own)?;
            let examiner = Examiner {
                project,
                site: &site,
                claims: &claims,
                copies: &copies,
                is_pinned: self.image_root.is_some(),
            };
            let findings = parallel::map(&own, 256, |file| examiner.examine(file));
            for (at, finding) in members.into_iter().zip(findings) {
                let (file, FileFinding { answer, modified, was_hashed }) = (files[at], finding?);
                // Whoever looks for plugins reads the metadata of every package.
                for Claim { owner, .. } in claims.of(file) {
                    if owner.is_python
                        && !site.is_metadata(&file.host)
                        && !distributions.contains(&owner.distribution)
                    {
                        distributions.insert(owner.distribution.clone());
                    }
                }
                loaded.checked += usize::from(was_hashed);
                loaded.modified.extend(modified);
                if compiled::is_from_after_install(file, &claims) {
                    doubtful_bytecode.push(at);
                }
                traced[at] = answer;
            }
        }
        loaded.distributions = Vec::from_iter(distributions);
        let bytecode = Vec::from_iter(doubtful_bytecode.iter().map(|at| files[*at]));
        for (at, agrees) in
            doubtful_bytecode.iter().zip(compiled::agree_with_sources(self, &bytecode)?)
        {
            if !agrees {
                traced[*at] = Some(Traced::flawed(Origin::Package, Flaw::Bytecode, None));
            }
        }
        Ok(traced)
    }
}

/// Examines the files of one site.
struct Examiner<'a> {
    project: &'a ProjectView<'a>,
    site: &'a SiteFolder,
    claims: &'a Claims,
    copies: &'a Copies<'a>,
    /// Whether an image's digest stands for the site's files.
    is_pinned: bool,
}

#[derive(Default)]
struct FileFinding {
    answer: Option<Traced>,
    modified: Option<Modified>,
    was_hashed: bool,
}

impl FileFinding {
    fn from(origin: Origin) -> Self {
        Self { answer: Some(Traced::to(origin)), ..Self::default() }
    }
}

impl Examiner<'_> {
    fn examine(&self, file: &UsedFile) -> Result<FileFinding> {
        let claims = self.claims.of(file);
        // An installer may have taken an old build of the project from its cache.
        if file.was_built {
            let owner = claims.first().map(|claim| &*claim.owner);
            return self.compare_with_commit(file, owner, FileFinding::from(Origin::Setup));
        }
        if path::parent(&file.host).ends_with("__pycache__") {
            let is_of_package =
                compiled::source_of(file).is_some_and(|it| self.claims.installed_at(&it).is_some());
            return Ok(FileFinding::from(if is_of_package {
                Origin::Package
            } else {
                Origin::System
            }));
        }
        // Tools rewrite the scripts of an environment when it moves.
        if self.site.is_script(file) && (!file.is_mapped || claims.is_empty()) {
            return Ok(FileFinding::from(Origin::System));
        }
        // An installer that runs in the sandbox rewrites its own notes on a package.
        if self.site.is_metadata(&file.host) && !file.is_as_on_host() {
            return Ok(FileFinding::from(Origin::Run));
        }
        if claims.is_empty() {
            return self.examine_unlisted(file);
        }
        let mut finding = FileFinding::from(Origin::Package);
        if claims.iter().all(|claim| claim.sha256.is_some())
            && let Some(sha256) = file.hash()?
        {
            finding.was_hashed = true;
            // Two packages may claim one file, as OpenCV's do. Either hash is then as installed.
            if claims.iter().all(|claim| claim.sha256.as_ref() != Some(&sha256)) {
                finding.modified =
                    Some(self.modified(file, &claims[0].owner.distribution.name, sha256));
                return Ok(finding);
            }
        }
        self.compare_with_commit(file, Some(&claims[0].owner), finding)
    }

    /// Gives `finding`, unless the file is an outdated copy of the project's.
    fn compare_with_commit(
        &self,
        file: &UsedFile,
        owner: Option<&Owner>,
        finding: FileFinding,
    ) -> Result<FileFinding> {
        let Some(name) = self.site.import_path(&file.host) else { return Ok(finding) };
        let Some(source) = self.copies.outdated_by(file, name, owner)? else { return Ok(finding) };
        let stale = Traced::flawed(Origin::Package, Flaw::StaleCopy, Some(source));
        self.unless_allowed(file, owner.map_or(NO_PACKAGE, |it| &it.distribution.name), stale)
    }

    fn examine_unlisted(&self, file: &UsedFile) -> Result<FileFinding> {
        // A file that no package lists, in the place of a module that one does.
        if let Some(owner) = self.claims.displaced_by(&file.host)
            && let Some(sha256) = file.hash()?
        {
            let modified = Some(self.modified(file, &owner.distribution.name, sha256));
            return Ok(FileFinding {
                modified,
                was_hashed: true,
                ..FileFinding::from(Origin::Package)
            });
        }
        if self.site.is_scaffolding(&file.host) {
            return Ok(FileFinding::from(Origin::System));
        }
        // An egg is a package in a folder of its own, with no list of its files.
        if self.site.egg_around(&file.host).is_some() {
            return self.compare_with_commit(file, None, FileFinding::from(Origin::Package));
        }
        if sites::is_of_distribution(&file.host) {
            return self.compare_with_commit(file, None, FileFinding::from(Origin::System));
        }
        let is_in_image = self.is_pinned && !file.host.starts_with(self.project.checkout);
        if is_in_image || self.site.is_plain_folder {
            return Ok(FileFinding::default());
        }
        self.unless_allowed(
            file,
            NO_PACKAGE,
            Traced::flawed(Origin::Unknown, Flaw::Unaccounted, None),
        )
    }

    /// The file has the `flawed` answer, unless `python.allow_modified` names it.
    fn unless_allowed(
        &self,
        file: &UsedFile,
        distribution: &str,
        mut flawed: Traced,
    ) -> Result<FileFinding> {
        if let Some(sha256) = file.hash()? {
            let modified = self.modified(file, distribution, sha256);
            if modified.allowed {
                return Ok(FileFinding {
                    modified: Some(modified),
                    ..FileFinding::from(Origin::Package)
                });
            }
            flawed.entry = Some(format!("{}@{}", modified.name, digest::short(&modified.sha256)));
        }
        Ok(FileFinding { answer: Some(flawed), ..FileFinding::default() })
    }

    fn modified(&self, file: &UsedFile, distribution: &str, sha256: Sha256) -> Modified {
        let name = self.site.name_of(&file.host);
        let allows = |entry: &String| match entry.rsplit_once('@') {
            Some((pattern, hash)) => {
                wildcard(pattern, &name) && hash.len() >= 12 && sha256.starts_with(hash)
            }
            None => wildcard(entry, &name),
        };
        Modified {
            path: path::name_from(self.project.checkout, &file.host),
            distribution: distribution.to_owned(),
            allowed: self.project.settings.allow_modified.iter().any(allows),
            name,
            sha256,
        }
    }
}
