//! Reads which layers make an image, from an OCI layout or a `docker save` archive.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::container::Container;
use crate::util::digest;

const LARGEST_DOCUMENT: u64 = 4 << 20;
const DEEPEST_INDEX: usize = 4;
const MOST_LAYERS: usize = 256;
const ARCHITECTURE: &str = cfg_select! {
    target_arch = "x86_64" => { "amd64" }
    target_arch = "aarch64" => { "arm64" }
    _ => { std::env::consts::ARCH }
};

/// Each digest is in hex.
pub struct Recipe {
    /// Every digest that stands for this image here. The record gets the first.
    pub digests: Vec<String>,
    pub env: Vec<String>,
    pub layers: Vec<ImageLayer>,
}

pub struct ImageLayer {
    pub file: String,
    /// Of the file, where the image says.
    pub digest: Option<String>,
    /// Of the tar in it.
    pub content: String,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }
}

/// An index, or a manifest.
#[derive(Deserialize)]
struct IndexOrManifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<ProcessConfig>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessConfig {
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

fn invalid<T>(message: String) -> io::Result<T> {
    Err(io::Error::other(message))
}

fn hex(digest: &str) -> io::Result<String> {
    match digest.strip_prefix("sha256:").filter(|hex| digest::is_sha256(hex)) {
        Some(hex) => Ok(hex.to_owned()),
        None => invalid(format!("{digest:?} is no SHA-256 digest")),
    }
}

fn blob(hex: &str) -> String {
    format!("blobs/sha256/{hex}")
}

/// Reads a JSON file, and returns its digest too. A name that holds a digest is held to it.
fn document<T: DeserializeOwned>(container: &Container, name: &str) -> io::Result<(T, String)> {
    let mut bytes = Vec::new();
    container.open(name)?.take(LARGEST_DOCUMENT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_DOCUMENT {
        return invalid(format!("{name} is over {} MiB", LARGEST_DOCUMENT >> 20));
    }
    let sha256 = digest::sha256_bytes(&bytes);
    if name.split(['/', '.', ':']).any(|part| digest::is_sha256(part) && part != sha256) {
        return invalid(format!("{name} does not match its digest"));
    }
    let parsed =
        serde_json::from_slice(&bytes).or_else(|cause| invalid(format!("{name}: {cause}")))?;
    Ok((parsed, sha256))
}

/// The one of `all` that `tag` names, or the only one.
fn tagged<T>(all: Vec<(T, Vec<String>)>, tag: Option<&str>) -> io::Result<T> {
    let known = all.iter().flat_map(|(_, tags)| tags).cloned().collect::<Vec<_>>().join(", ");
    let is_it =
        |name: &String| tag.is_some_and(|tag| name == tag || name.ends_with(&format!(":{tag}")));
    let mut chosen = all.into_iter().filter(|(_, tags)| tag.is_none() || tags.iter().any(is_it));
    match (chosen.next(), chosen.next(), tag) {
        (Some((only, _)), None, _) => Ok(only),
        (None, _, None) => invalid(format!("it has no image for linux/{ARCHITECTURE}")),
        _ => invalid(format!("it has these tags, and PATH:TAG must choose one: {known}")),
    }
}

/// None where `container` holds no image, and may be a root file system itself.
pub fn recipe(container: &Container, tag: Option<&str>) -> io::Result<Option<Recipe>> {
    let (mut digests, config, layers) = if container.open("oci-layout").is_ok() {
        of_layout(container, tag)?
    } else if container.open("manifest.json").is_ok() && container.open("etc").is_err() {
        let (saved, _): (Vec<Saved>, _) = document(container, "manifest.json")?;
        let tags = |mut it: Saved| {
            let tags = it.repo_tags.take().unwrap_or_default();
            (it, tags)
        };
        let saved = tagged(saved.into_iter().map(tags).collect(), tag)?;
        (Vec::new(), saved.config, saved.layers.into_iter().map(|file| (file, None)).collect())
    } else {
        return Ok(None);
    };
    let (Config { platform, config, rootfs }, id) = document(container, &config)?;
    digests.push(id);
    let contents = rootfs.diff_ids.unwrap_or_default();
    if !platform.is_ours() {
        let Platform { os, architecture } = platform;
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
        env: config.and_then(|process| process.env).unwrap_or_default(),
        layers: layers.into_iter().zip(&contents).map(layer).collect::<io::Result<_>>()?,
    }))
}

/// The digests so far, the configuration's file, and each layer's file and digest.
type Parts = (Vec<String>, String, Vec<(String, Option<String>)>);

fn of_layout(container: &Container, tag: Option<&str>) -> io::Result<Parts> {
    let (mut name, mut digests) = ("index.json".to_owned(), Vec::new());
    for depth in 0..=DEEPEST_INDEX {
        let (found, _): (IndexOrManifest, _) = document(container, &name)?;
        if let Some(config) = found.config {
            let layer = |it: &Descriptor| hex(&it.digest).map(|hex| (blob(&hex), Some(hex)));
            let layers = found.layers.iter().flatten().map(layer).collect::<io::Result<_>>()?;
            return Ok((digests, blob(&hex(&config.digest)?), layers));
        }
        let mut entries = found.manifests.unwrap_or_default();
        entries.retain(|entry| entry.platform.as_ref().is_none_or(Platform::is_ours));
        let tags = |entry: Descriptor| {
            let keys = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
            let tags = keys.iter().filter_map(|key| entry.annotations.get(*key).cloned()).collect();
            (entry.digest, tags)
        };
        let mut entries: Vec<(String, Vec<String>)> = entries.into_iter().map(tags).collect();
        // Several tags for one image, or variants for one platform, leave no real choice.
        if depth > 0
            || tag.is_none() && entries.iter().all(|it| it.0 == entries[0].0 || it.1.is_empty())
        {
            entries.truncate(1);
        }
        digests.insert(0, hex(&tagged(entries, tag.filter(|_| depth == 0))?)?);
        name = blob(&digests[0]);
    }
    invalid(format!("its indexes nest more than {DEEPEST_INDEX} deep"))
}
