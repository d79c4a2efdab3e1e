//! The user's own settings that decide whether git finds a file changed.

use std::path::{Path, PathBuf};

use super::git;

const KEYS: &str = r"^(filter\..*|core\.(autocrlf|eol))$";

/// Those settings as a file of settings. It is empty where there are none, or git cannot tell.
pub fn content_settings(root: &Path, home: &Path) -> String {
    // Most users have none, and need not wait for git.
    let named = std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from);
    let xdg = files::state::xdg("XDG_CONFIG_HOME", ".config").map(|base| base.join("git/config"));
    let may_have_any = [home.join(".gitconfig")].into_iter().chain(named).chain(xdg).any(|file| {
        let text = String::from_utf8_lossy(&files::head(&file, 1 << 20)).to_lowercase();
        ["[filter", "[include", "autocrlf", "eol"].iter().any(|word| text.contains(word))
    });
    if !may_have_any {
        return String::new();
    }
    let arguments = ["config", "-z", "--show-scope", "--get-regexp", KEYS];
    let listing = git::output(git::command(root).args(arguments), &[]).unwrap_or_default();
    let listing: Vec<_> = git::records(&listing).map(String::from_utf8_lossy).collect();
    let global = listing.as_chunks().0.iter().filter(|[scope, _]| scope == "global");
    global.filter_map(|[_, entry]| as_section(entry)).collect()
}

fn as_section(entry: &str) -> Option<String> {
    let quoted = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    let (section, name) = key.rsplit_once('.')?;
    let section = match section.split_once('.') {
        Some((section, driver)) => format!("{section} \"{}\"", quoted(driver)),
        None => section.to_owned(),
    };
    Some(format!("[{section}]\n\t{name} = \"{}\"\n", quoted(value)))
}
