"""Rewrites a module's assertions as pytest does, for the bytecode that sealrun compiles."""

import pathlib
import types
from typing import Any

from _pytest.assertion import rewrite

# pytest has no public way to do this. Where these names are gone, sealrun keeps no such bytecode.
_private: Any = rewrite


def rewritten(source: str, tag: str) -> "types.CodeType | None":
    if tag != _private.PYTEST_TAG:
        return None
    code: types.CodeType = _private._rewrite_test(pathlib.Path(source), None)[1]
    return code
