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

pub struct Relocation<'a> {
    plan: &'a Plan,
}

impl<'a> Relocation<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan }
    }

    fn copied_layer(&self, path: &Path) -> Option<&Path> {
        self.plan.mounts.watched_around(path)
    }

    fn is_layered(&self, path: &Path) -> bool {
        self.plan.mounts.is_layered(path)
    }

    /// The copy of the absolute `path`, if there is one.
    fn moved(&self, path: &Path) -> Option<PathBuf> {
        let ways = [path::locate(path), path::resolve(path).real];
        let real = ways.into_iter().find(|real| self.copied_layer(real).is_some());
        let own = || path.starts_with(plan::OWN).then(|| path.to_owned());
        real.or_else(own).filter(|_| path.is_absolute()).map(|real| self.plan.copy_of(&real))
    }

    /// Mends `copy`, which was just made of `host`. Returns whether that changed it.
    pub fn adapt(&self, host: &Path, copy: &Path) -> io::Result<bool> {
        let metadata = fs::symlink_metadata(copy)?;
        if metadata.is_symlink() {
            let text = fs::read_link(copy)?;
            let next = path::locate(&path::parent(host).join(&text));
            if text.is_absolute() || self.copied_layer(&next) != self.copied_layer(host) {
                fs::remove_file(copy)?;
                symlink(self.moved(&next).unwrap_or(next), copy)?;
                return Ok(true);
            }
        } else if metadata.is_file() && metadata.len() <= SMALL && holds_paths(host) {
            let text = fs::read(copy)?;
            let mended = self.in_text(host, &text);
            if mended != text && !text.contains(&0) && can_start(&mended, &text) {
                files::set_mode(copy, 0o600)?;
                fs::write(copy, mended)?;
                copy::attributes(&metadata, copy)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn in_text(&self, host: &Path, text: &[u8]) -> Vec<u8> {
        // The git folder of a linked worktree lies outside the checkout.
        if let Some(folder) = text.strip_prefix(b"gitdir: ") {
            let folder = path::parent(host).join(path::from_bytes(folder.trim_ascii_end()));
            let real = path::resolve(&folder).real;
            let folder = if self.is_layered(&real) { self.plan.copy_of(&real) } else { real };
            return [b"gitdir: ", folder.as_os_str().as_bytes(), b"\n"].concat();
        }
        let Some(layer) = self.copied_layer(host) else { return text.to_vec() };
        replace_path(
            text,
            layer.as_os_str().as_bytes(),
            self.plan.copy_of(layer).as_os_str().as_bytes(),
        )
    }

    /// The command, folder and variables, as they must be in the guarded root.
    pub fn launch(&self, temporary: &Path) -> Launch {
        let mut env = self.plan.env.clone();
        for (name, value) in &mut env {
            *value = self.in_variable(&path::text(name), value);
        }
        env.entry("TMPDIR".into()).or_insert_with(|| temporary.into());
        Launch {
            command: self.plan.command.iter().map(|word| self.in_argument(word)).collect(),
            cwd: self.plan.copy_of(&self.plan.cwd).into(),
            env: env.into_iter().collect(),
            interactive: false,
        }
    }

    fn in_variable(&self, name: &str, value: &OsStr) -> OsString {
        let real = path::resolve(Path::new(value)).real;
        let names_a_cache = ["HOME", "DIR", "CACHE"].iter().any(|end| name.ends_with(end));
        let is_private =
            name == "HOME" && real == self.plan.home || names_a_cache && self.is_layered(&real);
        if Path::new(value).is_absolute() && is_private {
            return self.plan.copy_of(&real).into();
        }
        let parts = value.as_bytes().split(|&byte| byte == b':').map(|part| self.in_word(part));
        OsString::from_vec(parts.collect::<Vec<_>>().join(&b':'))
    }

    /// A path, or `--option=PATH`.
    fn in_argument(&self, word: &OsStr) -> OsString {
        let word = word.as_bytes();
        let sign = word.iter().position(|&byte| byte == b'=').filter(|_| word.starts_with(b"-"));
        let (option, value) = word.split_at(sign.map_or(0, |at| at + 1));
        OsString::from_vec([option, &self.in_word(value)].concat())
    }

    fn in_word(&self, word: &[u8]) -> Vec<u8> {
        let moved = word.starts_with(b"/").then(|| self.moved(&path::from_bytes(word))).flatten();
        moved.map_or_else(|| word.to_vec(), |moved| moved.into_os_string().into_vec())
    }
}

/// The files in which Python's installers and git write the checkout's absolute path.
fn holds_paths(host: &Path) -> bool {
    let (name, folder) = (path::name(host), path::parent(host));
    let is_script = || {
        let marks = ["pyvenv.cfg", "conda-meta"];
        folder.ends_with("bin") && marks.iter().any(|mark| path::parent(folder).join(mark).exists())
    };
    let in_site = || host.iter().any(|part| part == "site-packages");
    let is_editable = [".pth", ".egg-link", "direct_url.json"]
        .iter()
        .any(|end| name.ends_with(end))
        || name.contains("editable") && name.ends_with(".py") && folder.ends_with("site-packages");
    name == ".git" || is_editable && in_site() || is_script()
}

/// False if the new path broke the `#!` line. The script then keeps the original's interpreter.
fn can_start(mended: &[u8], text: &[u8]) -> bool {
    let first = |text: &[u8]| text.split(|&byte| byte == b'\n').next().unwrap_or_default().to_vec();
    let words = |line: &[u8]| line.split(u8::is_ascii_whitespace).count();
    let (new, old) = (first(mended), first(text));
    !new.starts_with(b"#!")
        || new == old
        || new.len() <= LONGEST_INTERPRETER && words(&new) == words(&old)
}

/// Replaces `old` where it is a whole path or the start of one: `/app`, but not `/usr/app` or
/// `/apple`.
fn replace_path(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let in_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+".contains(byte);
    let mut mended = Vec::with_capacity(text.len());
    let mut at = 0;
    while at < text.len() {
        let is_path = text[at..].starts_with(old)
            && !text[..at].last().is_some_and(in_name)
            && !text.get(at + old.len()).is_some_and(in_name);
        mended.extend(if is_path { new } else { &text[at..=at] });
        at += if is_path { old.len() } else { 1 };
    }
    mended
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_paths_are_replaced() {
        let text = b"#!/app/bin/python 'file:///app' /usr/app /apple /app";
        let mended = super::replace_path(text, b"/app", b"/m/app");
        assert_eq!(mended, b"#!/m/app/bin/python 'file:///m/app' /usr/app /apple /m/app");
    }
}
