//! Hashes of streams, as lower-case hex.

use std::io::{self, Read, Write};

use sha2::Digest;

use crate::text_id;

text_id!(
    /// A SHA-256 digest, in lower-case hex.
    Sha256
);

/// Hashes `prefix` followed by everything in `reader`, which is also written to `copy`.
/// Returns the digest and the number of bytes read.
pub fn stream<D: Digest>(
    prefix: &[u8],
    mut reader: impl Read,
    mut copy: impl Write,
) -> io::Result<(String, u64)> {
    let mut hasher = D::new_with_prefix(prefix);
    let mut buffer = [0; 64 * 1024];
    let mut size = 0;
    loop {
        let count = match reader.read(&mut buffer) {
            Ok(0) => return Ok((hex::encode(hasher.finalize()), size)),
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        hasher.update(&buffer[..count]);
        copy.write_all(&buffer[..count])?;
        size += count as u64;
    }
}

pub fn sha256_copy(reader: impl Read, copy: impl Write) -> io::Result<(Sha256, u64)> {
    stream::<sha2::Sha256>(&[], reader, copy).map(|(hex, size)| (Sha256(hex), size))
}

pub fn sha256(reader: impl Read) -> io::Result<Sha256> {
    Ok(sha256_copy(reader, io::sink())?.0)
}

pub fn sha256_bytes(bytes: &[u8]) -> Sha256 {
    Sha256(hex::encode(sha2::Sha256::digest(bytes)))
}

/// SHA-256 in URL-safe base 64 without padding, as Python's packaging tools write it.
pub fn sha256_base64(bytes: &[u8]) -> String {
    use base64::Engine;
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(bytes))
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The first characters of a digest or commit, for people.
pub fn short(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}

/// Hashes all that is read through it.
pub struct Hashing<R>(R, sha2::Sha256);

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, sha2::Sha256::new())
    }

    /// Reads the rest too.
    pub fn finish(mut self) -> io::Result<Sha256> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Sha256(hex::encode(self.1.finalize())))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(&buffer[..count]);
        Ok(count)
    }
}
