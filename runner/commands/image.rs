//! `sealrun image`.

use std::path::PathBuf;

use crate::image::Images;
use crate::report;
use crate::util::error::{Result, status};
use crate::util::files::path;
use crate::util::state::Locations;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Check and unpack an OCI layout, a `docker save` archive, or a tar of a root file system
    Import {
        #[arg(value_name = "PATH[:TAG]")]
        source: PathBuf,
        /// What to call it [default: the file's name, up to its first dot]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the imported images
    List,
    /// Remove a name, and the image with its last name
    Remove {
        #[arg(required = true, value_name = "NAME|DIGEST")]
        names: Vec<String>,
    },
}

pub fn run(verb: &Verb) -> Result<u8> {
    let locations = Locations::find()?;
    let images = Images(&locations.images);
    match verb {
        Verb::Import { source, name } => {
            let image = images.import(source)?;
            let located = path::locate(source);
            let name =
                name.as_deref().or_else(|| path::name(&located).split('.').next()).unwrap_or("");
            images.name(&image, name)?;
            report::say(&format!(
                "imported `{name}` ({}); this pins it:",
                report::size(image.bytes())
            ));
            report::list(&format!("image = \"{name}@{}\"", image.digest()));
        }
        Verb::List => {
            for (image, names) in images.list()? {
                let size = report::size(image.bytes());
                report::list(
                    format!("{}  {size:>10}  {}", image.digest(), names.join(" ")).trim_end(),
                );
            }
        }
        Verb::Remove { names } => {
            for name in names {
                let kept = if images.remove(name)? { "" } else { "; its image has another name" };
                report::say(&format!("removed `{name}`{kept}"));
            }
        }
    }
    Ok(status::DONE)
}
