//! Chooses the files to take, and the run to take each from.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::listing::{named_outputs, places_meant_by};
use common::{Error, Result, count, shell_word};
use evidence::{AllOutputs, HoldingRules, Keeping, KeptFile, ListedOutput};
use files::{FileStamp, path, state, tree};
use project::Context;
use project::holding::CacheFinder;

pub struct ChosenFile<'a> {
    pub file: KeptFile,
    pub from: &'a ListedOutput,
    pub destination: PathBuf,
    /// In seconds and nanoseconds, where the file does not have its own.
    pub mtime: Option<(i64, i64)>,
    /// Whether the destination has this very content already.
    pub is_there: bool,
    /// Whether the destination has a file other than the one that the run started with.
    pub replaces_other: bool,
}

#[derive(Default)]
pub struct TakePlan<'a> {
    /// By their names.
    pub files: BTreeMap<PathBuf, ChosenFile<'a>>,
    /// The equal files that earlier runs hold. Once the user has them, they need not be held.
    pub equal: Vec<(&'a ListedOutput, KeptFile)>,
    /// For `--all`.
    pub whole_run: Option<&'a ListedOutput>,
    pub remarks: Vec<String>,
}

/// On a disk that ignores case, `.GIT` is git's folder too.
fn is_in_git_folder(path: &Path) -> bool {
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}

impl<'a> TakePlan<'a> {
    /// Each path comes from the latest run that wrote anything at or below it.
    pub fn of_paths(
        context: &Context,
        all: &'a AllOutputs,
        run: Option<&str>,
        paths: &[PathBuf],
    ) -> Result<Self> {
        let outputs = named_outputs(all, run)?;
        let mut plan = Self::default();
        'paths: for wanted in paths {
            for top in places_meant_by(wanted) {
                for from in &outputs {
                    let files = written_by(context, from, &Keeping::ALL, &top)?;
                    if files.is_empty() {
                        continue;
                    }
                    let others = plan.add(context, all, from, files, &top)?;
                    if others > 0 && run.is_none() {
                        plan.remarks.push(remark_on_earlier_runs(others, wanted));
                    }
                    continue 'paths;
                }
            }
            return Err(not_found(context, run, wanted));
        }
        Ok(plan)
    }

    /// All that the latest run wrote, or the one that is named, apart from its `/tmp`.
    pub fn of_one_run(context: &Context, all: &'a AllOutputs, run: Option<&str>) -> Result<Self> {
        let latest = all.run_ids().first().map(|id| id.as_str());
        let run = run.or(latest);
        let top = Path::new("/");
        let mut plan = Self::default();
        let mut message = format!("run {} wrote nothing but caches", run.unwrap_or_default());
        if let Some(from) = named_outputs(all, run)?.first() {
            let mut files = written_by(context, from, &[Keeping::Held, Keeping::Recent], top)?;
            // Outside the checkout, nobody wants an empty folder or a lock file that they did not
            // name.
            files.retain(|file| file.name.is_relative() || file.keeping == Keeping::Held);
            plan.add(context, all, from, files, top)?;
            plan.whole_run = Some(from);
            if let Some(first) = from.description.deleted.first() {
                let deleted = count(from.description.deleted.len(), "file");
                message += &format!(", and deleted {deleted}, such as {first}");
            }
        }
        if plan.files.is_empty() {
            return Err(Error::refused(message).cure(
                "`sealrun take --list` shows what is held, and `--run ID` names an earlier run; \
                 deletions are never taken",
            ));
        }
        Ok(plan)
    }

    /// Returns how many earlier runs hold something else at or below `top`.
    fn add(
        &mut self,
        context: &Context,
        all: &'a AllOutputs,
        from: &'a ListedOutput,
        files: Vec<KeptFile>,
        top: &Path,
    ) -> Result<usize> {
        let root = &context.checkout.root;
        let mut others = 0;
        let by_name: HashMap<_, _> = files.iter().map(|file| (&file.name, file)).collect();
        let is_chosen = |file: &KeptFile| {
            by_name.get(&file.name).is_some_and(|it| it.content() == file.content())
        };
        for earlier in all.outputs.iter().skip_while(|it| !std::ptr::eq(*it, from)).skip(1) {
            let held = earlier.files(&[Keeping::Held], root, top)?;
            // A run that has something of its own there keeps the rest too, so that it stays whole.
            if held.iter().all(is_chosen) {
                self.equal.extend(held.into_iter().map(|file| (earlier, file)));
            } else {
                others += 1;
            }
        }
        let times = from.times(root)?;
        for file in files {
            let destination = root.join(&file.name);
            let is_there = if file.metadata.is_dir() {
                file.keeping == Keeping::Recent && destination.is_dir()
            } else {
                tree::same_entry(&file.place, &destination).unwrap_or(false)
            };
            let replaces_other =
                FileStamp::at(&destination).is_some_and(|now| !times.is_original(&file.name, &now));
            let mtime = times.mtime(&file.name);
            let chosen = ChosenFile { file, from, destination, mtime, is_there, replaces_other };
            self.files.insert(chosen.file.name.clone(), chosen);
        }
        Ok(others)
    }
}

/// What `from` wrote at or below `top`, apart from the caches and git folders that `top` does not
/// name.
fn written_by(
    context: &Context,
    from: &ListedOutput,
    kinds: &[Keeping],
    top: &Path,
) -> Result<Vec<KeptFile>> {
    let root = &context.checkout.root;
    let files = from.files(kinds, root, top)?;
    let home = state::home().map(|home| path::resolve(&home).real).unwrap_or_default();
    let rules = HoldingRules { home: home.into(), ..HoldingRules::default() };
    let mut caches = CacheFinder::new(root, &rules, &files);
    let named = context.checkout.relative(top).unwrap_or(top);
    let wants_caches = caches.is_cache(&named.join("*"));
    let is_wanted = |file: &&KeptFile| {
        (is_in_git_folder(named) || !is_in_git_folder(&file.name))
            && (wants_caches || file.keeping.is_listed() || !caches.is_cache(&file.name))
    };
    Ok(files.iter().filter(is_wanted).cloned().collect())
}

fn remark_on_earlier_runs(number: usize, wanted: &Path) -> String {
    let (runs, typed) = (count(number, "earlier run"), shell_word(&path::text(wanted)));
    format!(
        "{runs} also wrote {typed}; `sealrun take --list {typed}` shows what is held, and `--run \
         ID` chooses a run"
    )
}

fn not_found(context: &Context, run: Option<&str>, wanted: &Path) -> Error {
    let place = path::locate(wanted);
    let name = context.name(&place);
    let message = match run {
        Some(run) => format!("nothing that run {run} wrote at {name} is kept"),
        None => format!("nothing that a run wrote at {name} is kept"),
    };
    let mut cure = "`sealrun take --list` shows what is held".to_owned();
    if files::present(&place) {
        cure += "; deletions are never taken";
    }
    let home = state::home().and_then(|home| fs::canonicalize(home).ok());
    let is_usual =
        place.starts_with(&context.checkout.root) || home.is_some_and(|it| place.starts_with(it));
    if is_usual { Error::refused(message) } else { Error::usage(message) }.cure(cure)
}
