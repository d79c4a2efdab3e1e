//! Compares the bytes of files. The holes of a sparse file are skipped, and not read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::system;

/// The parts of `file` that are not holes. This moves its position.
pub fn data_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let metadata = file.metadata()?;
    let whole = std::iter::once(0..metadata.len());
    if !system::TELLS_OF_HOLES || metadata.blocks() * 512 >= metadata.len() {
        return Ok(whole.collect());
    }
    let (mut ranges, mut position) = (Vec::new(), 0);
    loop {
        let start = match seek(file, SeekFrom::Data(position)) {
            Ok(start) => start,
            Err(Errno::NXIO) => return Ok(ranges),
            // This file system cannot say where the holes are.
            Err(_) => return Ok(whole.collect()),
        };
        position = seek(file, SeekFrom::Hole(start))?;
        ranges.push(start..position);
    }
}

pub fn is_same(left: &File, right: &File) -> io::Result<bool> {
    const CHUNK: u64 = 1 << 16;
    let size = left.metadata()?.len();
    if size != right.metadata()?.len() {
        return Ok(false);
    }
    // Where both have a hole, they are equal.
    let mut ranges = [data_ranges(left)?, data_ranges(right)?].concat();
    ranges.sort_by_key(|range| range.start);
    let length = |bytes: u64| usize::try_from(bytes.min(CHUNK)).unwrap_or_default();
    let (mut ours, mut theirs) = (vec![0; length(size)], vec![0; length(size)]);
    let mut position = 0;
    for range in ranges {
        position = range.start.max(position);
        while position < range.end.min(size) {
            let count = length(range.end.min(size) - position);
            left.read_exact_at(&mut ours[..count], position)?;
            right.read_exact_at(&mut theirs[..count], position)?;
            if ours[..count] != theirs[..count] {
                return Ok(false);
            }
            position += count as u64;
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sparse(size: u64, marks: &[u64]) -> File {
        let file = tempfile::tempfile().expect("a temporary file");
        file.set_len(size).expect("room for holes");
        marks.iter().for_each(|at| file.write_all_at(b"x", *at).expect("room"));
        file
    }

    #[test]
    fn data_that_only_one_file_has_is_a_difference() {
        let same = |a, b| is_same(&sparse(1 << 36, a), &sparse(1 << 36, b)).expect("readable");
        assert!(same(&[], &[]) && same(&[5, 1 << 30], &[5, 1 << 30]));
        assert!(!same(&[], &[1 << 35]) && !same(&[1 << 35], &[]) && !same(&[5], &[6]));
    }

    #[test]
    fn a_copy_has_the_same_holes() {
        let (from, to) = (sparse(1 << 36, &[7, 1 << 33]), sparse(0, &[]));
        crate::copy::content(&from, &to).expect("room");
        assert!(is_same(&from, &to).expect("readable"));
        assert!(to.metadata().expect("a file").blocks() < 1 << 16);
    }
}
