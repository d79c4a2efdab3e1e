//! Changes `sealrun.toml`, keeping its comments and layout.

use std::fs;
use std::path::Path;

use toml_edit::{DocumentMut, Item, Table};

use super::{bad, read_text};
use crate::util::error::{OrCannot, Result};
use crate::util::files::{self, path};

/// Sets `expect.tests` to `list`, in `profile` or else at the top level.
pub fn name_test_list(config: &Path, profile: Option<&str>, list: &str) -> Result<()> {
    let config = path::resolve(config).real;
    let text = if config.exists() { read_text(&config)? } else { String::new() };
    let mut document: DocumentMut = text.parse().map_err(|cause| bad(&config, &cause))?;
    let mut item = document.as_item_mut();
    for key in profile.into_iter().flat_map(|name| ["profile", name]).chain(["expect"]) {
        let is_inline = item.is_inline_table();
        item = &mut item[key];
        if item.is_none() && !is_inline {
            let mut table = Table::new();
            table.set_implicit(true);
            table.set_dotted(key == "expect");
            *item = Item::Table(table);
        }
    }
    item["tests"] = toml_edit::value(list);
    let mut edited = document.to_string();
    if text.contains("\r\n") {
        edited = edited.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let mode = fs::metadata(&config).map(|metadata| metadata.permissions());
    files::write_atomically(&config, edited.as_bytes())
        .and_then(|()| mode.map_or(Ok(()), |mode| fs::set_permissions(&config, mode)))
        .cannot_at("write", &config)
}
