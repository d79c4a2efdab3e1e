"""Every shard works out the same division of the tests, and runs its own part."""

import random

import pytest
from plugin_harness import Run
from sealrun_shard import divide


@pytest.mark.parametrize(
    ("ids", "shards"),
    [
        pytest.param("a::1 b::1", ["a::1 b::1"], id="one shard"),
        pytest.param("a::1 b::1 a::2 b::2", ["a::1 a::2", "b::1 b::2"], id="files stay whole"),
        pytest.param("a::1 b::1 c::1 c::2", ["c::1 c::2", "a::1 b::1"], id="largest file first"),
        pytest.param("a::1 a::2 a::3", ["a::2 a::3", "a::1"], id="a file is cut for an idle shard"),
        pytest.param("a::1 a::1", ["a::1", ""], id="a repeated id counts once"),
        pytest.param("", ["", ""], id="no tests"),
    ],
)
def test_tests_are_divided_by_file(ids, shards):
    assert divide(ids.split(), len(shards)) == [shard.split() for shard in shards]


def test_each_test_is_in_one_shard_whatever_order_it_was_collected_in():
    for seed in range(200):
        chance = random.Random(seed)
        ids = [f"{chance.randrange(6)}.py::test_{number}" for number in range(chance.randrange(30))]
        total = chance.randint(1, 8)
        shards = divide(ids, total)
        assert sorted(test for shard in shards for test in shard) == sorted(ids)
        assert sum(map(bool, shards)) == min(total, len(ids))
        assert divide(chance.sample(ids, len(ids)), total) == shards


def test_shards_divide_what_was_selected_and_one_without_tests_succeeds(tmp_path_factory):
    files = {
        "test_a.py": "def test_1(): pass\ndef test_deselected(): pass",
        "test_b.py": "def test_1(): pass",
        "test_skipped.py": "import pytest\npytest.skip(allow_module_level=True)",
    }
    first, last = (
        Run(tmp_path_factory.mktemp("shard"), files, "-k", "not deselected", shard=shard).exits(0)
        for shard in ([1, 3], [3, 3])
    )
    assert first.one("selected")["ids"] == first.called() == ["test_a.py::test_1"]
    assert last.one("selected")["ids"] == last.called() == []
    assert first.one("divided")["digest"] == last.one("divided")["digest"]
    assert (first.one("collected")["id"], last.all("collected")) == ("test_skipped.py", [])


def test_a_function_whose_ids_change_is_known_by_its_number_of_cases(tmp_path_factory):
    source = """
        import pytest, uuid
        @pytest.mark.parametrize("value", [str(uuid.uuid4()) for _ in range({})])
        def test_random(value): pass
        def test_z(): pass
    """

    def shard(index, cases):
        files = {"test_a.py": source.format(cases)}
        options = {"counted_functions": ["test_a.py::test_random"]}
        return Run(tmp_path_factory.mktemp("shard"), files, options=options, shard=[index, 2])

    first, second, short = shard(1, 4), shard(2, 4), shard(2, 3)
    assert (len(first.called()), second.called()) == (4, ["test_a.py::test_z"])
    digests = [run.one("divided")["digest"] for run in (first, second, short)]
    assert digests[0] == digests[1] != digests[2]
