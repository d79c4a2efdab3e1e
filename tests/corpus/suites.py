"""The real suites. They are downloaded when needed, and never committed."""

from dataclasses import dataclass

PYTEST = "pytest==8.3.5"


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    command: tuple[str, ...]
    also_install: tuple[str, ...] = ()
    is_crate: bool = False
    # With a sealrun.toml, the suite must also reach a complete `verify`.
    configuration: str | None = None
    # Tests that need not have their bare outcome; docs/testing.md says why.
    may_differ: tuple[str, ...] = ()


def pytest_on(folder: str, modules: str) -> tuple[str, ...]:
    return ("python", "-m", "pytest", *(f"{folder}/test_{name}.py" for name in modules.split()))


SUITES = [
    Suite(
        "click",
        "8.1.8",
        ("pytest",),
        configuration="""\
command = ["pytest"]
expect.skips = ["tests/test_termui.py::*", "tests/test_chain.py::test_multicommand_chaining"]
""",
    ),
    Suite(
        "filelock",
        "3.18.0",
        ("pytest",),
        (
            "pytest-asyncio==0.25.3",
            "pytest-mock==3.14.0",
            "pytest-timeout==2.3.1",
            "virtualenv==20.29.2",
        ),
        configuration="""\
command = ["pytest"]
checkout.keep = ["src/filelock/version.py"]
expect.skips = ["tests/test_filelock.py::*"]
""",
    ),
    Suite(
        "psutil",
        "7.0.0",
        pytest_on("psutil/tests", "system linux posix process connections"),
        may_differ=(
            "TestRootFsDeviceFinder.test_against_findmnt",
            "TestRootFsDeviceFinder.test_comparisons",
            "TestRootFsDeviceFinder.test_disk_partitions_mocked",
        ),
    ),
    Suite(
        "joblib",
        "1.4.2",
        pytest_on("joblib/test", "memmapping disk memory"),
        ("numpy==1.26.4", "threadpoolctl==3.6.0"),
        may_differ=(
            "test_multithreaded_parallel_termination_resource_tracker_silent",
            "test_parallel_call_cached_function_defined_in_jupyter[False]",
        ),
    ),
    Suite(
        "pexpect",
        "4.9.0",
        pytest_on("tests", "ctrl_chars interact winsize env which isalive unicode replwrap run"),
        ("ptyprocess==0.7.0",),
    ),
    Suite("walkdir", "2.5.0", ("cargo", "test", "--offline"), is_crate=True),
]
