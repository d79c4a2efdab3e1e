"""Pushes and pulls finish on a bad link, and believe no server that is not a remote."""

import fcntl
import hashlib
import os
import random
import re
import struct
import termios

import pytest
from buckets import bucket
from harness import REPOSITORY, read_until, wait_for
from links import link_to
from models import add
from servers import Echoing, Web, closed_port, serving
from test_remote import shared, teammate

MIB = 1 << 20
IMPATIENT = {"SEALRUN_STALL_TIMEOUT": "500ms"}


class Large:
    """A project whose model has one large file."""

    def __init__(self, world, size, remote="s3://models/team"):
        self.content = random.Random(size).randbytes(size)
        self.project = add(shared(world, remote).write({"model/large": self.content}))
        digest = hashlib.sha256(self.content).hexdigest()
        self.path = f"objects/{digest[:2]}/{digest[2:]}"
        self.key, self.stored = f"/models/team/{self.path}", world.state / "store" / self.path


def through(link):
    return {"AWS_ENDPOINT_URL": link.address}


def leftovers(folder):
    return list(folder.rglob(".sealrun-*"))


def test_a_push_that_is_slow_is_no_stall(world):
    with bucket(world) as server, link_to(server.port, bytes_a_second=MIB) as link:
        large = Large(world, 3 * MIB)
        env = through(link) | {"SEALRUN_STALL_TIMEOUT": "1500ms"}
        large.project.sealrun("golden", "push", env=env).exits(0)
        assert server.files[large.key] == large.content and link.moved < 3.1 * MIB


def test_a_push_through_a_link_that_drops_sends_one_part_at_a_time(world):
    with bucket(world) as server, link_to(server.port, drops_every=11 * MIB) as link:
        large = Large(world, 40 * MIB)
        large.project.sealrun("golden", "push", env=through(link)).exits(0)
        # The first drop wastes all that was sent, and each later one less than a part.
        assert server.files[large.key] == large.content and link.moved < 58 * MIB
        assert link.drops >= 3 and not leftovers(world.state)


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_pull_through_a_link_that_drops_goes_on_at_the_next_byte(world, scheme):
    with bucket(world) as server, link_to(server.port, drops_every=2 * MIB) as link:
        large = Large(world, 24 * MIB)
        large.project.sealrun("golden", "push").exits(0)
        server.key = None
        remote = "s3://models/team" if scheme == "s3" else f"{link.address}/models/team"
        teammate(world).sealrun("golden", "pull", "--remote", remote, env=through(link)).exits(0)
        assert large.stored.read_bytes() == large.content
        assert link.drops >= 12


def test_a_stall_is_told_and_ends_and_the_next_pull_goes_on(world):
    with bucket(world) as server:
        large = Large(world, 24 * MIB)
        large.project.sealrun("golden", "push").exits(0)
        clone = teammate(world)
        with link_to(server.port, stalls_at=14 * MIB) as link:
            said = clone.sealrun("golden", "pull", env=through(link) | IMPATIENT).exits(125).stderr
        assert "has stalled for" in said and "nothing moved for 500ms" in said
        with link_to(server.port) as link:
            clone.sealrun("golden", "pull", env=through(link)).exits(0)
        assert large.stored.read_bytes() == large.content and link.moved < 10.5 * MIB
        assert not leftovers(world.state)


def test_the_parts_of_a_push_that_has_stalled_do_not_each_wait_their_turn(world):
    with bucket(world) as server, link_to(server.port, stalls_at=MIB) as link:
        large = Large(world, 30 * MIB)
        large.project.sealrun("golden", "push", env=through(link) | IMPATIENT).exits(125)
        # Each of the six parts has had a connection, and not each of them a second one.
        assert len(link.open) < 12


def test_the_bar_shows_a_stall_until_it_is_over(world):
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    with bucket(world) as server, link_to(server.port, stalls_at=MIB) as link:
        large = Large(world, 3 * MIB)
        env = through(link) | {"TERM": "xterm", "SEALRUN_STALL_TIMEOUT": "6s"}
        process, _ = large.project.start("golden", "push", env=env, stderr=terminal)
        read_until(screen, b"pushing (stalled for ")
        link.is_released.set()
        read_until(screen, b"had to move")
        world.finish(process).exits(0)
    os.close(terminal)
    os.close(screen)


@pytest.mark.parametrize("then", ["resumed", "damaged", "collected"])
def test_what_a_killed_pull_left_is_used_but_not_trusted(world, then):
    with bucket(world) as server:
        large = Large(world, 7 * MIB)
        large.project.sealrun("golden", "push").exits(0)
        clone, server.key = teammate(world), None
        with link_to(server.port, stalls_at=5 * MIB) as link:
            process, _ = clone.start("golden", "pull", "--remote", f"{link.address}/models/team")
            files = wait_for(lambda: list(large.stored.parent.glob(".*-partial-*")), "a start")
            wait_for(lambda: files[0].stat().st_size > 4 * MIB, "most of the file")
            process.kill()
            world.finish(process)
        if then == "damaged":
            with files[0].open("r+b") as file:
                file.write(b"wrong")
        elif then == "collected":
            clone.sealrun("golden", "gc").exits(0)
            assert not leftovers(world.state)
        with link_to(server.port) as link:
            clone.sealrun("golden", "pull", env=through(link)).exits(0)
        assert large.stored.read_bytes() == large.content and not leftovers(world.state)
        assert (link.moved < 3.1 * MIB) == (then == "resumed")


def test_a_second_pull_leaves_the_first_ones_file_alone(world):
    with bucket(world) as server, link_to(server.port, stalls_at=2 * MIB) as link:
        large = Large(world, 7 * MIB)
        large.project.sealrun("golden", "push").exits(0)
        clone, server.key = teammate(world), None
        first, _ = clone.start("golden", "pull", "--remote", f"{link.address}/models/team")
        wait_for(lambda: link.moved >= 2 * MIB, "the first pull")
        clone.sealrun("golden", "pull").exits(0)
        link.is_released.set()
        world.finish(first).exits(0)
        assert large.stored.read_bytes() == large.content and not leftovers(world.state)


def failing_after(number, key):
    """Lets this many parts of an upload through, and refuses the others."""
    allowed = list(range(number))

    def before(method, asked):
        if (method, asked) == ("PUT", key):
            try:
                allowed.pop()
            except IndexError:
                return 400

    return before


@pytest.mark.parametrize("then", ["resumed", "forgotten", "mended"])
def test_a_push_goes_on_with_the_parts_of_the_last_one(world, then):
    with bucket(world) as server:
        large = Large(world, 16 * MIB)
        if then == "mended":
            large.project.sh("mv model ../aside")
            large.stored.chmod(0o644)
            large.stored.write_bytes(large.content[::-1])
        server.before = failing_after(3, large.key)
        large.project.sealrun("golden", "push").exits(125)
        server.before = lambda *_: None
        server.seen.clear()
        if then == "forgotten":
            server.uploads.clear()
        elif then == "mended":
            large.stored.write_bytes(large.content)
        large.project.sealrun("golden", "push").exits(0)
        assert server.files[large.key] == large.content and not leftovers(world.state)
        sent = server.seen.count(("PUT", large.key))
        assert sent == {"resumed": 1, "forgotten": 5, "mended": 4}[then]


def test_a_large_object_that_is_corrupt_is_never_completed(world):
    with bucket(world) as server:
        large = Large(world, 6 * MIB)
        large.project.sh("rm -r model")
        large.stored.chmod(0o644)
        large.stored.write_bytes(large.content[::-1])
        for remote in ["s3://models/team", "../remote"]:
            result = large.project.sealrun("golden", "push", "--remote", remote).exits(3)
            assert "missing or corrupt" in result.stderr
        assert large.key not in server.files and not server.uploads
        assert not (world.folder / "remote" / large.path).exists() and not leftovers(world.folder)


def test_an_upload_whose_last_answer_is_lost_or_is_an_error_is_done_once(world):
    with bucket(world) as server:
        large, posts = Large(world, 6 * MIB), []

        def before(method, _):
            if method == "POST" and (posts.append(1) or len(posts) == 2):
                return lambda request: request.refuse(200, "InternalError")

        server.before, server.loses_last_answer = before, True
        large.project.sealrun("golden", "push").exits(0)
        assert server.files[large.key] == large.content and len(posts) == 4


def test_a_push_to_a_folder_goes_on_within_a_file(world):
    large = Large(world, 8 * MIB, "../remote")
    world.wrapper = ["prlimit", f"--fsize={6 * MIB}", "--core=0"]
    assert large.project.sealrun("golden", "push").status != 0
    (partial,) = leftovers(world.folder / "remote")
    world.wrapper, inode = [], partial.stat().st_ino
    # The next push cannot have read these bytes again.
    large.project.sh("rm -r model")
    large.stored.chmod(0o644)
    with large.stored.open("r+b") as file:
        file.write(b"wrong")
    large.project.sealrun("golden", "push").exits(0)
    pushed = world.folder / "remote" / large.path
    assert pushed.read_bytes() == large.content and pushed.stat().st_ino == inode


class Site(Web):
    """Serves a folder without sizes or ranges, and its objects after a redirection."""

    def do_GET(self):
        server = self.server
        if self.path.startswith("/objects/"):
            return self.reply(302, Location=f"/moved{self.path}")
        file = server.folder / self.path.removeprefix("/moved").lstrip("/")
        if not file.is_file():
            return self.reply(404) if server.fallback is None else self.reply(200, server.fallback)
        content = file.read_bytes()
        is_cut = len(content) > MIB and server.cuts and server.cuts.pop()
        content = content[: len(content) // 2] if is_cut else content
        if not server.is_chunked:
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content)
        head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        last = b"" if is_cut else b"0\r\n\r\n"
        return self.wfile.write(b"%s%x\r\n%s\r\n%s" % (head, len(content), content, last))


@pytest.fixture
def site(world):
    with serving(Site) as server:
        server.folder, server.address = world.folder / "remote", f"http://127.0.0.1:{server.port}"
        server.fallback, server.cuts, server.is_chunked = None, [], True
        yield server


@pytest.mark.parametrize("is_chunked", [True, False], ids=["chunked", "until-closed"])
def test_a_server_without_sizes_or_ranges_works(world, site, is_chunked):
    large = Large(world, 2 * MIB, site.address)
    large.project.sealrun("golden", "push", "--remote", "../remote").exits(0)
    site.is_chunked, site.cuts = is_chunked, [True, True]
    assert "in the remote" in large.project.sealrun("golden", "status").exits(0).stdout
    teammate(world).verify().is_complete()
    assert large.stored.read_bytes() == large.content and not site.cuts


def test_a_login_page_is_not_a_remote(world, site):
    project, site.fallback = shared(world, site.address), b"<html>Please log in</html>"
    status = project.sealrun("golden", "status").exits(0).stdout
    assert "in the remote" not in status and "not known whether" in status and "login" in status
    with bucket(world) as server:
        server.before = lambda *_: lambda request: request.reply(200, site.fallback)
        push = ["golden", "push", "--remote", "s3://models/team"]
        assert "login page" in project.sealrun(*push).exits(3).stderr

        # The page comes only once the push has begun.
        login, server.before = server.before, lambda *_: None
        project.sealrun(*push).exits(0)
        server.before = lambda method, key: "store.json" not in key and login()
        assert "not one that S3 gives" in project.sealrun(*push, env=IMPATIENT).exits(125).stderr
    project.sealrun("golden", "push", "--remote", "../remote").exits(0)
    assert "in the remote" in project.sealrun("golden", "status").exits(0).stdout


@pytest.mark.parametrize("fault", ["a page", "empty", "another version"])
def test_only_a_valid_description_counts_and_a_push_mends_it(world, fault):
    project = shared(world, "../remote")
    project.sealrun("golden", "push").exits(0)
    (description,) = (world.folder / "remote/versions/model").iterdir()
    other = description.read_text().replace("weights.bin", "other.bin")
    description.write_text({"a page": "<html>", "empty": "", "another version": other}[fault])
    assert "only on this machine;" in project.sealrun("golden", "status").exits(0).stdout
    world.sh("git clone --quiet project clone")
    fresh = {"cwd": "../clone", "env": {"SEALRUN_STORE": world.folder / "other"}}
    assert project.sealrun("doctor", "--json", **fresh).json["golden"][0]["state"] == "missing"
    assert "is corrupt" in project.sealrun("golden", "pull", **fresh).exits(3).stderr
    project.sealrun("golden", "push").exits(0)
    assert "in the remote" in project.sealrun("golden", "status").exits(0).stdout
    project.sealrun("golden", "pull", **fresh).exits(0)


def test_a_push_whose_description_is_not_kept_fails(world):
    with bucket(world) as server:

        def before(method, key):
            if method == "PUT" and "/versions/" in key:
                return lambda request: request.reply(200, ETag='"1"')

        project, server.before = shared(world, "s3://models/team"), before
        assert "did not keep version" in project.sealrun("golden", "push").exits(125).stderr


@pytest.mark.parametrize("is_xml", [True, False], ids=["xml", "text"])
def test_a_servers_words_are_redacted_before_they_are_cut_and_stay_text(world, is_xml):
    token = random.Random(0).randbytes(600).hex()
    words = f"bad\n::error::x\r::warning::y ##[error]z\x85 {token} {token[:300]} end"
    more = f"<CanonicalRequestBytes>{token.encode().hex(' ')}</CanonicalRequestBytes>"

    def answer(request):
        return request.refuse(400, "No", words, more) if is_xml else request.reply(400, raw)

    with bucket(world) as server:
        project, raw = shared(world, "s3://models/team"), words.encode()
        project.sealrun("golden", "push").exits(0)
        server.before = lambda *_: answer
        env = {"AWS_SESSION_TOKEN": token, "SEALRUN_LOG": "trace"}
        result = teammate(world).verify(env=env).exits(125)
    assert "::error::x ::warning::y # # [error]z REDACTED REDACTED end" in result.stderr
    for text in [result.stderr, str(result.record)]:
        assert token[:12] not in text and token[:6].encode().hex(" ") not in text
    assert not re.search(r"(?m)^\s*::|##\[", result.stderr)


def test_a_remote_that_was_never_reached_is_given_up_and_a_bad_timeout_is_named(world):
    with closed_port() as port:
        project = shared(world, f"http://127.0.0.1:{port}")
        result = teammate(world).sealrun("golden", "pull", env=IMPATIENT).exits(125)
        assert "Connection refused" in result.stderr
        result = project.sealrun("golden", "pull", env={"SEALRUN_STALL_TIMEOUT": "60"}).exits(2)
        assert "with a unit" in result.stderr


def test_each_scheme_has_its_own_proxy(world, site):
    project = shared(world, site.address)
    project.sealrun("golden", "push", "--remote", "../remote").exits(0)
    with serving(Echoing) as proxy:
        address = f"http://me:pass@127.0.0.1:{proxy.port}"
        for env in [{"https_proxy": address}, {"http_proxy": address, "no_proxy": "127.0.0.0/8"}]:
            assert "in the remote" in project.sealrun("golden", "status", env=env).stdout
        assert proxy.seen == []
        project.sealrun("golden", "status", env={"http_proxy": address})
        assert proxy.seen == [(f"{site.address}/store.json", "Basic bWU6cGFzcw==")]


def test_a_remote_of_format_1_opens(world):
    formats = REPOSITORY / "tests/formats/1"
    for file in (formats / "store").rglob("*"):
        if file.is_file():
            world.write(
                world.folder / "remote" / file.relative_to(formats / "store"), file.read_bytes()
            )
    (name,) = (folder.name for folder in (formats / "store/versions").iterdir())
    project = world.project({f"golden/{name}.json": (formats / "manifest.json").read_text()})
    assert (
        "had to move" in project.sealrun("golden", "pull", "--remote", "../remote").exits(0).stderr
    )
    project.sealrun("golden", "restore").exits(0)
