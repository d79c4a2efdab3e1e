//! The folders in which machine-learning libraries keep what they have downloaded.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use files::path;
use model::plan::Variables;

pub struct ModelCache {
    pub name: &'static str,
    /// Lower-case words, any of which shows that code or a list of dependencies uses it.
    pub signs: &'static [&'static str],
    /// The variable that moves it, and then those that move a part of it elsewhere.
    variables: &'static [&'static str],
    /// Where it is otherwise, from the home folder. `XDG_CACHE_HOME` stands in for `.cache`.
    default: &'static str,
    /// The variable that, set to 1, keeps the library from asking its server for news first.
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

fn set<'a>(caller: &'a Variables, name: &str) -> Option<&'a Path> {
    caller.get(OsStr::new(name)).map(Path::new).filter(|value| value.is_absolute())
}

impl ModelCache {
    /// Each place of this cache for the caller, with the variable that puts it there.
    fn places(&self, caller: &Variables, home: &Path) -> Vec<(PathBuf, Option<&'static str>)> {
        let moved = |name: &&'static str| Some((set(caller, name)?.to_owned(), Some(*name)));
        let below_xdg = self.default.strip_prefix(".cache/").zip(set(caller, "XDG_CACHE_HOME"));
        let usual = match below_xdg {
            Some((name, base)) => (base.join(name), Some("XDG_CACHE_HOME")),
            None => (home.join(self.default), None),
        };
        let main = self.variables.first().and_then(moved).unwrap_or(usual);
        [main].into_iter().chain(self.variables.iter().skip(1).filter_map(moved)).collect()
    }

    /// Its outermost folders that exist.
    pub fn folders(&self, caller: &Variables, home: &Path) -> Vec<PathBuf> {
        let mut folders: Vec<_> =
            self.places(caller, home).into_iter().map(|(folder, _)| folder).collect();
        folders.retain(|folder| folder.is_dir());
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }
}

/// The caller's variables without which a library would not look in the real folder `shared`.
pub fn variables_for(shared: &Path, caller: &Variables) -> Vec<(OsString, OsString)> {
    let places = ALL.iter().flat_map(|cache| cache.places(caller, Path::new("/")));
    let needed = places.filter_map(|(folder, variable)| {
        let (real, name) = (path::resolve(&folder).real, variable?);
        let is_shared = shared.starts_with(&real) || real.starts_with(shared);
        is_shared.then(|| Some((name.into(), set(caller, name)?.into())))?
    });
    needed.collect()
}
