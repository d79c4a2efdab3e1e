"""`--out`, the record, configuration errors and hints."""

import json
import subprocess

import pytest
from harness import PASSING, read_until, snapshot


def test_out_holds_the_record_log_report_and_the_suites_files_with_checksums(world):
    script = """
        pytest; cd "$SEALRUN_OUT"; mkdir plots; echo x > 'plots/a\\b.png'; ln -s /etc/passwd link
    """
    project = world.project(PASSING)
    result = project.sealrun("verify", "--", "sh", "-ec", script).is_complete()
    names = {str(it.relative_to(result.out)) for it in result.out.rglob("*") if not it.is_dir()}
    assert names == {"record.json", "output.log", "junit.xml", "SHA256SUMS", "out/plots/a\\b.png"}
    assert world.sh("sha256sum --check SHA256SUMS", result.out).count("OK") == 4
    commit = project.sh("git rev-parse HEAD").strip()
    assert result.record.items() >= {"schema": 1, "commit": commit, "profile": "cpu"}.items()
    assert result.record["isolation"]["engine"] == "native"
    assert "sealrun: complete: 1 passed" in result.stderr and "sealrun:" not in result.stdout


def test_out_may_lie_in_the_checkout_where_it_is_hidden_and_reused(world):
    project = world.project(
        {"test_it.py": "import os\ndef test_it(): assert not os.path.exists('e')"}
    )
    for _ in range(2):
        project.verify("--out", "e/run").exits(0)
    project.write({"stray": ""}).verify("--out", "e/run").exits(3)
    record = json.loads((project / "e/run/record.json").read_text())
    assert record["problems"][0]["paths"] == ["stray"]
    assert not (project / "e/run/junit.xml").exists()


@pytest.mark.parametrize("name", ["notes.txt", "record.json", "out/mine"])
@pytest.mark.parametrize("used", [False, True])
def test_out_with_other_files_in_it_is_refused(world, name, used):
    project, folder = world.project(PASSING), world.folder / "results"
    if used:
        project.shell("true", "--out", folder).exits(0)
        name = f"{name}.bak"
    world.write(folder / name, "mine")
    before = snapshot(folder)
    assert "not sealrun's" in project.shell("echo ran", "--out", folder).exits(2).stderr
    assert snapshot(folder) == before


def test_a_run_that_dies_leaves_no_old_green_record(world):
    project, folder = world.project(PASSING), world.folder / "results"
    project.verify("--out", folder).exits(0)
    command = ("--out", folder, "--", "sh", "-c", "echo ready; read -r _")
    process, _ = project.start("verify", *command, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    assert "another run" in project.verify("--out", folder).exits(2).stderr
    process.kill()
    assert not (folder / "record.json").exists()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("\ntimout = '1s'", ["line 2", "timout", "did you mean `timeout`"]),
        ("[profile.gpu.env]\npas = []", ["line 2", "pas"]),
        ("timeout = 30", ["line 1", "90s"]),
        ("command = 'pytest -x'", ["list of words"]),
        ("checkout.keep = ['[']", ["line 1", "`[`"]),
        ("[profile.a]\nextends = 'nope'", ["no profile `nope`", "stub-gpu"]),
        ("host.share = ['/']", ["host.share"]),
        (b"\xff\xfe", ["UTF-8"]),
    ],
)
def test_bad_configuration_is_named(world, config, words):
    result = world.project({"sealrun.toml": config}).shell("echo ran").exits(2)
    assert result.stdout == "" and all(word in result.stderr for word in words), result.stderr


def test_configuration_saved_on_windows_reads_the_same(world):
    config = b'\xef\xbb\xbfcommand = ["pytest"]\r\n[env]\r\npass = ["A"]\r\n'
    world.project(PASSING | {"sealrun.toml": config}).sealrun("verify").is_complete()


def test_bad_usage_is_named(world):
    project = world.project({})
    assert "no command" in project.sealrun("run").exits(2).stderr
    assert "t4" in project.shell("true", "--profile", "nope").exits(2).stderr
    assert "90s" in project.shell("true", "--timeout", "soon").exits(2).stderr
    inside = {"SEALRUN_HOME": project / "state"}
    assert "inside the checkout" in project.shell("true", env=inside).exits(2).stderr


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("open(os.path.expanduser('~/my data/set.csv'))", 'host.share = ["~/my data/set.csv"]'),
        ("open('../beside.txt')", "beside.txt is hidden"),
        ("open('fixtures/big.bin')", 'checkout.keep = ["fixtures"]'),
        ("import built", 'checkout.keep = ["built.so"]'),
        ("os.environ['API_KEY']", 'env.pass = ["API_KEY"]'),
        ("pytest.skip('API_KEY is not set')", 'env.pass = ["API_KEY"]'),
        ("assert os.path.exists('/nowhere/at/all')", None),
    ],
)
def test_a_failure_names_the_setting_that_grants_what_was_withheld(world, body, hint):
    test = f"import os, pytest\ndef test_it(): {body}"
    project = world.project({"test_it.py": test, ".gitignore": "fixtures\n*.so"})
    project.write({"fixtures/big.bin": "", "built.so": ""})
    world.write(world.home / "my data/set.csv", "")
    world.write(world.folder / "beside.txt", "")
    result = project.verify(env={"API_KEY": "secret"})
    assert result.status != 0
    assert len(result.record["hints"]) == (1 if hint else 0), result.hints
    assert not hint or hint in result.stderr
