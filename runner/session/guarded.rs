//! What a run must look out for at `guarded`, where the suite works on a copy at another path and
//! the original stays in sight.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::shared_paths::Suite;
use super::{Job, planning};
use crate::image;
use crate::model::Code;
use crate::model::plan::GuardedRoot;
use crate::record::Problem;
use crate::toolchains::python;
use crate::util::files::{self, path};
use crate::util::state;
use crate::util::text::count;

pub fn guarded_root(job: &Job) -> GuardedRoot {
    let mut protected = Vec::from(job.context.locations.all().map(PathBuf::from));
    protected.extend(state::home().map(|home| path::resolve(&home).real));
    protected.extend(job.out.map(|out| out.path.clone()));
    GuardedRoot { root: planning::sandboxes(job).join("root"), protected }
}

/// Test tools look for settings in every folder above the copy, and nothing can hide those.
pub fn inherited(job: &Job, guarded_root: &GuardedRoot) -> Option<Problem> {
    let above =
        guarded_root.root.ancestors().flat_map(|folder| image::INHERITED.map(|it| folder.join(it)));
    let found: Vec<_> = above.filter(|file| files::present(file)).collect();
    (!found.is_empty()).then(|| {
        let number = count(found.len(), "file");
        Problem::new(
            Code::Untracked,
            format!("{number} above the checkout's copy could change this run"),
        )
        .paths(job.names(&found))
        .cure(
            "point SEALRUN_HOME at a folder that has none above it, keeping the store with \
             SEALRUN_STORE",
        )
    })
}

/// Whether an environment that is not copied with the checkout imports from it.
pub fn needs_redirect(suite: &Suite, checkout: &Path) -> bool {
    let user_sites = suite.user_sites();
    let sites = suite.pythons.iter().flat_map(python::Installation::all_sites);
    let outside = sites.chain(&user_sites).filter(|site| !site.starts_with(checkout));
    outside.flat_map(|site| python::editable_sources(site)).any(|(it, _)| it.starts_with(checkout))
}

/// `loaded` are the files that the suite imported or mapped, by their paths on the host.
pub fn original_used<'a>(
    job: &Job,
    suite: &Suite,
    loaded: impl Iterator<Item = &'a Path>,
) -> Option<Problem> {
    let root = &job.context.checkout.root;
    // An environment's packages are the same in both places.
    let is_projects = |file: &PathBuf| {
        file.starts_with(root) && !suite.environments().any(|it| it != root && file.starts_with(it))
    };
    let used: BTreeSet<_> =
        loaded.map(|file| path::resolve(file).real).filter(is_projects).collect();
    (!used.is_empty()).then(|| {
        let number = count(used.len(), "file");
        Problem::new(
            Code::OriginalUsed,
            format!("the suite loaded {number} from the checkout itself, and not from its copy"),
        )
        .paths(job.names(&used))
        .cure(
            "have the tests find the code from their own place, or install it editable in a \
             virtual environment",
        )
    })
}

/// For `run`, which elsewhere does not mind edits while it runs.
pub fn describe_changes(changed: Problem) -> String {
    let some: Vec<_> = changed.paths.iter().take(5).map(String::as_str).collect();
    let more = if changed.paths.len() > some.len() { " and more" } else { "" };
    let what = if some.is_empty() { "HEAD".to_owned() } else { some.join(", ") };
    format!("the checkout itself changed during the run, by you or by the suite: {what}{more}")
}
