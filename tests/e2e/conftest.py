"""Every test drives the real binary on the real kernel, as root and as an ordinary user.

Where a sandbox cannot start, the tests fail. None skips.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import alternation
import pytest

pytest.register_assert_rewrite("harness", "models", "drivers")

from harness import ORDINARY_ID, REPOSITORY, World  # noqa: E402

IS_ROOT = os.geteuid() == 0
PACKAGES = "pytest pluggy iniconfig packaging pygments pytest-xdist execnet nvidia-ml-py"
# What pytest needs before Python 3.11.
BACKPORTS = "exceptiongroup tomli typing_extensions"


@dataclass
class Tools:
    """Copies of what the tests need, where any user can read them."""

    sealrun: Path
    venv: Path
    uv: Path
    system_path: str


def pytest_addoption(parser):
    about = "run each case of a test once, with the users and hosts taking turns"
    parser.addoption("--alternate", action="store_true", help=about)


def pytest_report_header():
    if IS_ROOT:
        return "users: root and an ordinary user"
    return "users: you alone; run as root to cover root too, and to set up other owners and groups"


def pytest_generate_tests(metafunc):
    if "world" in metafunc.fixturenames:
        users = {"root": 0, "user": ORDINARY_ID} if IS_ROOT else {"user": os.geteuid()}
        marker = metafunc.definition.get_closest_marker("needs_root")
        if marker and marker.args:
            users = {name: uid for name, uid in users.items() if name in marker.args} or users
        metafunc.parametrize("uid", users.values(), ids=list(users))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    dropped = {item for item in items if item.get_closest_marker("needs_root") and not IS_ROOT}
    if config.getoption("alternate"):
        dropped.update(alternation.left_out(items))
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_root(*users): only root can set this test up")
    config.addinivalue_line("markers", "slow: CI leaves this out, and `just test-slow` runs it")
    if not hasattr(config, "workerinput") and "SEALRUN_BINARY" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--locked"], cwd=REPOSITORY, check=True)


def remove(folder):
    if not IS_ROOT:
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=True)


def public_python(folder):
    """An interpreter that other users can run. pyenv's, under root's home, is not one."""
    own = Path(sys.executable).resolve()
    if not IS_ROOT or all(parent.stat().st_mode & 0o001 for parent in own.parents):
        return own
    new_enough = ["/usr/bin/python3", "-c", "import sys, venv; assert sys.version_info >= (3, 10)"]
    if Path(new_enough[0]).exists() and subprocess.run(new_enough, check=False).returncode == 0:
        return Path(new_enough[0])
    skipped = shutil.ignore_patterns("site-packages", "test")
    shutil.copytree(sys.base_prefix, folder / "python", symlinks=True, ignore=skipped)
    return folder / "python" / own.relative_to(Path(sys.base_prefix).resolve())


def copy_packages(site):
    for distribution in importlib.metadata.distributions():
        if distribution.name.lower() in f"{PACKAGES} {BACKPORTS}".split():
            for file in distribution.files:
                if ".." not in file.parts and file.suffix != ".pyc":
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file.locate(), site / file)


@pytest.fixture(scope="session")
def tools():
    os.umask(0o022)
    folder = Path(tempfile.mkdtemp(prefix="sealrun-tools-")).resolve()
    folder.chmod(0o755)
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
    shutil.copy(os.environ.get("SEALRUN_BINARY", target / "debug/sealrun"), folder / "sealrun")
    (folder / "uv/bin").mkdir(parents=True)
    shutil.copy(Path(sys.prefix) / "bin/uv", folder / "uv/bin")
    venv = folder / "venv"
    subprocess.run([public_python(folder), "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/python*/site-packages"))
    copy_packages(site)
    subprocess.run([venv / "bin/python", "-m", "compileall", "-q", site], check=True)
    # pytest rewrites its plugins, and what it caches in a sandbox is thrown away.
    warm_up = [venv / "bin/python", "-m", "pytest", "--help"]
    subprocess.run(warm_up, cwd=folder, env={}, stdout=subprocess.DEVNULL, check=True)
    # An installer writes these last. sealrun hashes each module that is newer than its list.
    for record in site.glob("*.dist-info/RECORD"):
        record.touch()
    script = f"#!{venv}/bin/python\nimport sys, pytest\nsys.exit(pytest.console_main())\n"
    (venv / "bin/pytest").write_text(script)
    (venv / "bin/pytest").chmod(0o755)
    git = Path(shutil.which("git")).parent
    yield Tools(folder / "sealrun", venv, folder / "uv/bin", f"{git}:/usr/bin:/bin:/usr/sbin:/sbin")
    remove(folder)


@pytest.fixture
def kill_steps(request):
    """The calls at which a test kills sealrun. Under `--alternate`, that is every fourth."""
    return range(1, 1000, 4 if request.config.getoption("alternate") else 1)


@pytest.fixture
def world(uid, tools):
    folder = Path(tempfile.mkdtemp(prefix="sealrun-test-")).resolve()
    folder.chmod(0o755)
    world = World(folder, uid, tools)
    yield world
    world.close()
    remove(folder)
