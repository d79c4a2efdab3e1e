"""Runs one step of action.yml. It needs only the standard library of Python 3.8."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import event
import history
import installing
import judging
import workflow
from plan import Plan


def prepare() -> None:
    event.refuse_fork_with_secrets()
    plan = Plan.from_inputs()
    if plan.mode != "install":
        token = os.environ["INPUT_TOKEN"]
        clone = history.Clone(Path(plan.project), token)
        event.require_its_commit(clone)
        plan.base, plan.about_base = event.base(clone, os.environ["INPUT_BASE"], plan.mode)
        if plan.base:
            plan.accepted = event.accepted(token)
    if plan.may_cache and not plan.install_from and plan.mode != "gate" and event.trusts_cache():
        plan.uses_cache = True
        workflow.set_output("cache-key", installing.cache_key())
        workflow.set_output("cache-path", str(installing.cached_program()))
    workflow.set_output("artifact", plan.artifact)
    workflow.set_output("plan", str(plan.save()))


def install() -> None:
    plan = Plan.load()
    installing.install(plan, is_cached=os.environ["CACHE_HIT"] == "true")
    if plan.mode != "gate":
        installing.allow_namespaces()


def judge() -> None:
    plan = Plan.load()
    if plan.mode == "gate":
        judging.gate(plan)
    else:
        judging.import_golden(plan)
        if plan.mode == "verify":
            judging.verify(plan)
    workflow.set_output("passed", "true")


def main(step: str) -> int:
    with workflow.commands_stopped():
        try:
            {"prepare": prepare, "install": install, "judge": judge}[step]()
        except (workflow.Failure, OSError) as failure:
            workflow.log(f"sealrun: {failure}")
            workflow.summarise("## sealrun did not pass this commit", workflow.quoted(str(failure)))
            return 1
        finally:
            workflow.write_summary()
    return 0


sys.exit(main(sys.argv[1]))
