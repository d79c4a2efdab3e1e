"""A remote, the AWS CLI and a database, each the real thing. `just test-team` runs this file."""

import contextlib
import os
import pwd
import random
import shutil
import subprocess

import pytest
import real_s3
from harness import wait_for
from models import add, stored
from real_s3 import TOOLS, s3
from servers import Shouting, closed_port, serving
from test_remote import key_of, shared, teammate


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with real_s3.server(tmp_path_factory.mktemp("s3")):
        yield


@pytest.fixture
def pushing(world, server):
    """A project whose remote is empty."""
    keys = "s3.list_objects_v2(Bucket='models', Prefix='team/').get('Contents', [])"
    assert s3(f"[s3.delete_object(Bucket='models', Key=o['Key']) for o in {keys}]").returncode == 0
    world.env |= real_s3.VARIABLES
    return shared(world, "s3://models/team")


def test_a_fresh_clone_verifies_with_one_command(world, pushing):
    add(pushing.write({"model/large": os.urandom(30 << 20), "model/empty": b""}))
    pushing.sealrun("golden", "push").exits(0)
    teammate(world).verify().is_complete()


def test_each_fault_gives_a_clear_error_and_is_mended_by_a_push(world, pushing):
    key = key_of("trained").removeprefix("/models/")
    for damage, message in [
        (f"s3.put_object(Bucket='models', Key='{key}', Body=b'trainee')", "is corrupt"),
        (f"s3.delete_object(Bucket='models', Key='{key}')", "is missing"),
    ]:
        pushing.sealrun("golden", "push", "--force").exits(0)
        assert s3(damage).returncode == 0
        assert message in teammate(world).verify().is_refused("golden-mismatch").stderr
        assert not stored(world, "trained").exists()
    pushing.sealrun("golden", "push").exits(0)
    for variables, message in [
        ({"AWS_SECRET_ACCESS_KEY": "another"}, "refused these credentials"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "needs credentials"),
    ]:
        assert message in teammate(world).sealrun("golden", "pull", env=variables).exits(3).stderr
    teammate(world).verify().is_complete()


def test_kills_at_random_points_lose_nothing(world, pushing):
    files = {f"model/{n}": os.urandom(size << 20) for n, size in enumerate([1, 3, 20, 30, 40, 50])}
    project, chance = add(pushing.write(files)), random.Random(world.uid)
    for verb in ["push", "pull"]:
        for _ in range(12):
            process, _ = project.start("golden", verb)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0.01, 0.4))
            process.kill()
            world.finish(process)
        project.sealrun("golden", verb).exits(0)
        project = teammate(world) if verb == "push" else project
    project.sealrun("golden", "restore").exits(0)
    assert all((project / name).read_bytes() == content for name, content in files.items())
    assert not list(world.state.glob("store/objects/*/.sealrun-*"))


def test_a_suite_talks_to_postgresql_and_not_to_the_listener_beside_it(world):
    # PostgreSQL does not run as root, and an ordinary user may not be able to reach the tools.
    tools, data = world.folder / "tools", world.folder / "database"
    for part in ["lib", "share"]:
        shutil.copytree(TOOLS / part, tools / part, symlinks=True)
    (tools / "bin").mkdir()
    for name in ["initdb", "postgres", "psql", "pg_isready"]:
        shutil.copy(TOOLS / "bin" / name, tools / "bin")
    data.mkdir()
    os.chown(data, nobody := pwd.getpwnam("nobody").pw_uid, -1)
    quiet = {"user": nobody, "cwd": data, "stdout": subprocess.DEVNULL}
    subprocess.run([tools / "bin/initdb", "-U", "test", "-D", data], check=True, **quiet)
    with closed_port() as port:
        flags = ["-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", data]
    with subprocess.Popen([tools / "bin/postgres", *flags], **quiet) as postgres:
        try:
            ready = [tools / "bin/pg_isready", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready, **quiet).returncode == 0, "PostgreSQL")
            config = f'network.ports = [{port}]\nhost.share = ["{tools}"]'
            project = world.project({"sealrun.toml": config})
            psql = f"{tools}/bin/psql -h localhost -U test postgres -Atc 'select 6 * 7' -p"
            assert project.shell(f"{psql} {port}").exits(0).stdout == "42\n"
            with serving(Shouting) as other:
                assert "Connection refused" in project.shell(f"{psql} {other.port}").exits(2).stderr
            assert other.seen == []
        finally:
            postgres.terminate()
