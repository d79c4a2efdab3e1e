"""What the first step works out from the inputs, and hands to the later ones."""

from __future__ import annotations

import json
import os
import re
import shlex
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from workflow import Failure

# These would replace what the action decides, or make sealrun exit 0 without judging anything.
RESERVED_FLAG = re.compile(r"--(base|out|profile|signers|help)(=.*)?|-v*h.*", re.DOTALL)


@dataclass
class Plan:
    mode: str
    profile: str
    project: str
    arguments: list[str]
    golden: str
    evidence: str
    signers: str
    install_from: str
    may_cache: bool
    artifact: str
    # The action's own files are here, since `verify` refuses untracked files in the checkout.
    folder: str
    uses_cache: bool = False
    base: str | None = None
    about_base: str = ""
    # None if the labels could not be read.
    accepted: list[str] | None = field(default_factory=list)

    @staticmethod
    def from_inputs() -> Plan:
        mode = choice("mode", "verify", "gate", "install")
        if mode != "gate" and given("evidence"):
            raise Failure("only `mode: gate` takes the input `evidence`")
        folder = tempfile.mkdtemp(prefix="sealrun-", dir=os.environ["RUNNER_TEMP"])
        return Plan(
            mode=mode,
            profile=required("profile"),
            project=project_folder(),
            arguments=further_arguments(),
            golden=given("golden"),
            evidence=given("evidence"),
            signers=str(workspace() / required("signers")),
            install_from=given("install-from"),
            may_cache=choice("cache", "true", "false") == "true",
            artifact=given("artifact") or f"{os.environ['GITHUB_JOB']}-{Path(folder).name}",
            folder=folder,
        )

    @staticmethod
    def load() -> Plan:
        return Plan(**json.loads(Path(os.environ["PLAN"]).read_text()))

    def save(self) -> Path:
        file = Path(self.folder, "plan.json")
        file.write_text(json.dumps(asdict(self)))
        return file

    @property
    def program(self) -> Path:
        return Path(self.folder, "bin/sealrun")


def workspace() -> Path:
    return Path(os.environ["GITHUB_WORKSPACE"]).resolve()


def given(name: str) -> str:
    return os.environ["INPUT_" + name.upper().replace("-", "_")].strip()


def required(name: str) -> str:
    # An unset variable or secret is empty, and must not quietly select the default.
    if not given(name):
        raise Failure(f"the input `{name}` is empty; give it a value, or leave it out")
    return given(name)


def choice(name: str, *allowed: str) -> str:
    if required(name) not in allowed:
        raise Failure(f"the input `{name}` must be one of: {', '.join(allowed)}")
    return given(name)


def project_folder() -> str:
    folder = Path(os.path.normpath(workspace() / required("working-directory")))
    if not folder.is_dir():
        raise Failure(f"there is no folder {folder}; correct the input `working-directory`")
    # A change could point a link at a new project, which has no rules at the base.
    if workspace() in folder.parents and folder.resolve() != folder:
        raise Failure(f"{folder} leads through a link; give `working-directory` the real folder")
    return str(folder)


def further_arguments() -> list[str]:
    try:
        words = shlex.split(given("args"))
    except ValueError as error:
        raise Failure(f"cannot read the input `args`: {error}") from None
    for word in words[: words.index("--")] if "--" in words else words:
        if RESERVED_FLAG.fullmatch(word):
            raise Failure(f"`args` cannot hold {word}; use the action's own inputs")
    return words
