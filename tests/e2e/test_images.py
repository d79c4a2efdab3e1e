"""OCI images: importing them, and running on them."""

import gzip
import json
import subprocess
from pathlib import Path

import hosts
import pytest
from drivers import Driver
from harness import read_until, snapshot

import images
from images import Layout, Link, Twin, system

BELOW = {"a/gone": "", "a/kept": "old", "b/gone": "", "c/gone/x": "", "d": "file", "e/x": ""}
ABOVE = [
    ("a/.wh.gone", ""),
    ("b/new", "new"),
    ("b/.wh..wh..opq", ""),
    ("c/.wh.gone", ""),
    ("d", None),
    ("e", "file"),
    ("a/twin", Twin("a/kept")),
    ("./bin/more", "through a link"),
]


@pytest.mark.parametrize("form", ["layout", "layout.tar", "saved.tar", "saved.tar.gz"])
def test_layers_are_applied_in_order(world, form):
    make = images.layout if "layout" in form else images.saved
    env = ["PATH=/bin", "FROM=the image", "HOME=/nowhere"]
    image = images.write(world, form, make(system(), BELOW, ABOVE, env=env))
    script = (
        "echo /[a-c]/* /d/; cat /e /usr/bin/more; stat -c ' %h %a %Y' /a/twin; echo $PATH $FROM ~"
    )
    result = world.project({}).shell(script, "--image", image).exits(0)
    assert result.stdout.splitlines() == [
        "/a/kept /a/twin /b/new /d/",
        "filethrough a link 2 555 1000000000",
        f"/bin the image {world.home}",
    ]
    assert all("/state/" not in library["path"] for library in result.run["libraries"])


def test_the_hosts_system_and_environments_are_out_of_sight(world):
    files = system() | {"opt/tool": "", f"{world.home}/.tool/a"[1:]: "the image's"}
    image = images.write(world, "root.tar.gz", files)
    config = 'host.share = ["~/data"]\nnetwork = true'
    project = world.project({".gitignore": ".venv", "sealrun.toml": config})
    world.venv(project / ".venv")
    world.write(world.home / "data/set", "shared ")
    script = f"""
        test ! -e .venv -a ! -e {world.tools.venv} -a ! -e /usr/bin/git -a -d /sys/kernel
        cat /etc/os-release ~/data/set ~/.tool/a; echo > new; echo > /tmp/new; echo > ~/.tool/b
        if echo > /usr/new; then exit 9; fi; cat /etc/passwd /etc/hosts /etc/resolv.conf >&2
    """
    result = project.shell(script, "--image", image).exits(0)
    assert (result.stdout, result.changes) == ("tinyshared the image's", {"new": "added"})
    assert f":x:{world.uid}:" in result.stderr and "127.0.1.1 sealrun" in result.stderr
    assert Path("/etc/resolv.conf").read_text() in result.stderr
    assert result.record["image"]["digest"] == images.sha256(image.read_bytes())


def test_an_index_gives_this_platform_and_a_tag_chooses(world):
    files = Layout()
    ours, other = (
        files.image(system(), {"which": "ours"}),
        files.image({"a": ""}, architecture="s390x"),
    )
    entries = [(other, "s390x"), (ours, images.ARCHITECTURE)]
    entries = [it | {"platform": {"os": "linux", "architecture": name}} for it, name in entries]
    tags = {"both": files.blob({"manifests": entries}), "other": other}
    tagged = [
        it | {"annotations": {"org.opencontainers.image.ref.name": n}} for n, it in tags.items()
    ]
    image, project = images.write(world, "many", files.index(*tagged)), world.project({})
    result = project.shell("cat /which", "--image", f"{image}:both").exits(0)
    assert (result.stdout, result.record["image"]["digest"]) == ("ours", ours["digest"])
    assert "both, other" in project.shell("true", "--image", image).exits(3, "image").stderr
    assert "linux/s390x" in project.shell("true", "--image", f"{image}:other").exits(3).stderr
    project.shell("true", "--image", f"{image}:both@{tags['both']['digest']}").exits(0)


def test_images_are_imported_once_listed_pinned_and_removed(world):
    report = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"
    project = world.project({"test.sh": report})
    source = images.write(world, "tiny", images.layout(system()))
    pin = project.sealrun("image", "import", source).exits(0).stdout
    before = snapshot(next(world.state.glob("images/*/root")))
    project.sealrun("image", "import", source, "--name", "again").exits(0)
    assert snapshot(next(world.state.glob("images/*/root"))) == before
    (row,) = project.sealrun("image", "list").exits(0).stdout.splitlines()
    assert row.split()[0] in pin and row.endswith("again tiny")
    project.commit({"sealrun.toml": pin + 'command = ["sh", "test.sh"]\njunit = "r"'})
    project.sealrun("gate", project.sealrun("verify").is_complete().out).exits(0)

    newer = images.write(world, "newer.tar", system())
    project.sealrun("image", "import", newer, "--name", "tiny").exits(0)
    assert project.sealrun("verify").is_complete().record["image"]["digest"] in pin
    other = project.sealrun("verify", "--image", "tiny").is_complete().out
    assert "--image tiny" in project.sealrun("gate", other).exits(3).stderr
    process, out = project.start("run", "--", "sh", "-c", "echo ready; cat", stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    assert "a run is using" in project.sealrun("image", "remove", "again").exits(3).stderr
    world.finish(process, out).exits(0)
    project.sealrun("image", "remove", "again").exits(0)
    assert "not the pinned one" in project.sealrun("verify").is_refused("image").stderr
    project.sealrun("image", "remove", "again").exits(2)


def test_a_layer_writes_nothing_outside_its_image(world):
    outside = world.write(world.folder / "outside/mine", "mine").parent
    project, before = world.project({}), snapshot(outside)
    up = "../" * 20 + str(outside)[1:]
    for number, layer in enumerate(
        [
            [(f"{up}/new", ""), (f"{outside}/mine", "")],
            [("a", Link(outside)), ("a/new", ""), ("b", Link(up)), ("b/.wh.mine", "")],
            [
                ("a", Link(outside)),
                ("a/.wh..wh..opq", ""),
                ("b", Link(outside / "mine")),
                ("b", "x"),
            ],
            [("a", Twin(outside / "mine")), ("b", Twin(f"{up}/mine"))],
            [("etc", Link(outside)), ("hosts", Link(outside / "mine"))],
            [("etc/hosts", Link(outside / "mine")), ("etc/passwd", Link(outside / "new"))],
            [
                *((f"l{n}", Link(f"l{n + 1}")) for n in range(40)),
                ("l40", Link(outside)),
                ("l0/new", ""),
            ],
            [(".wh...", "")],
        ]
    ):
        image = images.write(world, f"{number}.tar", images.layout({"x": ""}, layer))
        assert project.sealrun("image", "import", image).status in (0, 3)
        assert snapshot(outside) == before and (outside / "mine").stat().st_nlink == 1


def broken_images():
    good = images.layout({"a": "content"})
    layer = next(name for name, content in good.items() if content[:2] == b"\x1f\x8b")
    manifest = "blobs/" + json.loads(good["index.json"])["manifests"][0]["digest"].replace(":", "/")
    nested = Layout()
    entry = nested.image({"a": ""})
    for _ in range(5):
        entry = nested.blob({"manifests": [entry]})
    return [
        (good | {layer: gzip.compress(images.tar({"a": "content"}), 9)}, "match its digest"),
        (good | {manifest: good[manifest] + b" "}, "match its digest"),
        (
            images.saved({"a": "content"}) | {"0.tar": images.tar({"a": "other"})},
            "match its digest",
        ),
        ({name: it for name, it in good.items() if name != layer}, "lacks blobs"),
        (good | {"index.json": " " * 5_000_000}, "over 4 MiB"),
        (good | {"index.json": "[" * 100_000}, "index.json"),
        (nested.index(entry), "nest more than"),
        (images.layout({"a/" * 200 + "b": ""}), "levels of folders"),
        ({}, "no files"),
    ]


def test_a_broken_image_is_refused_and_leaves_nothing(world):
    project = world.project({})
    for number, (files, words) in enumerate(broken_images()):
        image = images.write(world, f"{number}.tar", files)
        assert words in project.sealrun("image", "import", image).exits(3).stderr
    project.sealrun("image", "import", world.write(world.folder / "a.tar", "no tar")).exits(3)
    assert list((world.state / "images").iterdir()) == []
    assert "image import" in project.shell("true", "--image", "debian:12").exits(2).stderr


def test_a_real_gpu_is_passed_into_an_image(world):
    project, image = world.project({}), images.write(world, "root.tar", system())
    hosts.contain(world, Driver(world).colab().mounts())
    script = "test -c /dev/nvidiactl -a -e /dev/nvidia3 -a -f /run/sealrun/gpu/lib/libcuda.so.1"
    script += "; cat /etc/os-release"
    result = project.shell(script, "--profile", "gpu", "--image", image).exits(0)
    assert (result.stdout, result.record["gpu"]["cuda_devices"]) == ("tiny", 1)
