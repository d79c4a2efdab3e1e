"""Hugging Face's own library writes each layout of its cache, and says what a record must hold.

It downloads from a mock on loopback. `just test-team` runs this file.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import hosts
import pytest
from mock_hub import Hub, commit_of, sha256
from servers import serving

WEIGHTS = b"weights"
MAIN = {"config.json": b"{}", "onnx/model.bin": WEIGHTS, "unused.bin": b"unused"}
REPOSITORIES = {
    ("model", "org/encoder"): {
        "main": MAIN,
        "refs/pr/1": MAIN | {"config.json": b"[]"},
        "old": MAIN | {"onnx/model.bin": b"older weights"},
    },
    ("model", "org/fork"): {"main": {"config.json": b"{ }", "copy.bin": WEIGHTS}},
    ("model", "org/twice"): {"main": {"a.bin": b"twice", "b.bin": b"twice"}},
    ("model", "org/modern"): {"main": {"config.json": b"{}"}},
    ("dataset", "org/encoder"): {"main": {"data/train/0.bin": b"rows", "a b é.csv": b"1,2"}},
    ("space", "org/demo"): {"main": {"models--a--b/snapshots/1/x.bin": b"nested"}},
    ("kernel", "org/fast"): {"main": {"build/op.bin": b"code"}},
}
LAYOUTS = {
    "plain": {"HF_HUB_DISABLE_SHARED_BLOBS": "1"},
    "store": {},
    "copies": {"HF_HUB_DISABLE_SYMLINKS": "1"},
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)
CACHE = "~/.cache/huggingface"


def asking(name, file, revision="main", kind="model"):
    return {"repo_id": name, "filename": file, "revision": revision, "repo_type": kind}


ENCODER = [asking("org/encoder", "config.json"), asking("org/encoder", "onnx/model.bin")]


@pytest.fixture(scope="module")
def environment(tools):
    """The library's packages, in a virtual environment that any user can run."""
    venv = tools.venv.with_name("hub")
    subprocess.run([tools.venv / "bin/python", "-m", "venv", "--without-pip", venv], check=True)
    site = "lib/python*/site-packages"
    installed = next(Path(os.environ["SEALRUN_TOOLS"], "hub").glob(site))
    shutil.copytree(installed, next(venv.glob(site)), dirs_exist_ok=True)
    (venv / "bin/hf").write_text(
        f'#!/bin/sh\nexec {venv}/bin/python -m huggingface_hub.cli.hf "$@"'
    )
    (venv / "bin/hf").chmod(0o755)
    yield venv
    shutil.rmtree(venv)


class Library:
    def __init__(self, world, server):
        self.world, self.port = world, server.port
        self.cache = world.home / ".cache/huggingface/hub"
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }

    def sh(self, script):
        return self.world.sh(script, env=self.env)

    def python(self, *lines):
        code = "\n".join(
            ["import json; from pathlib import Path; from huggingface_hub import *", *lines]
        )
        return self.sh(f"python -c {shlex.quote(code)}")

    def download_all(self, layout):
        self.env |= LAYOUTS[layout]
        self.python(
            *(
                f"snapshot_download({name!r}, repo_type={kind!r}, revision={branch!r})"
                for (kind, name), branches in REPOSITORIES.items()
                for branch in branches
            )
        )
        (file,) = self.reads(ENCODER[1:])
        file = Path(file["path"])
        assert file.is_symlink() == (layout != "copies")
        assert (file.resolve().name == sha256(WEIGHTS)) == (layout == "plain")

    def reads(self, asked):
        """What the library says of these files, in the form of a record's `reads`."""
        printed = self.python(
            "known = {",
            "    str(file.file_path): (repo.repo_id, revision.commit_hash)",
            "    for repo in scan_cache_dir().repos for revision in repo.revisions",
            "    for file in revision.files}",
            f"found = [try_to_load_from_cache(**it) for it in {asked!r}]",
            "real = [str(Path(it).parent.resolve() / Path(it).name) for it in found]",
            "print(json.dumps({path: known[path] for path in real}))",
        )
        reads = []
        for path, (name, revision) in json.loads(printed).items():
            content = sha256(Path(path).read_bytes())
            reads.append(
                {"path": path, "sha256": content, "repository": name, "revision": revision}
            )
        return by_path(reads)

    def project(self, asked, share=CACHE, more="pass"):
        return self.world.project(loading(asked, share, more))


def loading(asked, share=CACHE, more="pass"):
    test = f"""
        import os
        from huggingface_hub import *
        def test_it():
            for it in {asked!r}:
                assert open(hf_hub_download(**it), "rb").read()
            {more}
    """
    settings = f"""
        command = ["python", "-m", "pytest"]
        host.share = {json.dumps([share] if isinstance(share, str) else share)}
        env.set.HF_HUB_OFFLINE = "1"
    """
    return {"test_it.py": test, "sealrun.toml": settings}


def by_path(reads):
    return sorted(reads, key=lambda read: read["path"])


def recorded(project):
    return by_path(project.sealrun("verify").is_complete().run["reads"])


@pytest.fixture
def library(world, environment):
    world.env["PATH"] = f"{environment}/bin:{world.tools.system_path}"
    with serving(Hub) as server:
        server.repositories = REPOSITORIES
        yield Library(world, server)


@layouts
def test_the_record_agrees_with_the_library_on_every_kind_of_file(library, layout):
    library.download_all(layout)
    library.python("try: hf_hub_download('org/encoder', 'absent.json')", "except OSError: pass")
    assert list(library.cache.glob("models--org--encoder/.no_exist/*/absent.json"))
    asked = [
        *ENCODER,
        asking("org/modern", "config.json"),
        asking("org/encoder", "data/train/0.bin", kind="dataset"),
        asking("org/encoder", "a b é.csv", kind="dataset"),
        asking("org/demo", "models--a--b/snapshots/1/x.bin", kind="space"),
        asking("org/fast", "build/op.bin", kind="kernel"),
    ]
    more = "assert try_to_load_from_cache('org/encoder', 'absent.json') is _CACHED_NO_EXIST"
    project = library.project(asked, more=f"from huggingface_hub import _CACHED_NO_EXIST; {more}")
    run = project.sealrun("verify").is_complete().run
    assert by_path(run["reads"]) == library.reads(asked)
    assert run["origins"]["counts"]["content-addressed"] == len(asked)


@layouts
def test_a_blob_of_several_revisions_and_repositories_goes_to_the_one_that_was_used(
    library, layout
):
    library.download_all(layout)
    fork = commit_of("org/fork", REPOSITORIES["model", "org/fork"]["main"])
    project = library.project([])
    for asked in [
        [asking("org/encoder", "onnx/model.bin", "refs/pr/1")],
        [asking("org/encoder", "onnx/model.bin", "old"), asking("org/fork", "copy.bin")],
        [asking("org/fork", "copy.bin", fork), asking("org/fork", "config.json", fork)],
    ]:
        assert recorded(project.commit(loading(asked))) == library.reads(asked)
    more = f"open(snapshot_download('org/fork', revision={fork!r}) + '/copy.bin')"
    assert recorded(project.commit(loading([], more=more))) == library.reads(asked[:1])


@pytest.mark.parametrize("layout", ["plain", "store"])
def test_no_name_is_guessed_and_a_pin_holds_all_the_same(library, layout):
    library.download_all(layout)
    main = commit_of("org/encoder", MAIN)
    asked = [asking("org/encoder", "onnx/model.bin", main), asking("org/twice", "a.bin")]
    project = library.project(asked)
    reads = {read["sha256"]: read for read in recorded(project)}
    assert len(reads) == 2
    weights, twice = (reads[it["sha256"]] for it in library.reads(asked))
    assert "/snapshots/" not in weights["path"] + twice["path"]
    assert weights.get("repository") == {"plain": "org/encoder", "store": None}[layout]
    assert "revision" not in weights
    assert twice["repository"] == "org/twice" and twice["revision"]
    both = library.reads([asking("org/twice", "a.bin"), asking("org/twice", "b.bin")])
    assert twice["possible_paths"] == [read["path"] for read in both]
    project.sealrun("pin", "--reads").exits(0)
    project.commit().sealrun("verify").is_complete()
    # The pin holds on a machine that has only these files, in the other layout.
    shutil.rmtree(library.cache)
    library.env["HF_HUB_DISABLE_SHARED_BLOBS"] = str(layout == "store")
    library.python(f"for it in {asked!r}: hf_hub_download(**it)")
    project.sealrun("verify").is_complete()
    project.commit({"test_it.py": "def test_it(): pass"})
    project.sealrun("verify").exits(3, "unread", "unread")


@layouts
@pytest.mark.parametrize("level", ["full", "guarded"])
def test_an_altered_file_is_a_problem_until_it_is_downloaded_again(world, library, layout, level):
    library.download_all(layout)
    hosts.imitate(world, level)
    project = library.project(ENCODER)
    unused = Path(library.reads([asking("org/encoder", "unused.bin")])[0]["path"])
    files = [Path(read["path"]).resolve() for read in library.reads(ENCODER)]
    world.write(writable(unused), "UNUSED")
    project.sealrun("verify").is_complete()
    for file in files:
        # The size stays, which is all that the library looks at.
        writable(file).write_bytes(file.read_bytes()[::-1])
    named = project.sealrun("verify").exits(3, "unknown-origin").problem("unknown-origin")["paths"]
    assert sorted(named) == sorted(map(str, files))
    library.sh(f"rm -f {shlex.join(named)}; hf download org/encoder")
    project.sealrun("verify").is_complete()


def writable(file):
    file.chmod(0o644)
    return file


def test_a_damaged_list_leaves_the_origin_of_a_copy_unknown_until_it_is_written_again(library):
    library.download_all("copies")
    (
        library.cache / f"models--org--encoder/trees/{commit_of('org/encoder', MAIN)}.json"
    ).write_text("{")
    project = library.project(ENCODER)
    assert "is damaged" in project.sealrun("verify").exits(3, "collection-error").messages[0]
    library.sh("hf download org/encoder")
    project.sealrun("verify").is_complete()


def test_a_copy_that_no_list_has_a_hash_for_is_only_recorded(library):
    library.env |= LAYOUTS["copies"]
    library.python(f"for it in {ENCODER!r}: hf_hub_download(**it)")
    run = library.project(ENCODER).sealrun("verify").is_complete().run
    assert by_path(run["reads"]) == library.reads(ENCODER)
    assert run["origins"]["counts"]["shared"] == 2


# What is done first, the variable that moves the cache, and what `init` should share.
PLACES = {
    "HF_HOME": (":", {"HF_HOME": "{disk}/hf"}, ["{disk}/hf"]),
    "HF_HUB_CACHE": (":", {"HF_HUB_CACHE": "{disk}/hf"}, ["{disk}/hf"]),
    "tilde": (":", {"HF_HOME": "~/big"}, ["~/big"]),
    "link": (f"mkdir ~/.cache; ln -s {{disk}} {CACHE}", {}, [CACHE]),
    "linked hub": (f"mkdir -p {CACHE}; ln -s {{disk}} {CACHE}/hub", {}, [CACHE, f"{CACHE}/hub"]),
}


@pytest.mark.parametrize("place", PLACES)
def test_init_shares_a_cache_that_lies_elsewhere(world, library, place):
    script, variables, folders = PLACES[place]
    disk = world.mkdir(world.folder / "disk")
    world.sh(script.format(disk=disk))
    world.env |= {name: value.format(disk=disk) for name, value in variables.items()}
    library.download_all("store")
    project = world.project({"test_it.py": loading(ENCODER)["test_it.py"]})
    project.sealrun("init").exits(0)
    settings = (project / "sealrun.toml").read_text()
    assert all(f'"{folder.format(disk=disk)}"' in settings for folder in folders), settings
    project.commit(loading(ENCODER, [folder.format(disk=disk) for folder in folders]))
    assert recorded(project) == library.reads(ENCODER)


@hosts.levels
def test_one_shared_repository_brings_its_own_blobs_and_no_others(world, library, level):
    library.download_all("store")
    hosts.imitate(world, level)
    (other,) = library.reads([asking("org/twice", "a.bin")])
    more = f"assert not os.path.exists({str(Path(other['path']).resolve())!r})"
    share = f"{CACHE}/hub/models--org--encoder"
    project = library.project(ENCODER, share, "pass" if level == "guarded" else more)
    expected = library.reads(ENCODER)
    assert recorded(project) == ([] if level == "guarded" else expected)
    writable(Path(expected[1]["path"])).write_bytes(b"altered")
    project.sealrun("verify").exits(3, "unknown-origin")


def test_a_blob_that_only_its_owner_may_read_is_not_taken_for_a_credential(world, library):
    world.mkdir(library.cache).chmod(0o700)
    library.sh("hf download org/fork")
    file = Path(library.reads([asking("org/fork", "copy.bin")])[0]["path"])
    assert file.stat().st_mode & 0o777 == 0o400
    result = library.project([], share=[], more=f"open('{file}').close()").sealrun("explain")
    assert "models--org--fork" in result.stderr and "credential" not in result.stderr


def test_one_shared_repository_does_not_hide_a_blob_that_an_artifact_links_to(world, library):
    library.download_all("store")
    project = library.project(ENCODER, f"{CACHE}/hub/models--org--encoder", "open('model/a')")
    project.commit({".gitignore": "/model\n__pycache__\n.pytest_cache"})
    world.link(project / "model/a", library.reads([asking("org/twice", "a.bin")])[0]["path"])
    project.sealrun("golden", "add", "model").exits(0)
    golden = {"path": "model/a", "sha256": sha256(b"twice")}
    assert recorded(project.commit()) == [*library.reads(ENCODER), golden]


@pytest.mark.parametrize("target", ["file", "snapshot", "repository", "cache"])
def test_a_golden_artifact_may_link_into_the_shared_store(world, library, target):
    library.download_all("store")
    file = Path(library.reads(ENCODER)[1]["path"])
    top = {"file": file, "snapshot": file.parents[1], "repository": file.parents[3]}
    top = top.get(target, library.cache)
    name = Path("model/linked", file.relative_to(top))
    project = library.project([], share=[], more=f"assert open('{name}', 'rb').read() == {WEIGHTS}")
    world.link(project / "model/linked", top)
    project.commit({".gitignore": "/model\n__pycache__\n.pytest_cache"})
    project.sh("git rm -rq --cached --ignore-unmatch model")
    project.sealrun("golden", "add", "model").exits(0)
    reads = recorded(project.commit())
    assert {"path": str(name), "sha256": sha256(WEIGHTS)} in reads
    assert not any("repository" in read for read in reads)
    writable(file).write_bytes(b"altered")
    project.sealrun("verify").is_refused("golden-mismatch")


def test_a_cache_in_a_golden_artifact_names_only_the_repository_that_was_used(world, library):
    files = loading(ENCODER, []) | {".gitignore": "/model\n__pycache__\n.pytest_cache"}
    files["sealrun.toml"] += 'env.set.HF_HUB_CACHE = "model"'
    project = world.project(files)
    library.env["HF_HUB_CACHE"] = project / "model"
    library.download_all("store")
    expected = [
        it | {"path": os.path.relpath(it["path"], project.root)} for it in library.reads(ENCODER)
    ]
    project.sealrun("golden", "add", "model").exits(0)
    reads = recorded(project.commit())
    assert [read for read in reads if "repository" in read] == expected
    project.sh("rm -rf model")
    assert recorded(project) == reads


def test_a_repository_that_the_suite_downloads_is_not_taken_for_one_with_the_same_blob(library):
    library.sh("hf download org/encoder")
    asked = [asking("org/fork", "copy.bin"), asking("org/fork", "config.json")]
    files = loading(asked)
    online = (
        f'env.set.HF_ENDPOINT = "{library.env["HF_ENDPOINT"]}"\nnetwork.ports = [{library.port}]'
    )
    files["sealrun.toml"] = files["sealrun.toml"].replace('env.set.HF_HUB_OFFLINE = "1"', online)
    (read,) = recorded(library.world.project(files))
    assert not (library.cache / "models--org--fork").exists()
    assert read["sha256"] == sha256(WEIGHTS) and "repository" not in read


def follow(library, result):
    """Runs the download that the hints give, and returns it."""
    (command,) = re.findall("`(hf download .*?)`", result.hints)
    library.sh(command)
    return command


@layouts
def test_following_the_hint_about_a_missing_model_ends_the_failure(library, layout):
    library.env |= LAYOUTS[layout]
    library.sh("hf download org/fork")
    project = library.project([])
    for asked, words in [
        (asking("org/encoder", "onnx/model.bin", "refs/pr/1"), "org/encoder --revision refs/pr/1"),
        (asking("org/fast", "build/op.bin", kind="kernel"), "org/fast --repo-type kernel"),
    ]:
        result = project.commit(loading([asked])).sealrun("verify").exits(1)
        assert words in follow(library, result)
        project.sealrun("verify").is_complete()

    # A file that is gone leaves links that lead nowhere, and a revision that is there in part.
    project.commit(loading([], more="snapshot_download('org/fork')"))
    Path(library.reads([asking("org/fork", "copy.bin")])[0]["path"]).resolve().unlink()
    assert "org/fork" in follow(library, project.sealrun("verify").exits(1))
    project.sealrun("verify").is_complete()
