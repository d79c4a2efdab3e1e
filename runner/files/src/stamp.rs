//! A file's stamp is what `stat` says of it. Every cache goes by the rules here for when an
//! unchanged stamp shows that the content is unchanged.
//!
//! No program can set a ctime, but three kinds of write do not move it:
//!
//! - one in the same tick of the disk's clock as the write before it;
//! - one through a shared mapping, to a page that is dirty already;
//! - on tmpfs, nearly any write through a shared mapping.
//!
//! These are facts about Linux. Elsewhere no stamp is trusted, and each file is read again.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sha2::Digest;

use crate::disk::FileSystem;
use crate::system;

/// Part of each stored key that rests on these rules. It changes when they become stricter, so that
/// what was trusted under the old ones is read again.
pub const RULES: &[u8] = b"2";

/// By default Linux writes a dirty page back within 35 seconds.
const WRITEBACK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
}

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether the raw `stat` says the same.
    pub fn is(&self, stat: &rustix::fs::Stat) -> bool {
        let time = |seconds, nanos| (seconds, i64::try_from(nanos).unwrap_or(-1));
        (self.inode, self.size.cast_signed()) == (stat.st_ino, stat.st_size)
            && self.mtime == time(stat.st_mtime, stat.st_mtime_nsec)
            && self.ctime == time(stat.st_ctime, stat.st_ctime_nsec)
    }

    /// Whether both are of the same untouched file, though an overlay may have numbered it anew.
    pub fn is_same_apart_from_inode(&self, other: &Self) -> bool {
        *self == Self { inode: self.inode, ..*other }
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().as_ref().map(Self::of)
    }

    pub fn bytes(&self) -> [u8; 48] {
        let Self { inode, size, mtime, ctime } = *self;
        let numbers = [inode.cast_signed(), size.cast_signed(), mtime.0, mtime.1, ctime.0, ctime.1];
        let mut bytes = [0; 48];
        bytes.copy_from_slice(numbers.map(i64::to_le_bytes).as_flattened());
        bytes
    }

    /// The reverse of [`Self::bytes`].
    pub fn from_bytes(bytes: &[u8; 48]) -> Self {
        let number = |index: usize| i64::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            inode: number(0).cast_unsigned(),
            size: number(1).cast_unsigned(),
            mtime: (number(2), number(3)),
            ctime: (number(4), number(5)),
        }
    }

    /// A digest of this stamp, of the `name` under which the file was found, and of whatever is
    /// `known` of the file for as long as it keeps the stamp.
    pub fn key(&self, name: &Path, known: &str) -> [u8; 16] {
        let mut hash = sha2::Sha256::new_with_prefix(self.bytes());
        for part in [name.as_os_str().as_encoded_bytes(), RULES, known.as_bytes()] {
            hash.update(part);
        }
        hash.finalize().first_chunk().copied().unwrap_or_default()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Seconds and nanoseconds.
    pub fn ctime(&self) -> (i64, i64) {
        self.ctime
    }

    /// When the file last changed in any way.
    pub fn changed(&self) -> SystemTime {
        let (seconds, nanos) = self.ctime;
        SystemTime::UNIX_EPOCH
            + Duration::new(seconds.try_into().unwrap_or(0), nanos.try_into().unwrap_or(0))
    }
}

/// Whether the ctime in `file_stamp` is so far before `begun` that a later one would differ from it.
/// False where a ctime means nothing, as on FAT and most of FUSE.
pub fn has_settled(file_system: FileSystem, file_stamp: &FileStamp, begun: SystemTime) -> bool {
    // The kernel's clock for files ticks 100 times a second or more. A server has its own clock.
    let settling = match file_system {
        FileSystem::Local | FileSystem::Memory | FileSystem::Overlay => Duration::from_millis(25),
        FileSystem::Network => Duration::from_secs(600),
        FileSystem::Fuse | FileSystem::Unknown => return false,
    };
    // Some file systems keep whole seconds.
    let rounding = Duration::from_secs(if file_stamp.ctime().1 == 0 { 2 } else { 0 });
    file_stamp.changed() + settling + rounding < begun
}

/// Whether every write to `file` from now on will change `file_stamp`. Call this before reading it.
pub fn will_show_writes(file: &File, file_stamp: &FileStamp) -> bool {
    let (file_system, now) = (FileSystem::of(file), SystemTime::now());
    if !has_settled(file_system, file_stamp, now) {
        return false;
    }
    // Once a page has been handed to the disk, the next write to it moves the file's times again.
    match file_system {
        FileSystem::Memory => false,
        // Through an overlay only a full sync reaches the pages, and a small file is read sooner.
        FileSystem::Overlay => {
            file_stamp.changed() + WRITEBACK < now
                || file_stamp.size() >= 1 << 20 && file.sync_data().is_ok()
        }
        _ => system::start_writeback(file),
    }
}

/// Whether `file` still has `file_stamp`.
pub fn is_unchanged(file: &File, file_stamp: &FileStamp) -> bool {
    file.metadata().is_ok_and(|now| FileStamp::of(&now) == *file_stamp)
}

/// Waits until the kernel's clock for files has passed `time`, which takes one tick at most. A
/// change to a file that was made at that time then moves its ctime.
pub fn wait_for_next_tick(time: SystemTime) {
    let Ok(time) = time.duration_since(SystemTime::UNIX_EPOCH) else { return };
    // The bound is for a clock that has been set back.
    for _ in 0..25 {
        let now = rustix::time::clock_gettime(system::FILE_CLOCK);
        if Duration::try_from(now).is_ok_and(|now| now > time) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
