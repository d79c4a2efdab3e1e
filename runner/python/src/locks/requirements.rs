//! Reads a requirements file, as pip does.

use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use pep440_rs::VersionSpecifiers;
use regex::Regex;

use super::file::LockFile;
use super::pins::{PackageSource, Pin};
use common::{Error, Result};
use files::path;

/// Adds the pins in `text`, which `file` holds, and those of the files that it includes.
pub fn read(file: &Path, text: &str, lock: &mut LockFile) -> Result<()> {
    let mut line = String::new();
    for (number, part) in (1..).zip(text.lines().flat_map(|line| line.split('\r')).chain([""])) {
        line.push_str(without_comment(part));
        if line.ends_with('\\') {
            line.pop();
            continue;
        }
        let whole = std::mem::take(&mut line);
        let whole = whole.trim();
        if let Some(other) = option(whole, &["--requirement", "--constraint", "-r", "-c"]) {
            let other = path::locate(&path::parent(file).join(other));
            if lock.files.insert(other.clone()) {
                read(&other, &files::read_unicode(&other)?, lock)?;
            }
            continue;
        }
        let requirement = option(whole, &["--editable", "-e"]).unwrap_or(whole);
        if requirement.is_empty() || requirement.starts_with('-') {
            continue;
        }
        let (name, pin) = parse(requirement, path::parent(file)).ok_or_else(|| {
            Error::in_file(file, format!("line {number} is not a requirement as pip writes them"))
                .cure(
                    "mend it, or have `python.lock` in sealrun.toml name a requirements file, \
                       uv.lock, poetry.lock, pdm.lock, pylock.toml or Pipfile.lock",
                )
        })?;
        lock.add(&name, pin);
    }
    Ok(())
}

/// A `#` in the middle of a word is a part of a URL.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|(at, _)| &line[..at]);
    marks.find(|before| before.is_empty() || before.ends_with([' ', '\t'])).unwrap_or(line)
}

/// The value that `line` gives to the option with these `names`.
fn option<'a>(line: &'a str, names: &[&str]) -> Option<&'a str> {
    let value = names.iter().find_map(|name| line.strip_prefix(name))?;
    Some(value.trim_start_matches(['=', ' ', '\t']).trim_matches(['"', '\'']))
}

/// The name is empty for a path or a URL that gives none.
fn parse(line: &str, base: &Path) -> Option<(String, Pin)> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^([a-zA-Z0-9][\w.-]*)\s*(?:\[[\w\s,.-]*\])?\s*(?:[@(<>=!~]|$)")
            .expect("valid")
    });
    let words = line.replace('\t', " ");
    let mut parts = words.split(" --");
    let requirement = parts.next()?;
    let hashes = parts.filter_map(|it| option(it.trim(), &["hash"])?.strip_prefix("sha256:"));
    let hashes = Vec::from_iter(hashes.map(String::from));
    let mut pin =
        Pin { hashes: if hashes.is_empty() { None } else { Some(hashes) }, ..Pin::default() };
    // A URL may have a `;` of its own.
    let separator = if requirement.contains("://") { "; " } else { ";" };
    let (requirement, marker) = requirement.split_once(separator).unwrap_or((requirement, ""));
    if !marker.trim().is_empty() {
        pin.markers.push(vec![marker.trim().to_owned()]);
    }
    let requirement = requirement.trim();
    let named = NAMED.captures(requirement).filter(|it| !it[1].ends_with(".whl"));
    let Some(named) = named else {
        if !requirement.starts_with('.')
            && !requirement.contains('/')
            && !requirement.ends_with(".whl")
        {
            return None;
        }
        return Some((set_place(&mut pin, requirement, base), pin));
    };
    let start = named[0].trim_end_matches(['@', '(', '<', '>', '=', '!', '~']).len();
    let rest = &requirement[start..];
    if let Some(place) = rest.strip_prefix('@') {
        set_place(&mut pin, place.trim(), base);
    } else {
        pin.versions = rest.replace([' ', '(', ')'], "").replace("===", "==");
        if !rest.starts_with("===") {
            VersionSpecifiers::from_str(&pin.versions).ok()?;
        }
    }
    Some((named[1].to_owned(), pin))
}

/// Takes in a URL or a path, as pip has them. Returns the name of the package, if that gives one.
pub fn set_place(pin: &mut Pin, place: &str, base: &Path) -> String {
    let (url, fragment) = place.split_once('#').unwrap_or((place, ""));
    let value = |key: &str| fragment.split('&').find_map(|pair| pair.strip_prefix(key));
    if let Some(hash) = value("sha256=") {
        pin.hashes.get_or_insert_default().push(hash.to_owned());
    }
    if ["git+", "git:", "hg+", "svn+", "bzr+"].iter().any(|scheme| url.starts_with(scheme)) {
        // An `@` before the path ends the user's name.
        let host = url.find("://").map_or(0, |at| at + "://".len());
        let below = url[host..].find('/').map_or(url.len(), |at| host + at);
        pin.source = match url[below..].rfind('@') {
            Some(at) => PackageSource::repository(&url[..below + at], &url[below + at + 1..]),
            None => PackageSource::repository(url, ""),
        };
    } else {
        let without_extras = url.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        pin.source = PackageSource::at(without_extras.map_or(url, |(url, _)| url), base);
    }
    let file = url.rsplit('/').next().unwrap_or_default();
    let of_wheel = if file.ends_with(".whl") { file.split('-').next() } else { None };
    let name = value("egg=").or(of_wheel).unwrap_or_default();
    name.split(['[', '=']).next().unwrap_or_default().to_owned()
}
