"""Asks sealrun for its verdict. A function that returns has seen it pass."""

from __future__ import annotations

import json
from pathlib import Path

import workflow
from fetching import fetch, is_url
from plan import Plan
from workflow import Failure


def about_labels(plan: Plan) -> str:
    if plan.accepted is None:
        return "no label could be read; give the job the permission `pull-requests: read`"
    return "a reviewer accepts a finding by giving the pull request the label `accept:ID`"


def import_golden(plan: Plan) -> None:
    if not plan.golden:
        return
    download = Path(plan.folder, "golden.tar")
    file = fetch(plan.golden, download, "the golden artifacts")
    status, output = workflow.capture(plan.program, "golden", "import", file, cwd=plan.project)
    download.unlink(missing_ok=True)
    if status != 0:
        raise Failure(f"cannot import the golden artifacts\n{output}")
    workflow.log(output)


def shared_flags(plan: Plan) -> list[str]:
    flags = [f"--profile={plan.profile}"]
    if plan.base:
        flags += [
            f"--base={plan.base}",
            *(f"--accept={finding}" for finding in plan.accepted or []),
        ]
    return flags


def verify(plan: Plan) -> None:
    folder, archive = Path(plan.folder, "evidence"), Path(plan.folder, "evidence.tar")
    flags = [*shared_flags(plan), f"--out={folder}", *plan.arguments]
    status = workflow.run(plan.program, "verify", *flags, cwd=plan.project)
    if not (folder / "record.json").exists():
        raise Failure(f"`sealrun verify` exited {status}, and left no evidence; the log says why")
    heading, _, details = markdown(plan, folder).partition("\n")
    workflow.summarise(heading, plan.about_base, details)
    # An archive keeps every name that the checksums list. An uploaded folder may not.
    pack_status, output = workflow.capture(plan.program, "evidence", "pack", folder, archive)
    if pack_status != 0:
        raise Failure(f"cannot pack the evidence\n{output}")
    workflow.set_output("evidence", str(archive))
    if status != 0:
        labels = f"\n{about_labels(plan)}" if has_findings(folder) else ""
        raise Failure(f"`sealrun verify` exited {status}{labels}")


def has_findings(folder: Path) -> bool:
    record = json.loads((folder / "record.json").read_bytes())
    return any(problem["code"] == "weakened" for problem in record["problems"])


def named_archive(plan: Plan) -> Path:
    archive = Path(plan.folder, "signed.tar")
    try:
        archive = fetch(plan.evidence, archive, "the evidence")
        if is_url(plan.evidence):
            address, mark, query = plan.evidence.partition("?")
            fetch(f"{address}.sig{mark}{query}", Path(f"{archive}.sig"), "the evidence's signature")
    except Failure as failure:
        cure = (
            "a maintainer verifies this commit, uploads the signed archive, and runs the job again"
        )
        raise Failure(f"{failure}\n{cure}") from None
    return archive


def gate(plan: Plan) -> None:
    # With no source, sealrun looks in the remote that the base names.
    sources = [named_archive(plan)] if plan.evidence else []
    accepted = Path(plan.folder, "accepted")
    flags = [*shared_flags(plan), f"--signers={plan.signers}", f"--out={accepted}", *plan.arguments]
    status, output = workflow.capture(plan.program, "gate", *sources, *flags, cwd=plan.project)
    # Refused evidence may call itself complete, so it is not shown.
    if status != 0:
        labels = f"\n{about_labels(plan)}" if "--accept" in output else ""
        raise Failure(f"`sealrun gate` exited {status}\n{output}{labels}")
    workflow.log(output)
    heading = "## sealrun accepts the signed evidence"
    workflow.summarise(heading, workflow.quoted(output), plan.about_base, markdown(plan, accepted))


def markdown(plan: Plan, evidence: Path) -> str:
    status, output = workflow.capture(plan.program, "show", "--markdown", evidence)
    if status != 0:
        raise Failure(f"cannot show the evidence\n{output}")
    return output
