"""Every file that a suite used has a known origin, and agrees with what that origin says of it."""

import hashlib
import json
import os

import hosts
import pytest
from harness import suite
from test_provenance import install, with_venv
from test_reads import LOAD, cache, sha256


def paths(result, code):
    return [
        path.split("site-packages/")[-1] for path in result.exits(3, code).problem(code)["paths"]
    ]


def entry_in_cure(result):
    return result.record["problems"][0]["cure"].split('"')[1]


def in_subprocess(code):
    return f"assert os.system(sys.executable + ' -I -c \"{code}\"') == 0"


def test_the_record_and_the_page_count_the_files_of_each_origin(world):
    body = "open('kept.txt'); open('made.py', 'w').close(); import made; open(os.environ['F'])"
    shared = world.write(world.folder / "shared/a.txt", "")
    config = f'checkout.keep = ["kept.txt"]\nhost.share = ["{shared}"]\nenv.set.F = "{shared}"'
    project = world.project(suite(body, config=config) | {".gitignore": "kept.txt"})
    result = project.write({"kept.txt": ""}).sealrun("verify").is_complete()
    counts = result.run["origins"]["counts"]
    assert counts.pop("package") > 50 and counts.pop("system") > 20
    assert counts == {"commit": 1, "kept": 1, "run": 1, "shared": 1}
    project.sealrun("show", "--html", "page.html", result.out).exits(0)
    assert "<th>checkout.keep</th><td><code>1 file<" in (project / "page.html").read_text()
    assert "origins" not in project.sealrun("run").exits(0).run


@hosts.levels
def test_a_file_of_a_kind_that_nothing_names_is_of_unknown_origin(world, level):
    strays = [
        ".venv/a.qzx",
        ".venv/bin/a.py",
        ".venv/share/b",
        "node_modules/c.qzx",
        "node_modules/@d/e/f",
    ]
    body = f"assert os.system('cat {' '.join(strays)} node_modules/g/h node_modules/.i') == 0"
    project, _ = with_venv(world, suite("pass") | {"node_modules/.gitignore": "*"})
    others = ["node_modules/g/h", "node_modules/g/package.json", "node_modules/.i"]
    project.write(dict.fromkeys(strays + others, "{}"))
    hosts.imitate(world, level)
    project.sealrun("verify").is_complete()

    result = project.commit(suite(body)).sealrun("verify")
    assert paths(result, "unknown-origin") == sorted(strays)
    assert result.run["origins"]["counts"]["unknown"] == len(strays)
    project.sealrun("run").exits(0)

    project.commit(suite(body, config=f"checkout.keep = {strays}"))
    accepted = project.sealrun("verify").is_complete().run["origins"]["accepted"]
    assert accepted == dict.fromkeys(strays, hashlib.sha256(b"{}").hexdigest())


def test_a_module_that_no_package_installed_is_found_in_any_process(world):
    body = in_subprocess("import loose, pkg.new")
    project, site = with_venv(world, suite(body))
    install(world, site, "pkg", {"pkg/__init__.py": ""})
    for name in ["loose.py", "pkg/new.py", "pkg/unused.py"]:
        world.write(site / name, "")
    result = project.sealrun("verify")
    assert paths(result, "unknown-origin") == ["loose.py", "pkg/new.py"]
    install(world, site, "new", {"pkg/new.py": ""})
    project.commit(suite(body, config=f'python.allow_modified = ["{entry_in_cure(result)}"]'))
    assert (
        project.sealrun("verify").is_complete().run["loaded"]["modified"][0]["name"] == "loose.py"
    )


def test_edited_data_and_an_edit_that_looks_older_than_its_package_are_found(world):
    body = in_subprocess("import pkg; open(pkg.__path__[0] + chr(47) + pkg.NAME)")
    project, site = with_venv(world, suite(body))
    files = {"pkg/__init__.py": "NAME = 'data/a.npz'  # 1", "pkg/data/a.npz": "1"}
    record = install(world, site, "pkg", files)
    project.sealrun("verify").is_complete()
    for name, content in files.items():
        world.write(site / name, content.replace("1", "2"))
    record.touch()
    assert paths(project.sealrun("verify"), "modified-package") == list(files)
    install(world, site, "pkg", files)
    project.sealrun("verify").is_complete()


def test_packages_are_checked_wherever_they_were_installed(world):
    config = 'checkout.keep = ["vendor"]\nenv.set.PYTHONPATH = "vendor"'
    project = world.project(suite("import lib, mine", config=config) | {".gitignore": "vendor"})
    install(world, project / "vendor", "lib", {"lib/__init__.py": ""})
    project.write({"vendor/mine.py": ""}).sealrun("verify").is_complete()
    project.write({"vendor/lib/__init__.py": "patched = True"})
    assert paths(project.sealrun("verify"), "modified-package") == ["vendor/lib/__init__.py"]


def test_a_clone_that_pip_made_in_the_environment_is_held_against_its_own_commit(world):
    project, site = with_venv(world, suite("import cloned"))
    clone = world.project({"cloned.py": ""}, name="project/.venv/src/cloned")
    install(world, site, "cloned", {"cloned.pth": str(clone.root)})
    project.sealrun("verify").is_complete()
    clone.write({"cloned.py": "edited = True"})
    assert paths(project.sealrun("verify"), "unknown-origin") == [".venv/src/cloned/cloned.py"]
    clone.sh("git checkout --quiet .")
    project.sealrun("verify").is_complete()


def test_packages_without_a_list_of_hashes_own_their_files(world):
    project, site = with_venv(world, suite("import older, oldest.inner"))
    for name, content in {
        "older.py": "",
        "old-1.egg-info/installed-files.txt": "../older.py\n",
        "oldest/inner.py": "",
        "ancient-1.egg-info/top_level.txt": "oldest\n",
    }.items():
        world.write(site / name, content)
    project.sealrun("verify").is_complete()


FORGE = """
    import marshal, py_compile, sys
    mode = py_compile.PycInvalidationMode[sys.argv[2]]
    compiled = py_compile.compile(sys.argv[1], invalidation_mode=mode)
    header = open(compiled, "rb").read(16)
    open(compiled, "wb").write(header + marshal.dumps(compile(sys.argv[3], "a", "exec")))
"""


@pytest.mark.parametrize("mode", ["TIMESTAMP", "UNCHECKED_HASH"])
def test_bytecode_is_held_against_its_source(world, mode):
    project, site = with_venv(world, suite("import lib; assert lib.x"))
    os.utime(install(world, site, "lib", {"lib.py": "x = 1"}), (1e9, 1e9))
    forge = f".venv/bin/python {world.write(world.folder / 'forge.py', FORGE)} {site}/lib.py {mode}"
    project.sh(f"{forge} 'x = 1'")
    project.sealrun("verify").is_complete()
    project.sh(f"{forge} 'x = 2'")
    (found,) = paths(project.sealrun("verify"), "modified-package")
    assert found.startswith("__pycache__/lib.")
    (site / found).unlink()
    project.sealrun("verify").is_complete()


def test_a_conda_package_is_held_against_condas_own_hashes(world):
    project, site = with_venv(
        world, suite("import lib; open('.venv/share/a'); open('.venv/etc/b')")
    )

    def install_with_conda():
        # conda has written the prefix into the module, so the hash in `RECORD` is another.
        record = install(world, site, "lib", {"lib.py": "prefix = 'placeholder'"})
        world.write(record.with_name("INSTALLER"), "conda\n")
        listed = []
        for file in [site / "lib.py", project / ".venv/share/a"]:
            content = world.write(file, "prefix = 'here'").read_bytes()
            name = str(file.relative_to(project / ".venv"))
            hashes = {"sha256": "0" * 64, "sha256_in_prefix": hashlib.sha256(content).hexdigest()}
            listed.append({"_path": name, "path_type": "hardlink"} | hashes)
        about = {"name": "lib", "version": "1.2", "paths_data": {"paths": listed}}
        project.write({".venv/conda-meta/lib-1.2-0.json": json.dumps(about), ".venv/etc/b": ""})

    install_with_conda()
    project.sealrun("verify").is_complete()
    world.write(site / "lib.py", "edited = True")
    project.write({".venv/share/a": "edited"})
    assert paths(project.sealrun("verify"), "modified-package") == ["lib.py", ".venv/share/a"]
    install_with_conda()
    project.sealrun("verify").is_complete()
    project.write({".venv/conda-meta/lib-1.2-0.json": "{"})
    assert "lib-1.2-0.json" in project.sealrun("verify").exits(3, "collection-error").messages[0]


def test_a_large_environment_that_a_command_left_alone_is_still_checked_once_it_is_used(world):
    report = 'echo \'<testsuite><testcase name="a"/></testsuite>\' > r.xml; eval "$STEP"'
    config = 'command = ["sh", "test.sh"]\njunit = "r.xml"'
    project, site = with_venv(world, {"sealrun.toml": config, "test.sh": report})
    files = {f"pkg/p{number}/q/a.py": "" for number in range(300)}
    install(world, site, "pkg", files)
    world.write(site / "pkg/p7/q/a.py", "edited = True")
    for _ in range(2):
        assert "package" not in project.sealrun("verify").is_complete().run["origins"]["counts"]
    result = project.sealrun("verify", "--env", "STEP=python -c 'import pkg.p7.q.a'")
    assert paths(result, "modified-package") == ["pkg/p7/q/a.py"]
    assert result.run["origins"]["unobserved"]
    result = project.sealrun("verify", "--env", "STEP=python -c 'import pkg.p8.q.a'")
    assert not result.is_complete().run["origins"]["unobserved"]
    project.sealrun("verify").is_complete()
    project.commit({"test.sh": f"{report}; cat .venv/lib/*/site-packages/pkg/p7/q/a.py"})
    assert paths(project.sealrun("verify"), "modified-package") == ["pkg/p7/q/a.py"]


def test_where_opens_cannot_be_seen_a_suspect_file_counts_as_used(world):
    project, site = with_venv(world, suite("pass"))
    hosts.deny(world, "inotify")
    assert "inotify" in project.sealrun("verify").is_complete().run["origins"]["unobserved"]
    world.write(site / "unused.qzx", "")
    result = project.sealrun("verify")
    assert paths(result, "unknown-origin") == ["unused.qzx"] and "inotify" in result.messages[0]


def test_where_nothing_can_be_hidden_code_from_elsewhere_is_of_unknown_origin(world):
    elsewhere = world.write(world.home / "scripts/helper.py", "")
    body = f"sys.path.append('{elsewhere.parent}'); import helper"
    project = world.project(suite(body))
    hosts.imitate(world, "guarded")
    assert paths(project.sealrun("verify"), "unknown-origin") == [str(elsewhere)]
    project.commit(suite(body, config='host.share = ["~/scripts"]'))
    assert list(project.sealrun("verify").is_complete().run["origins"]["accepted"]) == [
        str(elsewhere)
    ]


CONTENT = "real data\n"
DIGEST = hashlib.sha256(CONTENT.encode()).hexdigest()
POINTERS = {
    "lfs": f"version https://git-lfs.github.com/spec/v1\noid sha256:{DIGEST}\nsize 10\n",
    "annex": f"/annex/objects/SHA256E-s10--{DIGEST}.txt\n",
}


@pytest.mark.parametrize("kind", POINTERS)
def test_a_pointer_that_was_read_as_data_is_a_problem(world, kind):
    body = "assert open('data/a.txt').read() and open('sample').read()"
    files = dict.fromkeys(["data/a.txt", "data/unread.txt"], POINTERS[kind])
    files |= {"sample": POINTERS["lfs"], ".gitattributes": f"data/* filter={kind}\n"}
    project = world.project(suite(body) | files)
    # The second run finds the rest of the checkout known to be clean.
    for _ in range(3):
        assert paths(project.sealrun("verify"), "unknown-origin") == ["data/a.txt"]
    project.write({"data/a.txt": CONTENT}).sealrun("verify").is_complete()
    project.commit(files | suite(body, config='checkout.keep = ["data/a.txt"]'))
    project.sealrun("verify").is_complete()


def test_what_the_setup_built_is_known_but_it_cannot_pass_a_pointer_on(world):
    files = {"data/a.txt": POINTERS["lfs"], ".gitattributes": "data/* filter=lfs\n"}
    script = "mkdir out; cp data/a.txt out; touch out/made.py"
    config = f'setup.command = ["sh", "-ec", "{script}"]'
    project = world.project(suite("import out.made; open('out/a.txt')", config=config) | files)
    assert paths(project.sealrun("verify"), "unknown-origin") == ["out/a.txt"]
    result = project.write({"data/a.txt": CONTENT}).sealrun("verify").is_complete()
    assert result.run["origins"]["counts"]["setup"] == 1


@pytest.mark.parametrize("level", ["full", "guarded"])
def test_a_cached_model_must_have_the_hash_in_its_name(world, level):
    blobs = cache(world, "a" * 40, "weights") / "blobs"
    link = blobs.parent / "snapshots" / ("a" * 40) / "config.json"
    link.unlink()
    # The name of a file that is not in LFS is git's id for it.
    small = world.write(blobs / hashlib.sha1(b"blob 2\0{}").hexdigest(), "{}")
    world.link(link, os.path.relpath(small, link.parent))
    large = blobs / hashlib.sha256(b"weights").hexdigest()
    world.write(blobs / ("0" * 64), "not read")
    config = 'host.share = ["~/.cache/huggingface"]'
    project = world.project(suite(config=config) | {"test_it.py": LOAD})
    hosts.imitate(world, level)
    assert (
        project.sealrun("verify").is_complete().run["origins"]["counts"]["content-addressed"] == 2
    )
    world.write(small, "[]")
    world.write(large, "fine-tuned")
    assert paths(project.sealrun("verify"), "unknown-origin") == sorted([str(small), str(large)])
    world.write(small, "{}")
    world.write(large, "weights")
    project.sealrun("verify").is_complete()


@pytest.mark.parametrize("level", ["full", "guarded"])
def test_a_blob_of_the_shared_store_must_have_the_hash_in_each_link_to_it(world, level):
    link = cache(world, "a" * 40, "weights", has_store=True) / "blobs" / sha256("weights")
    config = 'host.share = ["~/.cache/huggingface"]'
    project = world.project(suite(config=config) | {"test_it.py": LOAD})
    hosts.imitate(world, level)
    world.write(link, "fine-tuned")
    assert paths(project.sealrun("verify"), "unknown-origin") == [str(link.resolve())]
    world.write(link, "weights")
    world.link(wrong := link.with_name("0" * 64), link.readlink())
    assert paths(project.sealrun("verify"), "unknown-origin") == [str(wrong)]
    wrong.unlink()
    project.sealrun("verify").is_complete()


SNAPSHOT_TEST = """
    import pathlib
    def test_it():
        for name in ["__snapshots__/a.ambr", "tests/snapshots/b.txt", "tests/out/snapshots/c.pt"]:
            file = pathlib.Path(name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("answer")
"""


def test_a_test_may_not_write_its_own_snapshot(world):
    snapshots = dict.fromkeys(["__snapshots__/a.ambr", "tests/snapshots/b.txt"], "answer")
    files = {"test_it.py": SNAPSHOT_TEST, ".gitignore": "out\n__pycache__\n.pytest_cache"}
    project = world.project(suite() | files | snapshots)
    project.sealrun("verify").is_complete()
    project.sh("git rm -q __snapshots__/a.ambr")
    project.commit({"tests/snapshots/b.txt": "another"})
    assert paths(project.sealrun("verify"), "unknown-origin") == list(snapshots)
    project.sealrun("run").exits(0)
    project.sealrun("take", "--force", *snapshots).exits(0)
    project.commit().sealrun("verify").is_complete()


def test_a_test_may_not_rewrite_a_snapshot_in_its_own_text(world):
    body = "open(__file__, 'a').write('\\n')"
    project = world.project(suite(body))
    project.sealrun("verify").is_complete()
    project.commit(suite(body + "  # from inline_snapshot import snapshot"))
    assert paths(project.sealrun("verify"), "unknown-origin") == ["test_it.py"]
