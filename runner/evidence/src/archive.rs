//! The evidence as one tar file. Its bytes follow from the files' names and contents alone, so any
//! other byte in an archive is a change.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tar::{EntryType, Header};

use super::checksums::{self, CHECKSUMS, Sums};
use super::statement::STATEMENT;
use files::path;

const MOST_MEMBERS: usize = 100_000;
const DEEPEST: usize = 64;

/// Packs the files of `folder` that `sums` lists. `statement` stands for the file of that name.
pub fn write(folder: &Path, sums: &Sums, statement: &[u8], out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    let mut add = |name: &Path, size: u64, content: &mut dyn Read| {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Regular);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(size);
        archive.append_data(&mut header, name, content.take(size))
    };
    let list = checksums::write(sums);
    add(Path::new(CHECKSUMS), list.len() as u64, &mut &*list)?;
    for name in sums.keys() {
        if name == Path::new(STATEMENT) {
            add(name, statement.len() as u64, &mut &*statement)?;
        } else {
            let mut file = File::open(folder.join(name))?;
            add(name, file.metadata()?.len(), &mut file)?;
        }
    }
    archive.into_inner()?.flush()
}

/// Why [`unpack`] would refuse an archive of these files.
pub fn obstacle(sums: &Sums) -> Option<String> {
    // The checksums and the statement are members too.
    let members = sums.keys().filter(|name| *name != Path::new(STATEMENT)).count() + 2;
    let is_too_deep = |name: &&PathBuf| name.components().count() > DEEPEST;
    match sums.keys().find(is_too_deep) {
        Some(name) => Some(format!("{} lies over {DEEPEST} folders deep", path::text(name))),
        None if members > MOST_MEMBERS => Some(format!("it has over {MOST_MEMBERS} files")),
        None => None,
    }
}

/// Whether `file` starts as an archive of evidence does.
pub fn is_archive(file: &Path) -> bool {
    files::head(file, 512).starts_with(format!("{CHECKSUMS}\0").as_bytes())
}

/// Unpacks regular files alone, so that nothing can land outside the empty `folder`, and nothing
/// takes more space than it does in the archive. The inner error is the archive's fault.
pub fn unpack(file: &Path, folder: &Path) -> io::Result<Result<(), String>> {
    let mut archive = tar::Archive::new(BufReader::new(File::open(file)?));
    for (number, member) in archive.entries()?.enumerate() {
        let Ok(mut member) = member else {
            return Ok(Err(format!("its member {} is damaged", number + 1)));
        };
        let name = path::from_bytes(&member.path_bytes());
        if number >= MOST_MEMBERS || name.components().count() > DEEPEST {
            let fault = format!("it has over {MOST_MEMBERS} files, or {DEEPEST} levels of folders");
            return Ok(Err(fault));
        }
        let is_plain =
            name.components().all(|part| matches!(part, Component::Normal(it) if it.len() < 256));
        let destination = folder.join(&name);
        let is_free = path::upward(&destination, folder).all(|above| !above.is_file())
            && !destination.exists();
        if member.header().entry_type() != EntryType::Regular || !is_plain || !is_free {
            return Ok(Err(format!("{} is no file that evidence can hold", path::text(&name))));
        }
        fs::create_dir_all(path::parent(&destination))?;
        io::copy(&mut member, &mut File::create_new(destination)?)?;
    }
    Ok(Ok(()))
}
