//! Lays changed code over the checkout, for one attempt.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use crate::preflight::Inputs;
use checkout::Variant;
use files::{path, tree};
use model::plan::Plan;

/// `plan`, with the variant's files over the checkout's and over what the store supplies.
pub fn patched(inputs: &Inputs, plan: &Plan, variant: &Variant) -> io::Result<Plan> {
    let root = inputs.invocation.root();
    let supplied_root = variant.folder.with_extension("supplied");
    let mut plan = plan.clone();
    let layer =
        plan.mounts.layer_at(root).ok_or_else(|| io::Error::other("the plan has no checkout"))?;
    let mut placed = std::collections::BTreeSet::new();
    let mut place = |from: &Path, host: &Path| {
        let to = path::under(&supplied_root, host);
        fs::create_dir_all(path::parent(&to)).and_then(|()| tree::remove(&to))?;
        if files::is_real_dir(from) { fs::create_dir(&to) } else { fs::hard_link(from, &to) }?;
        placed.insert(to);
        io::Result::Ok(())
    };
    // Later than any build product, so that make, cargo and Python's bytecode all notice.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    for name in &variant.changed {
        let (new, host) = (variant.folder.join(name), root.join(name));
        if files::present(&new) {
            // Cached bytecode cannot be hidden, and it tells sources apart only by the second.
            let after = fs::metadata(&host).map_or(0, |original| original.mtime() + 1);
            tree::set_mtime(
                &new,
                now.as_secs().cast_signed().max(after),
                now.subsec_nanos().into(),
            )?;
            place(&new, &host)?;
        } else {
            layer.hidden.insert(host.clone());
        }
        layer.hidden.extend(inputs.suite.installations.compiled_from(&host));
    }
    golden::copy_parent_attributes(&supplied_root, root, &|copy| placed.contains(copy))?;
    layer.supplied.insert(0, supplied_root);
    Ok(plan)
}
