//! Changes `sealrun.toml`, keeping its comments and layout.

use std::fs;
use std::path::Path;

use toml_edit::{DocumentMut, Item, Table, Value};

use super::{bad, read_text};
use crate::util::error::{OrCannot, Result};
use crate::util::files::{self, path};

/// Sets `expect.KEY`, in `profile` or else at the top level.
pub fn set_expectation(
    config: &Path,
    profile: Option<&str>,
    key: &str,
    value: Value,
) -> Result<()> {
    let config = path::resolve(config).real;
    let text = if config.exists() { read_text(&config)? } else { String::new() };
    let mut document: DocumentMut = text.parse().map_err(|cause| bad(&config, &cause))?;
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
