"""sealrun's reading of DVC's files, against the real DVC. `just test-team` runs this file."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from dvc_trees import Tree
from harness import PASSING
from models import doing

DVC_BIN = Path(os.environ["SEALRUN_TOOLS"]) / "dvc/bin"
ANSWERS = Path(__file__).with_name("dvc_answers.py")
SEEDS = range(int(os.environ.get("SEALRUN_DVC_SEEDS", "2")))
TREES = 150
LISTS_FILES = """
import json, os
def test_it():
    walk = os.walk(".", followlinks=False)
    seen = [os.path.join(at, name)[2:] for at, dirs, files in walk for name in dirs + files]
    print("\\nseen:", json.dumps(seen))
"""

# An ordinary user may not be able to reach the tools.
pytestmark = pytest.mark.needs_root("root")


@pytest.fixture
def project(world):
    world.env |= {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": world.folder / "dvc"}
    project = world.project(PASSING)
    dvc(project, "init -q", "config core.check_update false")
    return project


def dvc(project, *commands):
    return project.sh("\n".join(f"{DVC_BIN}/dvc {command}" for command in commands))


def answers(project):
    return json.loads(project.sh(f"{DVC_BIN}/python {ANSWERS}"))


def checked(result):
    return {artifact["path"] for artifact in result.record["golden"] if artifact["dvc"]}


def shown(project):
    """Verifies the project. Returns the result, and every path that its suite could list."""
    result = project.commit({"test_ok.py": LISTS_FILES}).verify(pytest=["-s"]).is_complete()
    return result, set(json.loads(re.search(r"(?m)^seen: (.*)", result.stdout)[1]))


def with_parents(paths):
    return {str(part) for path in map(Path, paths) for part in [path, *path.parents]}


def way_to(link):
    """The link, and each link and file that it leads to."""
    yield link
    if link.is_symlink():
        yield from way_to(Path(os.path.normpath(link.parent / link.readlink())))


@pytest.mark.parametrize("link", ["copy", "hardlink", "symlink", "reflink,copy"])
def test_what_dvc_writes_is_shown_checked_and_guarded(world, project, link):
    data = {"data/a.csv": b"1\r\n", 'data/a-b/é "q"': "2", "data/a/b": "", "one.bin": b"\0"}
    dvc(
        project.write(data | {"stage/.keep": ""}),
        f"config cache.type {link}",
        "add -q data one.bin",
        "stage add -q -n make --wdir stage -o made 'mkdir made; echo 3 > made/x'",
        "repro -q",
    )
    doing(project, "assert [open(f).read() for f in ['data/a.csv', 'one.bin', 'stage/made/x']]")
    assert len(project.verify().is_complete().record["golden"]) == 3
    doing(project, "shutil.rmtree('data')").verify().exits(3, "golden-damaged")
    project.sh("rm data/a.csv; echo other > data/a.csv")
    project.verify().is_refused("golden-mismatch")
    dvc(project, "checkout -q --force")
    doing(project, "open('data/a.csv')").verify().is_complete()


def track(project, trees, chance):
    """Has DVC hash each tree, a third of them as DVC 2 did. Returns those that it could."""
    stubs = {tree: tree.data.with_name("data.dvc") for tree in trees}
    for stub in stubs.values():
        stub.write_text("outs:\n- path: data\n")
    outputs = answers(project)["outputs"]
    tracked, to_add = [], []
    for tree, stub in stubs.items():
        name = str(tree.data.relative_to(project.root))
        stub.unlink()
        if "hash" not in outputs.get(name, {}):
            continue
        tracked.append(tree)
        if chance.random() < 1 / 3:
            stub.write_text(f"outs:\n- path: data\n  md5: {outputs[name]['hash']}\n")
        else:
            to_add.append(f"'{name}'")
    dvc(project, "add -q --no-relink " + " ".join(to_add))
    return tracked


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_trees_are_refused_exactly_when_dvc_sees_a_change(world, project, seed):
    chance = random.Random(seed)
    ignored = "data/\noutside/\n__pycache__\n.pytest_cache\n"
    at_root = ["", "*.tmp\n!sub\n", "tmp/\n?\n!/t1*/**/b\n"][seed % 3]
    project.write({".gitignore": ignored, ".dvcignore": at_root})
    trees = track(project, [Tree(project / f"t{n}", chance) for n in range(TREES)], chance)
    assert len(trees) > TREES / 2

    outputs = answers(project)["outputs"]
    assert not any(output["is_changed"] for output in outputs.values())
    result, seen = shown(project)
    assert checked(result) == set(outputs)
    for name, output in outputs.items():
        ways = [part for file in output["files"] for part in way_to(project / file)]
        covered = with_parents(os.path.relpath(part, project.root) for part in ways)
        inside = [
            {path for path in paths if path.startswith(f"{name}/")} for paths in [seen, covered]
        ]
        assert inside[0] == inside[1]

    counts = []
    for _ in range(3):
        for tree in trees:
            tree.change()
        now = answers(project.commit())
        changed = [name for name, output in now["outputs"].items() if output["is_changed"]]
        by_dvc = {name.partition("/")[0] for name in [*changed, *now["failed"]]}
        messages = project.verify().is_refused().messages
        assert {re.search(r"\b(t\d+)/", message)[1] for message in messages} == by_dvc
        counts.append(len(by_dvc))
    assert len(trees) / 5 < counts[0] < len(trees) * 4 / 5
    print(f"{len(trees)} trees; DVC saw a change in {counts} of them after each round")


PARAMS = """
dirs: {work: stage, all: [one, two]}
rates: [0.1, 1e-5, 1.0e+16, 1_000, 0x1f, 007, -.5, 2., yes, ~, true]
models: {small: {at: s}, large: {at: l}, 3: {at: dropped}}
flag: false
"""
PIPELINE = r"""
vars:
- more.json
- more.toml:kept
- settings.py
- {models: {huge: {at: h}}, suffix: .bin}
stages:
  plain: &plain
    cmd: echo ${FROM_PYTHON}
    wdir: ${dirs.work}/${ dirs.all[-1] }
    outs: [./dotted, ../up, "folder/", 'a\${b}', {"uncached${suffix}": {cache: false}}]
    metrics: [scores.json]
    plots: [{curve.csv: {x: step}}]
  merged:
    <<: [{wdir: first}, *plain]
    metrics: []
    outs: ["${kept.name}-${kept.rate}-${json[0]}-${json.1}-${flag}", ROOT/absolute]
  old: {cmd: echo, outs: [renamed, dropped]}
  own:
    cmd: echo
    wdir: stage
    vars: [own.yaml, {here: 1}]
    outs: ["${own}${here}"]
  numbers:
    foreach: ${rates}
    do: {cmd: echo, outs: ["rate-${item}"]}
  literal:
    foreach: [true, "${flag}", 1.50, a b, "x${suffix}"]
    do: {cmd: echo, wdir: "literal/${item}", outs: [out]}
  by_key:
    foreach: ${models}
    do: {cmd: echo, wdir: "${item.at}", outs: ["${key}"]}
  by_literal_key:
    foreach: {1: one, true2: two, false: three}
    do: {cmd: echo, outs: ["key-${key}-${item}"]}
  by_position:
    foreach: [{n: 5}, {n: 6}]
    do: {cmd: echo, outs: ["position-${item.n}"]}
  grid:
    matrix:
      dir: ${dirs.all}
      config: [{depth: 2}, {depth: 3}]
      on: [true, "${flag}"]
      model: ${models}
    cmd: echo
    wdir: grid/${item.dir}
    outs: ["${key}-${item.config.depth}-${item.on}-${item.model}"]
"""


def test_the_outputs_of_a_pipeline_are_those_that_dvc_finds(world, project):
    pipeline = PIPELINE.replace("ROOT", str(project.root))
    files = {
        "params.yaml": PARAMS,
        "dvc.yaml": pipeline,
        "more.json": '{\n\t"json": [1E3, "\\u00e9"]\n}',
        "more.toml": "flag = 1\n[kept]\nname = 'toml'\nrate = 2e-7",
        "settings.py": "FROM_PYTHON = 1",
        "stage/own.yaml": "own: mine",
    }
    outputs = answers(project.write(files))["outputs"]
    project.write({name: json.dumps({"name": name}) for name in outputs})
    dvc(project, "commit -q --force")
    with (project / ".gitignore").open("a") as ignored:
        ignored.write("uncached.bin\n")
    assert len(outputs) > 50
    assert checked(project.commit().verify().is_complete()) == set(outputs)

    # The lock file keeps the old stage with its old hash, and items that the loops no longer have.
    pipeline = pipeline.replace("old: {cmd: echo, outs: [renamed, dropped]}", "")
    pipeline += "  new: {cmd: echo, outs: [renamed]}\n"
    pipeline = pipeline.replace("../up, ", "")
    project.write({"dvc.yaml": pipeline, "params.yaml": PARAMS.replace("0.1, ", "")})
    project.write({name: "other" for name in ["renamed", "dropped", "rate-0.1", "stage/up"]})
    dvc(project, "commit -q --force new")
    assert "old:" in (project / "dvc.lock").read_text()
    fewer = answers(project)["outputs"]
    assert set(outputs) - set(fewer) == {"dropped", "rate-0.1", "stage/up"}
    result, seen = shown(project)
    assert checked(result) == set(fewer) and not seen & {"dropped", "rate-0.1", "stage/up"}

    project.write(dict.fromkeys(fewer, "{}"))
    assert len(project.verify().is_refused().messages) == len(fewer)


def test_a_list_of_files_stands_for_the_folders_hash(world, project):
    project.write({"data/b": "1", "data/a/é": "2"})
    dvc(project, "add -q data")
    listing = answers(project)["outputs"]["data"]["recorded"]
    files = json.loads((project / ".dvc/cache/files/md5" / listing[:2] / listing[2:]).read_text())
    files = [file | {"size": 1, "cloud": {"s3": {"version_id": "7"}}} for file in reversed(files)]
    out = {"path": "data", "hash": "md5", "files": files}
    project.commit({"data.dvc": json.dumps({"outs": [out]})})
    assert not answers(project)["outputs"]["data"]["is_changed"]
    assert checked(project.verify().is_complete()) == {"data"}
    assert answers(project.write({"data/b": "3"}))["outputs"]["data"]["is_changed"]
    project.verify().is_refused("golden-mismatch")


def test_a_project_in_a_folder_has_only_its_own_patterns(world, project):
    project.write({".dvcignore": "*.tmp", "inner/data/a.tmp": "1", "inner/data/b": "2"})
    project.sh(f"""
        cd inner; {DVC_BIN}/dvc init -q --subdir; {DVC_BIN}/dvc config core.check_update false
        echo /data/b > .dvcignore; {DVC_BIN}/dvc add -q data
    """)
    _, seen = shown(project)
    assert "inner/data/a.tmp" in seen and "inner/data/b" not in seen


def test_links_into_a_lost_cache_are_cured_as_the_message_says(world, project):
    project.write({"data/a": "1", "data/b": "2"})
    remote = f"remote add -q --default folder {world.folder}/remote"
    dvc(project, "config cache.type symlink", "add -q data", remote, "push -q")
    project.commit().sh('rm -f "$(readlink data/a)"')
    assert "remove it, and run `dvc pull`" in project.verify().is_refused().stderr
    project.sh("rm data/a")
    dvc(project, "pull -q")
    project.verify().is_complete()
