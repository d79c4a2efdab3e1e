"""The checks that scripts/accept_gpu.py runs in the sandbox, where there may be no pytest.

`kernel` and `wipe` write a JUnit report. `devices` prints what CUDA shows this process.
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


def wipe():
    shutil.rmtree(FOLDER)


def report(check):
    suite = ElementTree.Element("testsuite")
    case = ElementTree.SubElement(suite, "testcase", classname="reference", name=check.__name__)
    try:
        check()
    except Exception as error:
        traceback.print_exc()
        ElementTree.SubElement(case, "failure", message=repr(error))
    ElementTree.ElementTree(suite).write("report.xml")
    return len(case)


def devices():
    seen = {"variable": os.environ.get("CUDA_VISIBLE_DEVICES"), "uuids": []}
    try:
        seen["uuids"] = driver.cuda_uuids()
    except OSError as error:
        seen["error"] = str(error)
    print(json.dumps(seen))


if __name__ == "__main__":
    name = sys.argv[1]
    sys.exit(devices() if name == "devices" else report({"kernel": kernel, "wipe": wipe}[name]))
