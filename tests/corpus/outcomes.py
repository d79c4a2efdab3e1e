"""Reads the outcome of each test, from a bare run's report or from sealrun's record."""

import json
import re
import xml.etree.ElementTree as ET
from pathlib import Path

Outcomes = dict[str, str]


def from_nextest(output: str) -> Outcomes:
    words = {"PASS": "passed", "FAIL": "failed"}
    lines = re.findall(r"^ +(PASS|FAIL) \[.*?\] (?:\(.*?\) )?(\S+) (\S+)$", output, re.MULTILINE)
    return {as_in_junit(f"{binary}::{name}"): words[word] for word, binary, name in lines}


def from_junit(report: Path) -> Outcomes:
    outcomes: Outcomes = {}
    words = {"failure": "failed", "error": "error", "skipped": "skipped"}
    for case in ET.parse(report).iter("testcase"):
        marks = [
            "xfailed" if mark.get("type") == "pytest.xfail" else words[mark.tag]
            for mark in case
            if mark.tag in words
        ]
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")
        # The record has no URL's credentials, not even in a test's id.
        name = re.sub(r"://[^/@]+@", "://REDACTED@", name)
        outcomes.setdefault(name, marks[0] if marks else "passed")
    return outcomes


def as_in_junit(test: str) -> str:
    address, bracket, parameters = test.partition("[")
    return re.sub(r"\.py(::|$)|::|/", ".", address).rstrip(".") + bracket + parameters


def from_record(record: Path) -> Outcomes:
    runs = json.loads(record.read_text())["runs"] if record.exists() else []
    return {as_in_junit(test["id"]): test["outcome"] for run in runs for test in run["tests"]}
