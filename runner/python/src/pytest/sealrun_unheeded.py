"""The part of sealrun's pytest plugin that notices failures of which pytest only warns.

These are a test that returns False, and an exception that no caller can catch. It sees them itself,
and not through pytest's warnings, which a filter can hide and which older versions do not give.
"""

import functools
import inspect
import opcode
import re
import sys
import threading
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

MESSAGE_LIMIT = 200
STANDARD_LIBRARY = threading.__file__.rpartition("/")[0] + "/"
THREAD_WARNING = "PytestUnhandledThreadExceptionWarning"

LOAD_CONST, RETURN_VALUE = opcode.opmap["LOAD_CONST"], opcode.opmap["RETURN_VALUE"]
# Only Python 3.12 and 3.13 have this instruction.
RETURN_CONST = opcode.opmap.get("RETURN_CONST", RETURN_VALUE)
RETURNS = re.compile(b"[%s]" % re.escape(bytes([RETURN_VALUE, RETURN_CONST])))
# From Python 3.15, these constants are loaded by an instruction of their own.
COMMON_CONSTANTS = {
    function.__code__.co_code[-4:-2]: function()
    for function in (lambda: None, lambda: False, lambda: True)
}
COMPUTED = object()


def _returned_values(code: "types.CodeType") -> "Iterator[object]":
    """The constant of each `return`, or COMPUTED. `dis` would take as long as a small test does."""
    data = code.co_code
    for found in RETURNS.finditer(data[::2]):
        at = 2 * found.start()
        if data[at] == RETURN_VALUE:
            at -= 2
        if data[at] in (LOAD_CONST, RETURN_CONST) and len(code.co_consts) <= 256:
            yield code.co_consts[data[at + 1]]
        else:
            yield COMMON_CONSTANTS.get(data[at : at + 2], COMPUTED)


def _is_false(value: "Any") -> bool:
    """Whether this is False, also as an array library's scalar or as in `(False, "reason")`."""
    if type(value) is tuple and value:
        return value[0] is False
    try:
        if hasattr(type(value), "dtype"):
            return value.shape == () and "bool" in str(value.dtype) and not value
    except Exception:
        # A symbolic tensor has no truth value.
        return False
    return value is False


def _may_return_false(function: "Any") -> bool:
    """A decorator's computed value is taken to be that of the function inside it."""
    layers = []
    while isinstance(function, types.FunctionType) and function not in layers:
        layers.append(function)
        function = getattr(function, "__wrapped__", None)
    for layer in layers:
        for value in _returned_values(layer.__code__):
            if _is_false(value) or (value is COMPUTED and layer is layers[-1]):
                return True
    return False


def _with_result_seen(function: "Any", see: "Callable[[object], None]") -> "Any":
    def call(*arguments: object, **keywords: object) -> object:
        __tracebackhide__ = True
        result = function(*arguments, **keywords)
        see(result)
        return result

    async def call_and_await(*arguments: object, **keywords: object) -> object:
        __tracebackhide__ = True
        result = await function(*arguments, **keywords)
        see(result)
        return result

    is_async = inspect.iscoroutinefunction(function)
    return functools.update_wrapper(call_and_await if is_async else call, function)


def _module_of(hook: object) -> str:
    function = hook.func if isinstance(hook, functools.partial) else hook
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _is_failed_check(error: object) -> bool:
    return isinstance(error, (AssertionError, pytest.fail.Exception))


def _is_own(trace: "types.TracebackType | None") -> bool:
    """Whether this starts in the project's code, and not in a library."""
    file = trace.tb_frame.f_code.co_filename if trace else STANDARD_LIBRARY
    return not file.startswith(STANDARD_LIBRARY) and "-packages/" not in file


def _describe(error: object) -> str:
    try:
        text = str(error).strip().partition("\n")[0]
    except Exception:
        text = ""
    return (type(error).__name__ + (": " + text if text else ""))[:MESSAGE_LIMIT]


def _expects_a_crash(node: "Any") -> bool:
    """Whether a mark on the test names pytest's warning about threads, and ignores it."""
    filters = [str(text) for mark in node.iter_markers("filterwarnings") for text in mark.args]
    return any(text.startswith("ignore") and THREAD_WARNING in text for text in filters)


class FailureWatcher:
    def __init__(self, session: "pytest.Session", emit: "Callable[..., None]") -> None:
        self.emit = emit
        # The test that is running, or what is being collected.
        self.node: Any = session
        self.is_in_test = self.has_ended = False
        # What goes onto that test's next report, and so is forgotten with a try that failed.
        self.pending: list[dict[str, str]] = []
        self.hook_before_tests: object = None
        # The public hook would not say which test made the thread, and pytest keeps replacing it.
        is_old = sys.hexversion < 0x030800F0
        self.patched = "_format_exc" if is_old else "_make_invoke_excepthook"
        self.original: Any = getattr(threading, self.patched, None)
        if self.original:
            replacement = self.format_failure if is_old else self.make_thread_hook
            setattr(threading, self.patched, replacement)

    def note(self, kind: str, node: "Any", message: str) -> None:
        warning = {"kind": kind, "test": node.nodeid or "(session)", "message": message}
        if self.is_in_test and node is self.node:
            self.pending.append(warning)
        else:
            self.emit(event="warning", warning=warning)

    def note_thread(self, node: "Any") -> None:
        error = sys.exc_info()[1]
        # A thread that outlives the session may crash merely because pytest has closed its output.
        is_excused = isinstance(error, SystemExit) or self.has_ended or _expects_a_crash(node)
        if _is_failed_check(error) or not is_excused:
            self.note("thread", node, _describe(error))

    def format_failure(self) -> object:
        self.note_thread(self.node)
        return self.original()

    def make_thread_hook(self) -> "Callable[[object], None]":
        """Is called as a thread is made, so its failure counts for the test that made it."""
        node, invoke = self.node, self.original()

        def note_and_invoke(thread: object) -> None:
            try:
                # A test that has put in a hook of its own deals with the failure itself.
                hook = threading.excepthook
                if hook is self.hook_before_tests or _module_of(hook) in ("_pytest", "_thread"):
                    self.note_thread(node)
            finally:
                invoke(thread)

        return note_and_invoke

    @pytest.hookimpl(optionalhook=True)
    def pytest_warning_recorded(self, warning_message: "Any") -> None:
        # In a Python whose threads work in another way, pytest's warning is all that there is.
        if not self.original and warning_message.category.__name__ == THREAD_WARNING:
            self.note("thread", self.node, _describe(warning_message.message))

    def watch_finalizers(self) -> None:
        """Before version 8.4, pytest puts in a new hook for each phase. It also takes ours out."""
        hook: Any = getattr(sys, "unraisablehook", None)
        if _module_of(hook) != "_pytest":
            return

        def note_and_invoke(unraisable: "Any") -> None:
            # Other errors in finalizers are common, and come whenever garbage is collected.
            if _is_failed_check(unraisable.exc_value) and _is_own(unraisable.exc_traceback):
                self.note("thread", self.node, _describe(unraisable.exc_value))
            hook(unraisable)

        sys.unraisablehook = note_and_invoke

    def pytest_collectstart(self, collector: "pytest.Collector") -> None:
        self.node = collector

    def pytest_collection_finish(self) -> None:
        self.hook_before_tests = getattr(threading, "excepthook", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: "pytest.Item") -> None:
        self.node, self.is_in_test = item, True
        self.watch_finalizers()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.watch_finalizers()

    # This is the innermost wrapper, so that the others find the test's own function.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: "Any") -> "Iterator[None]":
        self.watch_finalizers()
        test: Any = item.obj if isinstance(item, pytest.Function) else None
        is_method = isinstance(test, types.MethodType)
        function = test.__func__ if is_method else test
        if not _may_return_false(function) or inspect.isgeneratorfunction(function):
            yield
            return

        def see(result: object) -> None:
            if _is_false(result):
                self.note("returned-false", item, "it returned False")

        watched = _with_result_seen(function, see)
        item.obj = types.MethodType(watched, test.__self__) if is_method else watched
        # unittest looks an `async` test up on its instance.
        is_looked_up = is_method and getattr(test.__self__, "_testMethodName", None) == item.name
        if is_looked_up:
            setattr(test.__self__, item.name, item.obj)
        yield
        item.obj = test
        if is_looked_up:
            vars(test.__self__).pop(item.name, None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: "Any") -> "Generator[None, Any, None]":
        outcome = yield
        if call.when == "teardown":
            self.is_in_test = False
        if not self.pending or outcome.excinfo:
            return
        report = outcome.get_result()
        warnings, self.pending = self.pending, []
        if not report.failed and not hasattr(report, "wasxfail"):
            report.sealrun_warnings = warnings

    def pytest_unconfigure(self) -> None:
        self.has_ended, self.is_in_test = True, False
        if self.original:
            setattr(threading, self.patched, self.original)
