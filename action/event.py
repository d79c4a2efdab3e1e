"""What the event means: whose code this is, what its base is, and which findings are accepted."""

from __future__ import annotations

import functools
import http.client
import json
import os
import re
import urllib.request
from pathlib import Path
from typing import Any

import workflow
from history import Clone
from workflow import Failure

LABEL = re.compile(r"accept:([0-9a-f]{12})")
QUEUE_BRANCH = re.compile(r".*/pr-([0-9]+)-[0-9a-f]+")
CHECK_OUT_HEAD = "give actions/checkout `ref: ${{ github.event.pull_request.head.sha }}`"


def name() -> str:
    return os.environ["GITHUB_EVENT_NAME"]


def is_pull_request() -> bool:
    return name().startswith("pull_request")


@functools.lru_cache
def payload() -> Any:
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def optional(path: str) -> Any:
    value = payload()
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def required(path: str) -> str:
    if not optional(path):
        raise Failure(f"the event has no `{path}`, so the change cannot be compared with its base")
    return str(optional(path))


def may_be_fork() -> bool:
    # A fork that has been deleted has no name.
    source = optional("pull_request.head.repo.full_name")
    return is_pull_request() and source != os.environ["GITHUB_REPOSITORY"]


def refuse_fork_with_secrets() -> None:
    if name() == "pull_request_target" and may_be_fork():
        raise Failure(
            "`pull_request_target` would run a fork's code beside this repository's secrets\n"
            "start the workflow with `pull_request`"
        )


def trusts_cache() -> bool:
    # A pull request can write the cache that its own later runs read, and then drop the commit
    # that did so. `pull_request_target` writes the cache that every branch reads.
    return not may_be_fork() and name() != "pull_request_target"


def require_its_commit(clone: Clone) -> None:
    """GitHub shows the result on the event's commit, so no other commit may earn it."""
    here = f"the checkout is at {clone.head[:12]}"
    if not is_pull_request():
        if clone.head != os.environ["GITHUB_SHA"]:
            raise Failure(
                f"{here}, but this run is for {os.environ['GITHUB_SHA'][:12]}\n"
                "give actions/checkout no `ref`, and make no commit before this action"
            )
        return
    head = required("pull_request.head.sha")
    if clone.head == head:
        return
    is_merged = optional("pull_request.merged")
    is_result = is_merged and clone.head == optional("pull_request.merge_commit_sha")
    if clone.parents()[1:] != [head] and not is_result:
        raise Failure(f"{here}, which is neither {head[:12]} nor a merge of it\n{CHECK_OUT_HEAD}")


def base(clone: Clone, chosen: str, mode: str) -> tuple[str | None, str]:
    """The commit to give to `--base`, and a sentence about it for the summary."""
    if chosen == "none":
        if mode == "gate":
            raise Failure("`gate` reads the signers at the base, so it cannot have `base: none`")
        return None, "**It was compared with no base**, because the workflow says `base: none`."
    # A base that was chosen for pushes, such as `github.event.before`, must not reach these two.
    if is_pull_request():
        # The event's `base.sha` can be older than both the merge commit and a change of signers.
        source = "refs/heads/" + required("pull_request.base.ref")
    elif name() == "merge_group":
        source = required("merge_group.base_sha")
    elif chosen:
        source = chosen
    else:
        # A branch's check also counts for its pull request. Against the commit before the push,
        # a second push would clear the findings of the first.
        source = "HEAD"
    tip = clone.fetch(source)
    if source == "HEAD" and mode == "verify" and clone.is_head_part_of(tip):
        return None, "It was compared with no base, because the default branch already has it."
    clone.fetch_files(tip)
    return tip, f"Its base is the latest commit that it shares with {tip[:12]}."


def accepted(token: str) -> list[str] | None:
    """The ids in the pull request's `accept:ID` labels, or None if those could not be read."""
    try:
        pulls = pull_requests(token)
    except (OSError, ValueError, http.client.HTTPException) as error:
        workflow.log(f"cannot read the labels: {error}")
        return None
    labels = [label["name"] for pull in pulls for label in pull.get("labels", [])]
    return sorted({match[1] for match in map(LABEL.fullmatch, labels) if match})


def pull_requests(token: str) -> list[Any]:
    if is_pull_request():
        return [payload()["pull_request"]]
    if name() == "merge_group":
        # Only the queue's branch says which pull request this is.
        branch = QUEUE_BRANCH.fullmatch(required("merge_group.head_ref"))
        if not branch:
            raise ValueError("the queue's branch names no pull request")
        return [ask_github(f"pulls/{branch[1]}", token)]
    commit = os.environ["GITHUB_SHA"]
    pulls = ask_github(f"commits/{commit}/pulls?per_page=100", token)
    return [pull for pull in pulls if commit in (pull["head"]["sha"], pull["merge_commit_sha"])]


def ask_github(path: str, token: str) -> Any:
    repository = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}"
    request = urllib.request.Request(f"{repository}/{path}")
    request.add_header("Accept", "application/vnd.github+json")
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)
