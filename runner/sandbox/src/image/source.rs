//! Reads which layers make an image, from an OCI layout or a `docker save` archive.

use std::io::{self, Read};

use oci_spec::image::{Arch, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::container::Container;
use common::{Sha256, digest};

const LARGEST_DOCUMENT: u64 = 4 << 20;
const DEEPEST_INDEX: usize = 4;
const MOST_LAYERS: usize = 256;
const ARCHITECTURE: &str = cfg_select! {
    target_arch = "x86_64" => { "amd64" }
    target_arch = "aarch64" => { "arm64" }
    _ => { std::env::consts::ARCH }
};

pub struct Recipe {
    /// Every digest that stands for this image here. The record gets the first.
    pub digests: Vec<Sha256>,
    pub env: Vec<String>,
    pub layers: Vec<ImageLayer>,
}

pub struct ImageLayer {
    pub file: String,
    /// Of the file, where the image says.
    pub digest: Option<Sha256>,
    /// Of the tar in it.
    pub content: Sha256,
}

fn runs_here(os: &Os, architecture: &Arch) -> bool {
    *os == Os::Linux && *architecture == Arch::from(ARCHITECTURE)
}

/// One image in the `manifest.json` of a `docker save` archive.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

fn invalid<T>(message: String) -> io::Result<T> {
    Err(io::Error::other(message))
}

fn hex(digest: &str) -> io::Result<Sha256> {
    match digest.strip_prefix("sha256:").filter(|hex| digest::is_sha256(hex)) {
        Some(hex) => Ok(Sha256::new(hex)),
        None => invalid(format!("{digest:?} is no SHA-256 digest")),
    }
}

fn blob(hex: &str) -> String {
    format!("blobs/sha256/{hex}")
}

/// Reads a JSON file, and returns its digest too. A name that holds a digest is held to it.
fn document(container: &Container, name: &str) -> io::Result<(Value, Sha256)> {
    let mut bytes = Vec::new();
    container.open(name)?.take(LARGEST_DOCUMENT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_DOCUMENT {
        return invalid(format!("{name} is over {} MiB", LARGEST_DOCUMENT >> 20));
    }
    let sha256 = digest::sha256_bytes(&bytes);
    if name.split(['/', '.', ':']).any(|part| digest::is_sha256(part) && *part != *sha256) {
        return invalid(format!("{name} does not match its digest"));
    }
    let json =
        serde_json::from_slice(&bytes).or_else(|cause| invalid(format!("{name}: {cause}")))?;
    Ok((json, sha256))
}

fn parse<T: DeserializeOwned>(name: &str, mut json: Value) -> io::Result<T> {
    add_unused_fields(&mut json);
    serde_json::from_value(json).or_else(|cause| invalid(format!("{name}: {cause}")))
}

/// The specification requires some fields that sealrun never reads. Layouts that were written by
/// hand leave them out, and sealrun has always taken those.
fn add_unused_fields(json: &mut Value) {
    if let Value::Array(items) = json {
        for item in items {
            add_unused_fields(item);
        }
    } else if let Value::Object(fields) = json {
        for name in ["manifests", "layers", "config", "rootfs"] {
            if let Some(inner) = fields.get_mut(name) {
                add_unused_fields(inner);
            }
        }
        fields.entry("schemaVersion").or_insert(2.into());
        fields.entry("mediaType").or_insert("".into());
        fields.entry("size").or_insert(0.into());
        fields.entry("type").or_insert("layers".into());
    }
}

/// The one of `all` that `tag` names, or the only one.
fn tagged<T>(all: Vec<(T, Vec<String>)>, tag: Option<&str>) -> io::Result<T> {
    let known = all.iter().flat_map(|(_, tags)| tags).cloned().collect::<Vec<_>>().join(", ");
    let is_named =
        |name: &String| tag.is_some_and(|tag| name == tag || name.ends_with(&format!(":{tag}")));
    let mut chosen = all.into_iter().filter(|(_, tags)| tag.is_none() || tags.iter().any(is_named));
    match (chosen.next(), chosen.next(), tag) {
        (Some((only, _)), None, _) => Ok(only),
        (None, _, None) => invalid(format!("it has no image for linux/{ARCHITECTURE}")),
        _ => invalid(format!("it has these tags, and PATH:TAG must choose one: {known}")),
    }
}

/// None where `container` holds no image, and may be a root file system itself.
pub fn recipe(container: &Container, tag: Option<&str>) -> io::Result<Option<Recipe>> {
    let ImageFiles { mut digests, config, layers } = if container.open("oci-layout").is_ok() {
        of_layout(container, tag)?
    } else if container.open("manifest.json").is_ok() && container.open("etc").is_err() {
        of_docker_archive(container, tag)?
    } else {
        return Ok(None);
    };
    let (json, id) = document(container, &config)?;
    let config: ImageConfiguration = parse(&config, json)?;
    digests.push(id);
    let (os, architecture, contents) =
        (config.os(), config.architecture(), config.rootfs().diff_ids());
    if !runs_here(os, architecture) {
        return invalid(format!("it is for {os}/{architecture}, and this is linux/{ARCHITECTURE}"));
    }
    if contents.len() != layers.len() || layers.len() > MOST_LAYERS {
        return invalid(format!("it has over {MOST_LAYERS} layers, or not those that it lists"));
    }
    let layer = |((file, digest), content): (_, &String)| {
        Ok(ImageLayer { file, digest, content: hex(content)? })
    };
    Ok(Some(Recipe {
        digests,
        env: config.config().as_ref().and_then(|run| run.env().clone()).unwrap_or_default(),
        layers: layers.into_iter().zip(contents).map(layer).collect::<io::Result<_>>()?,
    }))
}

/// The files of one image in its container.
struct ImageFiles {
    /// Those of the indexes and the manifest that led to it.
    digests: Vec<Sha256>,
    config: String,
    /// Each with its digest, where the image gives one.
    layers: Vec<(String, Option<Sha256>)>,
}

fn of_docker_archive(container: &Container, tag: Option<&str>) -> io::Result<ImageFiles> {
    let (json, _) = document(container, "manifest.json")?;
    let saved: Vec<SavedImage> = parse("manifest.json", json)?;
    let all = saved.iter().map(|image| (image, image.repo_tags.clone().unwrap_or_default()));
    let image = tagged(all.collect(), tag)?;
    let layers = image.layers.iter().map(|file| (file.clone(), None)).collect();
    Ok(ImageFiles { digests: Vec::new(), config: image.config.clone(), layers })
}

fn of_layout(container: &Container, mut tag: Option<&str>) -> io::Result<ImageFiles> {
    let (mut name, mut digests) = ("index.json".to_owned(), Vec::new());
    for depth in 0..=DEEPEST_INDEX {
        let (json, _) = document(container, &name)?;
        if json.get("config").is_some() {
            let manifest: ImageManifest = parse(&name, json)?;
            let layer = |layer: &Descriptor| {
                hex(layer.digest().as_ref()).map(|hex| (blob(&hex), Some(hex)))
            };
            let layers = manifest.layers().iter().map(layer).collect::<io::Result<_>>()?;
            let config = blob(&hex(manifest.config().digest().as_ref())?);
            return Ok(ImageFiles { digests, config, layers });
        }
        let index: ImageIndex = parse(&name, json)?;
        let fits = |entry: &&Descriptor| {
            entry.platform().as_ref().is_none_or(|it| runs_here(it.os(), it.architecture()))
        };
        let tags = |entry: &Descriptor| {
            let keys = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
            let tags = keys.iter().filter_map(|key| entry.annotations().as_ref()?.get(*key));
            (entry.digest().to_string(), Vec::from_iter(tags.cloned()))
        };
        let mut entries: Vec<_> = index.manifests().iter().filter(fits).map(tags).collect();
        // Several tags for one image, or variants for one platform, leave no real choice.
        let is_one_image =
            entries.iter().all(|(digest, tags)| *digest == entries[0].0 || tags.is_empty());
        if depth > 0 || tag.is_none() && is_one_image {
            entries.truncate(1);
        }
        // The tag chooses only in the outermost index.
        digests.insert(0, hex(&tagged(entries, tag.take())?)?);
        name = blob(&digests[0]);
    }
    invalid(format!("its indexes nest more than {DEEPEST_INDEX} deep"))
}
