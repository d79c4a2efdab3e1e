//! Lays changed code over the checkout, for one attempt.

use std::fs;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use crate::checkout::Variant;
use crate::golden;
use crate::model::plan::{MountKind, Plan};
use crate::util::files::{self, path, tree};

/// `plan`, with the variant's files over the checkout's and over what the store supplies.
pub fn patched(root: &Path, plan: &Plan, variant: &Variant) -> io::Result<Plan> {
    let supplied_root = variant.folder.with_extension("supplied");
    let mut plan = plan.clone();
    let checkout = plan.mounts.iter_mut().find_map(|mount| match &mut mount.kind {
        MountKind::Layer(layer) if mount.target == root => Some(layer),
        _ => None,
    });
    let layer = checkout.ok_or_else(|| io::Error::other("the plan has no checkout"))?;
    let mut placed = std::collections::BTreeSet::new();
    let mut place = |from: &Path, host: &Path| {
        let to = path::under(&supplied_root, host);
        fs::create_dir_all(path::parent(&to)).and_then(|()| tree::remove(&to))?;
        if files::is_real_dir(from) { fs::create_dir(&to) } else { fs::hard_link(from, &to) }?;
        placed.insert(to);
        io::Result::Ok(())
    };
    if let Some(supplied) = layer.supplied.as_ref().filter(|tree| path::under(tree, root).exists())
    {
        for file in tree::leaves(&path::under(supplied, root))? {
            place(&file, &Path::new("/").join(file.strip_prefix(supplied).unwrap_or(&file)))?;
        }
    }
    // Later than any build product, so that make, cargo and Python's bytecode all notice.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    for name in &variant.changed {
        let (new, host) = (variant.folder.join(name), root.join(name));
        if files::present(&new) {
            tree::set_mtime(&new, now.as_secs().cast_signed(), now.subsec_nanos().into())?;
            place(&new, &host)?;
        } else {
            layer.hidden.insert(host.clone());
        }
        let stem = format!("{}.", path::text(host.file_stem().unwrap_or_default()));
        let compiled = tree::children_if_any(&host.with_file_name("__pycache__")).into_iter();
        layer.hidden.extend(compiled.filter(|file| path::name(file).starts_with(&stem)));
    }
    golden::copy_parent_attributes(&supplied_root, root, &|copy| placed.contains(copy))?;
    layer.supplied = Some(supplied_root);
    Ok(plan)
}
