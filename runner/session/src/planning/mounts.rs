//! Decides what a sandbox shows of the host.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use crate::preflight::work_tree::WorkTree;
use files::path;
use model::config::Settings;
use model::explanation::Grants;
use model::plan::{Access, Layer, Mount, MountKind, Mounts, SharedPath};
use project::TOOLS;
use sandbox::image::View;

impl Inputs<'_> {
    /// Marks the layers outside the checkout whose writes are kept. That is all but a tool's cache.
    pub(super) fn mark_kept_layers(&self, mounts: &mut Mounts) {
        if !self.invocation.policy.holds_writes {
            return;
        }
        for (target, layer) in mounts.outside_layers() {
            layer.is_shared = self.suite.shared.iter().any(|shared| shared.starts_with(target));
            if layer.is_shared || !self.suite.is_in_tool_cache(target) {
                layer.kept_as = Some(target.to_owned());
            }
        }
    }

    /// All the mounts, with sealrun's `own` among them. The `hidden` files of the checkout are absent.
    pub(super) fn mounts(
        &self,
        own: Vec<Mount>,
        settings: &Settings,
        hidden: &BTreeSet<PathBuf>,
        grants: Option<&Grants>,
    ) -> Mounts {
        let Self { invocation, suite, artifacts, .. } = self;
        let (root, checkout) = (invocation.root(), &invocation.context.checkout);
        let layer = |target: &Path, reported_as| Layer {
            hidden: {
                let around = target.ancestors().filter_map(|folder| hidden.get(folder));
                around.chain(path::at_or_below(hidden, target)).cloned().collect()
            },
            supplied: Vec::from_iter(artifacts.supplied()),
            reported_as,
            ..Layer::default()
        };
        let image = suite.image.as_ref().map(|image| &*image.root);
        let mut view = View::new(&suite.identity, settings.network, image);
        match grants {
            Some(grants) => self.open_view(grants, &mut view),
            None => view.share(suite.shared_paths.iter().cloned()),
        }
        if invocation.policy.shows_outside_code {
            let outside = suite.outside_code(root).into_iter();
            view.share(outside.map(|path| SharedPath { path, access: Access::CopyOnWrite }));
        }
        view.add(self.gpu.mounts.iter().cloned().chain(own));
        // Scripts in a venv hold the path by which it was made, links and all.
        let typed = invocation.caller.get(OsStr::new("PWD")).map(Path::new);
        if let Some(typed) = typed.filter(|typed| path::resolve(typed).real == checkout.cwd) {
            view.follow(typed);
        }
        for (link, place) in artifacts.links() {
            let target = view.follow(&link.at);
            if !target.starts_with(root) {
                view.layer(&target, layer(&target, checkout.relative(&place).map(PathBuf::from)));
            }
        }
        view.conceal(suite.concealed.iter().cloned());
        // An old report must not pass for this run's.
        view.conceal(invocation.reports().filter(|report| report.is_file()));
        view.conceal(invocation.out.as_ref().map(|out| out.path.clone()));
        let inherited = TOOLS.runner_names(|names| names.inherited_files);
        let above = root.ancestors().skip(1);
        view.conceal(above.flat_map(|folder| inherited.iter().map(|name| folder.join(name))));
        let mut mounts = view.finish(root, layer(root, Some(PathBuf::new())));
        self.show_linked_blobs(&mut mounts);
        self.hold_to_the_commit(&mut mounts);
        mounts
    }

    /// Shows what a shared Hugging Face repository has in its cache's store, and not the rest of that.
    /// A layer for each file would be a copy of it.
    fn show_linked_blobs(&self, mounts: &mut Mounts) {
        for store in &self.suite.linked_stores {
            if !mounts.show(&store.folder) && !store.folder.starts_with(self.invocation.root()) {
                let hidden = store
                    .rest(|entry| mounts.show(entry) || mounts.at_or_below(entry).next().is_some());
                let layer = Layer { hidden, ..Layer::default() };
                mounts.push(Mount::new(&store.folder, MountKind::Layer(layer)));
            }
        }
    }

    /// Lays the commit's bytes over the filtered files, and the screen over files yet to come.
    fn hold_to_the_commit(&self, mounts: &mut Mounts) {
        let WorkTree { filtered, filtered_tree, screen, .. } = &self.tree;
        // The index of a linked worktree lies in another layer than its files.
        for (target, layer) in mounts.layers() {
            if let Some(tree) = filtered_tree
                && files::present(&path::under(tree, target))
            {
                layer.supplied.push(tree.clone());
            }
        }
        let Some(layer) = mounts.layer_at(self.invocation.root()) else { return };
        // No cache is then kept for, or checked against, the work tree's bytes.
        layer.hidden.extend(filtered.paths().cloned());
        if let Some(screen) = screen {
            let is_deleted = |it: &Path| self.built.iter().any(|built| built.deleted.contains(it));
            let tree =
                screen.layer(|folder| layer.hides(folder) || folder.ancestors().any(is_deleted));
            layer.supplied.push(tree);
        }
    }
}
