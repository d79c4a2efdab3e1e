"""The real suites. They are downloaded when needed, and never committed."""

from dataclasses import dataclass, field

PYTEST = "pytest==8.3.5"


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    command: tuple[str, ...]
    also_install: tuple[str, ...] = ()
    is_crate: bool = False
    with_pip: bool = False
    # Where its developers start the tests, and what they have set in their shell.
    folder: str = "."
    variables: dict[str, str] = field(default_factory=dict)
    # A sealrun.toml for the other scripts. The comparison has `init` write its own.
    configuration: str | None = None
    # Tests that need not have their bare outcome; docs/testing.md says why.
    may_differ: tuple[str, ...] = ()


def pytest_on(folder: str, modules: str) -> tuple[str, ...]:
    return ("python", "-m", "pytest", *(f"{folder}/test_{name}.py" for name in modules.split()))


def only(module: str, tests: str) -> tuple[str, ...]:
    return tuple(f"{module}::test_{name}" for name in tests.split())


def without(module: str, *tests: str) -> tuple[str, ...]:
    """Leaves out tests that fail bare too, or their whole module if none is named."""
    return tuple(f"--deselect={module}::{test}" for test in tests) or (f"--ignore={module}",)


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


GENERAL = [
    Suite(
        "click",
        "8.1.8",
        ("pytest",),
        with_pip=True,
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
        with_pip=True,
        configuration="""\
command = ["pytest"]
checkout.keep = ["src/filelock/version.py"]
expect.skips = ["tests/test_filelock.py::*"]
""",
    ),
    Suite(
        "psutil",
        "7.0.0",
        pytest_on("psutil/tests", "system linux posix process connections")
        # These need a user who is logged in, and who is in /etc/passwd.
        + without("psutil/tests/test_system.py", "TestMiscAPIs::test_users")
        + without("psutil/tests/test_posix.py", "TestProcess::test_username")
        + without("psutil/tests/test_process.py", "TestProcess::test_username")
        # This races with its children on a busy machine.
        + without(
            "psutil/tests/test_connections.py",
            "TestSystemWideConnections::test_multi_sockets_procs",
        ),
        with_pip=True,
        may_differ=(
            "TestRootFsDeviceFinder.test_against_findmnt",
            "TestRootFsDeviceFinder.test_comparisons",
            "TestRootFsDeviceFinder.test_disk_partitions_mocked",
        ),
    ),
    Suite(
        "joblib",
        "1.4.2",
        pytest_on("joblib/test", "memmapping disk memory")
        # These fail now and then: joblib's issues 1275 and 1694.
        + without(
            "joblib/test/test_memmapping.py",
            "test_multithreaded_parallel_termination_resource_tracker_silent",
        )
        + without(
            "joblib/test/test_memory.py", "test_parallel_call_cached_function_defined_in_jupyter"
        ),
        ("numpy==1.26.4", "threadpoolctl==3.6.0"),
    ),
    Suite(
        "pexpect",
        "4.9.0",
        pytest_on("tests", "ctrl_chars interact winsize env which isalive unicode replwrap run")
        # This needs zsh.
        + without("tests/test_replwrap.py", "REPLWrapTestCase::test_zsh")
        # These race with their children on a busy machine.
        + without("tests/test_env.py", "TestCaseEnv::test_spawn_uses_env")
        + without("tests/test_replwrap.py", "REPLWrapTestCase::test_existing_spawn")
        + without("tests/test_winsize.py", "TestCaseWinsize::test_setwinsize"),
        ("ptyprocess==0.7.0",),
    ),
    # Each of its processes numbers temporary folders from 0, so two at once can take the same one.
    Suite("walkdir", "2.5.0", words("cargo nextest run --offline --test-threads=1"), is_crate=True),
    Suite("cookiecutter", "2.6.0", ("pytest",), words("pytest-cov pytest-mock freezegun")),
    Suite(
        "dulwich",
        "0.22.8",
        pytest_on("tests", "file hooks index refs repository config")
        + words("tests/compat/test_server.py"),
    ),
    Suite(
        "papermill",
        "2.6.0",
        pytest_on("papermill/tests", "execute autosave iorw"),
        words("ipykernel ipython<9 matplotlib pytest-env pyarrow"),
    ),
    Suite(
        "pooch",
        "1.8.2",
        # Those with this mark download files, and fail bare too.
        ("pytest", "-m", "not network"),
        words("pytest-httpserver pytest-localftpserver tqdm xxhash"),
    ),
    Suite("Send2Trash", "1.8.3", ("pytest",)),
    Suite(
        "watchdog",
        "6.0.0",
        pytest_on("tests", "emitter inotify_buffer inotify_c observer snapshot_diff"),
        words("pytest-cov pytest-timeout flaky PyYAML"),
    ),
]

MACHINE_LEARNING = [
    Suite(
        "accelerate",
        "1.7.0",
        pytest_on("tests", "state_checkpointing offload cpu modeling_utils"),
        ("parameterized",),
    ),
    Suite(
        "einops",
        "0.8.1",
        pytest_on("einops/tests", "ops layers other parsing packing"),
        ("numpy", "torch"),
        variables={"EINOPS_TEST_BACKENDS": "numpy,torch"},
    ),
    Suite("hmmlearn", "0.3.3", pytest_on("src/hmmlearn/tests", "base categorical_hmm utils")),
    Suite(
        "imbalanced-learn",
        "0.13.0",
        words("pytest imblearn/datasets imblearn/over_sampling imblearn/tests/test_pipeline.py"),
        ("pandas",),
    ),
    Suite(
        "optuna",
        "4.3.0",
        words("pytest tests/storages_tests/journal_tests tests/artifacts_tests/test_filesystem.py"),
        words("fakeredis[lua] grpcio protobuf scipy"),
    ),
    Suite(
        "sacred",
        "0.8.7",
        words("pytest tests")
        # These need files that the source package lacks, or pytest 7.1.2.
        + without("tests/test_dependencies.py")
        + without("tests/test_examples.py")
        + without("tests/test_utils.py", "test_module_exists_does_not", "test_get_package_version"),
        words("mock numpy pandas setuptools"),
    ),
    Suite(
        "safetensors",
        "0.5.3",
        pytest_on("tests", "simple pt_comparison pt_model"),
        ("numpy", "torch"),
        folder="bindings/python",
    ),
    Suite(
        "skl2onnx",
        "1.19.1",
        pytest_on("tests", "convert algebra_onnx_operators algebra_cascade"),
        ("onnxruntime", "pandas"),
    ),
    Suite(
        "skops",
        "0.11.0",
        words("pytest skops/cli skops/card/tests/test_card.py skops/io/tests/test_audit.py")
        # These compare uninitialised memory, which now and then holds a NaN.
        + without("skops/cli/tests/test_convert.py", "TestConvert::test_base_case_works")
        + without("skops/cli/tests/test_update.py", "TestUpdate::test_base_case_works"),
        words("pytest-cov pandas matplotlib fairlearn flaky rich PyYAML"),
    ),
    Suite(
        "stable-baselines3",
        "2.6.0",
        pytest_on("tests", "monitor")
        + only("tests/test_logger.py", "set_logger main make_output")
        + only("tests/test_save_load.py", "open_file open_file_str_pathlib")
        + only("tests/test_save_load.py", "save_load_pytorch_var no_resource_warning"),
        ("tensorboard", "pytest-env"),
    ),
    Suite(
        "tensorboardX",
        "2.6.2.2",
        pytest_on("tests", "summary_writer figure hparams pytorch_np")
        # Most of this file's others sleep for 10 s, and one of those is hidden by a namesake.
        + only("tests/test_writer.py::WriterTest", "auto_close writer"),
        words("torch matplotlib tensorboard soundfile"),
    ),
    Suite("timm", "1.0.15", pytest_on("tests", "layers utils")),
    Suite(
        "torchmetrics",
        "1.7.2",
        words("pytest --doctest-plus src/torchmetrics/regression src/torchmetrics/wrappers")
        # These need a seed from a conftest.py that the source package lacks.
        + without("src/torchmetrics/regression/wmape.py")
        + without("src/torchmetrics/wrappers/bootstrapping.py")
        + without("src/torchmetrics/wrappers/classwise.py")
        + without("src/torchmetrics/wrappers/tracker.py"),
        ("pytest-doctestplus", "matplotlib"),
    ),
]

SUITES = GENERAL + MACHINE_LEARNING
