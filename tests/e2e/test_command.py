"""What the words after `--` mean beside a configured command."""

import pytest

PRINTER = {
    "sealrun.toml": 'command = ["sh", "-c", \'echo "${PWD##*/}:" "$@"\', "sh"]\n',
    "tests/test_a.py": "",
    "tests/unit/test_b.py": "",
    "echo/notes": "",
}


@pytest.mark.parametrize(
    ("cwd", "typed", "added"),
    [
        (".", "tests/test_a.py", "tests/test_a.py"),
        (".", "tests/test_a.py::test_x[a/b] -x", "tests/test_a.py::test_x[a/b] -x"),
        (".", "tests", "tests"),
        (".", "echo/", "echo/"),
        (".", "module::case", "module::case"),
        ("tests", "test_a.py::test_x unit -k unit", "tests/test_a.py::test_x tests/unit -k unit"),
        ("tests", "-x ./unit/test_b.py:12", "-x tests/unit/test_b.py:12"),
        ("tests", ".", "tests"),
        ("tests", "tests/test_a.py", "tests/test_a.py"),
        ("tests/unit", "../test_a.py", "tests/unit/../test_a.py"),
    ],
)
def test_a_test_path_is_added_to_the_configured_command(world, cwd, typed, added):
    result = world.project(PRINTER).sealrun("run", "--", *typed.split(), cwd=cwd).exits(0)
    assert result.stdout == f"project: {added}\n"


def test_a_program_stays_a_command(world):
    project = world.project(PRINTER | {"tool/notes": "", ".venv/pyvenv.cfg": ""})
    world.write(project / "tests/test_all.py", "#!/bin/sh\necho script\n", 0o755)
    world.write(project / "tests/plain.sh", "echo plain\n", 0o755)
    world.write(project / ".venv/bin/tool", "#!/bin/sh\necho tool\n", 0o755)

    def printed(*words):
        inactive = {"PATH": world.tools.system_path}
        return project.sealrun("run", "--", *words, env=inactive).exits(0).stdout

    assert printed("tests/test_all.py") == "script\n"
    assert printed("tests/plain.sh") == "plain\n"
    # Folders have these names too.
    assert printed("echo", "tests") == "tests\n"
    assert printed("tool") == "tool\n"
    project.sealrun("run", "--", "tests/no-such-script").exits(127)


def test_a_test_file_with_a_stray_executable_bit_is_no_program(world):
    project = world.project(PRINTER)
    world.write(project / "tests/test_a.py", "import os\n", 0o755)
    result = project.sealrun("run", "--", "tests/test_a.py").exits(0)
    assert result.stdout == "project: tests/test_a.py\n"
