//! Tells whether a file or a folder is as a build had it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::preflight::Inputs;
use files::{FileStamp, Walk, hashes, tree};
use project::TOOLS;

/// A digest of a file's content, of a link's text, or of the `stat` results of all that is in a folder.
pub type Signature = [u8; 32];

/// The bits of a mode that say what kind of file it is, and whether its owner may execute it.
const KIND: u32 = 0o170_100;

/// The signature of what a build finds at `host`, and when that last changed.
pub fn of(inputs: &Inputs, host: &Path) -> io::Result<(Signature, SystemTime)> {
    let supplied = inputs.supplied_file(host);
    let file = supplied.as_deref().unwrap_or(host);
    let metadata = match fs::symlink_metadata(file) {
        Err(error) if tree::is_absence(&error) => return Ok(([0; 32], SystemTime::UNIX_EPOCH)),
        metadata => metadata?,
    };
    let mut changed = FileStamp::of(&metadata).changed();
    let mut hash = Sha256::new_with_prefix((metadata.mode() & KIND).to_le_bytes());
    if metadata.is_symlink() {
        hash.update(fs::read_link(file)?.as_os_str().as_encoded_bytes());
    } else if metadata.is_file() {
        hash.update(
            hashes::known(file, &metadata).map_or_else(|| hashes::of(file), Ok)?.as_bytes(),
        );
    } else if metadata.is_dir() {
        let all = Walk::new(file).skipping(|place| TOOLS.is_named_cache(place)).list()?;
        hash.update(tree::fingerprint_of(file, &all));
        let times = all.iter().map(|found| FileStamp::of(&found.metadata).changed());
        changed = times.fold(changed, SystemTime::max);
    }
    Ok((hash.finalize().into(), changed))
}
