"""As much of GitHub's runner as it takes to run the steps of action.yml here."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from harness import REPOSITORY
from servers import Web

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
NAME = "owner/project"
TOKEN = "the-job-token"
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")


class GitHub(Web):
    """Serves `server.pages`, and notes each request's path and credentials."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.seen.append((path, self.headers.get_all("Authorization")))
        page = self.server.pages.get(path)
        if page is None:
            self.reply(404)
        else:
            self.reply(200, page if isinstance(page, bytes) else json.dumps(page).encode())


@dataclass
class Job:
    is_green: bool = True
    log: str = ""
    summary: str = ""
    # The workflow commands that the runner would have obeyed.
    commands: list[str] = field(default_factory=list)
    artifacts: dict[str, Path] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)

    def passes(self):
        assert self.is_green and self.commands == [], self.log
        assert "did not pass" not in self.summary
        return self

    def fails(self, reason):
        assert not self.is_green and self.commands == ["error"], self.log
        assert self.summary.startswith("## sealrun did not pass"), self.log
        assert reason in self.summary, self.log
        return self


def obeyed(output):
    commands, resume = [], None
    for line in re.split(r"[\r\n]", output):
        if match := re.search(r"^\s*::([\w-]+).*?::(.*)|##\[([\w-]+)", line):
            name = match[1] or match[3]
            if resume:
                resume = None if name == resume else resume
            elif name == "stop-commands":
                resume = match[2]
            else:
                commands.append(name)
    assert not resume, "later steps could give no commands"
    return commands


class Runner:
    def __init__(self, world, server):
        self.world, self.server = world, server
        server.pages = {}
        self.url = f"http://127.0.0.1:{server.port}"
        self.workspace = world.folder / "workspace"
        self.temp = world.mkdir(world.folder / "temp")
        self.action = world.folder / "the action"
        shutil.copytree(REPOSITORY / "action", self.action / "action")
        shutil.copy(REPOSITORY / "Cargo.toml", self.action)
        self.cache = {}
        self.calls = world.write(world.folder / "calls", "")
        # No test may change this machine's settings, or its Rust.
        for program in ("sudo", "rustup", "cargo"):
            self.stand_in(program, "exit 0" if program == "sudo" else "exit 1")
        self.env = {
            "PATH": f"{world.folder}/bin:{world.env['PATH']}",
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": self.url,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_JOB": "verify",
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_WORKSPACE": self.workspace,
            "RUNNER_ENVIRONMENT": "github-hosted",
            "RUNNER_TEMP": self.temp,
        }

    def stand_in(self, program, script):
        text = f'#!/bin/sh\necho "{program} $*" >> {self.calls}\n{script}\n'
        self.world.write(self.world.folder / "bin" / program, text, 0o755)

    def check_out(self, origin, ref, flags=""):
        """Does as actions/checkout does: one commit, no history, and no branch."""
        script = f"""
            rm -rf workspace; git init --quiet workspace; cd workspace
            git remote add origin "file://$origin"
            git fetch --quiet --no-tags --depth=1 {flags} origin "$ref"
            git checkout --quiet --detach FETCH_HEAD; git rev-parse HEAD
        """
        commit = self.world.sh(script, env={"origin": origin.root, "ref": ref}).strip()
        self.env["GITHUB_SHA"] = commit

    def run(self, event, payload, skipped=(), **given):
        """Runs the action. An input's name has `_` in place of `-`."""
        given = {"install_from": self.world.tools.sealrun} | given
        values = {"github.action_path": str(self.action), "github.token": TOKEN}
        for name, about in ACTION["inputs"].items():
            default = expand(about["default"], values)
            values[f"inputs.{name}"] = str(given.pop(name.replace("-", "_"), default))
        assert not given
        file = self.world.write(self.temp / "event.json", json.dumps(payload))
        self.env |= {"GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": file}
        job = Job()
        for step in ACTION["runs"]["steps"]:
            if step.get("id") in skipped or not holds(step.get("if", "success()"), values, job):
                continue
            outputs = (self.script if "run" in step else self.other_action)(step, values, job)
            values |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}
        return job

    def script(self, step, values, job):
        names = ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")
        files = {name: self.world.write(self.temp / name, "") for name in names}
        env = self.env | files | {k: expand(v, values) for k, v in step["env"].items()}
        shell = [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        result = self.world.finish(self.world.start(shell, self.workspace, env))
        assert result.stderr == "" and "Traceback" not in result.stdout, result
        job.is_green &= result.status == 0
        job.log += result.stdout
        job.commands += obeyed(result.stdout)
        job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        job.path += files["GITHUB_PATH"].read_text().splitlines()
        return dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())

    def other_action(self, step, values, job):
        given = {name: expand(str(value), values) for name, value in step["with"].items()}
        path, name = Path(given["path"]), step["uses"].partition("@")[0]
        if name == "actions/upload-artifact":
            assert path.is_file()
            job.artifacts[given["name"]] = path
        elif name == "actions/cache/save":
            self.cache[given["key"], path] = path.read_bytes()
            path.unlink()
        else:
            assert name == "actions/cache/restore"
            if (given["key"], path) in self.cache:
                self.world.write(path, self.cache[given["key"], path])
                return {"cache-hit": "true"}
        return {}


def look_up(name, values):
    return values.get(name, "") if name.startswith("steps.") else values[name]


def expand(text, values):
    return EXPRESSION.sub(lambda match: look_up(match[1], values), text)


def holds(condition, values, job):
    terms = EXPRESSION.sub(r"\1", condition).split(" && ")
    if not {"always()", "!cancelled()"} & set(terms) and not job.is_green:
        return False
    for term in set(terms) - {"always()", "!cancelled()", "success()"}:
        name, unwanted = re.fullmatch(r"(\S+) != '(\w*)'", term).groups()
        if look_up(name, values) == unwanted:
            return False
    return True
