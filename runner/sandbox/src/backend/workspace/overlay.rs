//! Mounting an overlay, and the cases in which one would misbehave.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, CWD, FileType, Mode, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use sys_mount::{Mount, MountFlags};

use crate::backend::privileges;
use crate::descriptor_path;
use files::{Found, Walk, copy, path, tree};
use model::plan::Layer;

/// Why `source`, with the mount points `inner`, cannot be the lower layer of an overlay.
pub fn obstacle(
    source: &Path,
    inner: &[PathBuf],
    features: Features,
    check_owners: bool,
) -> Option<String> {
    // In a user namespace the kernel will not reveal what a mount covers.
    if features != Features::Trusted && !inner.is_empty() {
        let point = inner[0].display();
        return Some(format!(
            "{point} is a mount point, and only root can lay an overlay under one"
        ));
    }
    if !check_owners || geteuid().is_root() {
        return None;
    }
    let file = writable_but_unmapped(source)?.display().to_string();
    Some(format!("{file} has another owner or group, so only root could change it in an overlay"))
}

/// A user namespace maps one user and one group, and copying up any other file gives EOVERFLOW.
/// A project group shows near the top of a tree, so only the first entries are looked at.
fn writable_but_unmapped(source: &Path) -> Option<PathBuf> {
    let ours = (geteuid().as_raw(), getegid().as_raw());
    let is_unmapped = |Found { path, metadata, .. }: &Found| {
        (metadata.uid(), metadata.gid()) != ours
            && !metadata.is_symlink()
            && rustix::fs::access(path, Access::WRITE_OK).is_ok()
    };
    Some(Walk::new(source).at_most(2000).list().ok()?.into_iter().find(is_unmapped)?.path)
}

pub fn is_whiteout(metadata: &fs::Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// Which of overlayfs's optional features a mount asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Features {
    /// Only real root may have lower folders renamed and hard links kept together.
    Trusted,
    #[default]
    Unprivileged,
    /// For an overlay whose changes are not reported, on a kernel that refuses the others.
    None,
}

impl Features {
    pub fn all(privileged: bool) -> Self {
        if privileged && privileges::in_initial_namespace() {
            Self::Trusted
        } else {
            Self::Unprivileged
        }
    }

    /// Real root keeps an overlay's bookkeeping in `trusted.*` attributes; others use `user.*`.
    fn attribute_name(self, name: &str) -> String {
        format!("{}.overlay.{name}", if self == Self::Trusted { "trusted" } else { "user" })
    }

    /// One of overlayfs's own attributes of a folder in an upper layer.
    pub fn attribute(self, folder: &Path, name: &str) -> Option<Vec<u8>> {
        let mut value = [0; 4096];
        let length = rustix::fs::lgetxattr(folder, self.attribute_name(name), &mut value[..]);
        Some(value[..length.ok()?].to_vec())
    }

    /// Whether this folder of an upper layer hides the one below it.
    pub fn is_opaque(self, folder: &Path) -> bool {
        self.attribute(folder, "opaque").is_some_and(|value| value == b"y")
    }

    /// Whether `folder` is on a file system without the extended attributes of an upper layer, such
    /// as tmpfs before Linux 6.6 for an ordinary user. The kernel mounts such an overlay all the
    /// same, and then fails with EIO when a folder is removed.
    pub fn lacks_attributes(self, folder: &Path) -> bool {
        let name = self.attribute_name("opaque");
        rustix::fs::getxattr(folder, name, &mut [0; 1][..]) == Err(Errno::OPNOTSUPP)
    }

    /// Unmounting an overlay syncs the whole upper file system, which `volatile` skips. With
    /// `xino`, which Ubuntu turns on, `stat` gives a library another inode number than its mapping
    /// has, and library capture could not find the file.
    fn options(self) -> &'static str {
        match self {
            Self::Trusted => ",volatile,xino=off,redirect_dir=on,index=on,metacopy=off",
            Self::Unprivileged => ",volatile,xino=off,userxattr",
            Self::None => "",
        }
    }
}

/// Shows `source` at `target`, copy-on-write, keeping the other layers in the empty `folder`.
/// A middle layer of whiteouts hides what `layer` hides, and the `supplied` folders lie over that.
pub fn mount(
    source: &Path,
    layer: &Layer,
    supplied: &[PathBuf],
    folder: &Path,
    target: &Path,
    features: Features,
) -> io::Result<()> {
    let [middle, upper, work] = ["middle", super::WRITTEN, "work"].map(|name| folder.join(name));
    let supplied = Vec::from_iter(supplied.iter().map(PathBuf::as_path).filter(|it| it.is_dir()));
    // The host may lack an artifact that the store supplies, or an environment that was built.
    let is_on_host = supplied.is_empty() || files::present(source);
    if work.join("work").exists() {
        // This is a second run. The kernel marks a volatile overlay against reuse after a crash,
        // and there has been none.
        tree::remove(&work.join("work/incompat"))?;
    } else {
        fs::create_dir(&upper)?;
        fs::create_dir(&work)?;
        copy::attributes(&fs::metadata(if is_on_host { source } else { supplied[0] })?, &upper)?;
        white_out(source, layer, &middle)?;
    }

    let mut folders = vec![&*upper, &work];
    folders.extend(supplied);
    // There is no middle layer where nothing is hidden. An error must not pass for that.
    if middle.try_exists()? {
        folders.push(&middle);
    }
    if is_on_host {
        folders.push(source);
    }
    // `:`, `,` and `\` in a path would break the options; a descriptor's name has none.
    let open = folders.into_iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let names = Vec::from_iter(open.iter().map(descriptor_path).map(path::text));
    let (upper, work, lower) = (&names[0], &names[1], names[2..].join(":"));
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work}{}", features.options());
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Mount::builder().fstype("overlay").flags(flags).data(&options).mount("overlay", target)?;
    // With a work folder that it cannot use, the kernel mounts read-only and reports success.
    if rustix::fs::statvfs(target)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        rustix::mount::unmount(target, UnmountFlags::DETACH)?;
        return Err(io::Error::other("it could only be mounted read-only"));
    }
    Ok(())
}

/// Makes `folder` of a mounted overlay anew, with the same content. Anyone may rename a folder that
/// lies in the upper layer alone.
pub fn copy_up(folder: &Path) -> io::Result<()> {
    let around = path::parent(folder);
    let around_before = fs::metadata(around)?;
    let entries = Walk::new(folder).unlocking().list_whole()?;
    let new = around.join(".sealrun-copy-up");
    let moved = |old: &Path| path::join(&new, old.strip_prefix(folder).unwrap_or(old));
    tree::unlock(around, &around_before)?;
    for Found { path: old, metadata, .. } in &entries {
        if metadata.is_dir() { fs::create_dir(moved(old)) } else { fs::rename(old, moved(old)) }?;
    }
    for Found { path: old, metadata, .. } in entries.iter().rev().filter(|it| it.metadata.is_dir())
    {
        copy::attributes(metadata, &moved(old))?;
        fs::remove_dir(old)?;
    }
    fs::rename(&new, folder)?;
    copy::attributes(&around_before, around)
}

fn white_out(source: &Path, layer: &Layer, middle: &Path) -> io::Result<()> {
    let mut folders = BTreeSet::new();
    for hidden in &layer.hidden {
        let Ok(relative) = hidden.strip_prefix(source) else { continue };
        // What is gone for now may come back while the suite runs.
        let may_come_back = hidden != source && files::is_real_dir(path::parent(hidden));
        if !(may_come_back || files::present(hidden)) || layer.hides(path::parent(hidden)) {
            continue;
        }
        folders.extend(relative.ancestors().skip(1));
        let whiteout = middle.join(relative);
        fs::create_dir_all(path::parent(&whiteout))?;
        rustix::fs::mknodat(CWD, &whiteout, FileType::CharacterDevice, Mode::empty(), 0)?;
    }
    // The suite sees the mode, owner and mtime of the topmost layer that has a folder.
    for relative in folders.iter().rev() {
        copy::attributes(&fs::metadata(source.join(relative))?, &middle.join(relative))?;
    }
    Ok(())
}
