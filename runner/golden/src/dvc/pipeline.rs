//! Finds the outputs that a `dvc.yaml` has today. Its `dvc.lock` only gives their hashes, and also
//! keeps stages and outputs that are gone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::record::RecordedOutput;
use super::value::{DvcKey, DvcTable, DvcValue};
use super::variables::{PipelineVariables, StageVariables, sole_expression};

const MOST_STAGES: usize = 100_000;

/// The outputs that have a hash, by the name of their stage and by their path.
pub type LockedStages = HashMap<Rc<str>, HashMap<String, RecordedOutput>>;

pub fn locked_stages(lock: &DvcValue) -> Result<LockedStages, String> {
    let stages = match lock.get("schema").map(|schema| schema.printed().unwrap_or_default()) {
        Some(schema) if !schema.starts_with("2.") => {
            return Err(format!(
                "its schema is {schema}, and this release of sealrun knows those up to 2"
            ));
        }
        Some(_) => lock.get("stages"),
        // DVC 1 had the stages at the top, and no schema.
        None => lock.get("stages").or(Some(lock)),
    };
    let stages = match stages {
        None => return Ok(LockedStages::new()),
        Some(DvcValue::Table(stages))
            if stages.values().all(|it| matches!(it, DvcValue::Table(_))) =>
        {
            stages
        }
        Some(_) => return Err("it has no table of stages".into()),
    };
    let mut locked = LockedStages::new();
    for (name, stage) in stages.iter() {
        let outputs = RecordedOutput::all_of(stage)?;
        if let Some(name) = &name.printed
            && !outputs.is_empty()
        {
            let by_path = outputs.into_iter().map(|output| (output.path.clone(), output));
            locked.insert(name.clone(), by_path.collect());
        }
    }
    Ok(locked)
}

#[derive(Default)]
pub struct PipelineOutputs {
    /// Each output, after the folder that its path starts from.
    pub outputs: Vec<(PathBuf, RecordedOutput)>,
    pub variable_files: BTreeSet<PathBuf>,
}

pub fn outputs(
    pipeline: &DvcValue,
    folder: &Path,
    locked: &LockedStages,
) -> Result<PipelineOutputs, String> {
    let stages = match (pipeline, pipeline.get("stages")) {
        (DvcValue::Table(_) | DvcValue::Null, None) => return Ok(PipelineOutputs::default()),
        (_, Some(DvcValue::Table(stages))) => stages,
        _ => return Err("it has no table of stages".into()),
    };
    // `NAME@KEY` is one stage of the loop `NAME`.
    let locked_groups: HashSet<_> = locked.keys().filter_map(|it| it.split('@').next()).collect();
    let variables = PipelineVariables::new(pipeline, folder)?;
    let mut reader = StageReader { folder, locked, variables, stages: 0, outputs: Vec::new() };
    for (name, definition) in stages.iter() {
        let name = name.printed.as_deref().unwrap_or_default();
        if locked_groups.contains(name) {
            reader
                .read(name, definition)
                .map_err(|cause| format!("in the stage `{name}`, {cause}"))?;
        }
    }
    Ok(PipelineOutputs { outputs: reader.outputs, variable_files: reader.variables.used_files })
}

/// One value of a loop, and what it adds to the name of its stage.
#[derive(Clone)]
struct LoopItem {
    /// None for a list or a table, which is known by its position.
    name: Option<Rc<str>>,
    value: DvcValue,
}

struct StageReader<'a> {
    folder: &'a Path,
    locked: &'a LockedStages,
    variables: PipelineVariables,
    /// How many stages the loops have made so far.
    stages: usize,
    outputs: Vec<(PathBuf, RecordedOutput)>,
}

impl StageReader<'_> {
    fn read(&mut self, name: &str, definition: &DvcValue) -> Result<(), String> {
        let (members, template) = if let Some(matrix) = definition.get("matrix") {
            (self.matrix(matrix)?, definition)
        } else if let Some(items) = definition.get("foreach") {
            (self.foreach(items)?, definition.get("do").ok_or("`foreach` has no `do`")?)
        } else {
            return self.add_outputs(name, definition, DvcTable::new());
        };
        for (key, of_loop) in members {
            self.variables.spend(name.len() + key.len())?;
            self.add_outputs(&format!("{name}@{key}"), template, of_loop)?;
        }
        Ok(())
    }

    fn count_stages(&mut self, more: usize) -> Result<(), String> {
        self.stages = self.stages.saturating_add(more);
        if self.stages > MOST_STAGES {
            return Err(format!("the loops make more than {MOST_STAGES} stages"));
        }
        Ok(())
    }

    /// The variables of each stage of a `foreach`, by the key in its name.
    fn foreach(&mut self, written: &DvcValue) -> Result<BTreeMap<Rc<str>, DvcTable>, String> {
        let resolved = self.variables.resolve(written, &StageVariables::default())?;
        let items = self.loop_items(written, &resolved)?;
        self.count_stages(items.len())?;
        let goes_by_position = items.iter().any(|item| item.name.is_none());
        let mut members = BTreeMap::new();
        for (position, LoopItem { name, value }) in items.into_iter().enumerate() {
            let key = match name {
                Some(name) if !goes_by_position => name,
                _ => position.to_string().into(),
            };
            let mut of_loop = DvcTable::from([(DvcKey::text("item"), value)]);
            if matches!(resolved, DvcValue::Table(_)) {
                of_loop.insert(DvcKey::text("key"), DvcValue::Text(key.clone()));
            }
            members.insert(key, of_loop);
        }
        Ok(members)
    }

    /// The same for a `matrix`, which has a stage for each way to take one item from every list.
    fn matrix(&mut self, matrix: &DvcValue) -> Result<BTreeMap<Rc<str>, DvcTable>, String> {
        let DvcValue::Table(matrix) = matrix else { return Err("`matrix` is not a table".into()) };
        let mut axes = Vec::new();
        for (axis, written) in matrix.iter() {
            let resolved = self.variables.resolve(written, &StageVariables::default())?;
            let mut items = self.loop_items(written, &resolved)?;
            // Going through a table gives Python its keys.
            if matches!(resolved, DvcValue::Table(_)) {
                for item in &mut items {
                    item.value = DvcValue::Text(item.name.clone().unwrap_or_default());
                }
            }
            axes.push((axis, items));
        }
        let count = axes.iter().fold(1, |count, (_, items)| items.len().saturating_mul(count));
        self.count_stages(count)?;
        let mut members = BTreeMap::new();
        for number in 0..count {
            let mut parts = Vec::new();
            let mut item = DvcTable::new();
            let mut stride = count;
            for (axis, items) in &axes {
                stride /= items.len();
                let position = number / stride % items.len();
                let LoopItem { name, value } = items[position].clone();
                let axis_name = axis.printed.as_deref().unwrap_or_default();
                let part = name.unwrap_or_else(|| format!("{axis_name}{position}").into());
                self.variables.spend(axis_name.len() + part.len() + size_of::<LoopItem>())?;
                parts.push(part);
                item.insert((*axis).clone(), value);
            }
            let key: Rc<str> = parts.join("-").into();
            let of_loop = DvcTable::from([
                (DvcKey::text("item"), DvcValue::Table(Rc::new(item))),
                (DvcKey::text("key"), DvcValue::Text(key.clone())),
            ]);
            members.insert(key, of_loop);
        }
        Ok(members)
    }

    fn loop_items(
        &mut self,
        written: &DvcValue,
        resolved: &DvcValue,
    ) -> Result<Vec<LoopItem>, String> {
        let is_variable = |node: &DvcValue| node.as_text().and_then(sole_expression).is_some();
        let unclear = "a loop has a value that sealrun cannot turn into a name";
        let mut items = Vec::new();
        match resolved {
            DvcValue::List(values) => {
                self.variables.spend(values.len())?;
                for (position, value) in values.iter().enumerate() {
                    let source =
                        if let DvcValue::List(list) = written { &list[position] } else { written };
                    let name = match value {
                        // Here alone, DVC prints a boolean as Python does.
                        DvcValue::Boolean(true) if is_variable(source) => Some("True".into()),
                        DvcValue::Boolean(false) if is_variable(source) => Some("False".into()),
                        _ if value.is_collection() => None,
                        _ => Some(value.printed().ok_or(unclear)?),
                    };
                    items.push(LoopItem { name, value: value.clone() });
                }
            }
            DvcValue::Table(table) => {
                self.variables.spend(table.len())?;
                for (key, value) in table.iter() {
                    let name = key.printed.clone().ok_or(unclear)?;
                    if key.is_text || !is_variable(written) {
                        items.push(LoopItem { name: Some(name), value: value.clone() });
                    }
                }
            }
            _ => return Err("a loop is given neither a list nor a table".into()),
        }
        Ok(items)
    }

    fn add_outputs(
        &mut self,
        name: &str,
        stage: &DvcValue,
        of_loop: DvcTable,
    ) -> Result<(), String> {
        let Some(locked) = self.locked.get(name) else { return Ok(()) };
        if stage.get("cmd").is_none() {
            return Err("there is no `cmd`".into());
        }
        // A stage's own `vars` are found from its `wdir`, which therefore cannot use them.
        let mut own = StageVariables { of_loop, sources: Vec::new() };
        let work_folder = match stage.get("wdir").map(|it| self.variables.resolve(it, &own)) {
            None | Some(Ok(DvcValue::Null)) => self.folder.to_owned(),
            Some(Ok(DvcValue::Text(folder))) => files::path::from_top(&self.folder.join(&*folder)),
            Some(Ok(_)) => return Err("`wdir` is not text".into()),
            Some(Err(cause)) => return Err(cause),
        };
        self.variables.spend(work_folder.as_os_str().len())?;
        own.sources = self.variables.own_sources(stage, &work_folder)?;
        for kind in ["outs", "metrics", "plots"] {
            for entry in stage.list(kind)? {
                for template in written_paths(entry).ok_or(format!("one of `{kind}` is no path"))? {
                    let path = self.variables.fill(template, &own)?;
                    let output = locked.get(&as_in_lock(path, &work_folder));
                    self.outputs.extend(output.map(|it| (work_folder.clone(), it.clone())));
                }
            }
        }
        Ok(())
    }
}

/// An output is a path, or a table from its path to its options.
fn written_paths(entry: &DvcValue) -> Option<Vec<&str>> {
    match entry {
        DvcValue::Text(path) => Some(vec![path]),
        DvcValue::Table(table) => table.keys().map(|key| key.printed.as_deref()).collect(),
        _ => None,
    }
}

/// The lock file spells a path as `dvc.yaml` does, unless that is absolute.
fn as_in_lock(path: String, work_folder: &Path) -> String {
    if !path.starts_with('/') {
        return path;
    }
    let relative = files::path::typed_from(work_folder, &files::path::from_top(Path::new(&path)));
    relative.trim_start_matches("./").to_owned()
}
