//! Unpacks an image into the store.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::container::{Container, decompressed};
use super::layers::Root;
use super::source::{self, ImageLayer, Recipe};
use super::store::{Image, ImageInfo, Images, SCHEMA};
use crate::backend::{require_linux, sync_disk};
use common::{Error, Result, digest};
use files::{OrCannot, hashes, path, progress};

impl Images<'_> {
    /// Unpacks the image at `source`, which may end in `:TAG`, unless that has been done.
    pub fn import(&self, source: &Path) -> Result<Image> {
        require_linux()?;
        let text = path::text(source);
        let splits =
            text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
        let mut readings = [(source, None)].into_iter().chain(splits);
        let Some((file, tag)) = readings.find(|(file, _)| file.exists()) else {
            let error = Error::usage(format!("{text} is neither an imported image nor a file"));
            let cure = "`sealrun image import PATH --name NAME` imports one; sealrun pulls nothing";
            return Err(error.cure(cure));
        };
        let failure = |cause| unusable(file, cause);
        if file.is_dir() {
            let container = Container::Folder(file.to_owned());
            let recipe = source::recipe(&container, tag).map_err(failure)?;
            let recipe =
                recipe.ok_or_else(|| failure(io::Error::other("it has no oci-layout file")))?;
            return self.unpack(&container, recipe, file);
        }
        let sha256 = hashes::of(file).map_err(failure)?;
        let key = digest::sha256_bytes(format!("{sha256}{tag:?}").as_bytes());
        let pointer = Path::new("files").join(key.as_str());
        if let Some(image) = self.follow(&pointer)? {
            return Ok(image);
        }
        let staging = self.staging()?;
        let tar = uncompressed(file, staging.path()).map_err(failure)?;
        let container = Container::of_tar(&tar)
            .map_err(|_| failure(io::Error::other("it is no whole tar file")))?;
        let image = match source::recipe(&container, tag).map_err(failure)? {
            Some(recipe) => self.unpack(&container, recipe, file)?,
            // The tar file is a root file system, so it is unpacked as an image of one layer.
            None => {
                let content = if tar == file {
                    sha256.clone()
                } else {
                    files::sha256(&tar).map_err(failure)?
                };
                let link = staging.path().join("layer");
                symlink(path::resolve(&tar).real, &link).cannot_at("write", &link)?;
                let layers = vec![ImageLayer { file: "layer".into(), digest: None, content }];
                let recipe = Recipe { digests: vec![sha256], env: Vec::new(), layers };
                self.unpack(&Container::Folder(staging.path().to_owned()), recipe, file)?
            }
        };
        self.point(&pointer, &image)?;
        Ok(image)
    }

    /// `file` names the image in messages.
    fn unpack(&self, container: &Container, recipe: Recipe, file: &Path) -> Result<Image> {
        let failure = |cause| unusable(file, cause);
        let Recipe { digests, env, layers } = recipe;
        let hex = digests[0].clone();
        if let Some(image) = self.open(&hex)? {
            return Ok(image);
        }
        let staging = self.staging()?;
        let (folder, files) = (staging.path().join("image"), staging.path().join("image/root"));
        fs::create_dir_all(&files).cannot_at("create", &files)?;
        let mut root = Root::new(&files);
        for layer in &layers {
            apply(container, layer, &mut root).map_err(failure)?;
        }
        if root.files == 0 {
            return Err(failure(io::Error::other("it has no files")));
        }
        root.finish().map_err(failure)?;
        let info = ImageInfo { schema: SCHEMA, digests, env, bytes: root.bytes };
        let keep = || {
            fs::write(folder.join("image.json"), serde_json::to_vec_pretty(&info)?)?;
            sync_disk(&folder)?;
            fs::rename(&folder, self.0.join(hex.as_str()))
        };
        // Another import of the same image may have been faster.
        let kept = keep().cannot_at("keep the image in", self.0);
        self.open(&hex)?.ok_or_else(|| {
            kept.err().unwrap_or_else(|| Error::host("the image was removed meanwhile"))
        })
    }
}

fn unusable(file: &Path, cause: io::Error) -> Error {
    if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
        return Err::<(), _>(cause).cannot_at("unpack", file).expect_err("it is an error");
    }
    Error::refused(format!("{} is no usable image: {cause}", file.display()))
        .cure("give an intact OCI layout, `docker save` archive, or tar of a root file system")
}

/// `file` itself, or what it holds as a new file in `folder`.
fn uncompressed(file: &Path, folder: &Path) -> io::Result<PathBuf> {
    let (stream, is_compressed) =
        decompressed(progress::reading(File::open(file)?, "unpacking", file))?;
    let copy = folder.join("uncompressed");
    if !is_compressed {
        return Ok(file.to_owned());
    }
    io::copy(&mut stream.take(super::layers::LARGEST), &mut File::create_new(&copy)?).map(|_| copy)
}

fn apply(container: &Container, layer: &ImageLayer, root: &mut Root) -> io::Result<()> {
    let differs =
        || io::Error::other(format!("the layer {} does not match its digest", layer.file));
    if let Some(wanted) = &layer.digest
        && digest::sha256(container.open(&layer.file)?)? != *wanted
    {
        return Err(differs());
    }
    let mut tar = digest::Hashing::new(decompressed(container.open(&layer.file)?)?.0);
    root.apply(&mut tar)?;
    if tar.finish()? == layer.content { Ok(()) } else { Err(differs()) }
}
