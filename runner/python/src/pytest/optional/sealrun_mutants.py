"""The part of sealrun's pytest plugin that makes mutants, and finds which tests reach each line.

It runs in the project's own interpreter, so that the project's syntax is never too new for it.
"""

from __future__ import annotations

import ast
import bisect
import io
import re
import tokenize
from typing import TYPE_CHECKING, Any

import pytest
from sealrun_trace import Trace, TracingPlugin, merged_lines, read

if TYPE_CHECKING:
    from collections.abc import Iterator

    # An edit has its first byte, the byte after its last, and the text that replaces them.
    Edit = tuple[int, int, str]
    # A mutation has a kind, the node whose lines a test must reach, a description and edits.
    Mutation = tuple[str, Any, str, list[Edit]]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SWAPS = {
    ast.Lt: ("boundary", "<", "<="),
    ast.LtE: ("boundary", "<=", "<"),
    ast.Gt: ("boundary", ">", ">="),
    ast.GtE: ("boundary", ">=", ">"),
    ast.Eq: ("condition", "==", "!="),
    ast.NotEq: ("condition", "!=", "=="),
    ast.Is: ("condition", "is", "is not"),
    ast.IsNot: ("condition", "is not", "is"),
    ast.In: ("condition", "in", "not in"),
    ast.NotIn: ("condition", "not in", "in"),
    ast.And: ("condition", "and", "or"),
    ast.Or: ("condition", "or", "and"),
    ast.Add: ("arithmetic", "+", "-"),
    ast.Sub: ("arithmetic", "-", "+"),
    ast.Mult: ("arithmetic", "*", "/"),
    ast.Div: ("arithmetic", "/", "*"),
    ast.FloorDiv: ("arithmetic", "//", "*"),
    ast.Mod: ("arithmetic", "%", "//"),
    ast.Pow: ("arithmetic", "**", "*"),
}
# The arguments of these calls are only messages.
LOGGING = re.compile(
    r"(^|\.)(_*log(ger|ging)?|warnings)\.\w+$|^(print|pprint|warn|tqdm\.write)$", re.IGNORECASE
)
EXCUSE = re.compile(rb"#\s*(?:sealrun|pragma):\s*no[ -]mutate\b[\s:,;-]*(.*)", re.IGNORECASE)
CONTEXT = 3


def dotted_name(node: Any) -> str:
    if isinstance(node, ast.Attribute):
        return dotted_name(node.value) + "." + node.attr
    return dotted_name(node.func) if isinstance(node, ast.Call) else str(getattr(node, "id", ""))


def is_logging(node: Any) -> bool:
    call = node.value if isinstance(node, ast.Expr) else node
    return isinstance(call, ast.Call) and bool(LOGGING.search(dotted_name(call)))


def is_sequence(node: Any) -> bool:
    is_string = isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))
    return is_string or isinstance(node, (ast.JoinedStr, ast.List))


def does_nothing(statement: Any) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Return):
        return value is None or (isinstance(value, ast.Constant) and value.value is None)
    if isinstance(statement, ast.Raise):
        return dotted_name(statement.exc) == "NotImplementedError"
    is_constant = isinstance(statement, ast.Expr) and isinstance(value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass) or is_logging(statement)


def mutable_nodes(node: Any) -> Iterator[Any]:
    """Walks `node`, leaving out inner functions, annotations, messages and assertions."""
    if isinstance(node, (ast.JoinedStr, ast.Assert, ast.Raise, *FUNCTIONS)) or is_logging(node):
        return
    yield node
    is_only_logging = isinstance(node, ast.If) and all(map(is_logging, node.body + node.orelse))
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "annotation", None) and not is_only_logging:
            yield from mutable_nodes(child)


class Module:
    def __init__(self, content: bytes) -> None:
        self.content, self.tree = content, ast.parse(content)
        self.encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        self.lines = content.splitlines(keepends=True)
        self.line_starts = [0]
        for line in self.lines:
            self.line_starts.append(self.line_starts[-1] + len(line))

    def offset(self, line: int, column: int) -> int:
        """`ast` counts a column in bytes of UTF-8, whatever the file's encoding is."""
        before = self.lines[line - 1].decode(self.encoding).encode()[:column].decode()
        encoding = "utf-8" if self.encoding == "utf-8-sig" and line > 1 else self.encoding
        return self.line_starts[line - 1] + len(before.encode(encoding))

    def line_at(self, offset: int) -> int:
        return bisect.bisect_right(self.line_starts, offset)

    def start(self, node: Any) -> int:
        return self.offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self.offset(node.end_lineno, node.end_col_offset)

    def swap(self, node: Any, operator: Any, left: Any, right: Any) -> Iterator[Mutation]:
        if type(operator) not in SWAPS:
            return
        kind, old, new = SWAPS[type(operator)]
        start = self.end(left)
        between = self.content[start : self.start(right)]
        between = re.sub(rb"#.*", lambda comment: b" " * len(comment[0]), between)
        found = re.search(r"[\s\\]+".join(map(re.escape, old.split())).encode(), between)
        if found and not (kind == "arithmetic" and (is_sequence(left) or is_sequence(right))):
            edit = (start + found.start(), start + found.end(), new)
            equals = "=" if isinstance(node, ast.AugAssign) else ""
            yield kind, node, f"`{old}{equals}` became `{new}{equals}`", [edit]

    def node_mutations(self, node: Any) -> Iterator[Mutation]:
        if isinstance(node, ast.Compare):
            for operands in zip(node.ops, [node.left, *node.comparators], node.comparators):
                yield from self.swap(node, *operands)
        elif isinstance(node, ast.BoolOp):
            for left, right in zip(node.values, node.values[1:]):
                yield from self.swap(node, node.op, left, right)
        elif isinstance(node, ast.BinOp):
            yield from self.swap(node, node.op, node.left, node.right)
        elif isinstance(node, ast.AugAssign):
            yield from self.swap(node, node.op, node.target, node.value)
        elif isinstance(node, (ast.If, ast.IfExp)):
            # Swapping `==` for `!=` has already negated such a condition.
            operators = getattr(node.test, "ops", [None])
            is_negated = len(operators) == 1 and "condition" in SWAPS.get(type(operators[0]), ())
            if not is_negated and len(list(mutable_nodes(node))) > 1:
                start, end = self.start(node.test), self.end(node.test)
                gap = " " if self.content[start - 1 : start].isalpha() else ""
                edits = [(start, start, gap + "not ("), (end, end, ")")]
                yield "condition", node.test, "the condition was negated", edits
        elif isinstance(node, ast.Return) and not does_nothing(node):
            value = getattr(node.value, "value", None)
            is_boolean = isinstance(node.value, ast.Constant) and isinstance(value, bool)
            new = str(not value) if is_boolean else "None"
            edit = (self.start(node), self.end(node), "return " + new)
            yield "return", node, f"it returned `{new}`", [edit]

    def function_mutations(self, function: Any) -> Iterator[Mutation]:
        body = function.body[ast.get_docstring(function) is not None :]
        if all(map(does_nothing, body)):
            return
        nodes = [node for statement in body for node in mutable_nodes(statement)]
        is_generator = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes)
        first = min([body[0], *getattr(body[0], "decorator_list", ())], key=self.start)
        start = self.start(first)
        if first is not body[0]:
            start = self.content.rindex(b"@", 0, start)
        whole = ast.Pass(lineno=first.lineno, end_lineno=body[-1].end_lineno)
        edit = (start, self.end(body[-1]), "return; yield" if is_generator else "return None")
        yield "body", whole, f"the body of `{function.name}` was emptied", [edit]
        for node in nodes:
            for mutation in self.node_mutations(node):
                # Returning None from the only statement is the same as emptying the body.
                if body != [node] or "`None`" not in mutation[2]:
                    yield mutation

    def excuse(self, *lines: int) -> str | None:
        """Returns the reason in a comment that ends one of the lines, or stands alone above one."""
        found = [EXCUSE.search(self.lines[line - 1]) for line in lines]
        found += [EXCUSE.match(self.lines[line - 2].lstrip()) for line in lines if line > 1]
        return next((match[1].decode(errors="replace").strip() for match in found if match), None)

    def mutants(self, name: str) -> Iterator[dict[str, object]]:
        for function in ast.walk(self.tree):
            if not isinstance(function, FUNCTIONS):
                continue
            signature = range(function.lineno, max(function.body[0].lineno, function.lineno + 1))
            for kind, node, description, edits in self.function_mutations(function):
                line = self.line_at(edits[0][0])
                if kind == "body":
                    line = function.lineno
                first = max(line - CONTEXT, 1)
                shown = self.lines[first - 1 : line + CONTEXT]
                lines = [text.decode(self.encoding).rstrip()[:200] for text in shown]
                yield {
                    "place": {"file": name, "line": line, "first_line": first, "lines": lines},
                    "kind": kind,
                    "description": description,
                    "function": function.lineno,
                    "reach": (node.lineno, node.end_lineno),
                    # Only the first test to call a cached function runs its lines.
                    "is_cached": "cache" in " ".join(map(dotted_name, function.decorator_list)),
                    "excuse": self.excuse(line, *signature),
                    "edits": edits,
                }


class Mutator(TracingPlugin):
    def __init__(self, roots: list[str], files: list[str]) -> None:
        """Starts tracing at once, because a `conftest.py` may import the project."""
        super().__init__(roots, lambda **event: None)
        self.root, self.files = roots[0], set(files)
        self.start_up = self.trace_phase("collection")
        next(self.start_up)

    def wants_lines(self, name: str) -> bool:
        return name in self.files

    def report_lines(self, test: str | None, traces: list[Trace]) -> None:
        lines = merged_lines(traces)
        self.emit(
            event="reached",
            id=test,
            lines={name: sorted(filter(None, numbers)) for name, numbers in lines.items()},
            has_gaps=any(trace.started_processes() or not trace.is_complete for trace in traces),
        )

    def report_test(self, item: pytest.Item, traces: list[Trace]) -> None:
        self.report_lines(item.nodeid, traces)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        yield from self.trace_phase("collection")
        self.report_lines(None, self.traces)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Under xdist every worker would make the same mutants.
        worker = getattr(session.config, "workerinput", {}).get("workerid", "gw0")
        if worker != "gw0" or session.config.pluginmanager.has_plugin("dsession"):
            return
        tests = [item for item in session.items if hasattr(item, "function")]
        test_modules = {self.paths[str(getattr(item, "fspath", ""))] for item in tests}
        for name in sorted(self.files - test_modules):
            try:
                content = read(self.root + "/" + name)
                mutants = list(Module(content).mutants(name))
                self.emit(event="mutants", file=name, size=len(content), mutants=mutants)
            except (OSError, SyntaxError, ValueError, RecursionError) as error:
                self.emit(event="unparsed", file=name, cause=str(error))
        self.emit(event="mutated")
