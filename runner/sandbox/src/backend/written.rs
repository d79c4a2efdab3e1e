//! Says where the writes of a sandbox's suite will land.

use std::io;
use std::path::{Path, PathBuf};

use super::Prepared;
use super::workspace::mirror::Mirror;
use files::{FileStamp, Found, Walk, path};
use model::plan::{self, MountKind, Plan};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};

/// Where the suite's `TMPDIR` is moved after the run.
fn place_of_temporary(root: &Path) -> PathBuf {
    root.with_file_name("tmp")
}

impl Prepared {
    /// Call this once the sandbox is set up, and before the suite starts.
    pub fn written(&self, plan: &Plan, with_outside: bool) -> io::Result<WrittenFolders> {
        let mut written = self.layers.written(with_outside);
        match &plan.root_folder {
            _ if !with_outside => {}
            Some(root_folder) => add_root_folder(plan, &root_folder.root, &mut written)?,
            None => self.add_private_folders(plan, &mut written)?,
        }
        Ok(written)
    }

    /// One folder may lie in another, and then comes before it.
    fn add_private_folders(&self, plan: &Plan, written: &mut WrittenFolders) -> io::Result<()> {
        let root = self.setup.root_on_disk.as_ref();
        let root = root.map(|root| (PathBuf::from("/"), root.folder.to_path_buf()));
        for (name, folder) in self.private.iter().rev().cloned().chain(root) {
            let is_inner = |place: &Path| written.folders.iter().any(|it| it.folder == place);
            let files = Walk::new(&folder).skipping(is_inner).list_files()?;
            written.own.extend(files.into_iter().map(|file| file.path));
            let is_held = name == plan.home || name == Path::new("/");
            let kind = if is_held { WrittenKind::OnlyWrites } else { WrittenKind::Temporary };
            written.folders.push(WrittenFolder { folder, name, kind });
        }
        Ok(())
    }

    /// At `guarded`, brings the suite's `TMPDIR` from the host's `/tmp` into the scratch space.
    pub fn bring_in_temporary(&self, plan: &Plan) -> io::Result<()> {
        let (Some(temporary), Some(root_folder)) = (&self.temporary, &plan.root_folder) else {
            return Ok(());
        };
        let place = place_of_temporary(&root_folder.root);
        std::fs::rename(temporary.path(), &place)
            .or_else(|_| Mirror::new(temporary.path().to_owned(), place).update(true))
    }
}

fn add_root_folder(plan: &Plan, root: &Path, written: &mut WrittenFolders) -> io::Result<()> {
    // The checkout is a folder of its own, and a tool's cache is not kept.
    for mount in plan.mounts.iter() {
        if matches!(&mount.kind, MountKind::Layer(layer) if layer.kept_as.is_none()) {
            written.own.insert(plan.copy_of(&mount.target));
        }
    }
    written.own.insert(plan.copy_of(Path::new(plan::OWN)));
    let files = Walk::new(root).skipping(|place| written.own.contains(place)).list_files()?;
    for Found { path: file, metadata, .. } in files {
        let name = Path::new("/").join(file.strip_prefix(root).unwrap_or(&file));
        written.copied.insert(FileStamp::of(&metadata).key(&name, ""));
    }
    let (folder, name) = (root.to_owned(), "/".into());
    written.folders.push(WrittenFolder { folder, name, kind: WrittenKind::Copy });
    let (folder, name) = (place_of_temporary(root), path::resolve(Path::new("/tmp")).real);
    written.folders.push(WrittenFolder { folder, name, kind: WrittenKind::Temporary });
    Ok(())
}
