//! What a file system holds of a folder that `stat` does not show.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::io::Errno;

/// Linux allows no more, for the list of names or for one value.
const LARGEST: usize = 64 << 10;
/// ext4 sets these flags by itself, to say how it stores the entries.
const LAYOUT_FLAGS: u32 = 0x1000 | 0x4_0000 | 0x8_0000 | 0x1000_0000;

#[derive(PartialEq, Eq)]
pub struct HiddenAttributes {
    /// Access lists are among these.
    extended: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Those that `chattr` sets.
    flags: u32,
}

impl HiddenAttributes {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        let mut buffer = vec![0; LARGEST];
        let names = match rustix::fs::flistxattr(&folder, &mut buffer[..]) {
            Ok(length) => buffer[..length].to_vec(),
            Err(Errno::OPNOTSUPP) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        let mut extended = BTreeMap::new();
        for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            let length = rustix::fs::fgetxattr(&folder, name, &mut buffer[..])?;
            extended.insert(name.to_vec(), buffer[..length].to_vec());
        }
        // Many file systems have no such flags.
        let flags = rustix::fs::ioctl_getflags(&folder).map_or(0, |flags| flags.bits());
        Ok(Self { extended, flags: flags & !LAYOUT_FLAGS })
    }
}
