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
pub struct About {
    pub schema: u32,
    /// In hex. The first names the folder.
    pub digests: Vec<Sha256>,
    pub env: Vec<String>,
    pub bytes: u64,
}

pub struct Image {
    pub root: PathBuf,
    about: About,
    lock: File,
}

impl Image {
    pub fn digest(&self) -> String {
        format!("sha256:{}", self.about.digests[0])
    }

    pub fn bytes(&self) -> u64 {
        self.about.bytes
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.about.env.iter().filter_map(|entry| entry.split_once('='))
    }

    fn answers_to(&self, digest: &str) -> bool {
        let hex = digest.trim_start_matches("sha256:");
        hex.len() >= 12 && self.about.digests.iter().any(|own| own.starts_with(hex))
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
        let about = serde_json::from_reader(io::BufReader::new(&lock)).ok();
        match about.filter(|about: &About| about.schema == SCHEMA && !about.digests.is_empty()) {
            // It may have been removed while we waited for the lock.
            Some(about) => {
                Ok(folder.exists().then(|| Image { root: folder.join("root"), about, lock }))
            }
            None => {
                Err(Error::refused(format!("cannot understand the image in {}", folder.display()))
                    .cure(
                        "if a newer sealrun imported it, upgrade this one; or else delete that \
                         folder",
                    ))
            }
        }
    }

    pub(super) fn follow(&self, pointer: &Path) -> Result<Option<Image>> {
        let hex =
            fs::read_to_string(self.0.join(pointer)).ok().filter(|hex| digest::is_sha256(hex));
        hex.map_or(Ok(None), |hex| self.open(&hex))
    }

    pub(super) fn point(&self, pointer: &Path, image: &Image) -> Result<()> {
        let file = self.0.join(pointer);
        files::write_atomically(&file, image.about.digests[0].as_bytes()).cannot_at("write", &file)
    }

    /// Each image, with its names.
    pub fn list(&self) -> Result<Vec<(Image, Vec<String>)>> {
        let names = tree::children_if_any(&self.0.join("names"));
        let mut all = Vec::new();
        for folder in tree::children_if_any(self.0)
            .iter()
            .filter(|folder| digest::is_sha256(path::name(folder)))
        {
            let is_its = |name: &&PathBuf| {
                fs::read_to_string(name).is_ok_and(|hex| hex == path::name(folder))
            };
            let own = names.iter().filter(is_its).map(|name| path::name(name).to_owned()).collect();
            all.extend(self.open(path::name(folder))?.map(|image| (image, own)));
        }
        Ok(all)
    }

    /// An imported image, by its name or digest.
    fn imported(&self, name: &str) -> Result<Option<Image>> {
        if is_name(name)
            && let Some(image) = self.follow(&Path::new("names").join(name))?
        {
            return Ok(Some(image));
        }
        Ok(self.list()?.into_iter().map(|(image, _)| image).find(|image| image.answers_to(name)))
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
        if !is_pinned || image.answers_to(pin) {
            return Ok(image);
        }
        // The name may have moved on to a later build.
        self.imported(&format!("sha256:{pin}"))?.ok_or_else(|| {
            Error::refused(format!(
                "the image `{name}` is {}, and not the pinned one",
                image.digest()
            ))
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
        let goes = names.len() < 2 || !names.iter().any(|other| other == name);
        names.retain(|other| goes || other == name);
        if goes {
            if matches!(image.lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                return Err(
                    Error::refused(format!("a run is using `{name}`")).cure("wait for it to end")
                );
            }
            // Half an image must never pass for a whole one.
            let (folder, staging) = (path::parent(&image.root), self.staging()?);
            fs::rename(folder, staging.path().join("removed")).cannot_at("remove", folder)?;
        }
        names
            .iter()
            .try_for_each(|file| fs::remove_file(self.0.join("names").join(file)))
            .cannot("remove a name")?;
        Ok(goes)
    }

    pub(super) fn staging(&self) -> Result<files::cleanup::TemporaryFolder> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(self.0);
        made.and_then(|()| files::temporary_folder_in(self.0)).cannot_at("write in", self.0)
    }
}
