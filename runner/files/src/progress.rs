//! A progress bar for long reads. It shows only on a terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Anything smaller is done before a bar could be read.
const LARGE: u64 = 64 << 20;
const MANY: u64 = 10_000;
const BYTES: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {eta}";

/// The bar goes when it is dropped. It stays hidden if `length` is less than `least`.
fn bar(length: u64, least: u64, template: &str) -> ProgressBar {
    let bar = if length >= least { ProgressBar::new(length) } else { ProgressBar::hidden() };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.with_finish(ProgressFinish::AndClear)
}

/// For reading `count` files.
pub fn files(count: usize, doing: &'static str) -> ProgressBar {
    bar(count as u64, MANY, "{msg} {wide_bar} {human_pos}/{human_len} files {eta}")
        .with_message(doing)
}

pub fn bytes(total: u64, doing: &'static str) -> ProgressBar {
    bar(total, 0, BYTES).with_message(doing)
}

/// Reads `file`, which messages call `name`, behind a bar that goes when the reader is dropped.
pub fn reading(file: File, doing: &str, name: &Path) -> impl Read + use<> {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let name: String = crate::path::name(name).escape_debug().take(32).collect();
    bar(size, LARGE, BYTES).with_message(format!("{doing} {name}")).wrap_read(file)
}
