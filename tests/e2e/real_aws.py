"""The manual's policy on MinIO, which enforces policies, and credentials beside the real AWS CLI.

`just test-team` runs this file.
"""

import json
import os
import re
import subprocess

import pytest
from aws_setups import SETUPS, services, set_up
from harness import REPOSITORY, wait_for
from links import link_to
from models import add
from real_s3 import TOOLS
from test_remote import shared, teammate

PORT, REGION = 9000, "eu-west-1"
BIN = TOOLS / "aws/bin"
REMOTE = "s3://our-bucket/models"
POLICY = re.search(r"```json\n(.*?)```", (REPOSITORY / "docs/remotes.md").read_text(), re.S)[1]


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """It has a user with the manual's policy, and one with each half of that."""
    folder = tmp_path_factory.mktemp("minio")
    env = {"HOME": folder, "MC_HOST_it": f"http://admin:admin-secret@127.0.0.1:{PORT}"}
    env |= {"MINIO_ROOT_USER": "admin", "MINIO_ROOT_PASSWORD": "admin-secret"}
    env |= {"MINIO_REGION": REGION, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def mc(*words):
        return subprocess.run([BIN / "mc", *words], env=env, capture_output=True, timeout=60)

    command = [
        BIN / "minio",
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{PORT}",
        folder / "data",
    ]
    with subprocess.Popen(command, env=env) as process:
        try:
            wait_for(lambda: mc("mb", "it/our-bucket").returncode == 0, "MinIO")
            for user, lost in [("member", "-"), ("reader", "PutObject"), ("writer", "GetObject")]:
                policy = json.loads(POLICY)
                (rule,) = policy["Statement"]
                rule["Action"] = [action for action in rule["Action"] if lost not in action]
                (folder / user).write_text(json.dumps(policy))
                mc("admin", "user", "add", "it", user, "the-secret-key").check_returncode()
                mc("admin", "policy", "create", "it", user, folder / user).check_returncode()
                mc("admin", "policy", "attach", "it", user, "--user", user).check_returncode()
            yield mc
        finally:
            process.kill()


@pytest.fixture
def project(world, minio):
    """Its remote is empty, and its users have profiles that do not name the bucket's region."""
    minio("rm", "--recursive", "--force", "it/our-bucket").check_returncode()
    rest = f"aws_secret_access_key = the-secret-key\nendpoint_url = http://127.0.0.1:{PORT}\n"
    users = ["member", "reader", "writer"]
    config = "".join(f"[profile {user}]\naws_access_key_id = {user}\n{rest}" for user in users)
    world.write(world.home / ".aws/config", config)
    world.env["AWS_PROFILE"] = "member"
    return shared(world, REMOTE)


def test_the_manuals_policy_is_enough_and_no_less_is(world, project):
    add(project.write({"model/large": os.urandom(12 << 20), "model/empty": b""}))
    for profile, lacking in [("reader", "`s3:PutObject`"), ("writer", "`s3:GetObject`")]:
        result = project.sealrun("golden", "push", env={"AWS_PROFILE": profile}).exits(3)
        assert lacking in result.stderr
    assert "only on this machine;" in project.sealrun("golden", "status").exits(0).stdout
    result = project.sealrun("golden", "push", env={"AWS_PROFILE": "reader"}).exits(3)
    assert "`s3:PutObject`" in result.stderr
    project.sealrun("golden", "push").exits(0)
    assert "nothing was missing" in project.sealrun("golden", "push").exits(0).stderr
    teammate(world).verify(env={"AWS_PROFILE": "reader"}).is_complete()


def test_a_prefix_and_a_name_may_have_any_letters(world, project):
    remote = ["--remote", f"{REMOTE}/a b+é=*"]
    project.sh("rm golden/model.json")
    project.sealrun("golden", "add", "model", "--name", "modèle").exits(0)
    project.commit().sealrun("golden", "push", *remote).exits(0)
    teammate(world).sealrun("golden", "pull", *remote).exits(0)


def test_a_missing_bucket_is_named(world, project):
    admin = {"AWS_ACCESS_KEY_ID": "admin", "AWS_SECRET_ACCESS_KEY": "admin-secret"}
    result = project.sealrun("golden", "push", "--remote", "s3://absent/a", env=admin).exits(3)
    assert "bucket that does not exist" in result.stderr


def test_a_large_file_crosses_a_link_that_drops_and_then_stalls(world, project):
    content = os.urandom(150 << 20)
    add(project.write({"model/large": content}))
    for verb in ["push", "pull"]:
        with link_to(PORT, drops_every=20 << 20, stalls_at=110 << 20) as link:
            env = {"AWS_ENDPOINT_URL": link.address, "SEALRUN_STALL_TIMEOUT": "2s"}
            assert "stalled" in project.sealrun("golden", verb, env=env).exits(125).stderr
        with link_to(PORT) as link:
            project.sealrun("golden", verb, env={"AWS_ENDPOINT_URL": link.address}).exits(0)
        assert link.moved < 110 << 20
        project = teammate(world) if verb == "push" else project
    project.sealrun("golden", "restore").exits(0)
    assert (project / "model/large").read_bytes() == content


@pytest.mark.needs_root("root")
@pytest.mark.parametrize("name", SETUPS)
def test_the_aws_cli_finds_the_credentials_that_our_tests_expect(world, name):
    files, variables, key = SETUPS[name]
    with services(world) as mock:
        set_up(world, mock, files, variables)
        process = world.start([BIN / "aws", "configure", "export-credentials"], world.folder)
        assert world.finish(process).exits(0).json["AccessKeyId"] == key
