"""The outline of a test says what it checks, in a form that `verify --base` can compare."""

import importlib.util
import textwrap

import pytest
from plugin_harness import Run
from sealrun_outline import _outline
from sealrun_parts import Sources

pytestmark = pytest.mark.since_python(3, 9)

HEAD = """
LEAST = 0.8
def check_sum(a, b):
    assert add(a, b) == 3
def recurse():
    recurse()
class Case:
    def is_empty(self): assert self.rows == []
"""


@pytest.fixture
def outline(tmp_path_factory):
    """Gives the outline of a test with this body."""

    def outline(body, head=HEAD):
        file = tmp_path_factory.mktemp("outline") / "test_it.py"
        file.write_text(head + "def test(self, given):\n" + textwrap.indent(body, "    "))
        spec = importlib.util.spec_from_file_location("test_it", file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return _outline(module.test, module.Case, Sources(str(file.parent)))

    return outline


def forms(outline):
    return [(check["form"], check["bounds"]) for check in outline["checks"]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert add(1, 2) == 3", [("3 Eq _", [])]),
        ("assert ready()", [("_", [])]),
        ("assert not ready()", [("not _", [])]),
        ("assert a() is None and b() in (1, 2)", [("(_ Is NoneAnd_ In (1, 2))", [])]),
        ("assert score() > 0.8", [("_ Gt #", [-0.8])]),
        ("assert score() > LEAST", [("_ Gt #", [-0.8])]),
        ("assert 1 <= score() < 5", [("# LtE _ Lt #", [-1, 5])]),
        ("most = 5\nassert loss() < most", [("_ Lt #", [5])]),
        ("most = 5\nmost = 6\nassert loss() < most", [("_ Lt _", [])]),
        ("given = 5\nassert loss() < given", [("_ Lt _", [])]),
        ("assert score() == approx(0.9, abs=0.01)", [("Eq _ approx(0.9,abs=#)", [0.01])]),
        ("self.assertAlmostEqual(a(), 1, places=3)", [("assertAlmostEqual(_,1,places=#)", [-3])]),
        (
            "assert_allclose(a(), 1, rtol=0.1, err_msg='x')",
            [("assert_allclose(_,1,rtol=#)", [0.1])],
        ),
        ("self.assertEqual(*pair)", [("assertEqual(_)", [])]),
        ("with pytest.raises(KeyError, match='x'): a()", [("raises(_,match='x')", [])]),
        ("self.is_empty()", [("Eq [] _", [])]),
        ("add(1, 2); assert True", []),
        ("recurse()", []),
        ("assert verify(a(), 1)", [("verify(_,1)", [])]),
        ("if a(): assert b() == 3", [("perhaps 3 Eq _", [])]),
        ("try: assert b() == 3\nexcept Exception: pass", [("perhaps 3 Eq _", [])]),
        ("try: assert b() == 3\nfinally: pass", [("3 Eq _", [])]),
        ("return\nassert b() == 3", [("perhaps 3 Eq _", [])]),
    ],
)
def test_a_check_has_a_form_and_bounds(outline, body, expected):
    assert forms(outline(body)) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("assert add(1, 2) == 3", "check_sum(1, 2)", id="helper extracted"),
        pytest.param("assert add(1, 2) == 3", "self.assertEqual(add(1, 2), 3)", id="unittest"),
        pytest.param("assert add(1, 2) == 3", "assert 3 == add(1, 2)", id="sides swapped"),
        pytest.param("assert add(1, 2) == 3", "assert plus(1, 2) == 3", id="function renamed"),
        pytest.param("assert score() > 1", "assert score('test') > 1", id="signature changed"),
        pytest.param("assert score() > 1", "self.assertGreater(score(), 1, 'low')", id="message"),
        pytest.param("assert a() == {1, 2}", "assert a() == {2, 1}", id="set reordered"),
        pytest.param("pytest.raises(KeyError)", "self.assertRaises(KeyError)", id="raises"),
    ],
)
def test_a_check_that_is_only_written_differently_is_the_same(outline, old, new):
    assert forms(outline(old)) == forms(outline(new)) != []


@pytest.mark.parametrize(
    ("template", "strict", "loose"),
    [
        ("assert score() > {}", 0.8, 0.1),
        ("assert {} > loss()", 0.1, 0.8),
        ("assert score() == pytest.approx(0.9, abs={})", 0.01, 0.5),
        ("assert score() == pytest.approx(0.9, abs={})", 0.001, 0.01),
        ("assert math.isclose(score(), 0.9, rel_tol={})", 0.01, 0.5),
        ("self.assertAlmostEqual(score(), 0.9, places={})", 7, 2),
    ],
)
def test_a_looser_check_has_the_same_form_and_a_higher_bound(outline, template, strict, loose):
    ((old_form, old_bounds),) = forms(outline(template.format(strict)))
    ((new_form, new_bounds),) = forms(outline(template.format(loose)))
    assert new_form == old_form and new_bounds > old_bounds


def test_a_bound_in_a_constant_is_shown_by_its_value_and_is_part_of_the_code(outline):
    old = outline("assert score() > LEAST")
    new = outline("assert score() > LEAST", HEAD.replace("0.8", "0.1"))
    assert [one["checks"][0]["text"] for one in (old, new)] == ["score() > 0.8", "score() > 0.1"]
    assert old["code"] != new["code"]


@pytest.mark.parametrize(
    ("body", "same"),
    [
        ("'Text.'\nassert add(1,2)==3  # comment", ["code", "nameless", "words"]),
        ("assert plus(1, 2) == 3", ["nameless"]),
        ("assert add(2, 1) == 3", ["words"]),
        ("assert add(1, 2) == 4", []),
    ],
)
def test_the_digests_and_words_tell_how_far_a_test_has_changed(outline, body, same):
    old, new = outline("assert add(1, 2) == 3"), outline(body)
    assert [key for key in ("code", "nameless", "words") if old[key] == new[key]] == same


CASES = """
import pytest
@pytest.mark.parametrize(("a", "total"), [(0, 0), (5, 10)])
def test_double(a, total): assert a + a == total
@pytest.mark.parametrize(("a", "total"), [(0, 0), (5, 10)], ids=["zero", "five"])
def test_named(a, total): assert a + a == total
@pytest.mark.parametrize("n", [1])
@pytest.mark.parametrize(("a", "total"), [(5, 10)])
def test_wider(n, a, total): assert a + a == total
@pytest.mark.parametrize("thing", [object()])
def test_object(thing): assert thing
class TestClass:
    def test_method(self):
        assert len('''
at the margin''') == 14
exec("def test_without_source(): pass")
"""


@pytest.fixture(scope="module")
def outlines(tmp_path_factory):
    options = {"outlines": {"modules": {}, "data": {}}}
    run = Run(tmp_path_factory.mktemp("cases"), {"test_it.py": CASES}, options=options)
    return {test: event["outline"] for test, event in run.exits(0).by_test("outline").items()}


def test_a_case_is_known_by_its_values_whatever_it_is_called(outlines):
    five, named = outlines["test_double[5-10]"], outlines["test_named[five]"]
    assert five["function"] == "test_it.py::test_double" and five["words"] == ["10", "5"]
    assert {**named, "function": five["function"]} == five
    assert five["parameters"] != outlines["test_double[0-0]"]["parameters"]


def test_a_case_keeps_its_values_when_it_gains_a_parameter(outlines):
    old, new = outlines["test_double[5-10]"], outlines["test_wider[5-10-1]"]
    assert set() < set(old["values"]) < set(new["values"])


def test_a_value_that_differs_between_processes_is_left_out(outlines):
    case = outlines["test_object[thing0]"]
    assert (case["parameters"], case["values"]) == (None, [])


def test_a_method_has_an_outline_and_a_test_without_source_has_none(outlines):
    method = outlines["test_method"]
    assert method["function"] == "test_it.py::TestClass::test_method"
    assert forms(method) == [("14 Eq _", [])]
    assert "test_without_source" not in outlines
