//! The mount points of this process's namespace.

use std::io;
use std::path::{Path, PathBuf};

/// It is an error where there is no procfs, as on macOS.
pub fn points() -> io::Result<Vec<PathBuf>> {
    points_in(Path::new("/proc"))
}

/// Like [`points`], where the procfs is mounted at `proc`.
pub fn points_in(proc: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(parse(&std::fs::read(proc.join("self/mountinfo"))?))
}

fn parse(mountinfo: &[u8]) -> Vec<PathBuf> {
    let fields = mountinfo
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    let mut points: Vec<_> = fields.map(unescape).collect();
    points.sort();
    points.dedup();
    points
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return crate::path::from_bytes(&bytes),
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn octal_escapes_are_undone() {
        let points = super::parse(b"1 2 0:3 / /content/My\\040Drive\\134x rw - fuse drive rw\n");
        assert_eq!(points, [std::path::Path::new("/content/My Drive\\x")]);
    }
}
