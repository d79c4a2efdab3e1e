"""These tests run the pytest plugin without sealrun, in the interpreter that runs them.

`scripts/test-plugin` runs them on several versions of Python, so they are Python 3.7 code.
"""

import sys

import pytest

pytest.register_assert_rewrite("plugin_harness")

from plugin_harness import MODULES  # noqa: E402

# The tests import the plugin from the source tree, which they must not write to.
sys.dont_write_bytecode = True
sys.path += sorted({str(module.parent) for module in MODULES})


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "since_python(major, minor): the oldest that has the feature"
    )


def pytest_collection_modifyitems(config, items):
    # test_events.py checks that an older Python does without these features.
    def is_too_new(item):
        return any(sys.version_info < marker.args for marker in item.iter_markers("since_python"))

    config.hook.pytest_deselected(items=[item for item in items if is_too_new(item)])
    items[:] = [item for item in items if not is_too_new(item)]
