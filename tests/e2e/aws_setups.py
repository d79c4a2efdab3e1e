"""The ways in which users give the AWS CLI credentials, with a mock for each service behind them.

`just test-team` holds these against the real CLI.
"""

import contextlib
import datetime
import hashlib
import json
from urllib.parse import parse_qs

from servers import Web, serving

SECRET, TOKEN = "a-secret-of-the-mock", "a-token-of-the-mock"
ROLE = "arn:aws:iam::123456789012:role/models"


def in_seconds(seconds):
    moment = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Services(Web):
    """STS, SSO, a container's endpoint and an instance's metadata service."""

    def json(self, **fields):
        self.reply(200, json.dumps(fields).encode(), Content_Type="application/json")

    def answer(self):
        path, body = self.path, self.body().decode()
        self.server.seen.append(path)
        keys = {"SecretAccessKey": SECRET, "Token": TOKEN, "Expiration": in_seconds(3600)}
        if self.server.refusal:
            self.reply(400, self.server.refusal)
        elif path == "/container":
            self.json(AccessKeyId=f"container-{self.headers['Authorization']}", **keys)
        elif path.endswith("/security-credentials/role"):
            self.json(AccessKeyId="of-the-instance", Code="Success", Type="AWS-HMAC", **keys)
        elif path.startswith("/latest/"):
            self.reply(200, b"role", x_aws_ec2_metadata_token_ttl_seconds=21600)
        elif path == "/token":
            self.json(accessToken="renewed", expiresIn=3600, tokenType="Bearer")
        elif path.startswith("/federation/credentials"):
            key = f"sso-{self.headers['x-amz-sso_bearer_token']}"
            keys = {"accessKeyId": key, "secretAccessKey": SECRET, "sessionToken": TOKEN}
            self.json(roleCredentials=keys | {"expiration": 4_000_000_000_000})
        else:
            action = parse_qs(body)["Action"][0]
            keys = f"<AccessKeyId>{action}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>"
            keys += (
                f"<SessionToken>{TOKEN}</SessionToken><Expiration>{in_seconds(3600)}</Expiration>"
            )
            result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
            self.reply(200, f"<{action}Response>{result}</{action}Response>".encode())

    do_GET = do_PUT = do_POST = answer


@contextlib.contextmanager
def services(world):
    with serving(Services) as server:
        server.address, server.refusal = f"http://127.0.0.1:{server.port}", None
        names = [f"AWS_ENDPOINT_URL_{service}" for service in ["STS", "SSO", "SSO_OIDC"]]
        world.env |= dict.fromkeys([*names, "AWS_EC2_METADATA_SERVICE_ENDPOINT"], server.address)
        world.env |= {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
        yield server


def keys(section, key):
    return f"[{section}]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}\n"


def sso(seconds_left, **more):
    config = (
        "[default]\nsso_session = team\nsso_account_id = 123456789012\nsso_role_name = models\n"
    )
    config += "[sso-session team]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid\n"
    token = {"accessToken": "cached", "expiresAt": in_seconds(seconds_left), "region": "us-east-1"}
    cache = f"sso/cache/{hashlib.sha1(b'team').hexdigest()}.json"
    return {"config": config, cache: json.dumps(token | more)}


STORED = {"credentials": keys("default", "the-default") + keys("work", "of-work")}
VARIABLES = {"AWS_ACCESS_KEY_ID": "of-variables", "AWS_SECRET_ACCESS_KEY": SECRET}
EMPTY = dict.fromkeys([*VARIABLES, "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"], "")
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "MOCK/container"}
RENEWABLE = {"refreshToken": "r", "clientId": "c", "clientSecret": "s"}
RENEWABLE["registrationExpiresAt"] = in_seconds(86400)
PRINTED = json.dumps({"Version": 1, "AccessKeyId": "of-a-program", "SecretAccessKey": SECRET})
WEB_IDENTITY = {"AWS_WEB_IDENTITY_TOKEN_FILE": "FOLDER/token", "AWS_ROLE_ARN": ROLE}

# The files in ~/.aws, the variables, and the key that is then used.
SETUPS = {
    "default profile": (STORED, {}, "the-default"),
    "named profile": (STORED, {"AWS_PROFILE": "work"}, "of-work"),
    "older variable": (STORED, {"AWS_DEFAULT_PROFILE": "work"}, "of-work"),
    "both variables": (STORED, {"AWS_DEFAULT_PROFILE": "x", "AWS_PROFILE": "work"}, "of-work"),
    "keys in config": (
        {"config": keys("profile a", "in-config")},
        {"AWS_PROFILE": "a"},
        "in-config",
    ),
    "crlf": ({"credentials": STORED["credentials"].replace("\n", "\r\n")}, {}, "the-default"),
    "variables first": (STORED, VARIABLES | {"AWS_PROFILE": "work"}, "of-variables"),
    "empty variables": (STORED, EMPTY, "the-default"),
    "program": (
        {"config": "[default]\ncredential_process = cat FOLDER/printed", "printed": PRINTED},
        {},
        "of-a-program",
    ),
    "assumed role": (
        STORED | {"config": f"[profile a]\nrole_arn = {ROLE}\nsource_profile = work\n"},
        {"AWS_PROFILE": "a"},
        "AssumeRole",
    ),
    "web identity": (STORED | {"token": "a.b.c"}, WEB_IDENTITY, "AssumeRoleWithWebIdentity"),
    "sso": (sso(3600), {}, "sso-cached"),
    "sso renewed": (sso(-60, **RENEWABLE), {}, "sso-renewed"),
    "container": ({}, CONTAINER, "container-None"),
    "container token": ({}, CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "t"}, "container-t"),
    "instance": ({}, {"AWS_EC2_METADATA_DISABLED": "false"}, "of-the-instance"),
}


def set_up(world, server, files, variables):
    def filled(text):
        return text.replace("MOCK", server.address).replace("FOLDER", f"{world.home}/.aws")

    for name, text in files.items():
        world.write(world.home / ".aws" / name, filled(text))
    world.env |= {name: filled(value) for name, value in variables.items()}
