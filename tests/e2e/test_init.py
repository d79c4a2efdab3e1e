"""`sealrun init`, and completions."""

import pytest
from harness import snapshot


def test_a_project_goes_from_init_to_a_complete_verify(world):
    test = "import pkg._version, pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()"
    ignored = ".venv\n__pycache__\n_version.py\n*.so\n*.egg-info\nmodels\nlogs\nbuild"
    files = {"pyproject.toml": "", "pkg/__init__.py": "", "test_it.py": test, ".gitignore": ignored}
    built = ["pkg/_version.py", "pkg/fast.so", "a.egg-info/PKG-INFO", "logs/a.txt", "build/a.bin"]
    project = world.project(files).write(dict.fromkeys([*built, "models/tiny/a.safetensors"], ""))
    world.env["PATH"] = world.tools.system_path
    world.venv(project / ".venv")
    said = project.sealrun("init", "--pin").exits(0).stderr
    assert said.count("looks trained") == 1 and "sealrun golden add models`" in said
    config = (project / "sealrun.toml").read_text()
    assert 'python.plugins = ["pytest-xdist"]' in config
    assert 'checkout.keep = ["*.egg-info", "pkg/*.so", "pkg/_version.py"]' in config
    assert (
        "verify-gpu *args:\n    sealrun verify --profile gpu" in (project / "Justfile").read_text()
    )
    project.commit().sealrun("verify").is_complete()


def test_it_overwrites_nothing(world):
    project = world.project({"sealrun.toml": "# mine", "justfile": "verify:\n    mine"})
    before = snapshot(project.root)
    offered = project.sealrun("init").exits(0).stdout
    assert snapshot(project.root) == before
    assert "idempotence *args" in offered and "verify *args" not in offered


@pytest.mark.parametrize(
    ("file", "words"),
    [("Cargo.toml", "nextest"), ("go.mod", "gotestsum"), ("package.json", "vitest")],
)
def test_other_runners_get_a_command_and_a_report(world, file, words):
    project = world.project({file: '"vitest"'})
    project.sealrun("init").exits(0)
    assert words in project.sealrun("plan").exits(0).stdout
    assert "junit = " in (project / "sealrun.toml").read_text()


def test_completions_complete(world):
    script = world.project({}).sealrun("completions", "bash").exits(0).stdout
    ask = "COMP_WORDS=(sealrun ver); COMP_CWORD=1; _sealrun sealrun ver sealrun; echo $COMPREPLY"
    assert world.sh(f"bash {world.write(world.folder / 'script', script + ask)}") == "verify\n"
