//! The files of `/etc` that must agree with the sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use files::path;
use model::plan::HOSTNAME;

/// Who the suite runs as: the caller, with a private home.
pub struct Identity {
    pub name: String,
    pub home: PathBuf,
    uid: u32,
    gid: u32,
}

impl Identity {
    pub fn of_caller(home: PathBuf) -> Self {
        let (uid, gid) = (uzers::get_effective_uid(), uzers::get_effective_gid());
        let name = uzers::get_effective_username().and_then(|name| name.into_string().ok());
        Self { name: name.unwrap_or_else(|| format!("user{uid}")), home, uid, gid }
    }
}

/// Those files of the system at `root` that the sandbox needs changed, with their new content. A
/// directory service is out of reach in there, and a container's uid often has no entry at all,
/// which crashes `getpass.getuser`.
pub fn files(root: &Path, identity: &Identity) -> Vec<(&'static Path, String)> {
    let Identity { name, home, uid, gid } = identity;
    let has_id = |line: &str, id: &u32| line.split(':').nth(2) == Some(&id.to_string());
    let passwd = |host: &str| {
        let (own, others): (Vec<_>, Vec<_>) = host.lines().partition(|line| has_id(line, uid));
        let field = |index| own.first().and_then(|line| line.split(':').nth(index));
        let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/tmp");
        let (comment, shell) = (field(4).unwrap_or(""), field(6).unwrap_or("/bin/sh"));
        let entry = format!("{name}:x:{uid}:{gid}:{comment}:{home}:{shell}");
        std::iter::once(entry.as_str()).chain(others).flat_map(|line| [line, "\n"]).collect()
    };
    let group = |host: &str| {
        if host.lines().any(|line| has_id(line, gid)) {
            return host.to_owned();
        }
        let group = uzers::get_effective_groupname().and_then(|name| name.into_string().ok());
        format!("{}:x:{gid}:\n{host}", group.unwrap_or_else(|| format!("group{gid}")))
    };
    let hosts = |host: &str| {
        let has_localhost = host.lines().any(|line| {
            line.starts_with("127.") && line.split_whitespace().any(|word| word == "localhost")
        });
        let localhost = if has_localhost { "" } else { "127.0.0.1 localhost\n" };
        format!("{host}\n{localhost}127.0.1.1 {HOSTNAME}\n")
    };
    let mut files = Vec::new();
    let mut edit = |file: &'static str, change: &dyn Fn(&str) -> String| {
        let real = path::under(root, &path::resolve_under(root, Path::new(file)).real);
        let Ok(bytes) = fs::read(real) else { return };
        let before = String::from_utf8_lossy(&bytes);
        let after = change(&before);
        if after != before {
            files.push((Path::new(file), after));
        }
    };
    edit("/etc/passwd", &passwd);
    edit("/etc/group", &group);
    edit("/etc/hosts", &hosts);
    files
}
