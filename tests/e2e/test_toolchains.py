"""A command finds its toolchain with no configuration."""

import base64
import hashlib

import pytest
from harness import PASSING, snapshot
from test_provenance import install


@pytest.mark.parametrize("activated", [True, False])
def test_pytest_runs_from_a_subfolder_with_the_projects_venv(world, activated):
    files = {"sub/test_ok.py": PASSING["test_ok.py"], "test_other.py": "assert False"}
    project = world.project(files | {".gitignore": ".venv"})
    world.venv(project / ".venv")
    env = {"PATH": world.tools.system_path}
    if activated:
        env = {"PATH": f"{project / '.venv/bin'}:{env['PATH']}", "VIRTUAL_ENV": project / ".venv"}
    result = project.sealrun("run", "--", "pytest", cwd="sub", env=env).exits(0)
    assert result.outcomes == {"test_ok.py::test_ok": "passed"}
    assert result.changes == {}
    project.sealrun("verify", "--", "pytest", cwd="sub", env=env).is_complete()


def test_a_venv_in_the_home_folder_is_shown_and_left_untouched(world):
    venv = world.home / ".virtualenvs/ml"
    world.venv(venv)
    before = snapshot(venv)
    env = {"PATH": f"{venv}/bin:{world.tools.system_path}"}
    project = world.project(PASSING)
    project.shell('pytest; rm -rf "$VIRTUAL_ENV"/lib', env=env).exits(0)
    assert snapshot(venv) == before


def test_a_linked_tool_brings_its_installation_and_nothing_beside_it(world):
    prefix = world.home / ".nvm/versions/node/v20"
    tool = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../data"; ls ~/.local\n'
    world.write(prefix / "lib/node_modules/tool/bin/tool", tool, 0o755)
    world.write(prefix / "lib/node_modules/tool/data", "found\n")
    world.link(world.home / ".local/bin/tool", prefix / "lib/node_modules/tool/bin/tool")
    world.write(world.home / ".local/share/keyrings/login", "private")
    env = {"PATH": f"{world.home}/.local/bin:{world.tools.system_path}"}
    seen = world.project({}).shell("tool", env=env).exits(0).stdout.split()
    assert seen[:2] == ["found", "bin"] and "share" not in seen


def test_the_home_folder_on_the_path_is_not_a_toolchain(world):
    world.write(world.home / "secret", "private")
    world.write(world.home / "lib/secret", "private")
    world.write(world.home / "bin/tool", "#!/bin/sh\nfind ~ -name secret\n", 0o755)
    env = {"PATH": f"{world.home}:{world.home}/bin:{world.env['PATH']}"}
    assert world.project({}).shell("tool", env=env).exits(0).stdout == ""


def test_cargos_cache_is_copy_on_write_and_its_credentials_stay_hidden(world):
    cargo = world.folder / "elsewhere/cargo"
    script = '#!/bin/sh\ncd "$CARGO_HOME"; ls; touch registry/lock; cat ~/.rustup/settings.toml\n'
    world.write(cargo / "bin/cargo", script, 0o755)
    world.write(cargo / "registry/index", "")
    world.write(cargo / "credentials.toml", "token")
    world.write(world.home / ".rustup/settings.toml", "stable")
    env = {"PATH": f"{cargo}/bin:{world.tools.system_path}", "CARGO_HOME": cargo}
    result = world.project({}).sealrun("run", "--", "cargo", env=env).exits(0)
    assert result.stdout.split() == ["bin", "registry", "stable"]
    assert not (cargo / "registry/lock").exists()


def test_run_shows_an_editable_sibling_and_verify_wants_it_shared(world):
    project = world.project({"test_it.py": "import sibling\ndef test_it(): assert sibling.ok"})
    project.commit({".gitignore": ".venv\n__pycache__"})
    site = world.venv(project / ".venv")
    world.write(world.folder / "library/sibling.py", "ok = True")
    world.write(site / "sibling.pth", f"{world.folder / 'library'}\n")
    world.write(site / "sibling-1.dist-info/RECORD", "sibling.pth,,\n")
    world.write(site / "sibling-1.dist-info/METADATA", "Name: sibling\nVersion: 1\n")
    world.env["PATH"] = world.tools.system_path
    project.sealrun("run", "--", "pytest").exits(0)
    assert "host.share" in project.verify().exits(1).hints
    project.commit({"sealrun.toml": 'host.share = ["../library"]'}).verify().is_complete()


def test_run_needs_no_git(world):
    project = world.project(PASSING | {"pyproject.toml": "", "sub/a": ""})
    project.sh("rm -rf .git")
    result = project.sealrun("run", "--", "pytest", "..", cwd="sub").exits(0)
    assert result.record["commit"] is None and len(result.outcomes) == 1
    assert "not a git checkout" in project.verify().is_refused("untracked").stderr


def test_a_library_path_is_dropped_until_it_is_asked_for_and_then_its_folders_are_shown(world):
    world.write(world.home / "libs/it.c", "int it;")
    world.sh("cc -shared it.c -o libit.so", world.home / "libs")
    project, code = world.project({}), "import ctypes; ctypes.CDLL('libit.so')"
    env = {"LD_LIBRARY_PATH": world.home / "libs"}
    assert "--env LD_LIBRARY_PATH" in project.python(code, env=env).exits(1).hints
    project.python(code, "--env", "LD_LIBRARY_PATH", env=env).exits(0)


def test_poetrys_environment_is_found_by_the_projects_path(world):
    project = world.project(
        PASSING | {"poetry.lock": 'package = []\n[metadata]\nlock-version = "2.1"'}
    )
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project.root)).digest()).decode()
    world.venv(world.home / f".cache/pypoetry/virtualenvs/project-{digest[:8]}-py3.11")
    project.sealrun("verify", "--", "pytest", env={"PATH": world.tools.system_path}).is_complete()


@pytest.mark.parametrize("place", ["project/.venv", "an env"])
def test_an_environment_whose_bytecode_is_not_cached_gets_the_command_to_compile_it(world, place):
    world.env["SEALRUN_CACHE_LIMIT"] = "0"
    test = "def test_it(): [__import__(f'big.m{n}') for n in range(200)]"
    project = world.project({"test_it.py": test, ".gitignore": ".venv"})
    site = world.venv(world.folder / place)
    world.env["PATH"] = f"{world.folder / place}/bin:{world.tools.system_path}"
    install(world, site, "big", {f"big/m{number}.py": "" for number in range(200)})
    (notice,) = project.verify().is_complete().record["notices"]
    assert "compiles 200 installed modules again" in notice
    world.sh(notice.split("`")[1])
    assert project.verify().is_complete().record["notices"] == []
