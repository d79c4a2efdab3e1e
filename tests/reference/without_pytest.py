"""The checks that scripts/accept_gpu.py runs in the sandbox, where there may be no pytest.

`devices` prints what CUDA shows this process, and `mappings` what it maps of the GPU's nodes. The
others write a JUnit report.
"""

import json
import os
import shutil
import sys
import traceback
from xml.etree import ElementTree

import driver
from circle import FOLDER, Model, points


def kernel():
    model, sample = Model.load(), points(seed=4, count=1000)
    for (x, y, _), score in zip(sample, driver.score_on_gpu(model, sample), strict=True):
        assert abs(score - model.score(x, y)) <= 1e-3, f"the GPU scored ({x}, {y}) as {score}"
    return "cuda"


def context():
    driver.make_context()
    return "cuda"


def init():
    assert driver.cuda_uuids()


def wipe():
    shutil.rmtree(FOLDER)


def report(check):
    """A check that has used the GPU returns the device."""
    suite = ElementTree.Element("testsuite")
    case = ElementTree.SubElement(suite, "testcase", classname="reference", name=check.__name__)
    try:
        if device := check():
            properties = ElementTree.SubElement(case, "properties")
            ElementTree.SubElement(properties, "property", name="device", value=device)
    except Exception as error:
        traceback.print_exc()
        ElementTree.SubElement(case, "failure", message=repr(error))
    ElementTree.ElementTree(suite).write("report.xml")
    return len(case.findall("failure"))


def devices():
    seen = {"variable": os.environ.get("CUDA_VISIBLE_DEVICES"), "uuids": []}
    try:
        seen["uuids"] = driver.cuda_uuids()
    except OSError as error:
        seen["error"] = str(error)
    print(json.dumps(seen))


def mappings():
    def lines():
        with open("/proc/self/maps", errors="replace") as maps:
            return [" ".join(line.split()) for line in maps if " /dev/" in line]

    driver.cuda_uuids()
    after_init = lines()
    driver.make_context()
    print(json.dumps({"after_init": after_init, "after_context": lines()}))


if __name__ == "__main__":
    printers = {"devices": devices, "mappings": mappings}
    checks = {"kernel": kernel, "context": context, "init": init, "wipe": wipe}
    name = sys.argv[1]
    sys.exit(printers[name]() if name in printers else report(checks[name]))
