"""Secrets stay out of the evidence, and the `live` profile."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from harness import read_until, suite
from servers import closed_port

DECLARED = 'env.secrets = ["CODE"]'
# Each run of letters is unlike anything else in the evidence, and too short to count as a piece.
ODD = "Zqa<Zqb>&Zqc\"Zqd'Zqe\\Zqf /Zqg\u00e9Zqh\nZqi"
LONG = "Zqa0Zqb1Zqc2Zqd3Zqe4Zqf5Zqg6Zqh7Zqi8Zqj9" * 3
LEAKS = """
    import base64, html, json, os, time, urllib.parse, xml.sax.saxutils, pytest
    CODE = os.environ["CODE"]

    def test_prints(capfd):
        with capfd.disabled():
            for escape in [str, repr, ascii, json.dumps, html.escape, urllib.parse.quote_plus]:
                print(escape(CODE), escape(escape(CODE)), xml.sax.saxutils.quoteattr(CODE))
            print(base64.b64encode(b"me:" + CODE.encode()), flush=True)
            for byte in CODE.encode():
                os.write(1, bytes([byte]))

    def test_keeps(record_property):
        record_property("code", CODE)
        for folder in [os.environ["SEALRUN_OUT"], "."]:
            with open(folder + "/" + urllib.parse.quote(CODE, ""), "w") as file:
                file.write("x" * 300_000 + CODE)

    @pytest.mark.parametrize("code", [CODE])
    def test_named(code): pytest.skip(code)
    def test_fails(): assert CODE == "other"
    def test_is_cut(): pytest.fail("x" * 470 * (len(CODE) > 99) + CODE)
"""


def everything(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"\n".join(os.fsencode(path.name) + b"\n" + path.read_bytes() for path in files)


@pytest.mark.parametrize("secret", [ODD, LONG], ids=["odd", "long"])
def test_a_declared_secret_is_nowhere_in_the_evidence(world, secret):
    project = world.project({"test_it.py": LEAKS, "sealrun.toml": DECLARED})
    # What pytest cuts to under ten characters cannot be known for a piece.
    arguments = [] if secret == LONG else ["--tb=no", "-k", "not fails"]
    result = project.verify(pytest=[*arguments, "-rN", "-v"], env={"CODE": secret}).exits(1)
    assert secret in result.stdout
    kept = everything(result.out)
    assert re.findall(b".{0,40}(?:Zq|WnFh).{0,40}", kept) == [] and b"REDACTED" in kept
    assert (result.out / "out/REDACTED").read_text() == "x" * 300_000 + "REDACTED"
    assert result.record["environment"]["variables"]["CODE"] == "REDACTED"
    assert "intact: " in project.sealrun("evidence", "check", result.out).exits(3).stderr


SETTINGS_FILES = {
    "passwords/.env": b"CODE=Zqa-first\r\n",
    "passwords/deep/llm.yaml": b"llm:\n  code: Zqb-second  # rotated\n",
    "passwords/windows": "export CODE='Zqc-third'".encode("utf-16"),
    "../shared/settings.json": b'\xef\xbb\xbf{"user": "me", "CODE": "Zqd-fourth"}',
}


@pytest.mark.parametrize("verb", ["run", "verify"])
def test_a_secret_is_redacted_whichever_visible_file_gives_it_a_value(world, verb):
    config = DECLARED + '\ncheckout.keep = ["passwords"]\nhost.share = ["../shared"]'
    source = {"settings.py": "CODE = 'committed-placeholder'"}
    project = world.project(source | {"sealrun.toml": config, ".gitignore": "/passwords"})
    project.write(SETTINGS_FILES | {"passwords/load.py": "CODE = os.environ['CODE']"})
    ordinary = "committed-placeholder os.environ['CODE']"
    script = f'echo Zqa-first Zqb-second Zqc-third Zqd-fourth "{ordinary}"'
    result = project.sealrun(verb, "--", "sh", "-c", script, env={"CODE": "hunter2"})
    assert (result.out / "output.log").read_text() == "REDACTED " * 4 + ordinary + "\n"
    assert b"Zq" not in everything(result.out)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_secret_in_a_host_name_is_redacted_in_any_letter_case(world, is_listed):
    project = world.project({"sealrun.toml": DECLARED})
    code = """
        import http.client, os
        proxy = http.client.HTTPConnection(os.environ["HTTPS_PROXY"][7:], timeout=60)
        proxy.request("GET", f"http://{os.environ['CODE']}.localhost:{os.environ['PORT']}/")
        print(proxy.getresponse().read())
    """
    with closed_port() as port:
        listed = f"{'ZqaZqb' if is_listed else 'other'}.localhost:{port}"
        flags = ["--network", listed, "--env", f"PORT={port}"]
        result = project.python(code, *flags, env={"CODE": "ZqaZqb"}).exits(0)
    assert "zqazqb.localhost" in result.stdout
    assert [contact["host"] for contact in result.run["contacts"]] == ["REDACTED.localhost"]
    assert b"zqa" not in everything(result.out).lower()


def test_the_other_stream_cannot_come_between_its_pieces(world):
    script = "printf Zqa; read -r _; echo meanwhile >&2; read -r _; echo Zqb"
    process, out = world.project({"sealrun.toml": DECLARED}).start(
        "run", "--", "sh", "-c", script, env={"CODE": "ZqaZqb"}, stdin=subprocess.PIPE, bufsize=0
    )
    for stream, piece in [(process.stdout, b"Zqa"), (process.stderr, b"meanwhile")]:
        read_until(stream, piece)
        process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
    assert sorted((out / "output.log").read_text().split()) == ["REDACTED", "meanwhile"]


def test_another_runners_report_is_redacted_and_still_xml(world):
    code = """
        import os, xml.etree.ElementTree as tree
        suite = tree.Element("testsuite")
        case = tree.SubElement(suite, "testcase", name=os.environ["CODE"])
        tree.SubElement(case, "system-out").text = os.environ["CODE"] + ' password="Zqz"'
        tree.ElementTree(suite).write("r.xml")
    """
    project = world.project({"sealrun.toml": DECLARED + '\njunit = "r.xml"'})
    result = project.python(code, env={"CODE": ODD}).exits(0)
    (case,) = ElementTree.parse(result.out / "junit.xml").getroot()
    assert (case.get("name"), case[0].text) == ("REDACTED", 'REDACTED password="REDACTED"')
    assert result.outcomes == {"REDACTED": "passed"}


def test_what_only_looks_secret_goes_too(world):
    token = "ghp_" + "Zq" * 18
    env = {"INDEX": "https://me:Zq@Zq/Zq@host/a", "LD_LIBRARY_PATH": "/lib:s3://me:Zq:Zq@host/b"}
    config = 'env.pass = ["INDEX", "LD_LIBRARY_PATH"]\nenv.set = { DB_PASSWORD = "Zq" }'
    project = world.project({"sealrun.toml": config})
    command = ["sh", "-c", "env; echo $2", "--password", "Zq", token]
    result = project.sealrun("run", "--env", "MY_TOKEN=Zq", "--", *command, env=env).exits(0)
    assert token in result.stdout and b"Zq" not in everything(result.out)
    assert result.record["environment"]["variables"]["INDEX"] == "https://REDACTED@host/a"


def test_tests_that_differ_only_in_a_password_stay_apart(world):
    test = "import pytest\n@pytest.mark.parametrize('u', ['a://b:1@c', 'a://b:2@c'])\n"
    project = world.project(suite("pass") | {"test_url.py": test + "def test_a(u): pass"})
    project.sealrun("run").exits(0)
    project.sealrun("pin").exits(0)
    result = project.commit().sealrun("verify").is_complete()
    assert len(result.outcomes) == 3 and b"b:1@" not in everything(result.out)
    project.sealrun("gate").exits(0)


def test_a_secret_that_spells_one_of_our_words_breaks_nothing(world):
    project = world.project(suite("pass", config=DECLARED))
    result = project.sealrun("verify", env={"CODE": "passed"}).is_complete()
    project.sealrun("evidence", "check", result.out).exits(0)
    assert "too short" in project.sealrun("verify", env={"CODE": "1"}).exits(2).stderr


def test_live_has_the_network_and_needs_its_secrets(world):
    body = f"assert os.readlink('/proc/self/ns/net') == '{os.readlink('/proc/self/ns/net')}'"
    project = world.project(suite(body, "assert os.environ['CODE'] == 'hunter2'", config=DECLARED))
    project.sealrun("verify", "--profile", "live", env={"CODE": "hunter2"}).is_complete()
    for verb in ["run", "verify"]:
        result = project.sealrun(verb, "--profile", "live", env={"CODE": ""})
        assert result.is_refused("missing-secret").messages == ["the secret CODE is not set"]
    assert "the secret CODE is not set" in project.shell("true").exits(0).record["notices"]


def test_live_refuses_ci_unless_told(world):
    config = '[profile.canary]\nextends = "live"\nallow_ci = true\n[profile.a]\nextends = "live"'
    project, ci = world.project({"sealrun.toml": config}), {"CI": "true"}
    project.shell("echo ran", "--profile", "a", env=ci).is_refused("live-in-ci")
    project.shell("true", "--profile", "live", env={"CI": "false"}).exits(0)
    project.shell("true", "--profile", "live", "--allow-ci", env=ci).exits(0)
    project.shell("true", "--profile", "canary", env=ci).exits(0)
