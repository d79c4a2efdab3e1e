//! `sealrun image`.

use std::path::Path;

use common::{Result, status};
use files::path;
use files::state::Locations;
use sandbox::image::Images;

pub fn import(source: &Path, name: Option<&str>) -> Result<u8> {
    let locations = Locations::find()?;
    let images = Images(&locations.images);
    let image = images.import(source)?;
    let located = path::locate(source);
    let name = name.or_else(|| path::name(&located).split('.').next()).unwrap_or("");
    images.name(&image, name)?;
    report::say(&format!("imported `{name}` ({}); this pins it:", report::size(image.bytes())));
    report::list(&format!("image = \"{name}@{}\"", image.digest()));
    Ok(status::DONE)
}

pub fn list() -> Result<u8> {
    for (image, names) in Images(&Locations::find()?.images).list()? {
        let size = report::size(image.bytes());
        report::list(format!("{}  {size:>10}  {}", image.digest(), names.join(" ")).trim_end());
    }
    Ok(status::DONE)
}

pub fn remove(names: &[String]) -> Result<u8> {
    let locations = Locations::find()?;
    for name in names {
        let is_gone = Images(&locations.images).remove(name)?;
        let kept = if is_gone { "" } else { "; its image has another name" };
        report::say(&format!("removed `{name}`{kept}"));
    }
    Ok(status::DONE)
}
