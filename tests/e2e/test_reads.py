"""Which files of golden artifacts and of `host.share` the suite opened."""

import hashlib
import os
import signal

import hosts
import pytest
from harness import read_until, suite, wait_for, workspaces
from models import IGNORE, add, with_model


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def reads(result):
    return {read["path"]: read["sha256"] for read in result.run["reads"]}


@workspaces
@pytest.mark.parametrize("place", ["work tree", "store", "link"])
def test_a_file_that_any_process_opens_is_recorded_with_its_hash(world, workspace, place):
    project = with_model(world)
    moves = {"store": "rm -r model", "link": "mv model ../disk; ln -s ../disk model"}
    project.sh(moves.get(place, ":"))
    script = "ls -lR model/ > /dev/null; sh -c 'cat model/weights.bin'"
    result = project.shell(script, "--workspace", workspace).exits(0)
    assert reads(result) == {"model/weights.bin": sha256("trained")}
    assert result.run["reads_error"] is None


@hosts.levels
def test_a_suite_must_open_what_is_expected_and_sealruns_own_hashing_does_not_count(world, level):
    project, config = with_model(world), 'expect.reads = ["model/weights.bin"]'
    hosts.imitate(world, level)
    result = project.commit(suite("os.stat('model/weights.bin')", config=config)).sealrun("verify")
    assert reads(result.exits(3, "unread")) == {}
    assert "opened no file of the golden artifact at model" in result.stderr
    result = project.commit(suite("open('model/weights.bin')", config=config)).sealrun("verify")
    assert "opened no file" not in result.is_complete().stderr


def test_a_file_is_known_by_each_link_to_it(world):
    outside = world.write(world.folder / "blobs/0a", "outside")
    project = world.project(IGNORE).write({"model/v2.bin": "inside"})
    world.link(project / "model/latest.bin", "v2.bin")
    world.link(project / "model/linked.bin", outside)
    result = add(project).shell("cat model/latest.bin model/linked.bin")
    expected = dict.fromkeys(["model/latest.bin", "model/v2.bin"], sha256("inside"))
    assert reads(result) == expected | {"model/linked.bin": sha256("outside")}


def test_a_file_that_the_suite_replaced_does_not_count_as_the_real_one(world):
    body = "open('model/cache/a', 'w').write('fake'); open('model/cache/a').read()"
    project = add(with_model(world).write({"model/cache/a": "real"}))
    result = project.commit(suite(body, config='expect.reads = ["a"]')).sealrun("verify")
    assert reads(result.exits(3, "unread")) == {"model/cache/a": None}
    project.commit(suite("open('model/cache/a', 'r+')", config='expect.reads = ["a"]'))
    project.sealrun("verify").is_complete()


def cache(world, revision, weights, repository="encoder", has_store=False):
    """Puts a revision of a repository in the Hugging Face cache, and makes it `main`."""
    folder = world.home / f".cache/huggingface/hub/models--org--{repository}"
    for name, content in {"config.json": "{}", "onnx/model.onnx": weights}.items():
        link = folder / "snapshots" / revision / name
        blob = folder / "blobs" / sha256(content)
        if has_store and content == weights:
            xet_hash = sha256(content)[::-1]
            world.link(blob, f"../../blobs/{xet_hash[:2]}/{xet_hash}")
        world.write(blob.resolve(), content)
        world.link(link, os.path.relpath(blob, link.parent))
    world.write(folder / "refs/main", revision)
    return folder


LOAD = """
    import pathlib
    def test_it():
        folder = pathlib.Path.home() / ".cache/huggingface/hub/models--org--encoder"
        snapshot = folder / "snapshots" / (folder / "refs/main").read_text()
        assert (snapshot / "config.json").read_text() and (snapshot / "onnx/model.onnx").read_text()
"""
SHARING = 'command = ["pytest"]\nhost.share = ["~/.cache/huggingface"]\n'


def test_a_swapped_model_in_the_hugging_face_cache_shows_and_can_be_pinned(world):
    cache(world, "a" * 40, "full precision")
    project = world.project({"sealrun.toml": SHARING, "test_it.py": LOAD})
    first = project.sealrun("verify").is_complete()
    assert "org/encoder@aaaaaaaaaaaa" in first.stderr
    project.sealrun("pin", "--reads").exits(0)
    assert str(world.home) not in (project / "sealrun.toml").read_text()
    first = project.commit().sealrun("verify").is_complete()

    cache(world, "b" * 40, "quantized")
    second = project.sealrun("verify").exits(3, "unread")
    assert {(it["repository"], it["revision"]) for it in second.run["reads"]} == {
        ("org/encoder", "b" * 40)
    }
    hashes = sha256("full precision")[:12], sha256("quantized")[:12]
    shown = project.sealrun("diff", first.out, second.out).stdout
    assert "org/encoder/onnx/model.onnx: {} -> {}".format(*hashes) in shown
    assert "config.json" not in shown


def test_a_blob_of_the_shared_store_is_given_only_to_the_repository_that_was_used(world):
    name = "snapshots/" + "a" * 40 + "/onnx/model.onnx"
    encoder, fork = (cache(world, "a" * 40, "w", it, True) / name for it in ["encoder", "fork"])
    project = world.project({"sealrun.toml": SHARING, "test_it.py": LOAD})
    _, read = project.sealrun("verify").is_complete().run["reads"]
    expected = {"path": str(encoder), "repository": "org/encoder", "revision": "a" * 40}
    assert read == expected | {"sha256": sha256("w")}

    project.commit({"test_it.py": f"def test_it(): open('{fork}').close()"})
    (read,) = project.sealrun("verify").is_complete().run["reads"]
    assert read["path"] == str(fork.resolve()) and not {"repository", "revision"} & set(read)
    assert read["possible_paths"] == [str(encoder), str(fork)]
    pinned = SHARING + 'expect.reads = ["*--org--fork/snapshots/*/onnx/model.onnx"]'
    project.commit({"sealrun.toml": pinned}).sealrun("verify").is_complete()


def test_one_shared_repository_brings_only_its_own_blobs_of_the_shared_store(world):
    name = "snapshots/" + "a" * 40 + "/onnx/model.onnx"
    own, other = (cache(world, "a" * 40, it, it, True) for it in ["encoder", "other"])
    project = world.project({"sealrun.toml": f'host.share = ["{own}"]'})
    result = project.shell(f"cat {own / name}; test ! -e {(other / name).resolve()}").exits(0)
    assert reads(result) == {str(own / name): sha256("encoder")}


def test_an_unused_cache_is_never_hashed_and_the_hosts_own_reads_do_not_count(world):
    unused = world.write(cache(world, "a" * 40, "weights") / "blobs/huge", "")
    os.truncate(unused, 1 << 40)
    project = world.project({"sealrun.toml": SHARING})
    process, out = project.start("run", "--", "sh", "-c", "echo ready; read a; :", stdin=-1)
    read_until(process.stdout, b"ready")
    unused.open().close()
    assert reads(world.finish(process, out).exits(0)) == {}


def test_a_shared_file_is_watched_too(world):
    data = world.write(world.folder / "data.csv", "rows")
    project = world.project({"sealrun.toml": f'host.share = ["{data}"]'})
    assert reads(project.shell("true")) == {}
    assert reads(project.shell(f"cat {data}")) == {str(data): sha256("rows")}


FLOOD = """
    import os, sys
    print("ready", flush=True); sys.stdin.readline()
    for number in range(int(open("/proc/sys/fs/inotify/max_queued_events").read()) + 1):
        open("model/sub/vocab.txt" if number % 2 else "model/sub/other").close()
    open("model/weights.bin").close()
    print("<testsuite><testcase name='a'/></testsuite>", file=open("r", "w"))
    os.mkdir("/run/sealrun/out/done")
"""


def test_lost_events_are_never_taken_for_a_file_that_was_not_read(world):
    config = (
        'command = ["python", "flood.py"]\njunit = "r"\nexpect.reads = ["weights.bin", "other"]'
    )
    project = add(with_model(world).write({"model/sub/other": ""}))
    process, out = project.commit({"sealrun.toml": config, "flood.py": FLOOD}).start(
        "verify", stdin=-1
    )
    read_until(process.stdout, b"ready")
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.stdin.write(b"\n")
    process.stdin.flush()
    wait_for(lambda: list(world.state.glob("runs/*/*/scratch/*/out/done")), "the suite's last line")
    process.send_signal(signal.SIGCONT)
    (message,) = world.finish(process, out).exits(3, "capture-disturbed").messages
    assert message.startswith("cannot tell whether the suite opened `weights.bin`")


def test_shards_together_must_have_read_what_is_expected(world):
    files = suite("open('model/weights.bin')", config='expect.reads = ["weights.bin"]')
    project = with_model(world).commit(files)
    parts = [project.sealrun("verify", "--shard", f"{n}/2").is_complete().out for n in (1, 2)]
    project.sealrun("merge", *parts).is_complete()
