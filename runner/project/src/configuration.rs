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
    path::upward(cwd, root).map(|folder| folder.join(FILE_NAME)).find(|path| files::present(path))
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
    if !files::present(&path) {
        return Err(Error::in_file(&path, "`expect.tests` names this list, and it is not there")
            .cure("`sealrun run`, then `sealrun pin`, writes it"));
    }
    let list = list::parse(&read_text(&path)?).map_err(|cause| Error::in_file(&path, cause))?;
    settings.expect.tests = Some(Vec::from_iter(list.tests));
    settings.expect.pinned_sessions = list.sessions;
    // A test that skipped for want of a GPU or a service must not be excused where there is one.
    // If the profile that pinned the list is gone, it is taken to have had neither.
    let has_more = list.origin.is_some_and(|origin| {
        let pinned_under = load(file, &origin.profile).unwrap_or_default();
        settings.gpu.mode == GpuMode::Real && pinned_under.gpu.mode != GpuMode::Real
            || settings.is_live && !pinned_under.is_live
    });
    if !has_more {
        settings.expect.pinned_skips = list.skips;
    }
    Ok(Some(path))
}

/// Sets `expect.KEY`, in `profile` or else at the top level. The file's comments and layout stay.
pub fn set_expectation(
    config: &Path,
    profile: Option<&str>,
    key: &str,
    value: Value,
) -> Result<()> {
    let config = path::resolve(config).real;
    let text = if config.exists() { read_text(&config)? } else { String::new() };
    let mut document: DocumentMut = text.parse().map_err(|cause| Error::in_file(&config, cause))?;
    let mut item = document.as_item_mut();
    for part in profile.into_iter().flat_map(|name| ["profile", name]).chain(["expect"]) {
        let is_inline = item.is_inline_table();
        item = &mut item[part];
        if item.is_none() && !is_inline {
            let mut table = Table::new();
            table.set_implicit(true);
            table.set_dotted(part == "expect");
            *item = Item::Table(table);
        }
    }
    item[key] = Item::Value(value);
    let mut edited = document.to_string();
    if text.contains("\r\n") {
        edited = edited.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let mode = fs::metadata(&config).map(|metadata| metadata.permissions());
    files::write_atomically(&config, edited.as_bytes())
        .and_then(|()| mode.map_or(Ok(()), |mode| fs::set_permissions(&config, mode)))
        .cannot_at("write", &config)
}
