"""S3 as teams set it up: narrow policies, other regions, and the AWS CLI's credentials."""

import json

import pytest
from aws_setups import SECRET, SETUPS, TOKEN, WEB_IDENTITY, in_seconds, services, set_up, sso
from buckets import as_amazon, bucket
from models import add
from test_remote import key_of, shared, teammate

MARKER = "/models/team/store.json"


@pytest.fixture
def server(world):
    with bucket(world) as server:
        yield server


@pytest.fixture
def project(world, server):
    return shared(world, "s3://models/team")


def test_reading_and_writing_objects_is_all_that_is_needed(world, server, project):
    server.allowed = "Get Put"
    said = teammate(world).sealrun("golden", "pull").exits(3).stderr
    assert "`s3:GetObject` on arn:aws:s3:::models/team/*" in said and "golden push" in said
    add(project.write({"model/large": "x" * (6 << 20)})).sealrun("golden", "push").exits(0)
    assert "nothing was missing" in project.sealrun("golden", "push").exits(0).stderr
    server.allowed = "Get"
    teammate(world).verify().is_complete()
    add(project.write({"model/large": "new"}))
    assert "only on this machine;" in project.sealrun("golden", "status").exits(0).stdout
    assert "`s3:PutObject`" in project.sealrun("golden", "push").exits(3).stderr
    assert "does not have version" in teammate(world).sealrun("golden", "pull").exits(3).stderr


def test_a_marker_that_may_not_be_read_is_not_replaced(server, project):
    server.allowed, server.files[MARKER] = "Put", b'{"schema": 2}'
    assert "`s3:GetObject`" in project.sealrun("golden", "push").exits(3).stderr
    assert server.files == {MARKER: b'{"schema": 2}'}
    assert "not known whether" in project.sealrun("golden", "status").exits(0).stdout


def test_a_refusal_is_heard_from_a_server_that_does_not_read_the_body(server, project):
    class Refusing(server.RequestHandlerClass):
        def do_PUT(self):
            if int(self.headers["Content-Length"]) < 1000:
                return self.answer()
            self.close_connection = True
            return self.refuse(403, "AccessDenied")

        def handle_expect_100(self):
            return True

    server.RequestHandlerClass = Refusing
    add(project.write({"model/large": "x" * (5 << 20)}))
    assert "`s3:PutObject`" in project.sealrun("golden", "push").exits(3).stderr


def test_a_bucket_that_does_not_exist_is_named(world, server):
    project = shared(world, "s3://modles/team")
    status = project.sealrun("golden", "status").exits(0).stdout
    assert "not known whether" in status and "bucket that does not exist" in status
    for verb in ["push", "pull"]:
        assert "bucket that does not exist" in project.sealrun("golden", verb).exits(3).stderr


def test_the_buckets_region_is_followed(world, server, project):
    server.region = "eu-west-1"
    project.sealrun("golden", "push").exits(0)
    certificate = as_amazon(world, server, "us-east-1", "eu-west-1")
    clone, server.hosts = teammate(world), []
    result = clone.sealrun("golden", "pull", env={"SEALRUN_STALL_TIMEOUT": "1s"}).exits(125)
    assert "certificate" in result.stderr and not server.hosts
    clone.sealrun("golden", "pull", env={"SSL_CERT_FILE": certificate}).exits(0)
    assert server.hosts[0] == "s3.us-east-1.amazonaws.com"
    assert set(server.hosts[1:]) == {"s3.eu-west-1.amazonaws.com"}


@pytest.mark.parametrize("region", ["eu-west-1", "other.invalid/"])
def test_a_redirection_is_followed_only_to_a_region_and_only_once(world, server, project, region):
    def redirect(request):
        request.refuse(301, "PermanentRedirect", x_amz_bucket_region=region, Location="/elsewhere")

    server.before = lambda *_: redirect
    assert "AWS_REGION" in project.sealrun("golden", "push").exits(125).stderr
    assert server.seen == [("GET", MARKER)] * (2 if region == "eu-west-1" else 1)


def test_a_profile_gives_the_endpoint_and_the_region_and_empty_variables_do_not(
    world, server, project
):
    address, server.region = world.env["AWS_ENDPOINT_URL"], "eu-north-1"
    names = "ENDPOINT_URL ENDPOINT_URL_S3 REGION DEFAULT_REGION PROFILE SESSION_TOKEN CONFIG_FILE"
    world.env |= {f"AWS_{name}": "" for name in names.split()}
    services = f"services = own\n[services own]\ns3 =\n  endpoint_url = {address}"
    for config in [f"endpoint_url = {address}", services]:
        world.write(world.home / ".aws/config", f"[default]\nregion = eu-north-1\n{config}\n")
        server.seen.clear()
        project.sealrun("golden", "pull").exits(0)
        assert server.seen == [("GET", MARKER)]


@pytest.mark.parametrize("name", SETUPS)
def test_the_credentials_are_those_of_the_aws_cli(world, server, project, name):
    files, variables, server.key = SETUPS[name]
    with services(world) as mock:
        set_up(world, mock, files, variables)
        result = project.sealrun("golden", "push", env={"SEALRUN_LOG": "trace"}).exits(0)
    assert key_of("trained") in server.files
    assert SECRET not in result.stderr and TOKEN not in result.stderr


INCOMPLETE = {
    "nothing": ({}, {}, 3, "needs credentials"),
    "no such profile": ({}, {"AWS_PROFILE": "wrok"}, 3, '"wrok"'),
    "half a key": ({}, {"AWS_ACCESS_KEY_ID": "key"}, 2, "AWS_SECRET_ACCESS_KEY is not"),
    "only a container's token": ({}, {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "t"}, 3, "needs cred"),
    "a container's token is gone": (
        {},
        {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": "MOCK/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "FOLDER/gone",
        },
        3,
        "cannot get AWS credentials",
    ),
    "no role": ({"token": "a"}, WEB_IDENTITY | {"AWS_ROLE_ARN": ""}, 2, "AWS_ROLE_ARN is not"),
    "sso has expired": (sso(-60), {}, 3, "`aws sso login`"),
}


@pytest.mark.parametrize("name", INCOMPLETE)
def test_credentials_that_are_not_whole_are_named_and_no_instance_is_asked(world, project, name):
    files, variables, status, message = INCOMPLETE[name]
    with services(world) as mock:
        set_up(world, mock, files, variables)
        assert message in project.sealrun("golden", "push").exits(status).stderr
        assert mock.seen == []
        keys = {"AWS_ACCESS_KEY_ID": "the-key-id", "AWS_SECRET_ACCESS_KEY": "s"}
        set_up(world, mock, {}, dict.fromkeys(variables, "") | keys)
        project.sealrun("golden", "push").exits(0)


@pytest.mark.parametrize("start", ["\ufeff", "region = x\n"], ids=["bom", "no section"])
def test_a_profile_that_cannot_be_parsed_is_not_passed_over(world, server, project, start):
    config = f"[default]\nendpoint_url = {world.env.pop('AWS_ENDPOINT_URL')}\n"
    world.write(world.home / ".aws/config", start + config)
    assert ".aws/config on line 1" in project.sealrun("golden", "push").exits(2).stderr
    world.write(world.home / ".aws/config", config)
    project.sealrun("golden", "push").exits(0)


def test_a_token_that_a_credentials_service_repeats_is_not_shown(world, project):
    token = "eyJ" + "0123456789abcdef" * 20
    with services(world) as mock:
        set_up(world, mock, {"token": token}, WEB_IDENTITY)
        error = f"<Error><Code>InvalidIdentityToken</Code><Message>not {token}</Message></Error>"
        mock.refusal = f"<ErrorResponse>{error}</ErrorResponse>".encode()
        said = project.sealrun("golden", "push").exits(3).stderr
    assert "not REDACTED" in said and token[:12] not in said


def test_a_public_bucket_needs_no_credentials(world, server, project):
    project.sealrun("golden", "push").exits(0)
    server.key = None
    with services(world) as mock:
        teammate(world).verify().is_complete()
        assert mock.seen == []


@pytest.mark.parametrize("seconds_left", [-1, 3600])
def test_credentials_are_found_again_once_they_expire(world, project, seconds_left):
    printed = {"Version": 1, "AccessKeyId": "the-key-id", "SecretAccessKey": SECRET}
    files = {
        "printed": json.dumps(printed | {"Expiration": in_seconds(seconds_left)}),
        "config": "[default]\ncredential_process = sh -c 'tee -a FOLDER/log < FOLDER/printed'",
    }
    with services(world) as mock:
        set_up(world, mock, files, {})
        project.sealrun("golden", "push").exits(0)
    assert ((world.home / ".aws/log").read_text().count("Version") > 1) == (seconds_left < 0)
