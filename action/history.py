"""Brings into the job's clone what a comparison with the base needs."""

from __future__ import annotations

import base64
import os
import re
import subprocess
from pathlib import Path

from workflow import Failure

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Clone:
    def __init__(self, folder: Path, token: str) -> None:
        self.folder = folder
        self.variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **credentials(token)}
        self.head = self.git("rev-parse", "HEAD", cure="run actions/checkout before this action")

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["git", *arguments],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )

    def git(self, *arguments: str, cure: str = "") -> str:
        result = self.attempt(*arguments)
        if result.returncode != 0:
            raise Failure(f"`git {arguments[0]}` failed: {result.stderr.strip()}\n{cure}".strip())
        return result.stdout.strip()

    def parents(self) -> list[str]:
        # In a shallow clone, only the commit's own text still names its parents.
        header = self.git("cat-file", "commit", "HEAD").partition("\n\n")[0]
        return re.findall(r"(?m)^parent (\w+)$", header)

    def fetch(self, name: str) -> str:
        """Fetches a branch, a full ref, `HEAD` or a commit from `origin`, and returns its id."""
        if not (name == "HEAD" or name.startswith("refs/") or COMMIT_ID.fullmatch(name)):
            name = f"refs/heads/{name}"
        if self.attempt("check-ref-format", "--allow-onelevel", name).returncode != 0:
            raise Failure(f"the base {name!r} is neither a branch nor a full commit id")
        flags = ["--quiet", "--no-tags", "--no-recurse-submodules"]
        # With part of the history, git can take an older commit for the merge base.
        if self.git("rev-parse", "--is-shallow-repository") == "true":
            flags.append("--unshallow")
        cure = "the base must exist in `origin`, and the job needs the permission `contents: read`"
        self.git("fetch", *flags, "origin", name, cure=cure)
        return self.git("rev-parse", "--verify", "FETCH_HEAD^{commit}")

    def is_head_part_of(self, commit: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", "HEAD", commit).returncode == 0

    def fetch_files(self, tip: str) -> None:
        """Completes a partial clone, since sealrun itself fetches nothing."""
        cure = "the base and this commit must share their history"
        for commit in {tip, self.git("merge-base", "HEAD", tip, cure=cure)}:
            # To count lines, git fetches every file that differs from those that are checked out.
            self.git("diff-tree", "-r", "--shortstat", "--no-renames", commit, "HEAD")


def credentials(token: str) -> dict[str, str]:
    """Variables that give git the token for GitHub alone, and leave it in no file."""
    if not token:
        return {}
    key = f"http.{os.environ['GITHUB_SERVER_URL']}/.extraheader"
    secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + 2)}
    # The empty value drops a header that actions/checkout has left, as GitHub refuses two.
    for number, value in enumerate(["", f"Authorization: Basic {secret}"], first):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return variables
