"""The mutants with which old and new tests are compared.

They are those of `prove --auto`, and subtler ones. A suite need not catch these, so it does no harm
if one changes nothing that matters: it counts only if the old tests caught it.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sealrun_mutants import FUNCTIONS, Module, dotted_name, mutable_nodes

if TYPE_CHECKING:
    from sealrun_mutants import Mutation

# The most telling kinds come first.
KINDS = ["nudge", "body", "raise", "boundary", "statement", "arithmetic", "condition", "return"]
KINDS += ["constant"]
ARRAY_PACKAGES = ("numpy", "torch", "jax", "jaxlib", "tensorflow", "cupy", "pandas", "fractions")
# Each size of error gets past another tolerance. In a template, `VALUE` is what was returned.
SCALED = ["VALUE * 1.01", "VALUE * 0.9", "VALUE * 1.0001", "VALUE + 0.1", "VALUE * 0.5"]
# Of a container or an object, this many members are changed, each in this many ways.
MEMBERS, WAYS = 6, 2


def nudges(value: Any, depth: int = 0) -> list[str]:
    """Returns expressions for values that are like this one, and a little off."""
    kind = type(value)
    if kind is bool:
        return ["not VALUE"]
    if kind is int:
        return ["VALUE + 1", "VALUE - 1", "VALUE * 2"]
    if kind in (float, complex):
        return SCALED
    if str(kind.__module__).partition(".")[0] in ARRAY_PACKAGES and hasattr(kind, "__mul__"):
        wider = "VALUE.double()" if hasattr(kind, "double") else "VALUE.astype('float64')"
        return [*SCALED, "VALUE + 1", "VALUE[::-1]", "VALUE[:-1]", wider]
    if kind in (str, bytes):
        letter = repr("x" if kind is str else b"x")
        return ["VALUE + " + letter, "VALUE.swapcase()", letter + " + VALUE", "VALUE[::-1]"]
    if hasattr(kind, "__next__"):
        return ["(None for _ in VALUE)"]
    if kind in (set, frozenset):
        return ["VALUE | {None}"]
    return [] if depth > 1 else list(_member_nudges(value, depth))


def _member_nudges(value: Any, depth: int) -> Iterator[str]:
    def with_member(whole: str, member: str, inner: Any) -> Iterator[str]:
        for nudge in nudges(inner, depth + 1)[:WAYS]:
            changed = nudge.replace("VALUE", member)
            yield "(lambda it: " + whole.replace("MEMBER", changed) + ")(VALUE)"

    if type(value) in (list, tuple):
        brackets = "[{}]" if type(value) is list else "({})"
        for index in sorted({*range(min(len(value), MEMBERS - 1)), len(value) - 1} - {-1}):
            whole = brackets.format(f"*it[:{index}], MEMBER, *it[{index + 1}:]")
            yield from with_member(whole, f"it[{index}]", value[index])
        yield from ["VALUE[::-1]", "VALUE[:-1]", "VALUE + VALUE[-1:]"]
    elif type(value) is dict:
        for key in [key for key in value if type(key) in (str, int)][:MEMBERS]:
            yield from with_member(f"{{**it, {key!a}: MEMBER}}", f"it[{key!a}]", value[key])
        yield "{**VALUE, 'x': None}"
    elif not depth and not callable(value):
        with contextlib.suppress(AttributeError):
            fields = dict(object.__getattribute__(value, "__dict__"))
            for name in [it for it in fields if str(it).isidentifier() and it[0] != "_"][:MEMBERS]:
                whole = f"setattr(it, {name!a}, MEMBER) or it"
                yield from with_member(whole, "it." + name, fields[name])


def _own_statements(node: Any) -> Iterator[Any]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            yield child
            yield from _own_statements(child)


class SubtleModule(Module):
    def replaced(self, kind: str, at: Any, node: Any, text: str, description: str) -> Mutation:
        return kind, at, description, [(self.start(node), self.end(node), text)]

    def nudged(self, statement: Any, value: Any, returned: dict[int, list[str]]) -> Iterator[Any]:
        lines = range(statement.lineno, statement.end_lineno + 1)
        is_simple = isinstance(value, (ast.Name, ast.Call, ast.Attribute, ast.Subscript))
        start, end = self.start(value), self.end(value)
        templates = next((returned[line] for line in lines if line in returned), None)
        # This one is for a test that results differ from each other.
        unchanging = f"globals().setdefault('first_{statement.lineno}', VALUE)"
        for template in [] if templates is None else [*templates, unchanging]:
            if template.count("VALUE") > 1:
                template = "(lambda it: " + template.replace("VALUE", "it") + ")(VALUE)"
            if not is_simple:
                template = template.replace("VALUE", "(VALUE)")
            before, _, after = template.partition("VALUE")
            edits = [(start, start, before), (end, end, after)]
            how = "was always its first" if "globals" in before else "was changed a little"
            yield "nudge", statement, "its result " + how, edits

    def raised(self, node: Any) -> Iterator[Mutation]:
        yield self.replaced("raise", node, node, "pass", "it did not raise")
        call = node.exc if isinstance(node.exc, ast.Call) else None
        if call and call.args:
            description = "the error had another message"
            yield self.replaced("raise", node, call.args[0], '"another message"', description)
        if node.exc:
            other = "ValueError" if dotted_name(node.exc) == "TypeError" else "TypeError"
            name = call.func if call else node.exc
            yield self.replaced("raise", node, name, other, f"it raised `{other}`")

    def other_errors(self, function: Any) -> Iterator[Mutation]:
        """Changes whatever the function raises. Its body stays, below a shallower `try`."""
        first = min(
            it.lineno for it in [function.body[0], *getattr(function.body[0], "decorator_list", ())]
        )
        own, body = (re.split(rb"\S", self.lines[line - 1])[0] for line in (function.lineno, first))
        if len(body) >= len(own) + 2 and body.startswith(own + b" "):
            indent, start, end = own.decode() + " ", self.line_starts[first - 1], self.end(function)
            handler = f'\n{indent}except Exception: raise Exception("another error")'
            whole = ast.Pass(lineno=first, end_lineno=function.end_lineno)
            edits = [(start, start, indent + "try:\n"), (end, end, handler)]
            yield "raise", whole, "it raised another kind of error", edits

    def constants(self, function: Any) -> Iterator[Mutation]:
        for statement in function.body[ast.get_docstring(function) is not None :]:
            for node in mutable_nodes(statement):
                value = node.value if isinstance(node, ast.Constant) else None
                if isinstance(value, bool):
                    new = repr(not value)
                elif isinstance(value, (int, float)):
                    new = repr(value + 1 if isinstance(value, int) or not value else value * 1.125)
                elif isinstance(value, str) and len(value) < 80:
                    new = ascii(value + "x")
                else:
                    continue
                description = f"`{value!a}` became `{new}`"
                yield self.replaced("constant", node, node, new, description)

    def all_mutations(self, function: Any, returned: dict[int, list[str]]) -> Iterator[Mutation]:
        """`returned` has the nudges for what each line was seen to return or yield."""
        yield from self.function_mutations(function)
        yield from self.constants(function)
        yield from self.other_errors(function)
        for node in _own_statements(function):
            value = getattr(node, "value", None)
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            is_stored = any(isinstance(it, (ast.Attribute, ast.Subscript)) for it in targets)
            if isinstance(node, ast.Return) and value:
                yield from self.nudged(node, value, returned)
            elif isinstance(node, ast.Expr) and isinstance(value, ast.Yield) and value.value:
                yield from self.nudged(node, value.value, returned)
            elif isinstance(node, ast.Raise):
                yield from self.raised(node)
            elif isinstance(node, ast.Expr) and isinstance(value, (ast.Call, ast.Await)):
                yield self.replaced("statement", node, node, "pass", "a call was left out")
            elif isinstance(node, ast.Assert):
                yield self.replaced("raise", node, node, "pass", "an assertion was left out")
            elif isinstance(node, (ast.AugAssign, ast.Delete)) or (is_stored and value):
                yield self.replaced("statement", node, node, "pass", "a statement was left out")
                if isinstance(node, (ast.Assign, ast.AnnAssign)):
                    description = "it stored another value"
                    yield self.replaced("statement", node, value, "object()", description)
