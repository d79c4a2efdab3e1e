"""The Whisper example's way from a laptop to a merged commit. `just test-whisper` runs this.

The second host has no GPU, so the profile is `cpu`.
"""

import os
import shutil
import subprocess

from harness import DEADLINE, REPOSITORY, Project
from second_host import ON, OPENSSH, SecondHost, users

pytestmark = users
# A real training would take hours. This stands in for one, and changes one bit of the weights.
RETRAINING = """
import struct
with open("model/model.bin", "r+b") as weights:
    weights.seek(weights.seek(0, 2) // 2 // 4 * 4)
    [byte] = weights.read(1)
    weights.seek(-1, 1)
    weights.write(struct.pack("B", byte ^ 1))
"""


def with_downloads(*command, cwd):
    """Runs a command with the caller's variables, which say where packages and models come from."""
    subprocess.run(command, cwd=cwd, check=True, timeout=5 * DEADLINE)


def clone(world, name):
    world.sh(f"git clone --quiet --no-local origin.git {name}")
    return Project(world, world.folder / name / "docs/whisper")


def test_whisper_is_verified_there_pushed_squashed_and_passed_in_a_third_clone(world):
    lab, key = SecondHost(world, is_set_up=False), world.home / "id_ed25519"
    world.venv(lab.home / "venv")
    requirements = REPOSITORY / "docs/whisper/requirements.txt"
    pip = [REPOSITORY / ".venv/bin/python", "-m", "pip", "--python", lab.home / "venv/bin/python"]
    with_downloads(*pip, "install", "--quiet", "-r", requirements, cwd=lab.home)
    lab.configure(PATH=f"{lab.home}/venv/bin:{world.tools.system_path}")

    world.sh(f"git clone --quiet --bare {REPOSITORY} origin.git; mkdir remote")
    owner = clone(world, "owner")
    owner.sh(f"""
        {OPENSSH}/usr/bin/ssh-keygen -qN '' -t ed25519 -f {key}
        echo "ada@example.org $(cat {key}.pub)" >../../.github/allowed_signers
        sed -i '1i golden.remote = "{world.folder}/remote"' sealrun.toml
    """)
    owner.commit().sh("git push --quiet")

    laptop = clone(world, "project")
    with_downloads(REPOSITORY / ".venv/bin/just", "setup", cwd=laptop.root)
    laptop.sh("git switch -qc change")
    for number in [1, 2]:
        laptop.commit(
            {"test_whisper.py": (laptop / "test_whisper.py").read_text() + f"# {number}\n"}
        )
    result = laptop.sealrun("verify", *ON).is_complete()
    print(result.stderr)
    assert result.record["host"]["name"] == "lab" and result.record["environment"]["uid"] != 0
    laptop.sealrun("evidence", "push", "--sign", key).exits(0)
    laptop.sh("git push --quiet origin change")
    owner.sh("git pull -q; git merge -q --squash origin/change; git commit -qm squash")
    owner.sh("git push --quiet; git push --quiet origin :change")

    third, elsewhere = clone(world, "third"), {"SEALRUN_HOME": world.folder / "third-state"}
    third.sh(f"! git cat-file -e {result.record['commit']}")
    gate = ["gate", "--signers", "../../.github/allowed_signers"]
    passed = third.sealrun(*gate, env=elsewhere).exits(0)
    print(passed.stdout, passed.stderr)
    assert "signed by ada@example.org" in passed.stdout + passed.stderr
    third.sealrun(*gate, "--exact", env=elsewhere).exits(3)
    third.commit({"tests.txt": ""}).sealrun(*gate, env=elsewhere).exits(3)

    before = (laptop / "model/model.bin").read_bytes()
    laptop.python(RETRAINING, *ON, "--retrain", "model").exits(0)
    lab.go_down()
    shutil.rmtree(lab.home)
    print(laptop.sealrun("golden", "promote", "model").exits(0).stderr)
    after = (laptop / "model/model.bin").read_bytes()
    assert len(after) == len(before) and after != before
    assert "model.json" in laptop.sh("git status --short")
    laptop.commit().sealrun("verify", env={"PATH": os.defpath}).is_complete()
