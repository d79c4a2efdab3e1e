"""What the environment said, what was loaded, `python.plugins` and `modified-package`."""

import base64
import hashlib
import os

import hosts
import pytest
from harness import suite

IGNORE = {".gitignore": ".venv\n__pycache__\n.pytest_cache"}


def install(world, site, name, files, plugin=None):
    """Installs a distribution as pip would."""
    info = f"{name.replace('-', '_')}-1.2.dist-info"
    files = files | {f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n"}
    if plugin:
        files[f"{info}/entry_points.txt"] = f"[pytest11]\n{plugin} = {plugin}\n"
    rows = []
    for file, content in files.items():
        digest = hashlib.sha256(world.write(site / file, content).read_bytes()).digest()
        rows.append(f'"{file}",sha256={base64.urlsafe_b64encode(digest).decode().rstrip("=")},1\n')
    return world.write(site / info / "RECORD", "".join(rows))


def with_venv(world, files):
    project = world.project(files | IGNORE)
    world.env["PATH"] = world.tools.system_path
    return project, world.venv(project / ".venv")


def names(things):
    return {it["name"] for it in things}


def test_what_was_said_is_kept_apart_from_what_was_loaded(world):
    config = 'python.cuda_wheels = true\nenv.pass = ["SHOWN", "LD_LIBRARY_PATH"]'
    project, site = with_venv(world, suite("import used", config=config) | {"conftest.py": ""})
    install(world, site, "nvidia-cublas-cu12", {"nvidia/cublas/lib/libcublas.so.12": ""})
    install(world, site, "used", {"used.py": "", "used.pth": "# nothing"})
    locked = world.mkdir(world.folder / "locked")
    locked.chmod(0)
    env = {"SHOWN": "yes", "OTHER": "not-for-the-record", "LD_LIBRARY_PATH": f"{locked}:/nowhere"}
    result = project.sealrun("verify", env=env).is_complete()
    said, loaded = result.record["environment"], result.run["loaded"]
    assert said["uid"] == world.uid and os.uname().release in said["kernel"]
    assert said["variables"]["SHOWN"] == "yes"
    assert "not-for-the-record" not in (result.out / "record.json").read_text()
    wheel, unreadable, absent = said["library_path"]
    assert wheel == {"path": str(site / "nvidia/cublas/lib"), "cuda": ["libcublas.so.12"]}
    assert ("unreadable" in unreadable) == (world.uid != 0) and absent["unreadable"]
    (python,) = said["pythons"]
    assert {"name": "nvidia-cublas-cu12", "version": "1.2"} in python["distributions"]
    assert python["pth"] == {str(site / "used.pth"): hashlib.sha256(b"# nothing").hexdigest()}
    assert names(python["plugins"]) == {"xdist", "xdist.looponfail"}
    assert names(loaded["plugins"]) == {"xdist", "xdist.looponfail", "conftest.py"}
    assert names(loaded["distributions"]) >= {"used", "pytest"} and loaded["checked"] > 50
    assert "nvidia-cublas-cu12" not in names(loaded["distributions"])
    assert loaded["interpreters"][0]["executable"] == str(project / ".venv/bin/python")
    assert result.record["terms"]["resolved"]["python"] == {"cuda_wheels": True}


def test_only_the_listed_plugins_load(world):
    project, site = with_venv(world, suite("assert 'cheat' not in sys.modules"))
    install(world, site, "pytest-cheat", {"cheat.py": ""}, plugin="cheat")
    project.sealrun("verify").exits(1)
    project.commit({"sealrun.toml": 'python.plugins = ["pytest-xdist"]'})
    result = project.sealrun("verify", "--", "sh", "-c", "pytest -n 1").is_complete()
    assert "cheat" in names(result.record["environment"]["pythons"][0]["plugins"])
    assert "cheat" not in names(result.run["loaded"]["plugins"])
    project.commit(suite("pass", config='python.plugins = ["absent"]'))
    result = project.sealrun("verify", "--", "sh", "-c", "PYTEST_ADDOPTS= pytest")
    assert "cheat" in result.exits(3, "plugin", "plugin").messages[0]
    assert "`absent`" in result.messages[1]


@hosts.levels
def test_an_edited_package_is_found_and_a_known_patch_allowed(world, level):
    body = "import pkg.a, pkg.b; ctypes.CDLL(pkg.__path__[0] + '/lib,1.so')"
    project, site = with_venv(world, suite(body))
    world.sh("echo 'int a;' > a.c; cc -shared a.c -o a.so")
    library = (world.folder / "a.so").read_bytes()
    files = {"pkg/a.py": "", "pkg/b.py": "", "pkg/unused.py": "", "pkg/lib,1.so": library}
    install(world, site, "pkg", files)
    hosts.imitate(world, level)
    world.write(site / "pkg/unused.py", "edited = True")
    project.sealrun("verify").is_complete()
    world.write(site / "pkg/a.py", "edited = True")
    world.write(site / "pkg/b/__init__.py", "")
    world.write(site / "pkg/lib,1.so", library + b"\0")
    result = project.sealrun("verify").exits(3, "modified-package")
    paths = [
        path.split("site-packages/")[1] for path in result.problem("modified-package")["paths"]
    ]
    assert paths == ["pkg/a.py", "pkg/b/__init__.py", "pkg/lib,1.so"]
    pinned = result.problem("modified-package")["cure"].split('"')[1]
    project.commit(suite(body, config=f'python.allow_modified = ["{pinned}", "pkg/b/*", "*.so"]'))
    assert len(project.sealrun("verify").is_complete().run["loaded"]["modified"]) == 3
    world.write(site / "pkg/a.py", "edited = 'again'")
    project.sealrun("verify").exits(3, "modified-package")


def test_either_of_two_owners_may_have_installed_a_file(world):
    project, site = with_venv(world, suite("import cv2"))
    install(world, site, "opencv", {"cv2.py": "gui = True"})
    install(world, site, "opencv-headless", {"cv2.py": "gui = False"})
    project.sealrun("verify").is_complete()


@pytest.mark.parametrize("file", ["RECORD", "entry_points.txt"])
def test_a_section_that_fails_leaves_the_others(world, file):
    project, site = with_venv(world, suite("pass"))
    broken = install(world, site, "odd", {}).with_name(file)
    broken.unlink(missing_ok=True)
    world.mkdir(broken)
    result = project.sealrun("verify").exits(3, "collection-error")
    assert file in result.messages[0] and result.outcomes == {"test_it.py::test_0": "passed"}
    assert "odd" in names(result.record["environment"]["pythons"][0]["distributions"])


@pytest.mark.parametrize(
    ("folder", "is_installed"), [("{site}", True), ("/tmp/site-packages", False)]
)
def test_an_installed_library_that_cannot_be_hashed_is_a_problem(world, folder, is_installed):
    project, site = with_venv(world, {})
    library = f"{folder.format(site=site)}/native.so"
    world.wrapper += ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"] * (
        world.uid == 0
    )
    test = f"""
        import mmap, os
        def test_it():
            os.makedirs(os.path.dirname({library!r}), exist_ok=True)
            with open({library!r}, "w+b", buffering=0) as file:
                file.write(b"patched")
                os.fchmod(file.fileno(), int(os.environ["MODE"], 8))
                os.remove(file.name)
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC).close()
    """
    project.commit(suite() | {"test_it.py": test})
    result = project.sealrun("verify", "--env", "MODE=000")
    (found,) = [it for it in result.run["libraries"] if it["path"].startswith(library)]
    assert found["sha256"] is None
    if is_installed:
        problem = result.exits(3, "capture-disturbed").problem("capture-disturbed")
        assert problem["paths"] == [os.path.relpath(found["path"], project.root)]
        project.sealrun("verify", "--env", "MODE=644", "--capture", "seccomp").is_complete()
    else:
        result.is_complete()
