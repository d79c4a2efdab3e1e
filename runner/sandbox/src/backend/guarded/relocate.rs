//! Points what names the original checkout at its copy: links, scripts, variables and arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::super::channel::Launch;
use files::{copy, path};
use model::plan::{self, Plan};

/// No script or path file that an installer writes is larger.
const SMALL: u64 = 1 << 20;
/// The kernel reads 256 bytes of a `#!` line, and stops at the first space.
const LONGEST_INTERPRETER: usize = 250;

/// The copy of `path`, if it is absolute and has one.
fn moved(plan: &Plan, path: &Path) -> Option<PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let ways = [path::locate(path), path::resolve(path).real];
    match ways.iter().find(|real| plan.mounts.watched_around(real).is_some()) {
        Some(real) => Some(plan.copy_of(real)),
        None if path.starts_with(plan::OWN) => Some(plan.copy_of(path)),
        None => None,
    }
}

/// Relocates the paths in `copy`, a new copy of `host`. Returns whether that changed it.
pub fn adapt(plan: &Plan, host: &Path, copy: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(copy)?;
    if metadata.is_symlink() {
        let text = fs::read_link(copy)?;
        let next = path::locate(&path::parent(host).join(&text));
        if text.is_absolute()
            || plan.mounts.watched_around(&next) != plan.mounts.watched_around(host)
        {
            fs::remove_file(copy)?;
            symlink(moved(plan, &next).unwrap_or(next), copy)?;
            return Ok(true);
        }
    } else if metadata.is_file() && metadata.len() <= SMALL && holds_paths(host) {
        let text = fs::read(copy)?;
        let relocated = in_text(plan, host, &text);
        if relocated != text && !text.contains(&0) && can_start(&relocated, &text) {
            files::set_mode(copy, 0o600)?;
            fs::write(copy, relocated)?;
            copy::attributes(&metadata, copy)?;
            return Ok(true);
        }
    }
    Ok(false)
}

fn in_text(plan: &Plan, host: &Path, text: &[u8]) -> Vec<u8> {
    // The git folder of a linked worktree lies outside the checkout.
    if let Some(folder) = text.strip_prefix(b"gitdir: ") {
        let folder = path::parent(host).join(path::from_bytes(folder.trim_ascii_end()));
        let real = path::resolve(&folder).real;
        let folder = if plan.mounts.is_layered(&real) { plan.copy_of(&real) } else { real };
        return [b"gitdir: ", folder.as_os_str().as_bytes(), b"\n"].concat();
    }
    let Some(layer) = plan.mounts.watched_around(host) else { return text.to_vec() };
    let copy = plan.copy_of(layer);
    replace_path(text, layer.as_os_str().as_bytes(), copy.as_os_str().as_bytes())
}

/// The command, folder and variables, as they must be in the root folder.
pub fn launch(plan: &Plan, temporary: &Path) -> Launch {
    let mut env = plan.env.clone();
    for (name, value) in &mut env {
        *value = in_variable(plan, &path::text(name), value);
    }
    env.entry("TMPDIR".into()).or_insert_with(|| temporary.into());
    Launch {
        command: plan.command.iter().map(|word| in_argument(plan, word)).collect(),
        cwd: plan.copy_of(&plan.cwd).into(),
        env: env.into_iter().collect(),
        ..Launch::default()
    }
}

fn in_variable(plan: &Plan, name: &str, value: &OsStr) -> OsString {
    let real = path::resolve(Path::new(value)).real;
    let names_a_cache = ["HOME", "DIR", "CACHE"].iter().any(|end| name.ends_with(end));
    let is_private =
        name == "HOME" && real == plan.home || names_a_cache && plan.mounts.is_layered(&real);
    if Path::new(value).is_absolute() && is_private {
        return plan.copy_of(&real).into();
    }
    let parts = value.as_bytes().split(|&byte| byte == b':').map(|part| in_word(plan, part));
    OsString::from_vec(parts.collect::<Vec<_>>().join(&b':'))
}

/// A path, or `--option=PATH`.
fn in_argument(plan: &Plan, word: &OsStr) -> OsString {
    let word = word.as_bytes();
    let start = match memchr::memchr(b'=', word) {
        Some(sign) if word.starts_with(b"-") => sign + 1,
        _ => 0,
    };
    let (option, value) = word.split_at(start);
    OsString::from_vec([option, &in_word(plan, value)].concat())
}

fn in_word(plan: &Plan, word: &[u8]) -> Vec<u8> {
    let moved = moved(plan, &path::from_bytes(word));
    moved.map_or_else(|| word.to_vec(), |moved| moved.into_os_string().into_vec())
}

pub fn is_python_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
}

/// The files in which Python's installers and git write the checkout's absolute path.
fn holds_paths(host: &Path) -> bool {
    let (name, folder) = (path::name(host), path::parent(host));
    let is_script = || folder.ends_with("bin") && is_python_environment(path::parent(folder));
    let in_site = || host.iter().any(|part| part == "site-packages");
    let endings = [".pth", ".egg-link", "direct_url.json"];
    let is_editable = endings.iter().any(|end| name.ends_with(end))
        || name.contains("editable") && name.ends_with(".py") && folder.ends_with("site-packages");
    name == ".git" || is_editable && in_site() || is_script()
}

/// False if the new path broke the `#!` line. The script then keeps the original's interpreter.
fn can_start(relocated: &[u8], text: &[u8]) -> bool {
    let first = |text: &[u8]| text.split(|&byte| byte == b'\n').next().unwrap_or_default().to_vec();
    let words = |line: &[u8]| line.split(u8::is_ascii_whitespace).count();
    let (new, old) = (first(relocated), first(text));
    !new.starts_with(b"#!")
        || new == old
        || new.len() <= LONGEST_INTERPRETER && words(&new) == words(&old)
}

/// Replaces `old` where it is a whole path or the start of one: `/app`, but not `/usr/app` or
/// `/apple`.
fn replace_path(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let in_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+".contains(byte);
    let mut relocated = Vec::with_capacity(text.len());
    let mut at = 0;
    while at < text.len() {
        let is_path = text[at..].starts_with(old)
            && !text[..at].last().is_some_and(in_name)
            && !text.get(at + old.len()).is_some_and(in_name);
        relocated.extend(if is_path { new } else { &text[at..=at] });
        at += if is_path { old.len() } else { 1 };
    }
    relocated
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_paths_are_replaced() {
        let text = b"#!/app/bin/python 'file:///app' /usr/app /apple /app";
        let relocated = super::replace_path(text, b"/app", b"/m/app");
        assert_eq!(relocated, b"#!/m/app/bin/python 'file:///m/app' /usr/app /apple /m/app");
    }
}
