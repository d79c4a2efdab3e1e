//! Rust: cargo and rustup.

use std::path::Path;

use super::{Ecosystem, Folder, Layout, folder};
use model::plan::Access;

pub struct Rust;

const FOLDERS: &[Folder] = &[
    folder("cargo", "CARGO_HOME", "home/.cargo", Access::CopyOnWrite),
    folder("cargo", "RUSTUP_HOME", "home/.rustup", Access::CopyOnWrite),
];

impl Ecosystem for Rust {
    fn is_build_folder(&self, folder: &Path) -> bool {
        folder.ends_with("target") && folder.with_file_name("Cargo.toml").is_file()
    }

    fn layout(&self) -> Layout {
        Layout {
            programs: &["cargo"],
            marks: &["lib/rustlib"],
            folders: FOLDERS,
            selectors: &["RUSTUP_TOOLCHAIN"],
            overrides: &["CARGO_TARGET_*_RUNNER"],
            overrides_when_passed: &[
                "RUSTFLAGS",
                "CARGO_ENCODED_RUSTFLAGS",
                "RUSTDOCFLAGS",
                "RUSTC_WRAPPER",
                "RUSTC",
            ],
        }
    }
}
