//! The named files of a folder or of a tar file, and the compression around a stream.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use files::path;

/// `stream` without its gzip or zstd, and whether it had any.
pub fn decompressed<'a>(stream: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut stream = BufReader::with_capacity(1 << 17, stream);
    Ok(match stream.fill_buf()? {
        [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(stream)), true),
        // A frame, or one to skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Box::new(zstd::Decoder::with_buffer(stream)?), true)
        }
        [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            return Err(io::Error::other("it is compressed with neither gzip nor zstd"));
        }
        _ => (Box::new(stream), false),
    })
}

pub enum Member {
    /// Where its content lies in the tar file.
    File { offset: u64, size: u64 },
    /// `docker save` links a layer that it has written before.
    Link(PathBuf),
}

pub enum Container {
    Folder(PathBuf),
    Tar(PathBuf, HashMap<PathBuf, Member>),
}

impl Container {
    /// `file` is not compressed.
    pub fn of_tar(file: &Path) -> io::Result<Self> {
        let mut members = HashMap::new();
        for entry in tar::Archive::new(File::open(file)?).entries_with_seek()? {
            let entry = entry?;
            let name = path::from_top(&entry.path()?);
            // An image's own files lie near the top, and a root file system has many more.
            if name.components().count() > 4 {
                continue;
            }
            let member = match entry.link_name()? {
                Some(text) if entry.header().entry_type().is_symlink() => {
                    Member::Link(path::from_top(&path::parent(&name).join(text)))
                }
                Some(text) => Member::Link(path::from_top(&text)),
                None => Member::File { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.insert(name, member);
        }
        Ok(Self::Tar(file.to_owned(), members))
    }

    pub fn open(&self, name: &str) -> io::Result<io::Take<File>> {
        let missing = || io::Error::new(ErrorKind::NotFound, format!("it lacks {name}"));
        let name = path::from_top(Path::new(name));
        match self {
            Self::Folder(folder) => {
                let file = path::under(folder, &name);
                if file.is_file() { Ok(File::open(file)?.take(u64::MAX)) } else { Err(missing()) }
            }
            Self::Tar(file, members) => {
                let member = match members.get(&name) {
                    Some(Member::Link(target)) => members.get(target),
                    member => member,
                };
                let Some(Member::File { offset, size }) = member else { return Err(missing()) };
                let mut file = File::open(file)?;
                file.seek(io::SeekFrom::Start(*offset))?;
                Ok(file.take(*size))
            }
        }
    }
}
