//! Carries messages over a pair of streams. Each is a line of JSON, which some bytes may follow.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most bytes that follow one message.
pub const CHUNK: usize = 1 << 20;
/// This is enough to list about a million files.
const LONGEST_LINE: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Frame<M> {
    message: M,
    bytes: usize,
}

pub fn write(stream: &mut impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Frame { message, bytes: bytes.len() })?;
    line.push(b'\n');
    stream.write_all(&line)?;
    stream.write_all(bytes)?;
    stream.flush()
}

/// A stream that ends inside a message gives `UnexpectedEof`, and one that makes no sense `InvalidData`.
fn read<M: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<(M, Vec<u8>)> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut line = Vec::new();
    stream.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    if line.len() as u64 == LONGEST_LINE {
        return Err(invalid(format!("a message is over {} MiB", LONGEST_LINE >> 20)));
    }
    if !line.ends_with(b"\n") {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let frame: Frame<M> =
        serde_json::from_slice(&line).map_err(|cause| invalid(cause.to_string()))?;
    if frame.bytes > CHUNK {
        return Err(invalid(format!("a message announces {} bytes", frame.bytes)));
    }
    let mut bytes = vec![0; frame.bytes];
    stream.read_exact(&mut bytes)?;
    Ok((frame.message, bytes))
}

pub type Incoming<M> = Receiver<io::Result<(M, Vec<u8>)>>;

/// Reads `stream` on a thread, so that the caller can wait for a message with a time limit.
pub fn incoming<M: DeserializeOwned + Send + 'static>(
    mut stream: impl BufRead + Send + 'static,
) -> Incoming<M> {
    let (sender, receiver) = mpsc::sync_channel(16);
    std::thread::spawn(move || {
        loop {
            let next = read(&mut stream);
            let is_last = next.is_err();
            if sender.send(next).is_err() || is_last {
                return;
            }
        }
    });
    receiver
}

/// A path, an argument or a variable, which need not be UTF-8. In JSON it is percent-encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RawText(pub OsString);

impl RawText {
    pub fn new(text: impl Into<OsString>) -> Self {
        Self(text.into())
    }

    pub fn path(&self) -> &Path {
        self.0.as_ref()
    }

    /// This text with `to` in place of each mention of the folder `from`, or of a path below it.
    pub fn relocated(&self, from: &Path, to: &Path) -> Self {
        let (text, from) = (self.0.as_bytes(), from.as_os_str().as_bytes());
        let is_separator = |byte: &u8| b" :,=\"'".contains(byte);
        let (mut moved, mut index) = (Vec::new(), 0);
        while index < text.len() {
            let is_mention = !from.is_empty()
                && text[index..].starts_with(from)
                && text[..index].last().is_none_or(is_separator)
                && text.get(index + from.len()).is_none_or(|it| *it == b'/' || is_separator(it));
            let (bytes, length) = if is_mention {
                (to.as_os_str().as_bytes(), from.len())
            } else {
                (&text[index..=index], 1)
            };
            moved.extend(bytes);
            index += length;
        }
        Self(OsString::from_vec(moved))
    }

    /// The path, if joining it to a folder cannot lead out of that folder.
    pub fn downward_path(&self) -> Option<&Path> {
        let bytes = self.0.as_bytes();
        let mut parts = bytes.strip_prefix(b"/").unwrap_or(bytes).split(|byte| *byte == b'/');
        if parts.any(|part| matches!(part, b"" | b"." | b"..")) { None } else { Some(self.path()) }
    }
}

impl Serialize for RawText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
        serializer.collect_str(&percent_encode(self.0.as_bytes(), ENCODED))
    }
}

impl<'de> Deserialize<'de> for RawText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Self(OsString::from_vec(percent_decode_str(&text).collect())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let name = RawText(OsString::from_vec(b"caf\xe9 100%41\n\"".to_vec()));
        let mut stream = Vec::new();
        write(&mut stream, &name, b"\n\0content").expect("it is written");
        let (found, bytes): (RawText, _) = read(&mut &stream[..]).expect("it is read");
        assert_eq!((found, &bytes[..]), (name, &b"\n\0content"[..]));
        for length in 0..stream.len() {
            let cut = read::<RawText>(&mut &stream[..length]).expect_err("it was cut");
            assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn a_message_cannot_claim_any_amount_of_memory() {
        let line = b"{\"message\": \"\", \"bytes\": 99999999999}\n";
        let error = read::<RawText>(&mut &line[..]).expect_err("it is too large");
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn only_whole_paths_into_the_folder_are_relocated() {
        for (text, expected) in [
            ("/a/p", "/b"),
            ("--x=/a/p/t.py::test", "--x=/b/t.py::test"),
            ("/a/p/src:/a/p:/c", "/b/src:/b:/c"),
            ("/a/p2/x /mnt/a/p/x", "/a/p2/x /mnt/a/p/x"),
        ] {
            let moved = RawText::new(text).relocated("/a/p".as_ref(), "/b".as_ref());
            assert_eq!(moved, RawText::new(expected));
        }
    }

    #[test]
    fn only_a_tidy_path_leads_downwards() {
        for name in ["a", "a/b", "/a/b", "..a", "a b/.c"] {
            assert_eq!(RawText::new(name).downward_path(), Some(Path::new(name)));
        }
        for name in ["", "/", "..", "a/../..", "/a/../b", "./a", "a//b", "a/"] {
            assert_eq!(RawText::new(name).downward_path(), None, "{name}");
        }
    }
}
