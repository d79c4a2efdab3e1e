"""Puts a mutant in the place of code that has been imported already, and takes it out again."""

from __future__ import annotations
import __future__

import ast
import contextlib
import gc
import itertools
import os
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from sealrun_trace import ProjectPaths, read


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _with_replaced(code: CodeType, old: CodeType, new: CodeType) -> CodeType:
    if code is old:
        return new
    constants = [
        _with_replaced(it, old, new) if isinstance(it, CodeType) else it for it in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


def _compile_like(old: CodeType, text: bytes, mutant: dict[str, Any]) -> CodeType:
    """Compiles one function. A whole module would take longer than most tests do."""
    source = text.decode(mutant["encoding"])
    tree: Any = ast.parse("if 1:\n" + source if source[0].isspace() else source)
    function = tree.body[0].body[0] if source[0].isspace() else tree.body[0]
    # The new code must close over the same variables. The class is for private names.
    names = "".join(name + ", " for name in old.co_freevars)
    function.body += ast.parse(f"return\n({names})").body
    around: Any = ast.parse(f"class {mutant['owner']}:\n def _(): [{names}] = ()")
    around.body[0].body[0].body.append(function)
    flags = old.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = compile(around, old.co_filename, "exec", flags, dont_inherit=True)
    new = next(it for it in list(_nested(module))[3:] if it.co_name == old.co_name)
    if hasattr(old, "co_qualname"):
        return new.replace(co_qualname=old.co_qualname)
    return new


def _edited(content: bytes, edits: list[Any]) -> bytes:
    for start, end, text in reversed(edits):
        content = content[:start] + text.encode() + content[end:]
    return content


class Swapper:
    def __init__(self, root: str, paths: ProjectPaths) -> None:
        self.root = root
        self.seconds_later = itertools.count(1)
        # By its file, first line and name: each function's code, and the objects that run it.
        self.users: dict[tuple[str, int, str], list[tuple[FunctionType, CodeType]]] = {}
        for it in gc.get_objects():
            name = paths[it.__code__.co_filename] if type(it) is FunctionType else None
            for code in _nested(it.__code__) if name else ():
                key = (name or "", code.co_firstlineno, code.co_name)
                self.users.setdefault(key, []).append((it, code))

    @contextlib.contextmanager
    def applied(self, mutant: dict[str, Any]) -> Iterator[None]:
        """Raises SyntaxError or ValueError for a mutant that cannot be made."""
        file = os.path.join(self.root, mutant["file"])
        original, times = read(file), os.stat(file)
        content = _edited(original, mutant["edits"])
        start, end = mutant["span"]
        text = content[start : end + len(content) - len(original)]
        users = self.users.get((mutant["file"], mutant["first_line"], mutant["function"]), [])
        compiled = {old: _compile_like(old, text, mutant) for old in {code for _, code in users}}
        before = [(function, function.__code__) for function, _ in users]
        try:
            for function, old in users:
                function.__code__ = _with_replaced(function.__code__, old, compiled[old])
            # A later import, or another process, reads the file. Bytecode goes by its time.
            self.write(file, content, times.st_mtime_ns + next(self.seconds_later) * 10**9)
            yield
        finally:
            for function, code in before:
                function.__code__ = code
            self.write(file, original, times.st_mtime_ns)

    def write(self, file: str, content: bytes, time: int) -> None:
        os.chmod(file, os.stat(file).st_mode | 0o200)
        with open(file, "wb") as stream:
            stream.write(content)
        os.utime(file, ns=(time, time))
