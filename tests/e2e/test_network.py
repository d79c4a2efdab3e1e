"""`network = { ports, hosts }` opens what it names, and nothing else."""

import pytest
from hosts import imitate
from servers import Echoing, Shouting, closed_port, serving

TALK = """
    import socket, sys
    for port in PORTS:
        try:
            with socket.create_connection(("localhost", port), 60) as stream:
                stream.sendall(b"x" * 300_000)
                stream.shutdown(socket.SHUT_WR)
                print(stream.makefile("rb").read() == b"hello " + b"X" * 300_000)
        except OSError:
            print("no")
"""
FETCH = """
    import http.client, os, urllib.error, urllib.request
    def get(url, data=None):
        try:
            print(urllib.request.urlopen(url, data, 60).read().decode())
        except urllib.error.HTTPError as error:
            print(error.code)
    def tunnel(host, port):
        connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"][7:], timeout=60)
        connection.set_tunnel(host, port)
        try:
            connection.request("GET", "/tunnel")
            print(connection.getresponse().read().decode())
        except OSError as error:
            print(str(error)[-24:])
    """


def contacts(result):
    return {(one["host"], one["port"], one["outcome"]) for one in result.run["contacts"]}


@pytest.mark.parametrize("level", ["full", "shared-proc"])
def test_a_named_port_is_reached_and_its_neighbour_is_not(world, level):
    imitate(world, level)
    with serving(Shouting) as named, serving(Shouting) as other, closed_port() as down:
        project = world.project({"sealrun.toml": f"network.ports = [{named.port}, {down}]"})
        result = project.python(TALK.replace("PORTS", str([named.port, other.port, down])))
    assert result.exits(0).stdout.split() == ["True", "no", "no"] and other.seen == []
    assert contacts(result) == {
        ("localhost", named.port, "reached"),
        ("localhost", down, "unreachable"),
    }
    assert result.record["isolation"]["network"] is False


def test_the_flag_opens_a_port_for_one_run_and_the_record_says_so(world):
    with serving(Shouting) as server:
        project, code = world.project({}), TALK.replace("PORTS", f"[{server.port}]")
        result = project.python(code, "--network", str(server.port)).exits(0)
        assert result.stdout == "True\n" and "--network" in result.record["terms"]["departures"]
        assert project.python(code).exits(0).stdout == "no\n"


def test_the_proxy_reaches_named_hosts_and_says_how_to_allow_the_rest(world):
    with serving(Echoing) as site, serving(Echoing) as other:
        project = world.project({"sealrun.toml": f'network.hosts = ["LocalHost:{site.port}"]'})
        result = project.python(f"""{FETCH}
    get("http://localhost:{site.port}/a?b", b" body")
    tunnel("localhost", {site.port})
    get("http://localhost:{other.port}/")
    tunnel("127.0.0.1", {site.port})
    raise SystemExit(1)
        """)
    lines = ["/a?b body", "/tunnel", "403", "403 Forbidden by sealrun"]
    assert result.exits(1).stdout.splitlines() == lines and other.seen == []
    assert ("127.0.0.1", site.port, "refused") in contacts(result)
    assert f'{{ hosts = ["127.0.0.1", "localhost", "localhost:{site.port}"] }}' in result.hints


def test_a_pattern_does_not_open_the_hosts_own_loopback(world):
    with serving(Echoing) as site:
        project = world.project({"sealrun.toml": 'network.hosts = ["*"]'})
        result = project.python(f'{FETCH}tunnel("127.0.0.1", {site.port})').exits(0)
    assert "403" in result.stdout and site.seen == []


def test_the_proxy_goes_through_the_callers_whose_password_the_suite_never_sees(world):
    project = world.project({"sealrun.toml": 'network.hosts = ["*.example.invalid"]'})
    code = f"""{FETCH}
    get("http://a.example.invalid/x")
    tunnel("B.example.invalid.", 443)
    get("http://example.invalid/")
    assert "hunter2" not in str(os.environ)
    """
    with serving(Echoing) as callers:
        address = f"http://me:hunter2@127.0.0.1:{callers.port}"
        result = project.python(code, env={"http_proxy": address, "HTTPS_PROXY": address})
    assert result.exits(0).stdout.split() == ["http://a.example.invalid/x", "/tunnel", "403"]
    assert [password for _, password in callers.seen] == ["Basic bWU6aHVudGVyMg=="] * 2 + [None]


def test_a_level_that_cannot_enforce_the_list_refuses(world):
    imitate(world, "guarded")
    project = world.project({"sealrun.toml": "network.ports = [5432]"})
    assert "a list of ports and hosts" in project.shell("echo ran").exits(125).stderr
    project.write({"sealrun.toml": "network = true"}).shell("true").exits(0)


@pytest.mark.parametrize(
    "value", ["{ ports = [0] }", '{ hosts = ["https://hf.co"] }', "{ port = [1] }", '"yes"']
)
def test_a_bad_list_is_an_error(world, value):
    result = world.project({"sealrun.toml": f"network = {value}"}).shell("true").exits(2)
    assert "hf.co" in result.stderr
