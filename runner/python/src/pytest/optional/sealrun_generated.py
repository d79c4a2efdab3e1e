"""Finds the assertions in code that has no source file, such as a string given to `exec`."""

from __future__ import annotations

import dis
from types import CodeType
from typing import NamedTuple

from sealrun_checks import ASSERTING

STATEMENT_ENDINGS = ("STORE_", "POP_TOP", "RAISE_", "RETURN_", "FOR_ITER")


class GeneratedCode(NamedTuple):
    """Code with assertions, and the line of the tests that ran it."""

    file: str
    line: int
    # This is true for the string itself, and false for a function that it defines.
    is_whole: bool
    key: int
    assertion_lines: frozenset[int]


def is_assertion(instruction: dis.Instruction) -> bool:
    """Each version of Python has its own instruction for the exception of an `assert`."""
    value = instruction.argval
    if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
        return value == "AssertionError" or bool(ASSERTING.match(value))
    return instruction.opname == "LOAD_ASSERTION_ERROR" or value is AssertionError


def assertion_lines(code: CodeType) -> frozenset[int]:
    """Returns the lines of which one must run for any assertion in `code` to be made."""
    found: set[int] = set()
    statement: set[int] = set()
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        # An instruction at the start of the code, which has no line of its own, is left out.
        if instruction.opname != "RESUME":
            statement.add(line)
        if is_assertion(instruction):
            found |= statement
        if instruction.opname.startswith(STATEMENT_ENDINGS):
            statement = set()
    return frozenset(found)
