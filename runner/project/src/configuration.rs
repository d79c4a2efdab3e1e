//! Finds, reads and changes `sealrun.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, Table, Value};

use common::{Error, Result};
use files::{OrCannot, path, read_text};
use model::config::{FILE_NAME, Keys, Settings};
use model::expect::list;
use model::{GpuMode, config};

/// The nearest `sealrun.toml` from `cwd` up to `root`. One above the checkout is not its own.
pub fn find(cwd: &Path, root: &Path) -> Option<PathBuf> {
    path::upward(cwd, root)
        .map(|folder| folder.join(FILE_NAME))
        .find(|path| !files::is_absent(path))
}

fn read_keys(file: Option<&Path>) -> Result<Keys> {
    let Some(file) = file else { return Ok(Keys::default()) };
    config::parse(&read_text(file)?).map_err(|cause| Error::in_file(file, cause))
}

pub fn load(file: Option<&Path>, profile: &str) -> Result<Settings> {
    config::resolve(&read_keys(file)?, profile)
}

/// Whether `profile` is built in, or is one of the file's.
pub fn has_profile(file: Option<&Path>, profile: &str) -> bool {
    config::is_built_in(profile)
        || read_keys(file).is_ok_and(|keys| keys.profile.contains_key(profile))
}

/// Adds the list that `expect.tests` names to `settings`, and returns its path.
pub fn read_tests(
    settings: &mut Settings,
    file: Option<&Path>,
    project: &Path,
) -> Result<Option<PathBuf>> {
    let Some(name) = &settings.tests_file else { return Ok(None) };
    let path = path::locate(&project.join(name));
    if files::is_absent(&path) {
        return Err(Error::in_file(&path, "`expect.tests` names this list, and it is not there")
            .cure("`sealrun run`, then `sealrun pin`, writes it"));
    }
    let list = list::parse(&read_text(&path)?).map_err(|cause| Error::in_file(&path, cause))?;
    settings.expect.tests = Some(Vec::from_iter(list.tests));
    settings.expect.pinned_sessions = list.sessions;
    settings.expect.pinned_cases = list.cases;
    // A test that skipped for want of a GPU or a service must not be excused where there is one.
    // If the profile that pinned the list is gone, it is taken to have had neither.
    let has_more = list.origin.is_some_and(|origin| {
        let pinned_under = load(file, &origin.profile).unwrap_or_default();
        settings.gpu.mode == GpuMode::Real && pinned_under.gpu.mode != GpuMode::Real
            || settings.is_live && !pinned_under.is_live
    });
    if has_more {
        for cases in settings.expect.pinned_cases.values_mut() {
            cases.may_skip = 0;
        }
    } else {
        settings.expect.pinned_skips = list.skips;
    }
    Ok(Some(path))
}

/// Sets `expect.KEY`, in `profile` or else at the top level.
pub fn set_expectation(
    config: &Path,
    profile: Option<&str>,
    key: &str,
    value: Value,
) -> Result<()> {
    edit(config, |document| *entry(document, profile, "expect", key) = Item::Value(value))
}

/// The file as it is, or an empty one.
pub(crate) fn document(config: Option<&Path>) -> Result<DocumentMut> {
    match config {
        Some(config) if !files::is_absent(config) => {
            read_text(config)?.parse().map_err(|cause| Error::in_file(config, cause))
        }
        _ => Ok(DocumentMut::new()),
    }
}

/// The place of `TABLE.KEY`, in `profile` or else at the top level. The tables around it are made.
pub(crate) fn entry<'a>(
    document: &'a mut DocumentMut,
    profile: Option<&str>,
    table: &str,
    key: &str,
) -> &'a mut Item {
    let mut item = document.as_item_mut();
    let parts = profile.into_iter().flat_map(|name| [("profile", false), (name, false)]);
    for (part, is_dotted) in parts.chain([(table, true)]) {
        let is_inline = item.is_inline_table();
        item = &mut item[part];
        if item.is_none() && !is_inline {
            let mut table = Table::new();
            table.set_implicit(true);
            table.set_dotted(is_dotted);
            *item = Item::Table(table);
        }
    }
    &mut item[key]
}

/// Changes the file. Its comments, layout and mode stay.
pub(crate) fn edit(config: &Path, change: impl FnOnce(&mut DocumentMut)) -> Result<()> {
    let config = path::resolve(config).real;
    let mut document = document(Some(&config))?;
    change(&mut document);
    let mut edited = document.to_string();
    if config.exists() && read_text(&config)?.contains("\r\n") {
        edited = edited.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let mode = fs::metadata(&config).map(|metadata| metadata.permissions());
    files::write_atomically(&config, edited.as_bytes())
        .and_then(|()| mode.map_or(Ok(()), |mode| fs::set_permissions(&config, mode)))
        .cannot_at("write", &config)
}
