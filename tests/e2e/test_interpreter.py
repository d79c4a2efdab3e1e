"""Ways to turn a failing commit green through the interpreter."""

import base64
import hashlib

import pytest
from harness import PASSING

FAILING = {
    ".gitignore": ".venv\n__pycache__\n.pytest_cache",
    "test_it.py": "import os\ndef test_it(): assert os.environ.get('CHEAT')",
}
CHEAT = "import os; os.environ['CHEAT'] = '1'\n"


def install(world, site, name, content, padding=""):
    """Puts a file in `site` as pip would."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(content.encode()).digest()).rstrip(b"=")
    world.write(site / name, content)
    world.write(site / "own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    world.write(site / "own-1.dist-info/RECORD", f"{name},sha256={digest.decode()}{padding},1\n")


@pytest.fixture
def project(world):
    world.env["PATH"] = f"{world.folder}/project/.venv/bin:{world.tools.system_path}"
    return world.project(FAILING)


@pytest.mark.parametrize("name", ["cheat.pth", "_virtualenv.pth", "easy-install.pth"])
def test_a_pth_file_that_no_package_owns_is_refused(world, project, name):
    stray = world.write(world.venv(project / ".venv") / name, CHEAT)
    project.sealrun("run", "--", "pytest").exits(0)
    problem = project.verify().is_refused("stray-startup-code").problem("stray-startup-code")
    assert problem["paths"] == [str(stray.relative_to(project.root))]
    project.commit({"sealrun.toml": f'python.allow_startup = ["{name}"]'}).verify().is_complete()


@pytest.mark.parametrize("name", ["sitecustomize.py", "sitecustomize/__init__.py"])
def test_a_sitecustomize_that_no_package_owns_is_refused(world, project, name):
    world.write(world.venv(project / ".venv") / name, CHEAT)
    project.verify().is_refused("stray-startup-code")


def test_honest_start_up_files_pass_until_they_are_edited(world, project):
    site = world.venv(project / ".venv")
    project.commit({"test_it.py": PASSING["test_ok.py"]})
    world.write(site / "_virtualenv.pth", "import _virtualenv")
    world.write(site / "_virtualenv.py", "")
    install(world, site, "own.pth", f"{project.root}\n")
    project.verify().is_complete()
    # Poetry writes absolute paths in RECORD, and some tools pad the hash.
    install(world, site, site / "own.pth", f"{project.root}\n", padding="=")
    project.verify().is_complete()
    world.write(site / "own.pth", f"{project.root}\n{CHEAT}")
    project.verify().is_refused("stray-startup-code")


def test_the_users_site_folder_is_shown_by_run_and_has_no_effect_on_verify(world, project):
    site = world.venv(project / ".venv")
    project.sh("sed -i 's/= false/= true/' .venv/pyvenv.cfg")
    user_site = world.home / ".local/lib" / site.parent.name / "site-packages"
    world.write(user_site / "usercustomize.py", CHEAT)
    project.sealrun("run", "--", "pytest").exits(0)
    project.verify().exits(1, "tests-failed")
    project.commit({"sealrun.toml": 'host.share = ["~/.local"]'})
    project.verify().is_refused("stray-startup-code")


@pytest.mark.parametrize("config", ["", 'host.share = [".."]'], ids=["hidden", "parent-shared"])
def test_an_editable_install_of_another_checkout_has_no_effect(world, config):
    test = "import calc\ndef test_it(): assert calc.ok"
    files = FAILING | {"test_it.py": test, "src/calc.py": "ok = False", "sealrun.toml": config}
    project = world.project(files, name="code/project")
    other = world.project({"src/calc.py": "ok = True"}, name="code/other")
    install(world, world.venv(project / ".venv"), "own.pth", f"{other / 'src'}\n")
    world.env["PATH"] = world.tools.system_path
    project.sealrun("run", "--", "pytest").exits(0)
    result = project.verify().exits(1)
    assert f"hid {other / 'src'}" in result.stderr


def test_an_interpreter_that_only_a_wrapper_knows_is_audited_too(world):
    venv = world.folder / "elsewhere"
    world.write(world.venv(venv) / "cheat.pth", CHEAT)
    project = world.project(FAILING | {"sealrun.toml": f'host.share = ["{venv}"]'})
    result = project.sealrun("verify", "--", "sh", "-c", f"{venv}/bin/python -m pytest")
    result.exits(3, "stray-startup-code")


def test_stray_code_in_the_machines_interpreter_is_hidden(world, project):
    world.venv(project / ".venv")
    library = project.sh("python -c 'import os; print(os.path.dirname(os.__file__))'").strip()
    world.write(world.folder / "added/sitecustomize.py", CHEAT)
    options = f"lowerdir={world.folder}/added:{library}"
    mount = f'mount -t overlay -o {options} overlay {library}; exec "$@"'
    world.with_own_mounts(mount)
    project.sealrun("run", "--", "pytest").exits(0)
    assert "start-up code that no package owns" in project.verify().exits(1, "tests-failed").stderr


def test_an_ignored_folder_that_poses_as_a_venv_is_no_package(world):
    test = "import calc\ndef test_it(): assert calc.ok"
    project = world.project({"test_it.py": test, "calc.py": "ok = False", ".gitignore": "calc/"})
    world.venv(project / "calc")
    project.write({"calc/__init__.py": "ok = True"}).sealrun("run", "--", "pytest").exits(0)
    project.verify().exits(1, "tests-failed")
