use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use model::plan::{Layer, Mount, MountKind, Mounts};

use super::*;

/// A cache in which a file's content is one hex digit. Its hash is that digit 64 times over, and its
/// name in the shared store ends in `0`.
struct TestCache {
    folder: tempfile::TempDir,
    has_store: bool,
}

impl TestCache {
    /// Each of `files` is `REPOSITORY REVISION NAME CONTENT`. A revision is also its own branch.
    fn new(has_store: bool, files: &[&str]) -> Self {
        let cache = Self { folder: tempfile::tempdir().expect("a folder"), has_store };
        for line in files {
            let [repository, revision, name, content] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{line} has not four words");
            };
            let (blob, real) = (cache.blob(repository, content), cache.real(repository, content));
            cache.write(&real, content);
            cache.write(&cache.at(&format!("{repository}/refs/{revision}")), revision);
            let link = cache.at(&format!("{repository}/snapshots/{revision}/{name}"));
            for (link, target) in [(&blob, &real), (&link, &blob)] {
                if !files::present(link) {
                    fs::create_dir_all(path::parent(link)).expect("a folder");
                    symlink(target, link).expect("a link");
                }
            }
        }
        cache
    }

    fn at(&self, name: &str) -> PathBuf {
        path::resolve(self.folder.path()).real.join(name)
    }

    fn write(&self, file: &Path, content: &str) {
        fs::create_dir_all(path::parent(file))
            .and_then(|()| fs::write(file, content))
            .expect("a file");
    }

    fn blob(&self, repository: &str, content: &str) -> PathBuf {
        self.at(&format!("{repository}/blobs/{}", content.repeat(64)))
    }

    fn real(&self, repository: &str, content: &str) -> PathBuf {
        if self.has_store {
            self.at(&format!("blobs/{0}{0}/{1}0", content, content.repeat(63)))
        } else {
            self.blob(repository, content)
        }
    }

    /// The names that are left for the last of `asked`, once all of them were opened.
    fn names(&self, asked: &[&str]) -> Vec<String> {
        let real = Vec::from_iter(asked.iter().map(|name| path::resolve(&self.at(name)).real));
        let opened = BTreeSet::from_iter(real.iter().cloned());
        let all = names(Path::new("/"), &opened);
        let found = &all[real.last().expect("a file")];
        found.iter().map(|name| path::name_from(&self.at(""), name)).collect()
    }

    fn hashes(&self, shown: &str, file: &Path) -> Vec<String> {
        let mut mounts = Mounts::default();
        mounts.push(Mount::new(self.at(shown), MountKind::Layer(Layer::default())));
        StatedHashes::new(&mounts)
            .of(file)
            .expect("no damage")
            .into_iter()
            .map(|stated| stated.hash)
            .collect()
    }
}

#[test]
fn a_blob_gets_the_names_in_the_revisions_that_were_used() {
    let files = ["models--a 1 w a", "models--a 1 c b", "models--a 2 w a", "models--a 2 c c"];
    let (first, second) = ("models--a/snapshots/1/w", "models--a/snapshots/2/w");
    for has_store in [false, true] {
        let cache = TestCache::new(has_store, &files);
        assert_eq!(cache.names(&[first]), [first, second]);
        assert_eq!(cache.names(&["models--a/refs/2", second]), [second]);
        assert_eq!(cache.names(&["models--a/snapshots/1/c", first]), [first]);
        assert_eq!(cache.names(&["models--a/refs/1", "models--a/refs/2", first]), [first, second]);
    }
}

#[test]
fn a_blob_of_two_repositories_is_given_to_one_only_on_a_sign_of_it() {
    let cache = TestCache::new(
        true,
        &[
            "models--a 1 w a",
            "models--a 1 c b",
            "models--a 2 w a",
            "models--a 2 c b",
            "models--a 3 w c",
            "datasets--a 1 x/y a",
        ],
    );
    let [data, first, second] =
        ["datasets--a/snapshots/1/x/y", "models--a/snapshots/1/w", "models--a/snapshots/2/w"];
    assert_eq!(cache.names(&[data]), [data, first, second]);
    assert_eq!(cache.names(&["datasets--a/refs/1", data]), [data]);
    assert_eq!(cache.names(&["models--a/snapshots/1/c", first]), [first, second]);
    // Another revision of a repository is no sign of the one that has the blob.
    assert_eq!(cache.names(&["models--a/snapshots/3/w", data]), [data, first, second]);
}

#[test]
fn only_what_all_the_names_agree_on_is_their_origin() {
    #[rustfmt::skip]
    let rows: [(&[&str], _); 7] = [
        (&["/kernels--a--b/snapshots/1/x"], (Some("a/b"), Some("1"))),
        (&["/models--x/spaces--b/snapshots/1/models--c/snapshots/2/x"], (Some("b"), Some("1"))),
        (&["/models--a/snapshots/1/x", "/models--a/snapshots/1/y"], (Some("a"), Some("1"))),
        (&["/models--a/snapshots/1/x", "/models--a/snapshots/2/x"], (Some("a"), None)),
        (&["/models--a/snapshots/1/x", "/datasets--a/snapshots/1/x"], (None, None)),
        (&["/models--a/snapshots/x"], (None, None)),
        (&[], (None, None)),
    ];
    for (names, expected) in rows {
        let (repository, revision) = origin(&Vec::from_iter(names.iter().map(PathBuf::from)));
        assert_eq!((repository.as_deref(), revision.as_deref()), expected, "{names:?}");
    }
}

#[test]
fn only_the_caches_own_bookkeeping_is_left_out() {
    let cache = TestCache::new(true, &["models--a 1 w a"]);
    let marker = cache.at("blobs/.huggingface-shared-blobs");
    cache.write(&marker, "1\n");
    let own = ["models--a/refs/1", "models--a/trees/1.json", ".locks/models--a/x.lock"];
    let users = BTreeSet::from(["models--mine/w.pt", "blobs/aa/x.refs"].map(|it| cache.at(it)));
    let mut opened = users.clone();
    opened.extend(own.map(|name| cache.at(name)));
    opened.extend([marker, cache.real("", "a").with_extension("refs")]);
    assert_eq!(BTreeSet::from_iter(names(Path::new("/"), &opened).into_keys().cloned()), users);
}

#[test]
fn a_blob_has_the_hash_in_the_name_of_each_link_that_is_shown() {
    for has_store in [false, true] {
        let cache = TestCache::new(has_store, &["models--a 1 w a"]);
        assert_eq!(cache.hashes("", &cache.real("models--a", "a")), ["a".repeat(64)]);
    }
    let cache = TestCache::new(true, &["models--a 1 w a", "models--b 1 w b"]);
    let blob = cache.real("", "a");
    symlink(&blob, cache.blob("models--b", "c")).expect("a link");
    assert_eq!(cache.hashes("", &blob), ["a".repeat(64), "c".repeat(64)]);
    assert_eq!(cache.hashes("models--a", &blob), ["a".repeat(64)]);
}

#[test]
fn a_copy_has_the_hash_in_its_revisions_list() {
    let cache = TestCache::new(false, &[]);
    let (id, sha256, masked) = ("1".repeat(40), "2".repeat(64), "*".repeat(64));
    let files = serde_json::json!({
        "small": {"size": 1, "blob_id": id},
        "sub/large": {"size": 1, "blob_id": id, "lfs_sha256": sha256},
        "masked": {"size": 1, "blob_id": id, "lfs_sha256": masked},
    });
    let hashes = |list: &str, name: &str| {
        cache.write(&cache.at("models--a/trees/1.json"), list);
        cache.hashes("", &cache.at("models--a/snapshots/1").join(name)).concat()
    };
    let list = |version| serde_json::json!({"format_version": version, "files": files}).to_string();
    assert_eq!(hashes(&list(1), "small"), id);
    assert_eq!(hashes(&list(1), "sub/large"), sha256);
    for (list, name) in [(list(1), "masked"), (list(1), "new"), (list(2), "small")] {
        assert_eq!(hashes(&list, name), "", "{name} in {list}");
    }
    for damaged in ["", "{", r#"{"format_version": 1}"#] {
        cache.write(&cache.at("models--a/trees/1.json"), damaged);
        assert!(
            StatedHashes::new(&Mounts::default())
                .of(&cache.at("models--a/snapshots/1/small"))
                .is_err()
        );
    }
}

#[test]
fn one_repository_needs_only_its_own_blobs_of_the_store() {
    let cache = TestCache::new(true, &["models--a 1 w a", "models--b 1 w b", "models--b 1 x c"]);
    let neighbour = cache.real("", "a").with_extension("refs");
    cache.write(&neighbour, "");
    cache.write(&cache.at("private/aa/secret"), "");
    symlink(cache.at("private/aa/secret"), cache.blob("models--a", "d")).expect("a link");
    let [store] = &linked_stores(&[cache.at("models--a")])[..] else { panic!("not one store") };
    assert_eq!(store.folder, cache.at("blobs"));
    let shown = cache.real("", "c");
    assert_eq!(store.rest(|it| shown.starts_with(it)), [neighbour, cache.at("blobs/bb")].into());
    assert!(linked_stores(&[cache.at("models--a"), cache.at("")]).is_empty());
}
