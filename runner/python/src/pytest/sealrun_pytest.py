"""sealrun's pytest plugin: reports what was selected and how each test ended.

It only listens, unless sealrun asks for certain tests. Each event is appended at once, so the
stream is right even when the process dies, and sealrun can tell half a suite from a whole one.

This runs in the suite's own interpreter, so it needs nothing but pytest and keeps to the syntax of
Python 3.6.

This module has no assertions and is compiled in every run, so it says PYTEST_DONT_REWRITE.
"""

import contextlib
import json
import os
import posix
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any
from warnings import WarningMessage

import pytest
from sealrun_golden import ArtifactWatcher
from sealrun_hub import ModelNamer
from sealrun_loaded import LoadReporter
from sealrun_lost import LostTestFinder
from sealrun_shard import ShardSelector
from sealrun_tries import ReportAnnotator
from sealrun_unheeded import FailureWatcher

# sealrun fills in ROOT where the sandbox is only a folder, and has no root of its own.
ROOT = ""
PACKAGE = ROOT + "/run/sealrun/python"
EVENTS = ROOT + "/run/sealrun/pytest"
GOLDEN = ROOT + "/run/sealrun/golden.json"
SHARD = ROOT + "/run/sealrun/shard.json"
OPTIONS = EVENTS + "/options.json"
REPORTER = "sealrun-reporter"
MESSAGE_LIMIT = 500
NO_TESTS_COLLECTED = 5
# Of the failures in a run that only sealrun has asked for, this many are shown in full.
FULL_TRACEBACKS = 20
CAN_TRACE = sys.hexversion >= 0x030800F0


def _ancestry() -> "Iterator[str]":
    """Names this process and each one above it, by id and start time."""
    pid = str(os.getpid())
    while pid != "0":
        try:
            with open("/proc/" + pid + "/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].decode().split()
        except OSError:
            return
        yield pid + "-" + fields[19]
        pid = fields[1]


def _has_session(process: str) -> bool:
    return os.path.exists(os.path.join(EVENTS, process + ".active"))


def _read_json(file: str) -> "Any":
    if not os.path.exists(file):
        return None
    with open(file, "rb") as stream:
        return json.load(stream)


_options = _read_json(OPTIONS) or {}
# The mutator is made before the session starts, and is kept here until then.
_mutators: "list[Any]" = []
# For each pytest that has not begun its session yet, the file that says so.
_launches: "dict[object, str]" = {}


def _import_optional(module: str, folder: str = EVENTS) -> "Any":
    """Imports a part of the plugin that few runs need. sealrun puts most beside its options."""
    sys.path.insert(0, folder)
    try:
        return __import__(module)
    finally:
        sys.path.remove(folder)


def _restore_environment() -> None:
    """Takes out what sealrun added to load this plugin, so that tests see their own values."""
    for name, separator, ours in (
        ("PYTHONPATH", ":", PACKAGE),
        ("PYTEST_PLUGINS", ",", __name__),
    ):
        parts = os.environ.get(name, "").split(separator)
        if ours in parts:
            parts.remove(ours)
            if any(parts):
                os.environ[name] = separator.join(parts)
            else:
                del os.environ[name]


def _message(report: "pytest.TestReport | pytest.CollectReport") -> str:
    detail = report.longrepr
    if hasattr(report, "wasxfail") and report.skipped:
        text = str(report.wasxfail)
    elif isinstance(detail, (tuple, list)):
        text = str(detail[2])
        if text.startswith("Skipped: "):
            text = text[len("Skipped: ") :]
    else:
        crash = getattr(detail, "reprcrash", None)
        text = crash.message if crash else str(detail).rstrip().rpartition("\n")[2]
    model = getattr(report, "sealrun_model", None)
    return text[:MESSAGE_LIMIT] + ("\n" + model[:MESSAGE_LIMIT] if model else "")


class EventWriter:
    """Appends timed events to the stream of one process."""

    def __init__(self, process: str, role: str) -> None:
        # The names sort in the order in which the processes started.
        name = "%020d-%s.%s.jsonl" % (time.time() * 1e6, process, role)
        self.path = os.path.join(EVENTS, name)
        # Tests patch `os`, `time` and `json`, and pyfakefs replaces them in every module.
        self.open, self.write, self.close = posix.open, posix.write, posix.close
        self.getpid, self.pid = posix.getpid, posix.getpid()
        self.clock = time.monotonic
        self.encode = json.JSONEncoder().encode
        self.flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT

    def emit(self, **event: object) -> None:
        # A process that a test has forked must not repeat the session's events.
        if self.getpid() != self.pid:
            return
        line = (self.encode(dict(event, time=self.clock())) + "\n").encode()
        # The file is opened for each event, since tests count and close descriptors.
        try:
            descriptor = self.open(self.path, self.flags, 0o600)
            try:
                while line:
                    line = line[self.write(descriptor, line) :]
            finally:
                self.close(descriptor)
        except OSError:
            # The suite goes on. No more events are written, so its report is incomplete.
            self.pid = 0


class SessionReporter(EventWriter):
    """Listens to one pytest session."""

    def __init__(self, session: "pytest.Session", process: str, shard: int) -> None:
        super().__init__(process, "session")
        self.session, self.config, self.shard = session, session.config, shard
        # If a test starts another pytest, this file tells that one not to report.
        self.marker = os.path.join(EVENTS, process + ".active")
        self.close(self.open(self.marker, self.flags, 0o600))
        root = getattr(self.config, "rootpath", None)
        self.emit(event="start", python=sys.executable, root=str(root) if root else None)

    def pytest_collection_finish(self, session: "pytest.Session") -> None:
        if not self.config.getoption("collectonly"):
            self.emit(event="selected", ids=[item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: "Sequence[str]") -> None:
        self.emit(event="selected", ids=list(ids))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self) -> None:
        self.emit(event="worker")

    @pytest.hookimpl(optionalhook=True)
    def pytest_warning_recorded(self, warning_message: "WarningMessage", nodeid: str) -> None:
        # This finds an `async` test behind a decorator that calls it and does not await it.
        name = nodeid.partition("::")[2].partition("[")[0].replace("::", ".")
        if str(warning_message.message).startswith("coroutine '%s' was never awaited" % name):
            self.emit(event="never-awaited", id=nodeid)

    def pytest_collectreport(self, report: "pytest.CollectReport") -> None:
        # Every shard sees that a module is skipped, so only the first shard reports it.
        if report.failed or (report.skipped and self.shard == 1):
            outcome, message = "error" if report.failed else "skipped", _message(report)
            self.emit(event="collected", id=report.nodeid, outcome=outcome, message=message)

    def pytest_runtest_logreport(self, report: "pytest.TestReport") -> None:
        if report.failed:
            outcome = "error" if report.when in ("setup", "teardown") else "failed"
            # pytest parses a test's whole file for each traceback that it shows.
            if _options.get("keep_going") and self.session.testsfailed >= FULL_TRACEBACKS:
                self.config.option.tbstyle = "line"
        elif report.skipped:
            outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
        else:
            # This is "passed", or pytest-rerunfailures' "rerun", or pytest-retry's "retried".
            outcome = report.outcome
        self.emit(
            event="phase",
            id=report.nodeid,
            when=report.when,
            outcome=outcome,
            seconds=getattr(report, "duration", 0),
            message=_message(report) if report.failed or report.skipped else None,
            properties=[(str(name), str(value)) for name, value in report.user_properties],
            failures=getattr(report, "sealrun_failures", 0),
            never_ran=hasattr(report, "sealrun_never_ran"),
            warnings=getattr(report, "sealrun_warnings", ()),
            subtest=type(report).__name__.lower() == "subtestreport",
        )

    def pytest_keyboard_interrupt(self) -> None:
        # `pytest.exit` arrives here too.
        self.emit(event="stopped")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        junit = getattr(self.config.option, "xmlpath", None)
        if junit:
            folder = str(self.config.invocation_params.dir)
            junit = os.path.join(folder, os.path.expanduser(os.path.expandvars(junit)))
        self.emit(event="finish", status=int(exitstatus), junit=junit)

    def note_status(self, status: int) -> None:
        """Any plugin may fail the session after `finish`, and a script may then lose the status."""
        if status:
            self.emit(event="status", status=int(status))

    def pytest_unconfigure(self) -> None:
        self.note_status(self.session.exitstatus)
        if self.getpid() == self.pid:
            os.unlink(self.marker)


def _apply_options(config: "pytest.Config", emit: "Callable[..., None]", mutator: "Any") -> None:
    register = config.pluginmanager.register
    if _options.get("keep_going"):
        config.option.continue_on_collection_errors, config.option.maxfail = True, 0
    if _options.get("stop_at_failure"):
        config.option.maxfail, config.option.tbstyle = 1, "no"
    if _options.get("only") is not None:
        register(_import_optional("sealrun_choice").Selector(config, _options["only"], emit))
    if _options.get("watch_files"):
        register(_import_optional("sealrun_choice").FileWatcher(_options, emit))
    if _options.get("marks"):
        register(_import_optional("sealrun_marks").TestMarker())
    if _options.get("list_only"):
        register(_import_optional("sealrun_choice").Lister())
    if _options.get("outlines") and sys.hexversion >= 0x030900F0:
        outlines = _import_optional("sealrun_outline")
        register(outlines.Outliner(_options["roots"][0], _options["outlines"], emit))
    if _options.get("screening") and CAN_TRACE:
        screening, side = _import_optional("sealrun_screening"), _options["screening"]
        kind = screening.NewTests if "mutants" in side else screening.OldTests
        register(kind(_options["roots"], side, emit))
    if _options.get("audit") and CAN_TRACE:
        register(_import_optional("sealrun_audit").Auditor(_options["roots"], emit))
    if mutator:
        mutator.emit = emit
        register(mutator)


def pytest_sessionstart(session: "pytest.Session") -> None:
    mutator = _mutators.pop() if _mutators else None
    if mutator:
        next(mutator.start_up, None)
    config, ancestry = session.config, list(_ancestry())
    if not ancestry or not os.access(EVENTS, os.W_OK):
        return
    sessions_above = [_has_session(process) for process in ancestry]
    is_worker = hasattr(config, "workerinput")
    shard = _read_json(SHARD)
    if not any(sessions_above) and not is_worker:
        reporter = SessionReporter(session, ancestry[0], shard[0] if shard else 1)
        config.pluginmanager.register(reporter, REPORTER)
        _end_launch(config, ancestry[1:])
        emit = reporter.emit
    elif is_worker and sessions_above[:2] == [False, True]:
        emit = EventWriter(ancestry[0], "worker").emit
    else:
        return
    config.pluginmanager.register(LoadReporter(config, emit))
    config.pluginmanager.register(ReportAnnotator())
    config.pluginmanager.register(ModelNamer())
    # An attempt that only runs chosen tests is judged by their outcomes alone.
    if _options.get("only") is None and not _options.get("screening"):
        config.pluginmanager.register(FailureWatcher(session, emit))
        finder = LostTestFinder(emit, lambda module: _import_optional(module, PACKAGE))
        config.pluginmanager.register(finder)
    _apply_options(config, emit, mutator)
    if shard:
        counted = _options.get("counted_functions", ())
        config.pluginmanager.register(ShardSelector(shard[0], shard[1], emit, counted))
    paths = _read_json(GOLDEN)
    # Under xdist the workers run the tests, and the controller only gets their reports.
    if paths and not config.pluginmanager.has_plugin("dsession") and not _options.get("screening"):
        config.pluginmanager.register(ArtifactWatcher(paths, emit, parallel=is_worker))


def _launch_file(process: str, earlier_failures: int = 0) -> str:
    """The name stays the same if a conftest.py starts pytest again with `exec`."""
    return os.path.join(EVENTS, "%s-%d.launched" % (process, earlier_failures))


def _begin_launch(config: "pytest.Config") -> None:
    """A broken conftest.py or an unknown option ends pytest before it has a session to report."""
    ancestry = list(_ancestry())
    if ancestry and os.access(EVENTS, os.W_OK) and not any(map(_has_session, ancestry)):
        _launches[config] = _launch_file(ancestry[0], len(_launches))
        open(_launches[config], "w").close()


def _end_launch(config: "pytest.Config", parents: "Sequence[str]" = ()) -> None:
    """A pytest among the `parents` has handed its work over to this one."""
    for file in [_launches.pop(config, ""), *map(_launch_file, parents)]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file)


def _exit_status(outcome: "Any") -> int:
    """What the process will exit with, if pytest's main function has ended in this way."""
    if not outcome.excinfo:
        status = outcome.get_result()
    elif isinstance(outcome.excinfo[1], SystemExit):
        status = outcome.excinfo[1].code
    else:
        return 4 if isinstance(outcome.excinfo[1], pytest.UsageError) else 1
    return status if isinstance(status, int) else int(status is not None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: "pytest.Config") -> "Generator[None, Any, None]":
    has_xdist = hasattr(config.option, "numprocesses")
    if _options.get("in_order") and has_xdist and not any(map(_has_session, _ancestry())):
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    status = _exit_status((yield))
    reporter: Any = config.pluginmanager.get_plugin(REPORTER)
    if reporter:
        reporter.note_status(status)
    elif status in (0, NO_TESTS_COLLECTED):
        # An option such as `--help` needs no session.
        _end_launch(config)


def pytest_load_initial_conftests(early_config: "pytest.Config") -> None:
    _restore_environment()
    _begin_launch(early_config)
    if _options.get("only") is not None and os.access(EVENTS, os.W_OK):
        # A mutant may break a conftest.py, and sealrun must tell that from no pytest at all.
        open(EVENTS + "/started", "w").close()
    if _options.get("marks"):
        _import_optional("sealrun_marks").mark_variables()
    if _options.pop("later_clock", None):
        _import_optional("sealrun_clock").move_ahead()
    files = _options.pop("mutate", None)
    if files and CAN_TRACE:
        _mutators.append(_import_optional("sealrun_mutants").Mutator(_options["roots"], files))
