//! Reads the file that `--signers` names.

use std::path::{Path, PathBuf};

use crate::commands::base::ChangeFromBase;
use common::{Error, Result};
use evidence::signature::Signers;
use files::path;
use project::Context;

/// A change must not be able to name its own signers, so a committed file is read from the commit that
/// `--base` names. At the merge base, it could still have a signer who has since been removed.
pub fn read(context: &Context, file: &Path, change: Option<&ChangeFromBase>) -> Result<Signers> {
    let at_base = change.map_or(Ok(None), |change| signers_at_base(context, file, change))?;
    let text = match at_base {
        Some(content) => common::text::without_bom(&String::from_utf8_lossy(&content)).to_owned(),
        None => files::read_text(file)?,
    };
    let cure = "each line has a name and then a public key, as ssh-keygen(1) describes under \
                ALLOWED SIGNERS";
    let (signers, skipped) =
        Signers::parse(&text).map_err(|cause| Error::in_file(file, cause).cure(cure))?;
    for number in skipped {
        report::warn(&format!(
            "line {number} of {} is not understood, and allows nobody",
            file.display()
        ));
    }
    Ok(signers)
}

/// None for a file that is not committed.
fn signers_at_base(
    context: &Context,
    file: &Path,
    change: &ChangeFromBase,
) -> Result<Option<Vec<u8>>> {
    let Some(repository) = &context.checkout.repository else { return Ok(None) };
    let places = [context.checkout.cwd.join(file), path::locate(file), path::resolve(file).real];
    let names = places.iter().filter_map(|place| context.checkout.relative(place));
    let names = names.filter(|name| name.iter().all(|part| part != ".."));
    let names: Vec<PathBuf> = names.map(|name| name.components().collect()).collect();
    for name in &names {
        if let Some(content) = repository.file_at(&change.files.target, name)? {
            return Ok(Some(content));
        }
    }
    for name in &names {
        if repository.file_at("HEAD", name)?.is_some() {
            let name = name.display();
            let message =
                format!("the base has no {name}, and a change cannot name its own signers");
            return Err(Error::refused(message).cure("merge that file by itself first"));
        }
    }
    Ok(None)
}
