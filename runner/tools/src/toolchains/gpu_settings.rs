//! The caller's settings for CUDA and the frameworks above it, under a GPU profile.
//!
//! A framework that misses one of these seldom fails. It falls back to slower code, or to the CPU.
//! So each is either passed, or named as dropped.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Search, is_among};
use crate::language::SandboxView;
use common::pattern::any_wildcard;
use files::{path, tree};
use model::SearchFolder;
use model::config::Settings;
use model::plan::{Access, Variables};

const LOADER_PATH: &str = "LD_LIBRARY_PATH";
/// Where the compiler looks, when a kernel is built as the suite runs.
const COMPILER_PATHS: [&str; 4] = ["LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
const XLA_FLAGS: &str = "XLA_FLAGS";
const XLA_TOOLKIT: &str = "--xla_gpu_cuda_data_dir=";

/// These choose how the GPU computes or draws, and load no code.
const PASSED: [&str; 9] = [
    "TORCH_CUDA_ARCH_LIST",
    XLA_FLAGS,
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_MODULE_LOADING",
    "NVIDIA_TF32_OVERRIDE",
    "MUJOCO_GL",
    "MUJOCO_EGL_DEVICE_ID",
    "EGL_PLATFORM",
    "PYOPENGL_PLATFORM",
];

/// How the names of such settings start.
const FAMILIES: [&str; 28] = [
    "CUDA",
    "CUBLAS",
    "CUDNN",
    "CUFFT",
    "CUFILE",
    "CUPY",
    "CUSOLVER",
    "CUSPARSE",
    "CUTENSOR",
    "NVIDIA_",
    "NVCC_",
    "NVSHMEM_",
    "NVTE_",
    "TENSORRT_",
    "TRT_",
    "TORCH",
    "PYTORCH_",
    "TRITON_",
    "XLA_",
    "JAX_",
    "TF_",
    "ORT_",
    "NUMBA_CUDA",
    "VLLM_",
    "MUJOCO_",
    "__EGL_",
    "__GL",
    "VK_",
];

/// Container images describe themselves with these, and no program of a suite acts on them.
const LABELS: [&str; 7] = [
    "*_VERSION",
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_REQUIRE_*",
    "NVIDIA_PRODUCT_NAME",
    "NVIDIA_BUILD_ID",
    "TF_BUILD",
];

fn is_search_path(name: &str) -> bool {
    name == LOADER_PATH || COMPILER_PATHS.contains(&name)
}

/// The host's folders would be wrong on an image, so they are passed only `on_host`.
pub(super) fn is_passed(name: &str, on_host: bool) -> bool {
    PASSED.contains(&name) || on_host && is_search_path(name)
}

/// A notice that names the caller's settings which `env` lacks, unless the user has dropped them.
pub fn dropped(caller: &Variables, env: &Variables, settings: &Settings) -> Option<String> {
    let mut names = Vec::new();
    for (name, value) in caller {
        let text = path::text(name);
        let is_setting =
            is_search_path(&text) || FAMILIES.iter().any(|family| text.starts_with(family));
        // GPU discovery sets `CUDA_VISIBLE_DEVICES` later.
        let is_accounted_for = text == "CUDA_VISIBLE_DEVICES"
            || env.contains_key(name)
            || any_wildcard(&settings.env_drop, &text)
            || is_among(&LABELS, &text);
        if is_setting && !value.is_empty() && !is_accounted_for {
            names.push(text);
        }
    }
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "dropped {}, which may change how the GPU is used; `env.pass` in sealrun.toml passes a \
         variable in, and `env.drop` ends this note",
        names.join(", ")
    ))
}

/// A CUDA toolkit's `stubs` folder holds libraries to link against, which do nothing when they run.
fn is_stubs(folder: &Path) -> bool {
    folder.ends_with("stubs") || path::resolve(folder).real.ends_with("stubs")
}

impl Search<'_> {
    /// Shows the folders that these settings name, and takes a toolkit's stubs off the loader's path.
    pub(super) fn show_gpu_folders(&mut self, env: &mut Variables) {
        if let Some(value) = env.remove(OsStr::new(LOADER_PATH)) {
            let mut folders: Vec<_> = std::env::split_paths(&value).collect();
            folders.retain(|folder| !is_stubs(&self.around.cwd.join(folder)));
            for folder in &folders {
                self.show_library_folder(&self.around.cwd.join(folder));
            }
            if let Ok(value) = std::env::join_paths(&folders)
                && !folders.is_empty()
            {
                env.insert(LOADER_PATH.into(), value);
            }
        }
        let listed = COMPILER_PATHS.iter().filter_map(|name| env.get(OsStr::new(name)));
        let flags = env.get(OsStr::new(XLA_FLAGS)).map(path::text).unwrap_or_default();
        let toolkits = flags.split_whitespace().filter_map(|flag| flag.strip_prefix(XLA_TOOLKIT));
        for folder in listed.flat_map(std::env::split_paths).chain(toolkits.map(PathBuf::from)) {
            if folder.is_absolute() {
                self.share(folder, Access::ReadOnly);
            }
        }
    }

    /// Shows a folder of libraries, and what the links in it lead to.
    fn show_library_folder(&mut self, folder: &Path) {
        let real = path::resolve(folder).real;
        if real.starts_with(self.around.checkout) || !real.is_dir() {
            return;
        }
        if self.is_too_wide(folder) {
            self.found.notices.push(format!(
                "{}, in {LOADER_PATH}, holds your own files too, so the sandbox does not show it; move \
                 its libraries into a folder of their own",
                folder.display()
            ));
            return;
        }
        self.share(folder.to_owned(), Access::ReadOnly);
        // Reading each library is slow, and needless where all that it can lead to is shown.
        let is_in_system = real.starts_with("/usr/lib") || real.starts_with("/usr/lib64");
        if is_in_system || self.show_package_tree(path::parent(&real)) {
            return;
        }
        for entry in tree::children_if_any(&real) {
            if path::name(&entry).contains(".so") {
                let library = path::resolve(&entry).real;
                if !library.starts_with(&real) {
                    self.share(entry, Access::ReadOnly);
                }
                if self.visited.insert(library.clone()) {
                    self.follow_rpath(&library, &real, &[]);
                }
            }
        }
    }
}

const CUDA_LIBRARIES: [&str; 13] = [
    "libcuda.so*",
    "libcudart*",
    "libcublas*",
    "libcudnn*",
    "libcufft*",
    "libcurand*",
    "libcusolver*",
    "libcusparse*",
    "libcupti*",
    "libnccl*",
    "libnvrtc*",
    "libnvJitLink*",
    "libnvidia-ml.so*",
];

/// Describes a folder in which the suite looks for libraries, and also returns its entries.
pub fn describe_folder(sandbox: &SandboxView, folder: &Path) -> (SearchFolder, Vec<PathBuf>) {
    let listing = tree::children(&sandbox.resolve(&sandbox.plan.cwd.join(folder)));
    let unreadable = listing.as_ref().err().map(|error| match error.kind() {
        ErrorKind::NotFound => "it is not there".into(),
        _ => error.to_string(),
    });
    let entries = listing.unwrap_or_default();
    let names = entries.iter().map(|entry| path::name(entry));
    let cuda = names.filter(|name| is_among(&CUDA_LIBRARIES, name)).map(String::from).collect();
    (SearchFolder { path: path::text(folder), cuda, unreadable }, entries)
}
