"""What a clone is told when this machine lacks a model of Hugging Face's."""

from harness import suite

# As in the real library, the error names no repository, and transformers raises another from it.
LIBRARY = """
    import os
    class LocalEntryNotFoundError(OSError): pass
    def hf_hub_download(repo_id, filename, revision=None, repo_type=None):
        name = "models--" + repo_id.replace("/", "--")
        folder = os.path.expanduser("~/.cache/huggingface/hub/" + name)
        if not os.path.exists(f"{folder}/refs/{revision or 'main'}"):
            raise LocalEntryNotFoundError("Cannot find the requested files in the disk cache")
        return f"{folder}/snapshots/0123/{filename}"
"""
LOADER = """
    import huggingface_hub
    def load():
        try:
            return open(huggingface_hub.hf_hub_download("org/encoder", "w.bin", "v2")).read()
        except OSError as error:
            raise OSError("We couldn't connect to 'https://huggingface.co'") from error
"""
FILES = {"huggingface_hub.py": LIBRARY, "loader.py": LOADER}
SETTINGS = ['host.share = ["~/.cache/huggingface"]', 'env.set.HF_HUB_OFFLINE = "1"']


def download(world):
    folder = world.home / ".cache/huggingface/hub/models--org--encoder"
    world.write(folder / "refs/v2", "0123")
    world.write(folder / "snapshots/0123/w.bin", "weights")


def test_the_hint_names_the_model_and_following_it_ends_the_failure(world):
    test = "import loader; assert loader.load()"
    project = world.project(FILES | suite(test))
    hints = project.sealrun("verify", "--", "--tb=no").exits(1).hints
    assert "lacks org/encoder at revision v2; `hf download org/encoder --revision v2`" in hints
    assert all(setting in hints for setting in SETTINGS) and "network" not in hints

    download(world)
    hints = project.sealrun("verify").exits(1).hints
    assert "hf download" not in hints and SETTINGS[0] in hints
    project.commit(suite(test, config="\n".join(SETTINGS))).sealrun("verify").is_complete()


def test_a_model_that_is_loaded_on_import_is_named(world):
    project = world.project(FILES | suite() | {"test_it.py": "import loader; loader.load()"})
    assert "hf download org/encoder --revision v2" in project.sealrun("run").exits(2).hints


def test_the_pinned_reads_name_the_files_for_any_runner(world):
    reads = 'expect.reads = ["*--org--encoder/snapshots/*/w.bin@0123456789ab"]'
    project = world.project(suite("pass", config="\n".join([*SETTINGS, reads])))
    hints = project.sealrun("verify").exits(3, "unread").record["hints"]
    assert len(hints) == 1 and "`hf download org/encoder w.bin --revision main`" in hints[0]
    download(world)
    assert project.sealrun("verify").exits(3, "unread").hints == ""
