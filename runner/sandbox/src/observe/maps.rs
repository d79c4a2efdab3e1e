//! Reads the mappings in `/proc/PID/maps`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use files::path;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub inode: u64,
    pub is_code: bool,
    pub is_shared: bool,
    /// As the kernel wrote it, perhaps with ` (deleted)` at the end.
    pub path: PathBuf,
}

impl Mapping {
    pub fn link(&self, process: &Path) -> PathBuf {
        process.join(format!("map_files/{:x}-{:x}", self.start, self.end))
    }

    /// Memory that no file backs, though the kernel gives some of it a file's name.
    pub fn is_anonymous(&self) -> bool {
        let name = self.path.as_os_str().as_bytes();
        let pseudo: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
        self.inode == 0
            || !name.starts_with(b"/")
            || pseudo.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// `name` without the mark of a deleted file, if it ends in one. A real name may end so too.
pub fn without_deleted(name: &Path) -> Option<PathBuf> {
    name.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(path::from_bytes)
}

/// The files that `process`, a folder of `/proc`, has mapped as code, and the device nodes that it
/// has mapped. There are none once it has gone.
pub fn read(process: &Path) -> Vec<Mapping> {
    let mut mappings = parse(&fs::read(process.join("maps")).unwrap_or_default());
    for mapping in &mut mappings {
        // `\012` is a newline, or those four characters. The link has the exact name.
        if mapping.path.as_os_str().as_bytes().contains(&b'\\')
            && let Ok(exact) = fs::read_link(mapping.link(process))
        {
            mapping.path = exact;
        }
    }
    mappings
}

fn parse(maps: &[u8]) -> Vec<Mapping> {
    let mappings = maps.split(|&byte| byte == b'\n').filter_map(parse_line);
    mappings.filter(|mapping| !mapping.is_anonymous()).collect()
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    // The name is last, padded with spaces, and its own spaces are not escaped.
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let (range, permissions, _offset, _device, inode) =
        (text()?, text()?, text()?, text()?, text()?);
    let (start, end) = range.split_once('-')?;
    let name = fields.next()?.trim_ascii_start();
    let is_code = permissions.contains('x');
    if !is_code && !name.starts_with(b"/dev/") {
        return None;
    }
    Some(Mapping {
        start: u64::from_str_radix(start, 16).ok()?,
        end: u64::from_str_radix(end, 16).ok()?,
        inode: inode.parse().ok()?,
        is_code,
        is_shared: permissions.contains('s'),
        path: path::from_bytes(name),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mapping_reads_back_and_any_noise_is_survived() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let alphabet =
                [&b" "[..], b"a", b"\xff", b"-", b"/", b"\\012", b" (deleted)", b"x", b"\t"];
            let name: Vec<u8> = (0..random.usize(..12))
                .flat_map(|_| alphabet[random.usize(..9)])
                .copied()
                .collect();
            let path = path::from_bytes(&[b"/a", &name[..]].concat());
            let mapping = Mapping {
                start: random.u64(..),
                end: random.u64(..),
                inode: random.u64(1..),
                is_code: true,
                is_shared: false,
                path,
            };
            let Mapping { start, end, inode, .. } = mapping;
            let head = format!(
                "{start:x}-{end:x} r-xp 0 fe:00 {inode} {}",
                " ".repeat(random.usize(..30))
            );
            let mut line = [head.as_bytes(), mapping.path.as_os_str().as_bytes(), b"\n"].concat();
            assert_eq!(parse(&line), [mapping], "seed {seed}");
            line.truncate(random.usize(..line.len()));
            for byte in &mut line {
                if random.u8(..9) == 0 {
                    *byte = random.u8(..);
                }
            }
            assert!(parse(&line).iter().all(|mapping| mapping.path.is_absolute()), "seed {seed}");
        }
    }

    #[test]
    fn only_code_and_devices_count_and_spaces_stay() {
        let maps = b"1000-2000 r-xp 00000000 fe:00 12     /My Drive/a  b.so \n\
                     2000-3000 r--p 00000000 fe:00 13     /data.bin\n\
                     3000-4000 r-xp 00000000 00:00 0      [vdso]\n\
                     4000-5000 rwxp 00000000 00:00 0 \n\
                     5000-6000 rwxs 00000000 00:01 7      /dev/zero (deleted)\n\
                     6000-7000 rw-s 00006000 00:05 14     /dev/nvidia-uvm\n";
        let found: Vec<_> = parse(maps)
            .into_iter()
            .map(|it| (it.start, it.end, it.inode, it.is_code, it.is_shared, it.path))
            .collect();
        assert_eq!(
            found,
            [
                (0x1000, 0x2000, 12, true, false, "/My Drive/a  b.so ".into()),
                (0x6000, 0x7000, 14, false, true, "/dev/nvidia-uvm".into()),
            ]
        );
    }
}
