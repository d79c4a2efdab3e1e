//! Gives each `${...}` in a `dvc.yaml` its value.
//!
//! A file of variables is read only when a value is looked for, so that one which sealrun cannot read
//! stops no project whose outputs do not depend on it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::read_yaml;
use super::value::{DvcKey, DvcTable, DvcValue};

/// How much text the loops and templates of one `dvc.yaml` may go through.
const MOST_TEXT: usize = 64 << 20;

/// One entry of `vars`.
#[derive(Clone)]
pub enum VariableSource {
    Written(DvcValue),
    /// `FILE`, or `FILE:NAME,NAME` for only some of its variables.
    File {
        path: PathBuf,
        only: Vec<String>,
    },
}

impl VariableSource {
    /// The `vars` of `owner`, whose files are named from `folder`.
    pub fn all_of(owner: &DvcValue, folder: &Path) -> Result<Vec<Self>, String> {
        let source = |entry: &DvcValue| match entry {
            DvcValue::Table(_) => Ok(Self::Written(entry.clone())),
            DvcValue::Text(text) => {
                let (file, only) = text.split_once(':').unwrap_or((text, ""));
                let only = only.split(',').filter(|name| !name.is_empty()).map(String::from);
                Ok(Self::File {
                    path: files::path::from_top(&folder.join(file)),
                    only: only.collect(),
                })
            }
            _ => Err("one of its `vars` is neither a file nor a table".to_owned()),
        };
        owner.list("vars")?.iter().map(source).collect()
    }

    fn size(&self) -> usize {
        match self {
            Self::Written(_) => 1,
            Self::File { path, only } => path.as_os_str().len() + only.len(),
        }
    }
}

/// The variables that one stage has besides those of the whole file.
#[derive(Default)]
pub struct StageVariables {
    /// A loop's `item` and `key`, which hide other variables of those names.
    pub of_loop: DvcTable,
    pub sources: Vec<VariableSource>,
}

pub struct PipelineVariables {
    sources: Rc<[VariableSource]>,
    loaded: HashMap<PathBuf, DvcValue>,
    /// The files that have given a value.
    pub used_files: BTreeSet<PathBuf>,
    text_left: usize,
}

impl PipelineVariables {
    pub fn new(pipeline: &DvcValue, folder: &Path) -> Result<Self, String> {
        let mut sources = VariableSource::all_of(pipeline, folder)?;
        let path = folder.join("params.yaml");
        if !files::is_absent(&path) {
            sources.insert(0, VariableSource::File { path, only: Vec::new() });
        }
        Ok(Self {
            sources: sources.into(),
            loaded: HashMap::new(),
            used_files: BTreeSet::new(),
            text_left: MOST_TEXT,
        })
    }

    /// Counts `bytes` towards the limit. A loop multiplies what its stage costs.
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.text_left = self.text_left.checked_sub(bytes + 1).ok_or_else(|| {
            format!("its loops and templates come to more than {} MiB", MOST_TEXT >> 20)
        })?;
        Ok(())
    }

    pub fn own_sources(
        &mut self,
        stage: &DvcValue,
        folder: &Path,
    ) -> Result<Vec<VariableSource>, String> {
        let sources = VariableSource::all_of(stage, folder)?;
        self.spend(sources.iter().map(VariableSource::size).sum())?;
        Ok(sources)
    }

    /// `node` with every template in it filled in.
    pub fn resolve(&mut self, node: &DvcValue, stage: &StageVariables) -> Result<DvcValue, String> {
        self.spend(0)?;
        Ok(match node {
            DvcValue::Text(text) => match sole_expression(text) {
                Some(expression) => self.value_of(expression, stage)?,
                None => DvcValue::Text(self.fill(text, stage)?.into()),
            },
            DvcValue::List(items) => {
                let items = items.iter().map(|item| self.resolve(item, stage));
                DvcValue::List(items.collect::<Result<_, _>>()?)
            }
            DvcValue::Table(table) => {
                let mut resolved = DvcTable::new();
                for (key, value) in table.iter() {
                    let key = match &key.printed {
                        Some(text) if key.is_text => DvcKey::text(&self.fill(text, stage)?),
                        _ => key.clone(),
                    };
                    resolved.insert(key, self.resolve(value, stage)?);
                }
                DvcValue::Table(Rc::new(resolved))
            }
            other => other.clone(),
        })
    }

    pub fn fill(&mut self, template: &str, stage: &StageVariables) -> Result<String, String> {
        self.spend(template.len())?;
        let mut filled = String::new();
        let mut rest = template;
        while let Some((before, expression, after)) = split_at_expression(rest) {
            let value = self.value_of(expression, stage)?.printed().ok_or_else(|| {
                format!("`${{{expression}}}` is not plain text, a number or a boolean")
            })?;
            self.spend(value.len())?;
            filled.extend([before, &value]);
            rest = after;
        }
        Ok((filled + rest).replace(r"\${", "${"))
    }

    fn value_of(&mut self, expression: &str, stage: &StageVariables) -> Result<DvcValue, String> {
        self.spend(expression.len())?;
        let dotted = expression.replace('[', ".").replace(']', "");
        let mut steps = dotted.split('.').map(str::trim);
        let name = steps.next().unwrap_or_default();
        let (variable, python_file) = match stage.of_loop.get(&DvcKey::text(name)) {
            Some(value) => (Some(value.clone()), None),
            None => self.variable(name, stage)?,
        };
        let value = variable.as_ref().and_then(|variable| steps.try_fold(variable, step_into));
        // DVC lets no file define a value again, but any file may add to a table.
        match (value, python_file) {
            (None | Some(DvcValue::Table(_)), Some(file)) => Err(format!(
                "`${{{expression}}}` may come from {}, which sealrun cannot read; move it to a \
                 file of YAML, JSON or TOML",
                file.display()
            )),
            (Some(value), _) => Ok(value.clone()),
            (None, None) => Err(format!("nothing defines `${{{expression}}}`")),
        }
    }

    /// What all sources together say of `name`, and a Python file that may say more.
    fn variable(
        &mut self,
        name: &str,
        stage: &StageVariables,
    ) -> Result<(Option<DvcValue>, Option<PathBuf>), String> {
        let key = DvcKey::text(name);
        let mut found: Option<DvcValue> = None;
        let mut python_file = None;
        let mut seen = BTreeSet::new();
        let shared = self.sources.clone();
        for source in shared.iter().chain(&stage.sources) {
            self.spend(source.size())?;
            let (table, file) = match source {
                VariableSource::Written(table) => (table.clone(), None),
                VariableSource::File { path, only } => {
                    let is_left_out = !only.is_empty() && !only.iter().any(|other| other == name);
                    if is_left_out || !seen.insert(path) {
                        continue;
                    }
                    (self.load(path)?, Some(path))
                }
            };
            let DvcValue::Table(table) = table else { continue };
            let Some(value) = table.get(&key) else { continue };
            if file.is_some_and(|file| has_extension(file, "py")) {
                python_file = file.cloned();
                continue;
            }
            self.used_files.extend(file.cloned());
            found = Some(match found {
                Some(earlier) => self.merge(name, &earlier, value)?,
                None => value.clone(),
            });
        }
        Ok((found, python_file))
    }

    fn merge(
        &mut self,
        name: &str,
        earlier: &DvcValue,
        later: &DvcValue,
    ) -> Result<DvcValue, String> {
        let (DvcValue::Table(earlier), DvcValue::Table(later)) = (earlier, later) else {
            return Err(format!("the variable `{name}`, or a part of it, is defined twice"));
        };
        self.spend(earlier.len() + later.len())?;
        let mut merged = DvcTable::clone(earlier);
        for (key, value) in later.iter().filter(|(key, _)| key.is_text) {
            let value = match earlier.get(key) {
                Some(other) => self.merge(name, other, value)?,
                None => value.clone(),
            };
            merged.insert(key.clone(), value);
        }
        Ok(DvcValue::Table(Rc::new(merged)))
    }

    fn load(&mut self, file: &Path) -> Result<DvcValue, String> {
        if let Some(table) = self.loaded.get(file) {
            return Ok(table.clone());
        }
        let table = read_variables(file)
            .map_err(|cause| format!("it needs the variables of {}: {cause}", file.display()))?;
        self.loaded.insert(file.to_owned(), table.clone());
        Ok(table)
    }
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn read_variables(file: &Path) -> Result<DvcValue, String> {
    let variables = if has_extension(file, "toml") {
        let table = toml::from_str(&super::read_text(file)?);
        DvcValue::from_toml(&toml::Value::Table(table.map_err(|error| error.message().to_owned())?))
    } else if has_extension(file, "py") {
        // All that is known of Python code is that it defines no name which it does not contain.
        let code = super::read_text(file)?;
        let words = code.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        DvcValue::Table(Rc::new(
            words.map(|word| (DvcKey::text(word), DvcValue::Unclear)).collect(),
        ))
    } else {
        // JSON is YAML too.
        read_yaml(file)?
    };
    match variables {
        DvcValue::Table(_) | DvcValue::Null => Ok(variables),
        _ => Err("it is not a table".into()),
    }
}

fn step_into<'a>(node: &'a DvcValue, step: &str) -> Option<&'a DvcValue> {
    match node {
        DvcValue::Table(table) => table.get(&DvcKey::text(step)),
        DvcValue::List(items) => match step.parse::<isize>().ok()? {
            index @ 0.. => items.get(index.unsigned_abs()),
            index => items.get(items.len().checked_add_signed(index)?),
        },
        _ => None,
    }
}

/// The text before the first `${...}` that no backslash escapes, the text in it, and the rest.
fn split_at_expression(text: &str) -> Option<(&str, &str, &str)> {
    let (start, _) = text.match_indices("${").find(|(at, _)| !text[..*at].ends_with('\\'))?;
    let (expression, after) = text[start + 2..].split_once('}')?;
    Some((&text[..start], expression, after))
}

/// A text that is one `${...}` and no more stands for the value itself, which may be a list.
pub fn sole_expression(text: &str) -> Option<&str> {
    match split_at_expression(text)? {
        ("", expression, "") => Some(expression),
        _ => None,
    }
}
