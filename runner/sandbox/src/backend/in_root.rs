//! Opens a file below a sandbox's root, so that no link leads out of it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::descriptor_path;
use files::path;

/// Opens a regular file as a process whose root is `root` would find it.
pub fn open_in_root(root: impl AsFd, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let open = || rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
    // The kernel answers EAGAIN when any rename on the system races a `..` in a link.
    let opened = (0..16).map(|_| open()).find(|result| !matches!(result, Err(Errno::AGAIN)));
    let file = File::from(match opened.unwrap_or_else(open) {
        // gVisor lacks `openat2`, and older seccomp filters deny it. The links are then followed
        // here, one at a time.
        Err(Errno::NOSYS | Errno::PERM) => {
            let folder = descriptor_path(&root.as_fd());
            let real = path::resolve_under(&folder, path).real;
            let inside = path::under(Path::new("."), &real);
            rustix::fs::openat(&root, inside, flags | OFlags::NOFOLLOW, Mode::empty())?
        }
        other => other?,
    });
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}
