"""The plugin works out the edits that make each mutant of a file."""

import ast
import textwrap

import pytest
from sealrun_mutants import Module

pytestmark = pytest.mark.since_python(3, 8)


def mutants_of(source):
    """Each mutant, with the source that its edits give as `source`."""
    content = source if isinstance(source, bytes) else textwrap.dedent(source).encode()
    mutants = list(Module(content).mutants("calc.py"))
    for mutant in mutants:
        edited = content
        for start, end, text in reversed(mutant["edits"]):
            edited = edited[:start] + text.encode() + edited[end:]
        ast.parse(edited)
        mutant["source"] = edited
    return mutants


def in_function(statement):
    return ("def f():\n    start()\n" + textwrap.indent(statement, "    ")).encode()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("a < b", [("boundary", "a <= b")]),
        ("a > b", [("boundary", "a >= b")]),
        ("a <= b >= c", [("boundary", "a < b >= c"), ("boundary", "a <= b > c")]),
        ("a == b", [("condition", "a != b")]),
        ("a != b", [("condition", "a == b")]),
        ("a is b", [("condition", "a is not b")]),
        ("a is  not b", [("condition", "a is b")]),
        ("a in b", [("condition", "a not in b")]),
        ("a not in b", [("condition", "a in b")]),
        ("a and b or c", [("condition", "a and b and c"), ("condition", "a or b or c")]),
        ("(a) + (b)", [("arithmetic", "(a) - (b)")]),
        ("a - b", [("arithmetic", "a + b")]),
        ("a * b", [("arithmetic", "a / b")]),
        ("a / b", [("arithmetic", "a * b")]),
        ("a // b", [("arithmetic", "a * b")]),
        ("a % b", [("arithmetic", "a // b")]),
        ("a ** b", [("arithmetic", "a * b")]),
        ("a += b", [("arithmetic", "a -= b")]),
        ("(a  # one + two\n + b)", [("arithmetic", "(a  # one + two\n - b)")]),
        ("if a: b()", [("condition", "if not (a): b()")]),
        ("if a == b: c()", [("condition", "if a != b: c()")]),
        ("if a < b: c()", [("condition", "if not (a < b): c()"), ("boundary", "if a <= b: c()")]),
        ("a if[b]else c", [("condition", "a if not ([b])else c")]),
        ("return a", [("return", "return None")]),
        ("return True", [("return", "return False")]),
        ("return False", [("return", "return True")]),
        ("return None", []),
        ("a | b", []),
        ("'%s' % a", []),
        ("[a] + b", []),
        ("f'{a + b}'", []),
        ("a: Shape[n + 1] = b", []),
        ("assert a < b", []),
        ("raise Error(a + b)", []),
        ("print(a + b)", []),
        ("logging.info('adding %s', a + b)", []),
        ("self._logger.debug(a + b)", []),
        ("if a < b: warnings.warn(c)", []),
    ],
)
def test_a_statement_gets_these_mutants(statement, expected):
    body, *others = mutants_of(in_function(statement))
    assert (body["kind"], body["source"]) == ("body", b"def f():\n    return None")
    found = [(mutant["kind"], mutant["source"]) for mutant in others]
    assert found == [(kind, in_function(mutated)) for kind, mutated in expected]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(): return a", ["def f(): return None"]),
        ("async def f(): await a", ["async def f(): return None"]),
        ("def f(): yield a", ["def f(): return; yield"]),
        ("def f():\n 'Text.'\n a()", ["def f():\n 'Text.'\n return None"]),
        ("class A:\n def f(self): a()", ["class A:\n def f(self): return None"]),
        ("def f():\n @wraps(a)\n def g(): pass", ["def f():\n return None"]),
        ("def f(): pass", []),
        ("def f(): ...", []),
        ("def f(): 'Text.'", []),
        ("def f(): raise NotImplementedError()", []),
        ("LIMIT = a + b", []),
    ],
)
def test_a_body_is_emptied_unless_it_does_nothing(source, expected):
    assert [mutant["source"].decode() for mutant in mutants_of(source)] == expected


def test_a_mutant_says_where_it_is_what_changed_and_which_lines_a_test_must_reach():
    source = "@lru_cache()\ndef f(a):\n    a -= 1\n    return (a\n        >= 18)\ndef g(): f(1)"
    keys = ("description", "function", "reach", "is_cached")
    mutants = mutants_of(source)
    assert [(mutant["place"]["line"], *map(mutant.get, keys)) for mutant in mutants] == [
        (2, "the body of `f` was emptied", 2, (3, 5), True),
        (3, "`-=` became `+=`", 2, (3, 3), True),
        (4, "it returned `None`", 2, (4, 5), True),
        (5, "`>=` became `>`", 2, (4, 5), True),
        (6, "the body of `g` was emptied", 6, (6, 6), False),
    ]
    lines = source.splitlines()[1:]
    assert mutants[3]["place"] == {"file": "calc.py", "line": 5, "first_line": 2, "lines": lines}


@pytest.mark.parametrize(
    ("source", "excuses"),
    [
        ("def f():\n a + b  # sealrun: no mutate, it is a guess", [None, "it is a guess"]),
        ("def f():\n # sealrun: no mutate, above\n a + b", ["above", "above"]),
        ("def f():\n c()\n # sealrun: no mutate, above\n a + b", [None, "above"]),
        ("def f():\n c()  # sealrun: no mutate, another line\n a + b", [None, None]),
        ("def f():  # pragma: no mutate\n a + b", ["", ""]),
    ],
)
def test_a_comment_excuses_its_line_or_its_function(source, excuses):
    assert [mutant["excuse"] for mutant in mutants_of(source)] == excuses


@pytest.mark.parametrize(
    ("source", "encoding"),
    [
        ("def f(größe):\n    return len('ü') >= größe\n", "utf-8"),
        ("def f(größe):\r\n    return len('ü') >= größe\r\n", "utf-8-sig"),
        ("def f(größe): return len('ü') >= größe\n", "utf-8-sig"),
        ("# coding: latin-1\ndef f(größe):\n    return len('ü') >= größe\n", "latin-1"),
    ],
)
def test_an_edit_keeps_the_files_encoding_and_line_endings(source, encoding):
    _, boundary = mutants_of(source.encode(encoding))
    assert boundary["source"] == source.replace(">=", ">").encode(encoding)
