//! Recognises the small files that Git LFS and git-annex commit in place of a file's content.

/// The LFS specification's limit on the size of a pointer.
pub const LARGEST_POINTER: usize = 1024;

/// The SHA-256 of the content for which an LFS pointer stands.
pub fn lfs_hash(pointer: &[u8]) -> Option<&str> {
    let text = str::from_utf8(pointer).ok()?;
    let fields = text.strip_prefix("version https://git-lfs.github.com/spec/")?;
    fields.lines().find_map(|line| line.strip_prefix("oid sha256:"))
}

/// The key in the pointer of an unlocked file of git-annex.
pub fn annex_key(pointer: &[u8]) -> Option<&str> {
    let key = str::from_utf8(pointer).ok()?.lines().next()?.strip_prefix("/annex/objects/")?;
    if key.contains("--") { Some(key) } else { None }
}

pub fn is_pointer(content: &[u8]) -> bool {
    lfs_hash(content).is_some() || annex_key(content).is_some()
}
