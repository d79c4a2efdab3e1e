//! The process table, as `/proc` has it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use files::{path, tree};

pub struct Process {
    pub pid: i32,
    pub name: String,
    parent: i32,
    pub group: i32,
    session: i32,
    /// It has ended, and waits to be reaped.
    pub is_zombie: bool,
}

/// Whether the ids in `/proc` are those that this process can signal. They are not where a PID
/// namespace was made over an older `/proc`.
pub fn ids_match_our_namespace() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| path::name(&own) == std::process::id().to_string())
}

fn read(folder: &Path) -> Option<Process> {
    let pid = path::name(folder).parse().ok()?;
    let stat = fs::read(folder.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name may hold anything, brackets included.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
    let (group, session) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some(Process { pid, name: name.to_owned(), parent, group, session, is_zombie: state == "Z" })
}

/// Every process below `ancestor` in the procfs at `table`. One that is in the session which
/// `ancestor` leads counts too, even if it has been orphaned and adopted by another process.
pub fn descendants(table: &Path, ancestor: i32) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    for process in tree::children_if_any(table).iter().filter_map(|folder| read(folder)) {
        let is_in_session = process.session == ancestor && process.pid != ancestor;
        let parent = if is_in_session { ancestor } else { process.parent };
        children.entry(parent).or_default().push(process);
    }
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(children.remove(&parent).unwrap_or_default());
        next += 1;
    }
    found
}
