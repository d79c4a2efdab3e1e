"""The data that DVC tracks, from files written as DVC writes them. real_dvc.py has the real DVC."""

import hashlib
import json

import hosts
from harness import PASSING, snapshot
from models import contents, doing

LOCK = "schema: '2.0'\nstages:\n"
PIPELINE = "stages:\n  make:\n    cmd: make\n    wdir: ${folder}\n    outs: [old.txt]\n"
LIST = "find -L data/ | LC_ALL=C sort"


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def dvc_file(path, files):
    listing = [{"md5": md5(text), "relpath": name} for name, text in sorted(files.items())]
    return f"outs:\n- md5: {md5(json.dumps(listing))}.dir\n  hash: md5\n  path: {path}\n"


def locked(stage, text):
    """As DVC 2 wrote it, for which a text's lines end in LF."""
    return f"  {stage}:\n    cmd: make\n    outs:\n    - path: old.txt\n      md5: {md5(text)}\n"


def with_dvc(world, body="pass"):
    files = {
        ".gitignore": "__pycache__\n.pytest_cache\n/data\nold.txt\n/other",
        ".dvcignore": "*.tmp\ntmp/",
        "data.dvc": dvc_file("data", {"a": "1", "sub/é": "2"}),
        "params.yaml": "folder: stage",
        "dvc.yaml": PIPELINE,
        "dvc.lock": LOCK + locked("before_renaming", "older") + locked("make", "\n"),
    }
    data = {"data/a": "1", "data/sub/é": "2", "stage/old.txt": b"\r\n", "old.txt": "older"}
    data |= {"data/x.tmp": "", "other/file": "3"}
    return doing(world.project(PASSING | files).write(data), body)


def with_strangers(project):
    """Adds to the data each kind of entry that DVC's hash does not cover."""
    names = [".git/config", "sub/.git", ".hg/a", "sub/tmp/a", "inner/.dvc/config", "inner/a"]
    project.write({f"data/{name}": "mine" for name in [*names, "__pycache__/a.pyc"]})
    project.sh('mkdir -p data/empty/too; ln -s "$PWD/other" data/linked; ln -s sub data/latest')
    return project


def seeing(project, *names):
    """Verifies that the suite can list just these in `data`."""
    listed = "".join(f"data/{name}\n" for name in ["", *names])
    return doing(project, f"assert os.popen({LIST!r}).read() == {listed!r}").verify().is_complete()


def test_what_dvc_vouches_for_is_shown_and_checked(world):
    body = "open('data/a'), open('stage/old.txt'); "
    body += "assert not any(map(os.path.exists, ['other', 'old.txt', 'data/x.tmp']))"
    project = with_dvc(world, body)
    golden = project.verify().is_complete().record["golden"]
    assert [one["path"] for one in golden if one["dvc"]] == ["data", "stage/old.txt"]
    assert not (world.state / "store/objects").exists()
    for change in ["echo >> data/a", "printf 1 > data/a; touch data/tmp"]:
        project.sh(change)
        assert "dvc checkout" in project.verify().is_refused("golden-mismatch").stderr


def test_dvcs_data_is_guarded_and_need_not_be_there(world):
    project = with_dvc(world, "shutil.rmtree('data', ignore_errors=True)")
    assert project.verify().exits(3, "golden-damaged").problem("golden-damaged")["tests"]
    project.sh("test -f data/a; rm -r data")
    assert "`dvc pull`" in project.verify().is_complete().stderr


def test_what_the_hash_does_not_cover_is_hidden_and_kept(world):
    project = with_strangers(with_dvc(world))
    project.sh("mkfifo data/tmp.tmp; ln -s .. data/.git/loop")
    before = snapshot(project / "data")
    seeing(project, "a", "sub", "sub/é")
    assert project.shell("cat data/.git/config; rm -r data").exits(0).stdout == "mine"
    assert snapshot(project / "data") == before

    # The output itself may be a link to a folder elsewhere.
    project.sh("mv data ../elsewhere; ln -s ../elsewhere data")
    seeing(project, "a", "sub", "sub/é")


def test_where_the_suite_can_reach_the_data_all_of_it_is_put_back(world):
    project = with_strangers(with_dvc(world))
    before = contents(project / "data")
    # Bytecode is never saved.
    del before["data/__pycache__/a.pyc"]
    hosts.imitate(world, "guarded", False)
    doing(project, f"assert not os.path.exists('data/.git'); shutil.rmtree('{project / 'data'}')")
    assert "golden-damaged" in project.verify().exits(3).codes
    assert contents(project / "data").items() >= before.items()
    assert (project / "data/linked/file").read_text() == (project / "other/file").read_text() == "3"


def test_a_link_to_an_ignored_file_works_and_shows_nothing_beside_it(world):
    project = with_dvc(world).write({"data/tmp/target": "1", "data/tmp/beside": "mine"})
    project.sh("ln -sf tmp/target data/a")
    seeing(project, "a", "sub", "sub/é", "tmp", "tmp/target")
    project.write({"data/tmp/target": "other"}).verify().is_refused("golden-mismatch")


def test_each_refusal_ends_with_its_cure(world):
    project = with_dvc(world)
    bomb = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))
    faults = {
        "aliases/dvc.lock": "a0: &a0 x\n" + bomb,
        "deep/dvc.lock": "- " * 200_000,
        "twice.dvc": dvc_file("data", {}),
        "dvc.yaml": "vars: [params.py]\n" + PIPELINE,
        "params.py": "folder = 'stage'",
        "params.yaml": "",
        "lost.dvc": dvc_file("other", {}),
        ".dvcignore": "*.tmp\nother",
    }
    project.commit(faults).sh("mkfifo data/pipe")
    said = project.verify().is_refused(*["collection-error"] * 6).stderr
    for cause in [
        "aliases make it more than 100 times as large",
        "nested more than 100 levels deep",
        "data has two hashes",
        "move it to a file of YAML",
        "other is an output that DVC is told to ignore",
        "pipe is no file or folder",
    ]:
        assert cause in said
    project.sh("rm twice.dvc other/file")
    cures = {"params.py": "", "params.yaml": "folder: stage"}
    project.commit(cures | {".dvcignore": "*.tmp\npipe\naliases/\ndeep/"}).verify().is_complete()


def test_a_variable_that_places_an_output_must_be_committed(world):
    project = with_dvc(world)
    project.sh("git rm --quiet --cached params.yaml; echo params.yaml >> .git/info/exclude")
    assert project.commit().verify().is_refused().problem("untracked")["paths"] == ["params.yaml"]
    hashed = f"outs:\n- md5: {md5('folder: stage')}\n  path: params.yaml"
    project.commit({"params.yaml.dvc": hashed}).verify().is_complete()
