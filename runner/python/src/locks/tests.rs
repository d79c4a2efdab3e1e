use std::fs;

use super::statements::{ImportNeed, ModuleImports};
use super::*;
use crate::packages::packages;
use common::random_input::{choice, for_each_seed};

const OLD: &str = "1111111111111111111111111111111111111111";
const NEW: &str = "2222222222222222222222222222222222222222";

/// Holds `my_pkg`, with this version and `direct_url.json`, against the lock file `name`.
fn difference(name: &str, text: &str, version: &str, direct_url: &str) -> Result<Option<String>> {
    let folder = tempfile::tempdir().expect("a folder");
    let checkout = &path::resolve(folder.path()).real;
    let filled = |text: &str| {
        text.replace("OLD", OLD).replace("NEW", NEW).replace("CHECKOUT", &path::text(checkout))
    };
    let metadata = checkout.join(format!(".venv/my_pkg-{version}.dist-info"));
    fs::create_dir_all(&metadata).expect("made");
    fs::write(metadata.join("direct_url.json"), filled(direct_url)).expect("written");
    fs::write(checkout.join(name), filled(text)).expect("written");
    let place = EnvironmentPlace {
        checkout,
        project: checkout,
        prefix: &checkout.join(".venv"),
        readable: &Path::to_owned,
        on_host: &Path::to_owned,
    };
    let installed = Installed::read(packages(place.prefix).expect("listed").remove(0), &place)?;
    let lock = LockFile::read(&checkout.join(name))?;
    Ok(lock.difference(&installed, &MarkerValues::of(["python3.12"]), &place)?.map(|it| it.line))
}

fn differs(name: &str, text: &str, version: &str, direct_url: &str) -> bool {
    difference(name, text, version, direct_url).expect("valid").is_some()
}

/// The lock file `name`, with one `my-pkg` for each of `entries`.
fn with_entries(name: &str, entries: &[&str]) -> String {
    let entry = |(category, keys): (usize, &&str)| match name {
        "r.txt" => format!("{keys}\n"),
        "Pipfile.lock" => format!(r#", "category{category}": {{"my-pkg": {{{keys}}}}}"#),
        "pylock.toml" => format!("[[packages]]\nname = 'my-pkg'\n{keys}\n"),
        _ => format!("[[package]]\nname = 'my-pkg'\n{keys}\n"),
    };
    let text: String = entries.iter().enumerate().map(entry).collect();
    if name == "Pipfile.lock" {
        format!(r#"{{"_meta": {{"pipfile-spec": 6}}{text}}}"#)
    } else {
        text
    }
}

#[test]
fn a_pin_is_found_however_its_line_is_written() {
    for_each_seed(|random| {
        let parts = [
            &[
                "",
                "\u{feff}",
                "# a==9\n",
                "# a\r",
                "-i https://example.invalid\r\n",
                "  ",
                "my-pkg\n",
            ][..],
            &["my-pkg", "My_Pkg", "my.pkg", "my-pkg[a,b]"],
            &["==1.7", " == 1.7.0", "===1.7", "==1.7.*", " (==1.7)", ">=1,==1.7"],
            &["", " ; os_name == 'posix'", " \\\n --hash=sha256:00", "  # via b==2", "\r\n"],
        ];
        let line: String = parts.iter().map(|forms| choice(random, forms)).collect();
        for (version, is_other) in
            [("1.7.0", false), ("1.7+cpu", false), ("1.6.1", true), ("1.70", true)]
        {
            assert_eq!(differs("r.txt", &line, version, ""), is_other, "{line:?} {version}");
        }
    });
}

#[test]
fn a_package_must_come_from_the_locked_source() {
    let git = |commit: &str, name: &str| {
        let info =
            format!(r#""vcs": "git", "commit_id": "{commit}", "requested_revision": "{name}""#);
        format!(r#"{{"url": "ssh://git@host/a/b.git", "vcs_info": {{{info}}}}}"#)
    };
    let archive = |hash: &str| {
        let info = format!(r#""archive_info": {{"hashes": {{"sha256": "{hash}"}}}}"#);
        format!(r#"{{"url": "https://host/my_pkg-1-py3-none-any.whl", {info}}}"#)
    };
    let folder = |path: &str| format!(r#"{{"url": "file://{path}", "dir_info": {{}}}}"#);
    let installs = [
        ("index", String::new()),
        ("new", git("NEW", "v2")),
        ("moved", git("OLD", "v2")),
        ("old", git("OLD", "v1")),
        ("aa", archive("aa")),
        ("bb", archive("bb")),
        ("lib", folder("/absent/my%20lib")),
        ("vendored", folder("CHECKOUT/vendored")),
        ("project", folder("CHECKOUT")),
    ];
    let (commit, index) = ("new vendored project", "index aa project");
    // Each row ends with the installations that it allows.
    #[rustfmt::skip]
    let rows = [
        ("uv.lock", "source = { git = 'https://host/a/b?rev=v2#NEW' }", commit),
        ("poetry.lock", "source = { type = 'git', url = 'u', reference = 'v2', resolved_reference = 'NEW' }", commit),
        ("pdm.lock", "git = 'https://host/a/b'\nref = 'v2'\nrevision = 'NEW'", commit),
        ("pylock.toml", "vcs = { type = 'git', url = 'u', requested-revision = 'v2', commit-id = 'NEW' }", commit),
        ("Pipfile.lock", r#""git": "https://host/a/b", "ref": "NEW""#, commit),
        ("r.txt", "my-pkg @ git+https://${TOKEN}@host/a/b@NEW ; os_name == 'posix'", commit),
        ("r.txt", "-e git+https://host/a/b@2222222#egg=my_pkg&subdirectory=c", commit),
        ("r.txt", "my-pkg[x]@git+https://host/a/b@v2", "new moved vendored project"),
        ("r.txt", "my-pkg @ git+https://host/a/fork@v2", "vendored project"),
        ("r.txt", "git+https://host/a/b.git@NEW", "index new aa bb lib vendored project"),
        ("uv.lock", "source = { registry = 'r' }\nwheels = [{ url = 'u', hash = 'sha256:aa' }]", index),
        ("poetry.lock", "files = [{ file = 'f', hash = 'sha256:aa' }]\nsource = { type = 'legacy', url = 'https://host' }", index),
        ("pylock.toml", "sdist = { url = 'https://host/f.zip', hashes = { sha256 = 'AA' } }", index),
        ("Pipfile.lock", r#""version": "==1", "hashes": ["sha256:aa"]"#, index),
        ("r.txt", "my-pkg==1 \\\n    --hash=sha256:cc \\\n    --hash=sha256:aa", index),
        ("r.txt", "my-pkg==1", "index aa bb project"),
        ("uv.lock", "source = { url = 'https://host/f.zip' }\nsdist = { hash = 'sha256:aa' }", "aa"),
        ("pylock.toml", "archive = { path = 'f.whl', hashes = { sha256 = 'aa' } }", "aa"),
        ("r.txt", "https://host/my_pkg-1-py3-none-any.whl#sha256=aa", "aa"),
        ("r.txt", "wheels/my_pkg-1-py3-none-any.whl", "aa bb"),
        ("r.txt", "my-pkg @ https://elsewhere/my_pkg-1-py3-none-any.whl", ""),
        ("uv.lock", "source = { editable = '/absent/my lib' }", "lib"),
        ("poetry.lock", "source = { type = 'directory', url = '/absent/my lib' }", "lib"),
        ("pdm.lock", "path = '/absent/my lib'\neditable = true", "lib"),
        ("pylock.toml", "directory = { path = '/absent/my lib', editable = false }", "lib"),
        ("uv.lock", "source = { editable = '.' }", "index new moved old aa bb lib vendored project"),
    ];
    for (name, entry, allowed) in rows {
        let text = with_entries(name, &[entry]);
        let passing = installs.iter().filter(|(_, url)| !differs(name, &text, "1", url));
        assert_eq!(Vec::from_iter(passing.map(|(name, _)| *name)).join(" "), allowed, "{text}");
    }
}

#[test]
fn a_message_has_no_password() {
    let line = difference("r.txt", "my-pkg @ git+https://me:secret@host/a?key=secret", "1", "");
    let wanted = "my_pkg: 1 from an index is installed, and the one from host/a is locked";
    assert_eq!(line.expect("valid").as_deref(), Some(wanted));
}

#[test]
fn only_the_version_for_this_platform_and_python_counts() {
    let needs = "[[package]]\nname = 'app'\ndependencies = [\
                 { name = 'my-pkg', version = '1', marker = \"THERE\" }, \
                 { name = 'my-pkg', version = '2', marker = \"HERE\" }]";
    let forms = [
        ("uv.lock", "version = '#'\nresolution-markers = [\"os_name == 'nt'\", \"?\"]", ""),
        ("uv.lock", "version = '#'", needs),
        ("poetry.lock", "version = '#'\nmarkers = \"?\"", ""),
        ("poetry.lock", "version = '#'\ngroups = ['main']\nmarkers = { main = \"?\" }", ""),
        ("pdm.lock", "version = '#'\nmarker = \"?\"\ndependencies = ['a>=1']", ""),
        ("pylock.toml", "version = '#'\nmarker = \"(?) and 'dev' in dependency_groups\"", ""),
        ("Pipfile.lock", r#""version": "==#", "markers": "?""#, ""),
        ("r.txt", "my-pkg==# ; ?", ""),
    ];
    let markers = [
        ("sys_platform == 'darwin'", "sys_platform != 'darwin'"),
        ("python_version < '3.12'", "python_full_version == '3.12.*'"),
        ("python_full_version >= '3.13'", "python_full_version > '3.12.3' or os_name == 'nt'"),
        ("implementation_name == 'pypy'", "platform_python_implementation == 'CPython'"),
        ("platform_machine in 'AMD64 arm64'", "'linux' in sys_platform and extra == 'cpu'"),
    ];
    for ((name, form, more), (there, here)) in
        forms.iter().flat_map(|it| markers.map(|pair| (it, pair)))
    {
        let entry = |version, marker| form.replace('#', version).replace('?', marker);
        let text = with_entries(name, &[&entry("1", there), &entry("2", here)])
            + &more.replace("THERE", there).replace("HERE", here);
        assert!(differs(name, &text, "1", "") && !differs(name, &text, "2", ""), "{text}");
    }
    let in_one_group =
        "version = '1'\ngroups = ['main', 'dev']\nmarkers = { main = \"os_name == 'nt'\" }";
    assert!(differs("poetry.lock", &with_entries("poetry.lock", &[in_one_group]), "2", ""));
    assert!(!differs("r.txt", "my-pkg==1; os_name == 'nt'", "2", ""));
}

#[test]
fn a_lock_that_is_not_understood_is_an_error_and_one_without_dependencies_is_not() {
    let deep = format!("my-pkg==2; {}", "(".repeat(100_000));
    #[rustfmt::skip]
    let rows = [
        ("uv.lock", "", "empty"),
        ("uv.lock", "version = 1\n", "empty"),
        ("poetry.lock", "# generated\npackage = []", "empty"),
        ("pyproject.toml", "[project]\nname = 'a'\nversion = '1'", "not a lock file"),
        ("uv.lock", "version = 1\n<<<<<<< HEAD", "line 2"),
        ("uv.lock", "version = 2\n[[package]]\nid = 'a'", "version 2"),
        ("poetry.lock", "[metadata]\nlock-version = '3.0'", "version 3.0"),
        ("prod.lock", "[metadata]\nlock_version = '5.0.0'", "version 5.0.0"),
        ("pylock.toml", "lock-version = '2.0'", "version 2.0"),
        ("Pipfile.lock", r#"{"_meta": {"pipfile-spec": 7}}"#, "version 7"),
        ("Pipfile.lock", r#"{"_meta": {"pipfile-spec": 6}}"#, "no list"),
        ("package-lock.json", r#"{"lockfileVersion": 3}"#, "not a valid Pipfile.lock"),
        ("environment.yml", "name: a\ndependencies:\n- pip:\n  - my-pkg==2", "line 1"),
        ("conda.txt", "@EXPLICIT\nhttps://host/a.conda", "line 1"),
        ("r.txt", "a==1\nnumpy=1.26=py312", "line 2"),
        ("r.txt", "", "pins no package"),
        ("r.txt", "-e .\nmy-pkg>=1", "pins no package"),
        ("r.txt", "my-pkg==2; platform == 'linux'", "is not valid"),
        ("r.txt", &deep, "too deeply"),
        ("uv.lock", "version = 1\nrevision = 99\nrequires-python = '>=3.10'", ""),
        ("poetry.lock", "package = []\n[metadata]\nlock-version = '2.1'", ""),
        ("pdm.lock", "[metadata]\nlock_version = '4.5.1'", ""),
        ("pylock.toml", "lock-version = '1.1'\npackages = []", ""),
        ("Pipfile.lock", r#"{"_meta": {"pipfile-spec": 6}, "default": {}, "develop": {}}"#, ""),
        ("r.txt", "# This file was autogenerated by uv\n-e .", ""),
    ];
    for (name, text, cause) in rows {
        match difference(name, text, "1", "") {
            Ok(line) => assert!(line.is_none() && cause.is_empty(), "{name}: {text}"),
            Err(error) => assert!(!cause.is_empty() && error.message.contains(cause), "{error}"),
        }
    }
}

#[test]
fn an_import_is_found_with_its_need_however_it_is_written() {
    use ImportNeed::{Always, InFunction, Never, Optional};
    #[rustfmt::skip]
    let rows: &[(&str, &[(&str, ImportNeed)])] = &[
        ("\u{feff}import a.b as c, d\r\nimport e", &[("a.b", Always), ("d", Always), ("e", Always)]),
        ("from a import (  # (\n  b as c,\n  d,\n)", &[("a.b", Always), ("a.d", Always)]),
        ("from . import a; from ..b import \\\n *", &[(".a", Always), ("..b.*", Always)]),
        ("'''\nimport a\n\\''''\n# import b\nx = \"import c\"\nraise d from e", &[]),
        ("try:\n\timport a\n\n# b\nexcept E:\n\timport b\nimport c", &[("a", Optional), ("b", Optional), ("c", Always)]),
        ("if x: import a\nwith suppress(E):\n import b", &[("a", Optional), ("b", Optional)]),
        ("if t.TYPE_CHECKING:\n import a\nif __name__ == '__main__':\n import b", &[("a", Never), ("b", Never)]),
        ("class A:\n import a\n def f(\n):\n  import b\n  if x:\n   import c", &[("a", Always), ("b", InFunction), ("c", Optional)]),
        ("a = importlib.import_module('a.b')", &[("a.b", Always)]),
    ];
    for (source, wanted) in rows {
        let found = ModuleImports::of(source.as_bytes()).imports;
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (&*it.name, it.need))),
            *wanted,
            "{source}"
        );
    }
}
