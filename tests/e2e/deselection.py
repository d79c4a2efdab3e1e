"""A pytest plugin that deselects the cases that make no sense on this host.

A test module imports it and names it in `pytest_plugins`. pytest warns about a plugin that was
imported first unless it says PYTEST_DONT_REWRITE.
"""


def only_where(condition):
    """Keeps the cases of a test for whose parameters, `uid` included, the condition holds."""

    def decorate(test):
        test.only_where = condition
        return test

    return decorate


def applies(item):
    condition = getattr(getattr(item, "function", None), "only_where", None)
    return not condition or condition(**item.callspec.params)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = [item for item in items if applies(item)]
