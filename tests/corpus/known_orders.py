"""Holds `bisect` against real packages whose tests are known to depend on each other."""

import json
import sys
import tempfile
from pathlib import Path

from compare import SEALRUN, execute
from prepare import corpus_folder, prepare
from suites import Suite

SIX = Suite("six", "1.17.0", ("pytest",))
YAMICACHE = Suite("yamicache", "0.6.0", ("pytest", "tests/test_noclass.py"))
DEVTRACKER = Suite("devtracker", "0.1.0", ("pytest",))
# It imports pkg_resources, which is in an environment of pip's.
FOOOF = Suite(
    "fooof", "1.0.0", ("pytest", "fooof/tests/core/test_io.py"), ("numpy<1.24",), with_pip=True
)
# The test, how it depends on another, that other, and whether it does so through a file.
KNOWN = [
    (SIX, "test_lazy", "polluted", "test_move_items[html_parser]", False),
    (YAMICACHE, "test_main", "polluted", "test_lists", False),
    (DEVTRACKER, "test_make_project_csv", "polluted", "test_remove", True),
    (DEVTRACKER, "test_today_report_err_one", "polluted", "test_end_time_total", True),
    (FOOOF, "test_load_json_str", "needs", "test_save_fm_str", True),
]


def main() -> None:
    wrong = 0
    for suite, test, kind, culprit, through_a_file in KNOWN:
        project = prepare(suite, corpus_folder())
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "out")
            command = [SEALRUN, "bisect", test, "--out", out, "--", *suite.command]
            execute(command, project, SEALRUN_HOME=scratch + "/state")
            found = json.loads((out / "record.json").read_text())["bisect"]
        names = [one.rpartition("::")[2] for one in found["culprits"]]
        is_right = (found["kind"], names, bool(found["paths"])) == (kind, [culprit], through_a_file)
        wrong += not is_right
        print("right:" if is_right else "WRONG:", suite.name, found, flush=True)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
