"""The rules of docs/architecture.md that the compiler cannot hold by itself."""

import re
from collections import Counter

from harness import REPOSITORY

SOURCE = REPOSITORY / "runner"
STAGES = ["request", "preflight", "planning", "setup", "caches", "attempt", "outside", "conclusion"]


def sources():
    """Each file's crate and module, as in `verdict/run`, and its code without comments or tests."""
    for file in sorted(SOURCE.glob("*/src/**/*.rs")):
        crate, _, *module = file.relative_to(SOURCE).with_suffix("").parts
        if "tests" not in module:
            code = file.read_text().partition("#[cfg(test)]\nmod tests {")[0]
            yield "/".join([crate, *module]), re.sub(r"(?m)^\s*//.*", "", code)


def files_with(pattern):
    return {name for name, code in sources() if re.search(pattern, code)}


def crates_with(pattern):
    return {name.partition("/")[0] for name in files_with(pattern)}


def test_a_request_runs_through_the_session_one_way():
    for number, stage in enumerate(STAGES[:-1]):
        later = files_with(rf"\b(crate|super)::\{{?({'|'.join(STAGES[number + 1 :])})\b")
        assert not {name for name in later if name.startswith(f"session/{stage}")}


def test_a_record_is_changed_only_where_it_is_assembled_and_redacted():
    assert files_with(r"&mut Record\b") == {"verdict/record/merge", "verdict/record/redaction"}


def test_only_its_own_crate_knows_pytests_ways():
    assert crates_with(r"(?i)(?<!python::)pytest(?!\.xfail)|conftest") == {"python"}
    assert files_with(r"\bpython::") == {"project/lib"}


def test_only_the_sandbox_names_a_level():
    assert crates_with(r"\bLevel::(Full|SharedProc|Guarded)") == {"sandbox"}


def test_only_the_policy_and_the_wording_ask_which_command_is_running():
    asking = files_with(r"\bMode::(Run|Verify|Prove|Audit|Bisect|Explain)")
    below = {name for name in asking if not name.startswith("sealrun/")}
    assert below == {"model/policy", "report/wording"}


def test_few_files_ask_which_system_they_are_built_for():
    assert files_with(r"\bcfg(_attr|_select)?\b.*(target_os|has_sandbox|as-if-not-linux)") == {
        "files/system/elsewhere",
        "files/system/mod",
        "golden/remote/http/socket",
        "sandbox/gpu/nvml",
        "sandbox/lib",
    }


def test_no_two_types_have_one_name():
    pattern = r"(?m)^(?:pub(?:\(\w+\))? )?(?:struct|enum|trait|type) (\w+)"
    # The stand-ins for other systems must have the names of Linux's types.
    on_linux = [code for module, code in sources() if "elsewhere" not in module.split("/")]
    names = Counter(name for code in on_linux for name in re.findall(pattern, code))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_architecture_page_names_every_crate():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    assert [crate.name for crate in SOURCE.iterdir() if f"| `{crate.name}` |" not in page] == []
