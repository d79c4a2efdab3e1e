//! Turns a mutant's edits into a file's content, and into a patch.

use common::Result;
use files::OrCannot;
use session::Invocation;
use verdict::redact::Scope;

/// A range of bytes, and what takes its place.
type Replacement = (usize, usize, String);

/// Whether the `edits` are in order, and lie within a file of this `size`.
pub fn fit(edits: &[Replacement], size: usize) -> bool {
    edits.iter().flat_map(|(start, end, _)| [*start, *end]).chain([size]).is_sorted()
}

pub fn applied(original: &[u8], edits: &[Replacement]) -> Vec<u8> {
    let mut content = original.to_vec();
    for (start, end, text) in edits.iter().rev() {
        content.splice(start..end, text.bytes());
    }
    content
}

/// As `prove --patch` takes it.
pub fn patch(name: &str, original: &[u8], content: &[u8]) -> Vec<u8> {
    diffy::DiffOptions::new()
        .set_original_filename(format!("a/{name}"))
        .set_modified_filename(format!("b/{name}"))
        .create_patch_bytes(original, content)
        .to_bytes()
}

/// Writes `patch` into the evidence, without its secrets.
pub fn keep_patch(invocation: &Invocation, name: &str, patch: &[u8]) -> Result<()> {
    let file = invocation.folder.evidence().join(name);
    files::write_atomically(&file, &invocation.redactor.bytes(patch, Scope::Pieces))
        .cannot_at("write", &file)
}
