//! The images that have been unpacked.
//!
//! ```text
//! DIGEST/image.json   what is known of it; a run holds a shared lock on this
//! DIGEST/root/        its files
//! names/NAME          the digest that a name stands for
//! files/SHA256        the digest of the image in the file with that hash
//! ```

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use common::{Error, Result, Sha256, digest};
use files::{OrCannot, path, tree};

pub const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct ImageInfo {
    pub schema: u32,
    /// In hex. The first names the folder.
    pub digests: Vec<Sha256>,
    pub env: Vec<String>,
    pub bytes: u64,
}

pub struct Image {
    pub root: PathBuf,
    info: ImageInfo,
    lock: File,
}

impl Image {
    pub fn digest(&self) -> String {
        format!("sha256:{}", self.info.digests[0])
    }

    pub fn bytes(&self) -> u64 {
        self.info.bytes
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.info.env.iter().filter_map(|entry| entry.split_once('='))
    }

    fn has_digest(&self, digest: &str) -> bool {
        let hex = digest.trim_start_matches("sha256:");
        hex.len() >= 12 && self.info.digests.iter().any(|own| own.starts_with(hex))
    }
}

pub struct Images<'a>(pub &'a Path);

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:".contains(letter))
        && name.len() < 200
        && !name.starts_with("sha256:")
}

impl Images<'_> {
    pub(super) fn open(&self, hex: &str) -> Result<Option<Image>> {
        let folder = self.0.join(hex);
        let Ok(lock) = File::open(folder.join("image.json")) else { return Ok(None) };
        let _ = lock.lock_shared();
        let info = serde_json::from_reader(io::BufReader::new(&lock)).ok();
        let is_known = |info: &ImageInfo| info.schema == SCHEMA && !info.digests.is_empty();
        let Some(info) = info.filter(is_known) else {
            let message = format!("cannot understand the image in {}", folder.display());
            let cure =
                "if a newer sealrun imported it, upgrade this one; or else delete that folder";
            return Err(Error::refused(message).cure(cure));
        };
        // It may have been removed while we waited for the lock.
        let root = folder.join("root");
        if folder.exists() { Ok(Some(Image { root, info, lock })) } else { Ok(None) }
    }

    pub(super) fn follow(&self, pointer: &Path) -> Result<Option<Image>> {
        let hex = fs::read_to_string(self.0.join(pointer)).unwrap_or_default();
        if digest::is_sha256(&hex) { self.open(&hex) } else { Ok(None) }
    }

    pub(super) fn point(&self, pointer: &Path, image: &Image) -> Result<()> {
        let file = self.0.join(pointer);
        files::write_atomically(&file, image.info.digests[0].as_bytes()).cannot_at("write", &file)
    }

    /// Each image, with its names.
    pub fn list(&self) -> Result<Vec<(Image, Vec<String>)>> {
        let mut all = Vec::new();
        for folder in tree::children_if_any(self.0) {
            let hex = path::name(&folder);
            if digest::is_sha256(hex)
                && let Some(image) = self.open(hex)?
            {
                all.push((image, self.names_of(hex)));
            }
        }
        Ok(all)
    }

    fn names_of(&self, hex: &str) -> Vec<String> {
        let mut files = tree::children_if_any(&self.0.join("names"));
        files.retain(|file| fs::read_to_string(file).is_ok_and(|named| named == hex));
        files.iter().map(|file| path::name(file).to_owned()).collect()
    }

    /// An imported image, by its name or digest.
    fn imported(&self, name: &str) -> Result<Option<Image>> {
        if is_name(name)
            && let Some(image) = self.follow(&Path::new("names").join(name))?
        {
            return Ok(Some(image));
        }
        Ok(self.list()?.into_iter().map(|(image, _)| image).find(|image| image.has_digest(name)))
    }

    /// `reference` is a name, a digest, or a path from `base`, and may end in `@sha256:DIGEST`.
    pub fn find(&self, reference: &str, base: &Path) -> Result<Image> {
        let (name, pin) = reference.split_once("@sha256:").unwrap_or((reference, ""));
        let is_pinned = name != reference;
        if is_pinned && !digest::is_sha256(pin) {
            return Err(Error::usage(format!("`{reference}` does not end in a whole digest"))
                .cure("`sealrun image list` shows each image's"));
        }
        let image = match self.imported(name)? {
            Some(image) => image,
            None => {
                self.import(&base.join(path::expand_home(name, files::state::home().as_deref())))?
            }
        };
        if !is_pinned || image.has_digest(pin) {
            return Ok(image);
        }
        // The name may have moved on to a later build.
        self.imported(&format!("sha256:{pin}"))?.ok_or_else(|| {
            let digest = image.digest();
            Error::refused(format!("the image `{name}` is {digest}, and not the pinned one"))
                .cure("import the pinned image, or pin this one")
        })
    }

    pub fn name(&self, image: &Image, name: &str) -> Result<()> {
        if !is_name(name) {
            return Err(Error::usage(format!("`{name}` cannot name an image"))
                .cure("give `--name` letters, digits and `._-:`"));
        }
        self.point(&Path::new("names").join(name), image)
    }

    /// Removes a name, and its image with its last name. Returns whether the image went.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let image = self.imported(name)?.ok_or_else(|| {
            Error::usage(format!("there is no image `{name}`"))
                .cure("`sealrun image list` lists them")
        })?;
        let listed = self.list()?.into_iter().find(|(other, _)| other.root == image.root);
        let mut names = listed.map_or(Vec::new(), |(_, names)| names);
        let removes_image = names.len() < 2 || !names.iter().any(|other| other == name);
        if removes_image {
            if matches!(image.lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                let error = Error::refused(format!("a run is using `{name}`"));
                return Err(error.cure("wait for it to end"));
            }
            // Half an image must never pass for a whole one.
            let (folder, staging) = (path::parent(&image.root), self.staging()?);
            fs::rename(folder, staging.path().join("removed")).cannot_at("remove", folder)?;
        } else {
            names = vec![name.to_owned()];
        }
        for name in names {
            fs::remove_file(self.0.join("names").join(name)).cannot("remove a name")?;
        }
        Ok(removes_image)
    }

    pub(super) fn staging(&self) -> Result<files::cleanup::TemporaryFolder> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(self.0);
        created.and_then(|()| files::temporary_folder_in(self.0)).cannot_at("write in", self.0)
    }
}
