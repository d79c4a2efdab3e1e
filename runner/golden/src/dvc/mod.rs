//! The data that DVC tracks, as artifacts. DVC keeps their bytes, so the store does not.
//!
//! `tests/e2e/real_dvc.py` holds this reading against DVC's own.

mod data;
mod hash;
mod ignore;
mod pattern;
mod pipeline;
mod record;
#[cfg(test)]
mod tests;
mod value;
mod variables;
mod yaml;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

pub use self::data::DvcData;
use self::ignore::FolderRules;
use self::record::RecordedOutput;
use self::value::DvcValue;
use common::text::without_bom;
use common::{Error, Result};
use files::path;

const LOCK: &str = "dvc.lock";
const PIPELINE: &str = "dvc.yaml";

/// One of the `outs` of a `.dvc` file, or of a stage in `dvc.yaml`.
pub struct DvcOutput {
    pub declared_in: PathBuf,
    pub location: PathBuf,
    recorded: RecordedOutput,
    /// Those of the folder that it lies in.
    rules: FolderRules,
}

pub fn is_declaration(name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    name.ends_with(b".dvc") || name.ends_with(b"/dvc.lock") || name == LOCK.as_bytes()
}

/// Reads the `.dvc` and `dvc.lock` files of one checkout.
pub struct DvcReader<'a> {
    checkout: &'a Path,
    /// By the root of a DVC project, and a folder in it.
    rules: HashMap<(PathBuf, PathBuf), FolderRules>,
    /// The other files that have said where an output lies: `dvc.yaml`, and its variables.
    pub consulted: BTreeSet<PathBuf>,
}

impl<'a> DvcReader<'a> {
    pub fn new(checkout: &'a Path) -> Self {
        Self { checkout, rules: HashMap::new(), consulted: BTreeSet::new() }
    }

    /// The outputs of `file` that lie in the checkout, and have a hash.
    pub fn outputs(&mut self, file: &Path) -> Result<Vec<DvcOutput>> {
        let checkout = self.checkout;
        let mut above = path::upward(path::parent(file), checkout);
        let root = above.find(|folder| folder.join(".dvc").is_dir()).unwrap_or(checkout);
        match self.outputs_in_project(file, root) {
            // A whole DVC project may be a test's fixture, and be broken on purpose.
            Err(_) if self.is_ignored(file, checkout).unwrap_or(false) => Ok(Vec::new()),
            outputs => outputs,
        }
    }

    fn outputs_in_project(&mut self, file: &Path, root: &Path) -> Result<Vec<DvcOutput>> {
        if self.is_ignored(file, root)? {
            return Ok(Vec::new());
        }
        let document = read_yaml(file).map_err(|cause| not_understood(file, &cause))?;
        let recorded = if file.ends_with(LOCK) {
            self.outputs_of_stages(file, &document, root)?
        } else {
            outputs_of_dvc_file(file, &document).map_err(|cause| not_understood(file, &cause))?
        };
        let mut outputs = Vec::new();
        for (work_folder, recorded) in recorded {
            // DVC takes `.` and `..` out before it follows any link.
            let named = path::from_top(&work_folder.join(&recorded.path));
            let location = path::locate(&named);
            if !location.starts_with(self.checkout) || location == self.checkout {
                continue;
            }
            let folder = path::parent(&named);
            let rules = self.rules(folder, if folder.starts_with(root) { root } else { folder })?;
            outputs.push(DvcOutput { declared_in: file.to_owned(), location, recorded, rules });
        }
        Ok(outputs)
    }

    fn outputs_of_stages(
        &mut self,
        lock_file: &Path,
        lock: &DvcValue,
        root: &Path,
    ) -> Result<Vec<(PathBuf, RecordedOutput)>> {
        let locked =
            pipeline::locked_stages(lock).map_err(|why| not_understood(lock_file, &why))?;
        let file = lock_file.with_file_name(PIPELINE);
        if locked.is_empty() || files::is_absent(&file) || self.is_ignored(&file, root)? {
            return Ok(Vec::new());
        }
        let found = read_yaml(&file)
            .and_then(|pipeline| pipeline::outputs(&pipeline, path::parent(&file), &locked))
            .map_err(|cause| not_understood(&file, &cause))?;
        self.consulted.extend(found.variable_files);
        self.consulted.insert(file);
        Ok(found.outputs)
    }

    fn is_ignored(&mut self, file: &Path, root: &Path) -> Result<bool> {
        let rules = self.rules(path::parent(file), root)?;
        Ok(rules.ignores(file.file_name().unwrap_or_default(), false))
    }

    /// The rules of `folder`, which lies in the DVC project at `root`.
    fn rules(&mut self, folder: &Path, root: &Path) -> Result<FolderRules> {
        let key = |folder: &Path| (root.to_owned(), folder.to_owned());
        let mut unknown = Vec::new();
        let mut rules = None;
        for above in path::upward(folder, root) {
            rules = self.rules.get(&key(above)).cloned();
            if rules.is_some() {
                break;
            }
            unknown.push(above);
        }
        for folder in unknown.into_iter().rev() {
            let inner = match rules {
                Some(outer) => outer.enter(folder.file_name().unwrap_or_default())?,
                None => FolderRules::of_root(root)?,
            };
            self.rules.insert(key(folder), inner.clone());
            rules = Some(inner);
        }
        rules.map_or_else(|| FolderRules::of_root(root), Ok)
    }
}

impl DvcOutput {
    /// Refuses an `other` output for the same place, unless it has the same hash.
    pub fn check_agrees_with(&self, other: &Self) -> Result<()> {
        if self.recorded.md5 == other.recorded.md5 {
            return Ok(());
        }
        let [place, one, other] =
            [&self.location, &self.declared_in, &other.declared_in].map(|path| path.display());
        Err(Error::refused(format!("{place} has two hashes, in {one} and in {other}"))
            .cure("remove one of the two outputs, as DVC also demands"))
    }
}

fn outputs_of_dvc_file(
    file: &Path,
    stage: &DvcValue,
) -> Result<Vec<(PathBuf, RecordedOutput)>, String> {
    if stage.get("outs").is_none() && stage.get("cmd").is_none() {
        return Err("it has no `outs`".into());
    }
    let work_folder = stage.get("wdir").map_or(Some("."), DvcValue::as_text);
    let work_folder = path::parent(file).join(work_folder.ok_or("its `wdir` is not text")?);
    let outputs = RecordedOutput::all_of(stage)?.into_iter();
    Ok(outputs.map(|output| (work_folder.clone(), output)).collect())
}

fn not_understood(file: &Path, cause: &str) -> Error {
    Error::refused(format!("cannot read DVC's {}: {cause}", file.display()))
        .cure("mend it, or name it in a `.dvcignore` if DVC is not to read it either")
}

fn read_text(file: &Path) -> Result<String, String> {
    // Opening a FIFO would wait for ever.
    if !file.is_file() {
        return Err("there is no such file".into());
    }
    let bytes = fs::read(file).map_err(|cause| cause.to_string())?;
    let text = str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text")?;
    Ok(without_bom(text).to_owned())
}

fn read_yaml(file: &Path) -> Result<DvcValue, String> {
    yaml::parse(&read_text(file)?)
}
