//! Bytecode files: their sources, the interpreter that makes each, and a notice where they are missed.
//!
//! uv and Poetry install no bytecode, and leave it to the first import.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::installations::Pythons;
use crate::layout::Installation;
use crate::pytest;
use common::shell_word;
use files::{path, tree};
use model::plan::{self, Plan};
use tools::language::{Bytecode, Compiler, Installations, ProjectView};

const FOLDER: &str = "__pycache__";
/// Fewer modules than this compile in about a second.
const MANY: usize = 200;

/// What says who made a bytecode file of CPython's, such as `cpython-312`.
fn tag(compiled: &Path) -> Option<&str> {
    let name = path::name(compiled).strip_suffix(".pyc")?;
    Some(&name[name.rfind(".cpython-")? + 1..])
}

impl Pythons {
    /// The installation that writes the file `compiled`, and its interpreter.
    fn writer_of(&self, compiled: &Path) -> Option<(&Installation, PathBuf)> {
        let version = tag(compiled)?.split(['-', '.']).nth(1)?;
        let owners = self.on_host.iter().filter(|python| compiled.starts_with(&python.prefix));
        owners.chain(&self.on_host).find_map(|python| {
            Some((
                python,
                self.interpreters_of(python).into_iter().find(|(own, _)| own == version)?.1,
            ))
        })
    }
}

impl Bytecode for Pythons {
    /// Numba keeps its own files in that folder too.
    fn source_of(&self, compiled: &Path) -> Option<PathBuf> {
        let folder = compiled.parent().filter(|folder| folder.ends_with(FOLDER))?;
        let name = path::name(compiled);
        let (module, _) = name.rsplit_once(".cpython-").or_else(|| name.split_once('.'))?;
        Some(folder.with_file_name(format!("{module}.py")))
    }

    fn compiled_from(&self, source: &Path) -> Vec<PathBuf> {
        let stem = format!("{}.", path::text(source.file_stem().unwrap_or_default()));
        let mut files = tree::children_if_any(&source.with_file_name(FOLDER));
        files.retain(|file| path::name(file).starts_with(&stem));
        files
    }

    fn compiler_of(&self, compiled: &Path) -> Option<Compiler> {
        let is_plain = tag(compiled)?["cpython-".len()..].bytes().all(|byte| byte.is_ascii_digit());
        Some(if is_plain { Compiler::Interpreter } else { Compiler::TestRunner })
    }

    fn compiler_inputs(&self, compiler: Compiler, project: &ProjectView) -> Vec<PathBuf> {
        let interpreters = self.on_host.iter().flat_map(|python| self.interpreters_of(python));
        let mut inputs = Vec::from_iter(interpreters.map(|(_, program)| program));
        if compiler == Compiler::TestRunner {
            let sites = self.on_host.iter().flat_map(Installation::all_sites);
            inputs.extend(sites.map(|site| site.join("_pytest/assertion/rewrite.py")));
            for folder in path::upward(project.cwd, project.checkout) {
                inputs.extend(pytest::SETTINGS_FILES.iter().map(|name| folder.join(name)));
            }
        }
        inputs.into_iter().map(|file| self.in_layer(&file).unwrap_or(file)).collect()
    }

    fn interpreter_for(&self, compiled: &Path) -> Option<PathBuf> {
        Some(self.writer_of(compiled)?.1)
    }

    fn write_task(
        &self,
        plan: &Plan,
        modules: &[(&Path, Option<&[u8]>)],
        out: &Path,
    ) -> io::Result<Vec<OsString>> {
        let writer = modules.first().and_then(|(compiled, _)| self.writer_of(compiled));
        let (python, program) = writer.ok_or(io::ErrorKind::NotFound)?;
        let inside = |host: &Path| match plan.mounts.watched_around(host) {
            Some(_) => path::text(plan.copy_of(host)),
            None => path::text(host),
        };
        let mut sources = Vec::new();
        for (number, (compiled, rewritten)) in modules.iter().enumerate() {
            sources.push((inside(&self.source_of(compiled).unwrap_or_default()), tag(compiled)));
            if let Some(rewritten) = rewritten {
                fs::write(out.join(format!("{number}.theirs")), rewritten)?;
            }
        }
        let sites = Vec::from_iter(python.all_sites().map(|site| inside(site)));
        let task = serde_json::json!({ "modules": sources, "sites": sites });
        fs::write(out.join("task.json"), task.to_string())?;
        fs::write(out.join("sealrun_rewriter.py"), include_str!("pytest/sealrun_rewriter.py"))?;
        fs::write(out.join("compile.py"), include_str!("compile.py"))?;
        Ok(vec![program.into(), "-ISB".into(), Path::new(plan::OUT).join("compile.py").into()])
    }

    fn bytecode_notices(&self, cached: Option<&Path>, imported: &BTreeSet<PathBuf>) -> Vec<String> {
        let mut modules_in: HashMap<&Path, usize> = HashMap::new();
        for file in
            imported.iter().filter(|file| file.extension().is_some_and(|ending| ending == "py"))
        {
            *modules_in.entry(path::parent(file)).or_default() += 1;
        }
        let mut notices = Vec::new();
        for prefix in self.environments() {
            let lacks_bytecode = |folder: &Path| {
                let compiled = folder.join(FOLDER);
                folder.starts_with(prefix.join("lib"))
                    && !compiled.exists()
                    // The command that this notice gives would not reach the set-up's files.
                    && self.in_layer(folder).is_none()
                    && !cached.is_some_and(|tree| path::under(tree, &compiled).exists())
            };
            let counts = modules_in.iter().filter(|(folder, _)| lacks_bytecode(folder));
            let number: usize = counts.map(|(_, count)| count).sum();
            if number >= MANY {
                let [python, library] =
                    ["bin/python", "lib"].map(|part| shell_word(&path::text(prefix.join(part))));
                notices.push(format!(
                    "every run compiles {number} installed modules again; `{python} -m compileall -qq \
                     -j0 {library}` does that once"
                ));
            }
        }
        notices
    }
}
