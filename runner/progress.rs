//! A progress bar for long reads. It shows only on a terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Anything smaller is done before a bar could be read.
const LARGE: u64 = 64 << 20;

/// Reads `file`, which messages call `name`, behind a bar that goes when the reader is dropped.
pub fn reading(file: File, doing: &str, name: &Path) -> impl Read + use<> {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let bar = if size >= LARGE { ProgressBar::new(size) } else { ProgressBar::hidden() };
    if let Ok(style) = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")
    {
        bar.set_style(style);
    }
    let name: String = crate::files::path::name(name).escape_debug().take(32).collect();
    bar.with_message(format!("{doing} {name}"))
        .with_finish(ProgressFinish::AndClear)
        .wrap_read(file)
}
