//! The folders in which machine-learning libraries keep what they have downloaded.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use regex::{Captures, Regex};

use files::path;
use model::plan::Variables;

const XDG_CACHE: &str = "XDG_CACHE_HOME";

pub struct ModelCache {
    pub name: &'static str,
    /// Lower-case words, any of which shows that code or a list of dependencies uses it.
    pub signs: &'static [&'static str],
    /// The variable that moves it, and then those that move a part of it elsewhere.
    variables: &'static [&'static str],
    /// Where it is otherwise, from the home folder. `XDG_CACHE_HOME` stands in for `.cache`.
    default: &'static str,
    /// The variable that, set to 1, keeps the library from asking its server for updates first.
    pub offline: Option<&'static str>,
}

const fn cache(
    name: &'static str,
    signs: &'static [&'static str],
    variables: &'static [&'static str],
    default: &'static str,
) -> ModelCache {
    ModelCache { name, signs, variables, default, offline: None }
}

pub static ALL: [ModelCache; 7] = [
    ModelCache {
        name: "Hugging Face",
        signs: &["huggingface", "transformers", "from_pretrained", "hf_hub", "load_dataset"],
        variables: &[
            "HF_HOME",
            "HF_HUB_CACHE",
            "HUGGINGFACE_HUB_CACHE",
            "HF_DATASETS_CACHE",
            "TRANSFORMERS_CACHE",
            "SENTENCE_TRANSFORMERS_HOME",
        ],
        default: ".cache/huggingface",
        offline: Some("HF_HUB_OFFLINE"),
    },
    cache(
        "PyTorch",
        &["torch.hub", "torch/hub", "torchvision", "torchaudio"],
        &["TORCH_HOME"],
        ".cache/torch",
    ),
    cache(
        "Whisper",
        &["openai-whisper", "openai_whisper", "whisper.load_model"],
        &[],
        ".cache/whisper",
    ),
    cache("Keras", &["keras"], &["KERAS_HOME"], ".keras"),
    cache("NLTK", &["nltk"], &["NLTK_DATA"], "nltk_data"),
    cache("scikit-learn", &["sklearn.datasets"], &["SCIKIT_LEARN_DATA"], "scikit_learn_data"),
    cache(
        "TensorFlow Datasets",
        &["tensorflow_datasets"],
        &["TFDS_DATA_DIR"],
        "tensorflow_datasets",
    ),
];

/// The path in the caller's variable `name`. The libraries expand a `~` themselves, as an `.env` file
/// or a Dockerfile leaves it, and Hugging Face's also expands `$NAME` and `${NAME}`.
pub(crate) fn absolute_path_in(caller: &Variables, name: &str) -> Option<PathBuf> {
    let mut value = caller.get(OsStr::new(name))?.clone();
    if let Some(text) = value.to_str().filter(|text| text.contains('$')) {
        let reference = Regex::new(r"\$(\w+|\{\w+\})").expect("the pattern is valid");
        let expand =
            |found: &Captures| match caller.get(OsStr::new(found[1].trim_matches(['{', '}']))) {
                Some(other) => other.to_string_lossy().into_owned(),
                None => found[0].to_owned(),
            };
        value = reference.replace_all(text, expand).into_owned().into();
    }
    let value = Path::new(&value);
    let folder = match (value.strip_prefix("~"), caller.get(OsStr::new("HOME"))) {
        (Ok(rest), Some(home)) => path::join(Path::new(home), rest),
        _ => value.to_owned(),
    };
    if folder.is_absolute() { Some(folder) } else { None }
}

/// The folder `hub` in `folder`, if it is a link that leads elsewhere, as to a larger disk. Sharing
/// `folder` shows only the link.
fn linked_hub(folder: &Path) -> Option<PathBuf> {
    let hub = folder.join("hub");
    if path::resolve(&hub).real.starts_with(path::resolve(folder).real) { None } else { Some(hub) }
}

impl ModelCache {
    /// The folder to which the caller's variable `name` moves this cache or a part of it.
    fn moved_by(&self, name: &str, caller: &Variables) -> Option<PathBuf> {
        let value = absolute_path_in(caller, name)?;
        if name != XDG_CACHE {
            return Some(value);
        }
        let below = self.default.strip_prefix(".cache/")?;
        if self.is_moved_whole(caller) { None } else { Some(value.join(below)) }
    }

    fn is_moved_whole(&self, caller: &Variables) -> bool {
        self.variables.first().is_some_and(|name| absolute_path_in(caller, name).is_some())
    }

    /// The folders that exist, and that must be shared to show it.
    pub fn folders(&self, caller: &Variables, home: &Path) -> Vec<PathBuf> {
        let moved = self.variables.iter().filter_map(|name| self.moved_by(name, caller));
        let mut folders = Vec::from_iter(moved);
        if !self.is_moved_whole(caller) {
            folders.push(self.moved_by(XDG_CACHE, caller).unwrap_or(home.join(self.default)));
        }
        folders.retain(|folder| folder.is_dir());
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let linked = Vec::from_iter(folders.iter().filter_map(|folder| linked_hub(folder)));
        folders.extend(linked.into_iter().filter(|hub| hub.is_dir()));
        folders
    }
}

/// The folder to share for Hugging Face's library, and the one in which it keeps repositories. These
/// are where `variables` put them, and need not exist.
pub fn hub_folders(variables: &Variables, home: &Path) -> (PathBuf, PathBuf) {
    let named = |name: &str| {
        let value = variables.get(OsStr::new(name)).filter(|value| !value.is_empty())?;
        Some(path::expand_home(&path::text(value), Some(home)))
    };
    if let Some(hub) = named("HF_HUB_CACHE").or_else(|| named("HUGGINGFACE_HUB_CACHE")) {
        return (hub.clone(), hub);
    }
    let usual = || named(XDG_CACHE).unwrap_or(home.join(".cache")).join("huggingface");
    let own = named("HF_HOME").unwrap_or_else(usual);
    (linked_hub(&own).unwrap_or(own.clone()), own.join("hub"))
}

/// The caller's variables without which a library would not look in the real folder `shared`.
pub fn variables_for(shared: &Path, caller: &Variables) -> Vec<(OsString, OsString)> {
    let mut needed = Vec::new();
    for cache in &ALL {
        for name in cache.variables.iter().chain(&[XDG_CACHE]) {
            let Some(folder) = cache.moved_by(name, caller) else { continue };
            let mut reals =
                linked_hub(&folder).into_iter().chain([folder]).map(|it| path::resolve(&it).real);
            if reals.any(|real| shared.starts_with(&real) || real.starts_with(shared)) {
                needed.push((name.into(), caller[OsStr::new(name)].clone()));
            }
        }
    }
    needed
}

/// Whether the ending of `file` is that of a format for weights and arrays.
pub fn is_in_model_format(file: &Path) -> bool {
    const ENDINGS: [&str; 11] =
        ["safetensors", "pt", "pth", "ckpt", "onnx", "gguf", "h5", "keras", "pb", "tflite", "npz"];
    file.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known))
}
