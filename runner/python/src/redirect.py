"""Leads editable installs from the checkout to its copy. sealrun lays this out as `sitecustomize`.

It runs in the suite's own interpreter, so it keeps to the syntax of Python 3.6.
"""

import importlib
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

# sealrun fills these in.
ORIGINAL, COPY = "", ""


def moved(path: str) -> str:
    real = os.path.realpath(path) if os.path.isabs(path) else ""
    return COPY + real[len(ORIGINAL) :] if (real + "/").startswith(ORIGINAL + "/") else path


class Redirect:
    """Stands in front of an installer's import hook, and moves what that finds."""

    def __init__(self, finder: "Any") -> None:
        self.finder = finder

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        spec = self.finder.find_spec(name, path, target)
        origin = spec and spec.origin
        if not origin or moved(origin) == origin:
            return None
        if not os.path.exists(moved(origin)):
            raise ModuleNotFoundError("No module named " + repr(name), name=name)
        folders = spec.submodule_search_locations
        return importlib.util.spec_from_file_location(
            name,
            moved(origin),
            submodule_search_locations=folders and [moved(folder) for folder in folders],
        )


def main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [moved(entry) for entry in sys.path if entry != here]
    for finder in list(sys.meta_path):
        if "editable" in getattr(finder, "__module__", ""):
            sys.meta_path.insert(sys.meta_path.index(finder), Redirect(finder))
    # The interpreter's own `sitecustomize` must still run.
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


main()
