"""Second runs of a short suite, in the set-ups that ML projects have, against a bare second run."""

import os
import shutil
import sys

from prepare import call, commit
from projects import SEALRUN, TARGET, model, repository
from timing import Side, medians, row

UV = TARGET / "bench-tools/bin/uv"
PYTEST = [".venv/bin/python", "-m", "pytest", "-q"]
READS_MODEL = "def test_it(): assert open('model/0.bin', 'rb').read(1 << 20)\n"


def project(folder, test, *packages, files=20):
    """uv leaves the environment without bytecode."""
    repository(folder, files)
    (folder / "sealrun.toml").write_text("")
    (folder / "test_it.py").write_text(test)
    commit(folder, "Add a test")
    call(folder, UV, "venv", "--quiet", "--python", sys.executable)
    call(folder, UV, "pip", "install", "--quiet", "--link-mode=copy", "pytest", *packages)
    os.sync()
    return folder


def compare(work, sealed, bare, *flags):
    """The two are separate projects, so that the sealed one gets nothing from a bare run."""
    verbs = ["run", "verify"]
    sides = [Side([SEALRUN, verb, *flags, "--", *PYTEST], sealed) for verb in verbs]
    *ours, theirs = medians(15, *sides, Side(PYTEST, bare), warm_up=1)
    for verb, seconds in zip(verbs, ours, strict=True):
        row(f"`{verb}`, {work}", seconds, "bare", theirs, 1.1, 0.1)


def bytecode(work):
    imports = "import onnxruntime, sklearn.linear_model\n"
    for name, first, packages in [
        ("pytest", "", []),
        ("scikit-learn and onnxruntime", imports, ["scikit-learn", "onnxruntime"]),
    ]:
        folders = [work / f"{side}-{len(packages)}" for side in ["sealed", "bare"]]
        both = [project(it, f"{first}def test_it(): pass\n", *packages) for it in folders]
        compare(f"{name} without bytecode", *both)


def copied(work):
    """Checkouts that sealrun copies, and one that has too many files for that."""
    for files in 2000, 9000, 12_000:
        folders = [work / f"{side}-{files}" for side in ["sealed", "bare"]]
        both = [project(it, "def test_it(): pass\n", files=files) for it in folders]
        compare(f"pytest among {files:,} files", *both)
        compare(f"pytest among {files:,} files, in an overlay", *both, "--workspace", "overlay")


def torch(work):
    test = "import torch\ndef test_it(): assert torch.ones(2).sum() == 2\n"
    both = [project(work / side, test, "torch", "numpy") for side in ["sealed", "bare"]]
    compare("torch without bytecode", *both)


def supplied(work):
    bare = project(work / "bare", READS_MODEL)
    model(bare, 1, 1)
    for mebibytes in 512, 5120:
        sealed = project(work / f"sealed-{mebibytes}", READS_MODEL)
        model(sealed, 1, mebibytes)
        call(sealed, SEALRUN, "golden", "add", "model")
        commit(sealed, "Add the manifest")
        if mebibytes == 512:
            compare("a 512 MiB model in the copy workspace", sealed, bare, "--workspace", "copy")
        shutil.rmtree(sealed / "model")
        compare(f"a {mebibytes:,} MiB model from the store", sealed, bare)
