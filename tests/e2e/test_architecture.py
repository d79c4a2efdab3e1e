"""The rules of docs/architecture.md that the compiler cannot hold by itself."""

import re

from harness import REPOSITORY

SOURCE = REPOSITORY / "runner"
# From the top down. A module imports only from the rows below its own.
LAYERS = [
    "cli",
    "commands",
    "session",
    "host",
    "checkout golden gpu image sandbox network observe runners toolchains evidence report",
    "record",
    "verdict",
    "model",
    "util",
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row.split()}


def sources():
    """Each file's path below runner/, and its code without comments."""
    for file in sorted(SOURCE.glob("*/**/*.rs")):
        yield file.relative_to(SOURCE), re.sub(r"(?m)^\s*//.*", "", file.read_text())


def files_with(pattern):
    return {str(file) for file, code in sources() if re.search(pattern, code)}


def test_every_module_has_a_layer():
    assert {folder.name for folder in SOURCE.iterdir() if folder.is_dir()} == DEPTH.keys()


def test_imports_run_downwards():
    for file, code in sources():
        own = file.parts[0]
        lists = re.findall(r"\bcrate::(\w+|\{[^}]*\})", code)
        used = {item.split("::")[0].strip("{} \n") for text in lists for item in text.split(",")}
        wrong = {name for name in used & DEPTH.keys() - {own} if DEPTH[name] <= DEPTH[own]}
        assert not wrong, f"{file} imports {wrong}"


def test_a_record_is_changed_only_where_it_is_assembled_and_redacted():
    assert files_with(r"&mut Record\b") == {"record/merge.rs", "record/redaction.rs"}


def test_only_a_runners_own_files_know_its_ways():
    assert all(file.startswith("runners/") for file in files_with(r"(?i)pytest|conftest|\bjest"))


def test_only_the_policy_and_the_wording_ask_which_command_is_running():
    asking = {
        file
        for file in files_with(r"\bMode::(Run|Verify|Prove|Audit|Bisect)")
        if "tests" not in file
    }
    below = {file for file in asking if not file.startswith(("cli/", "commands/"))}
    assert below == {"model/policy.rs", "report/wording.rs"}


def test_the_architecture_page_names_every_module():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    assert [name for name in DEPTH if f"| `{name}` |" not in page] == []
