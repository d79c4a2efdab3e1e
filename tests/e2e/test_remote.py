"""Models reach a teammate through a remote, and follow the branch."""

import hashlib
import threading

import pytest
from buckets import bucket
from harness import DEADLINE, Project, snapshot, workspaces
from models import MODEL, add, contents, doing, stored, versions, with_model

READS = "assert open('model/weights.bin').read() == 'trained'"


def shared(world, remote):
    project = doing(with_model(world), READS)
    return project.commit({"sealrun.toml": f'golden.remote = "{remote}"'})


def teammate(world):
    """A fresh clone, with an empty store."""
    world.sh("rm -rf clone state/store; git clone --quiet project clone")
    return Project(world, world.folder / "clone")


def key_of(text):
    digest = hashlib.sha256(text.encode()).hexdigest()
    return f"/models/team/objects/{digest[:2]}/{digest[2:]}"


def test_a_fresh_clone_verifies_from_a_folder_with_one_command(world):
    project = shared(world, "../remote")
    project.sh("chmod 755 model/weights.bin")
    add(project)
    assert "2 files" in project.sealrun("golden", "push").exits(0).stderr
    assert "nothing was missing" in project.sealrun("golden", "push").exits(0).stderr
    clone = teammate(world)
    assert clone.sealrun("doctor", "--json").exits(0).json["golden"][0]["state"] == "in-remote"
    assert "fetched 2 files" in clone.verify().is_complete().stderr
    assert not (clone / "model").exists()
    clone = teammate(world)
    clone.sealrun("golden", "restore").exits(0)
    assert contents(clone / "model") == MODEL
    assert (clone / "model/weights.bin").stat().st_mode & 0o777 == 0o755


def test_s3_gets_objects_before_their_version_and_large_ones_in_parts(world):
    large = "".join(f"{number:07}\n" for number in range(2_200_000))
    with bucket(world) as server:
        project = add(shared(world, "s3://models/team").write({"model/large": large}))
        assert "only on this machine;" in project.sealrun("golden", "status").exits(0).stdout
        failures = [503, 500]
        server.before = lambda method, _: method == "PUT" and failures and failures.pop()
        project.sealrun("golden", "push").exits(0)
        written = [key for method, key in server.seen if method == "PUT"]
        assert "/versions/model/" in written[-1] and written.count(key_of(large)) == 4
        status = project.sealrun("golden", "status").exits(0).stdout
        assert "in the remote" in status and "other versions that are only on this" in status
        result = teammate(world).shell("env; wc -c model/large").exits(0)
        assert "17600000 model/large" in result.stdout
        assert "the-" not in result.stdout + (result.out / "record.json").read_text()

        server.key, web = None, f"http://127.0.0.1:{server.port}/models/team/"
        teammate(world).sealrun("golden", "pull", "--remote", web).exits(0)
        assert stored(world, large).read_text() == large
        assert "only be read" in project.sealrun("golden", "push", "--remote", web).exits(2).stderr


@pytest.mark.parametrize("fault", ["is corrupt", "is missing", "refused these credentials"])
def test_a_fault_of_the_remote_is_named_and_nothing_wrong_is_kept(world, fault):
    with bucket(world) as server:
        project = shared(world, "s3://models/team")
        project.sealrun("golden", "push").exits(0)
        if fault == "is corrupt":
            server.files[key_of("trained")] = b"trainee"
        elif fault == "is missing":
            del server.files[key_of("trained")]
        else:
            server.key = "another"
        clone = teammate(world)
        result = clone.verify().is_refused("golden-mismatch")
        assert fault in result.stderr and "the-key-id" not in result.stderr + str(result.record)
        assert (
            not stored(world, "trained").exists() and not (world.state / "store/versions").exists()
        )
        server.key = "the-key-id"
        project.sealrun("golden", "push", "--force").exits(0)
        teammate(world).verify().is_complete()


@pytest.mark.parametrize("verb", ["push", "pull"])
def test_a_killed_transfer_shows_no_version_and_goes_on_where_it_was(world, verb):
    large = "x" * 2_000_000
    with bucket(world) as server:
        project = add(shared(world, "s3://models/team").write({"model/large": large}))
        if verb == "pull":
            project.sealrun("golden", "push").exits(0)
            project = teammate(world)
        reached, killed = threading.Event(), threading.Event()

        def hold(method, key):
            if key == key_of(large) and method != "HEAD":
                return reached.set() or (killed.wait(DEADLINE) and 500)

        server.before = hold
        process, _ = project.start("golden", verb)
        assert reached.wait(DEADLINE)
        process.kill()
        world.finish(process)
        killed.set()
        server.before = lambda *_: None
        pushed = any("/versions/" in key for key in server.files)
        assert not ((world.state / "store/versions").exists() if verb == "pull" else pushed)
        assert "1 file of 1.9 MiB had to move" in project.sealrun("golden", verb).exits(0).stderr


def test_add_and_promote_remind_of_the_push_only_where_there_is_a_remote(world):
    project, reminder = shared(world, "../remote"), "`sealrun golden push model`"
    project.shell("printf better > model/weights.bin").exits(0)
    for command in ["promote", "add"]:
        assert reminder in project.sealrun("golden", command, "model").exits(0).stderr
    project.sealrun(*reminder.strip("`").split()[1:]).exits(0)
    project.commit({"sealrun.toml": ""})
    assert "push" not in project.sealrun("golden", "add", "model").exits(0).stderr


def test_a_corrupt_object_is_never_pushed(world):
    project = shared(world, "../remote")
    project.sh(
        f"rm -r model; chmod +w {stored(world, 'words')}; printf wrong > {stored(world, 'words')}"
    )
    assert "missing or corrupt" in project.sealrun("golden", "push").exits(3).stderr
    assert not (world.folder / "remote/versions").exists()


def test_mistakes_about_the_remote_name_their_cure(world):
    project = with_model(world)
    assert "[golden]" in project.sealrun("golden", "push").exits(2).stderr
    result = project.sealrun("golden", "status", env={"SEALRUN_STORE": "s3://models"}).exits(2)
    assert "golden push" in result.stderr and not (project / "s3:").exists()
    result = project.sealrun("golden", "pull", "--remote", "https://me:hunter2@127.0.0.1/").exits(2)
    assert "hunter2" not in result.stderr
    world.write(world.folder / "remote/store.json", '{"schema": 2}')
    assert "upgrade" in project.sealrun("golden", "push", "--remote", "../remote").exits(2).stderr


def on_another_branch(world):
    """The work tree has the model of another branch, whose files are not all the same."""
    project = doing(
        with_model(world), f"{READS} and sorted(os.listdir('model')) == ['sub', 'weights.bin']"
    )
    project.sh("git checkout --quiet -b better; rm -r model/sub")
    add(project.write({"model/weights.bin": "better", "model/sub": "a file", "model/new": "new"}))
    project.sh("git checkout --quiet main")
    return project


@workspaces
def test_the_suite_gets_the_manifests_version_after_a_checkout(world, workspace):
    project, flags = on_another_branch(world), ["--workspace", workspace]
    before = snapshot(project / "model")
    result = project.verify(*flags).is_complete()
    assert "the store supplied the manifest's" in result.stderr
    assert [read["path"] for read in result.run["reads"]] == ["model/weights.bin"]
    assert project.shell("cat model/sub/vocab.txt", *flags).exits(0).stdout == "words"
    assert snapshot(project / "model") == before
    result = project.write({"model/new": "unsaved"}).verify(*flags).is_refused("golden-mismatch")
    assert result.problem("golden-mismatch")["cure"].startswith("`sealrun golden restore model`")


def test_an_export_carries_named_or_all_versions(world):
    project, file = on_another_branch(world), world.folder / "export.tar"
    both = versions(project)
    for arguments, carried in [([f"model@{min(both)}"], [min(both)]), (["--all-versions"], both)]:
        project.sealrun("golden", "export", file, *arguments).exits(0)
        other = {"SEALRUN_STORE": world.folder / "other"}
        said = project.sealrun("golden", "import", file, env=other).exits(0).stderr
        assert {version for version in both if version in said} == set(carried)
