"""A verdict on a real GPU needs a CUDA context. The drivers are imitations, and touch no GPU."""

import hosts
import pytest
import records
from drivers import INITIALISES, MAKES_CONTEXT, T4, Driver, gpu
from harness import REPOSITORY, read_until, suite

import images

UVM = "/dev/nvidia-uvm"
GPU = ("--profile", "gpu")
REQUIRED = 'profile.gpu.expect.properties.device = "cuda"'
REPORTS = "record_property('device', 'cuda')"
exact_captures = pytest.mark.parametrize("capture", ["perf", "seccomp"])


def in_a_child(code):
    """The child is killed the moment that it is done."""
    code += "; import os; os.kill(os.getpid(), 9)"
    return f"import subprocess; assert subprocess.call([sys.executable, '-c', {code!r}]) == -9"


@hosts.levels
@exact_captures
def test_cuinit_alone_is_refused_and_a_short_lived_childs_context_is_enough(world, level, capture):
    hosts.contain(world, Driver(world).ubuntu().mounts(), cover_proc=level != "full")
    if level == "guarded":
        hosts.imitate(world, level)
    # The suite's word does not count on a host where a context can be seen.
    project = world.project(suite(f"{INITIALISES}; {REPORTS}", config=REQUIRED))
    result = project.sealrun("verify", *GPU, "--capture", capture).exits(3, "gpu")
    assert "no process made a CUDA context" in result.stderr
    assert (result.record["gpu"]["use"], result.run["cuda_context"]) == ("none", "not-seen")
    probe = result.record["gpu"]["probe"]
    assert UVM not in probe["after_init"] and probe["after_context"][UVM] == 1

    project.commit(suite(in_a_child(MAKES_CONTEXT)))
    result = project.sealrun("verify", *GPU, "--capture", capture).is_complete()
    assert result.record["isolation"]["level"] == level
    assert result.record["gpu"]["use"] == "context" and result.run["device_mappings"][UVM] == 1
    assert "CUDA context observed" in result.stderr


def test_sampling_sees_a_context_that_lasts(world):
    Driver(world).ubuntu().start()
    for code, status, use in [(INITIALISES, 3, "none"), (MAKES_CONTEXT, 0, "context")]:
        body = f"{code}; print('waiting', flush=True); os.read(0, 1)"
        project = world.project(suite(body), use)
        arguments = ["verify", *GPU, "--capture", "sample", "--", "python", "-m", "pytest", "-s"]
        process, out = project.start(*arguments, stdin=-1)
        read_until(process.stdout, b"waiting")
        hosts.wait_for_sweeps(process)
        assert world.finish(process, out).exits(status).record["gpu"]["use"] == use


@exact_captures
def test_no_other_mapping_passes_for_a_context(world, capture):
    Driver(world).ubuntu().start()
    maps = """
        import ctypes, mmap
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        def at_a_fixed_place(path, sharing):
            place = ctypes.c_void_p(libc.mmap(None, 4096, 0, 0x22, -1, 0))
            with open(path, "a+b") as file:
                assert libc.mmap(place, 4096, 1, sharing | 0x10, file.fileno(), 0) == place.value
        at_a_fixed_place("/tmp/nvidia-uvm", mmap.MAP_SHARED)
        at_a_fixed_place("/dev/nvidia3", mmap.MAP_SHARED)
        at_a_fixed_place("/dev/nvidia-uvm", mmap.MAP_PRIVATE)
    """
    project = world.project(suite(f"{INITIALISES}; import maps") | {"maps.py": maps})
    result = project.sealrun("verify", *GPU, "--capture", capture).exits(3, "gpu")
    assert list(result.run["device_mappings"]) == ["/dev/nvidia3"]
    assert not any("nvidia-uvm" in library["path"] for library in result.run["libraries"])


@exact_captures
def test_many_mapped_data_files_hide_neither_a_context_nor_a_library(world, capture):
    Driver(world).ubuntu().start()
    flood = "[mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).close() for _ in range(100_000)]"
    body = f"import mmap; {MAKES_CONTEXT}; file = open(__file__); {flood}"
    result = world.project(suite(body)).sealrun("verify", *GPU, "--capture", capture).is_complete()
    assert not any("test_it" in library["path"] for library in result.run["libraries"])


def test_every_run_of_a_series_needs_its_own_context(world):
    Driver(world).ubuntu().start()
    once = f"def test_it():\n {INITIALISES}\n if not __import__('os').path.exists('/tmp/done'):\n"
    project = world.project({"test_it.py": f"{once}  {MAKES_CONTEXT}; open('/tmp/done', 'w')"})
    result = project.verify(*GPU, "--twice").exits(3, "gpu")
    assert [run["cuda_context"] for run in result.record["runs"]] == ["seen", "not-seen"]
    assert result.record["gpu"]["use"] == "none"
    assert project.verify(*GPU, "--repeat", "2").is_complete().record["gpu"]["use"] == "context"


@pytest.mark.parametrize("host", ["wsl", "NEVER", "WITH_INIT"])
def test_where_the_probe_finds_no_sign_a_required_property_stands_in(world, host):
    (Driver(world).wsl() if host == "wsl" else Driver(world, maps_uvm=host).ubuntu()).start()
    body = f"{MAKES_CONTEXT}; {REPORTS}"
    project = world.project(suite(body))
    result = project.sealrun("verify", *GPU).exits(3, "gpu")
    assert result.run["cuda_context"] == "unobservable"
    assert REQUIRED in result.problem("gpu")["cure"]
    assert REQUIRED in project.sealrun("doctor", *GPU).exits(3).stdout

    result = project.commit(suite(body, config=REQUIRED)).sealrun("verify", *GPU).is_complete()
    assert result.record["gpu"]["use"] == "reported"
    assert "reported, not observed" in result.stderr
    assert "cannot be observed" in project.sealrun("doctor", *GPU).exits(0).stdout
    assert "reported, not observed" in project.sealrun("gate", *GPU, result.out).exits(0).stderr
    assert "reported, not observed" in project.sealrun("show", "--markdown", result.out).stdout


def test_a_required_device_that_is_the_cpu_stands_in_for_nothing(world):
    Driver(world).wsl().start()
    body = f"{INITIALISES}; record_property('device', 'cpu')"
    project = world.project(suite(body, config='expect.properties.device = "cpu"'))
    assert project.sealrun("verify", *GPU).exits(3, "gpu").record["gpu"]["use"] == "none"
    project.sealrun("doctor", *GPU).exits(3)


def test_a_mapping_that_seccomp_cannot_see_in_the_probe_is_not_seen_in_the_suite(world):
    Driver(world, maps_uvm="WITH_INIT_ANYWHERE").ubuntu().start()
    project = world.project(suite(f"{INITIALISES}; print('waiting', flush=True); os.read(0, 1)"))
    arguments = ["verify", *GPU, "--capture", "seccomp", "--", "python", "-m", "pytest", "-s"]
    process, out = project.start(*arguments, stdin=-1)
    read_until(process.stdout, b"waiting")
    hosts.wait_for_sweeps(process, has_own_proc=True)
    assert world.finish(process, out).exits(3, "gpu").run["cuda_context"] == "not-seen"


def test_a_full_gpu_stops_verify_but_not_run_and_a_free_one_beside_it_will_do(world):
    Driver(world, (T4, gpu("GPU-f", 0)), context_status=2).ubuntu().start()
    project = world.project(suite(MAKES_CONTEXT.replace("()), 0)", "()), 1)")))
    full = {"CUDA_VISIBLE_DEVICES": "0"}
    result = project.sealrun("verify", *GPU, env=full).exits(125, "gpu")
    assert "memory is full" in result.stderr and result.record["runs"] == []
    result = project.shell("true", *GPU, env=full).exits(0)
    assert (result.record["gpu"]["use"], result.run["cuda_context"]) == ("none", "unknown")
    project.sealrun("verify", *GPU).is_complete()


@exact_captures
def test_a_context_is_seen_on_an_image(world, capture):
    source = "int cuInit(int), cuDevicePrimaryCtxRetain(void **, int); int main(int count) {"
    source += "void *it; return cuInit(0) || (count > 1 && cuDevicePrimaryCtxRetain(&it, 0)); }"
    driver = Driver(world).ubuntu()
    libcuda = world.write(world.folder / "libcuda.so", driver.library("libcuda"))
    world.write(world.folder / "use.c", source)
    world.sh(f"cc -w -o use use.c {libcuda}")
    entries = images.system() | {"usr/bin/use": (world.folder / "use").read_bytes()}
    flags = [*GPU, "--capture", capture, "--image", images.write(world, "root.tar", entries)]
    hosts.contain(world, driver.mounts())
    project = world.project({"sealrun.toml": 'junit = "r"'})
    report = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"
    project.sealrun("verify", *flags, "--", "sh", "-ec", f"use; {report}").exits(3, "gpu")
    project.sealrun("verify", *flags, "--", "sh", "-ec", f"use it; {report}").is_complete()


def two_shards(world, first, second, config=""):
    files = suite(first, config=config) | {"test_more.py": suite(second)["test_it.py"]}
    project = world.project(files)
    return project, [project.sealrun("verify", *GPU, "--shard", f"{n}/2") for n in (1, 2)]


@pytest.mark.parametrize(
    ("first", "second", "use"),
    [
        (MAKES_CONTEXT, "pass", "context"),
        (INITIALISES, MAKES_CONTEXT, "context"),
        (INITIALISES, INITIALISES, "none"),
    ],
    ids=["first", "second", "neither"],
)
def test_one_shards_context_is_enough_for_the_merge(world, first, second, use):
    Driver(world).ubuntu().start()
    project, shards = two_shards(world, first, second)
    merged = project.sealrun("merge", *(shard.is_complete().out for shard in shards))
    assert merged.record["gpu"]["use"] == use
    assert merged.codes == (["gpu"] if use == "none" else [])
    project.sealrun("gate", *GPU, merged.out).exits(3 if use == "none" else 0)


def test_a_shards_word_counts_only_on_its_own_host(world):
    Driver(world).ubuntu().start()
    project, shards = two_shards(world, f"{INITIALISES}; {REPORTS}", INITIALISES, REQUIRED)
    reporting, silent = sorted(shards, key=lambda shard: "properties" not in shard.run["tests"][0])
    no_sign = {"runs.0.cuda_context": "unobservable"}
    elsewhere = records.rewritten(world, silent.out, no_sign)
    project.sealrun("merge", reporting.out, elsewhere).exits(3, "gpu")
    elsewhere = records.rewritten(world, reporting.out, no_sign | {"gpu.use": "reported"})
    merged = project.sealrun("merge", elsewhere, silent.out).is_complete()
    assert merged.record["gpu"]["use"] == "reported"


def test_stored_evidence_is_held_to_its_facts_and_compared_by_them(world):
    Driver(world).ubuntu().start()
    project = world.project(suite(MAKES_CONTEXT))
    good = project.sealrun("verify", *GPU).is_complete()
    project.sealrun("gate", *GPU, good.out).exits(0)
    for changes in [{"runs.0.cuda_context": "not-seen"}, {"gpu.use": "reported"}]:
        forged = records.rewritten(world, good.out, changes)
        assert "calls itself complete" in project.sealrun("evidence", "check", forged).stderr
        project.sealrun("gate", *GPU, forged).exits(3)
    bad = project.commit(suite(INITIALISES)).sealrun("verify", *GPU).exits(3)
    row = {"section": "gpu", "name": "use", "a": "context", "b": "none"}
    assert row in project.sealrun("diff", "--json", good.out, bad.out).json


@pytest.mark.parametrize(("name", "counts"), [("cuinit-only", False), ("device-property", True)])
def test_earlier_evidence_still_checks_and_counts_only_with_the_property(world, name, counts):
    stored = REPOSITORY / "tests/formats/1/gpu" / name
    project = world.project({"sealrun.toml": (stored / "sealrun.toml").read_bytes()})
    folder = records.copy(world, stored / "evidence")
    said = project.sealrun("evidence", "check", folder).exits(0).stderr
    assert ("does not count as a run on a real GPU" in said) != counts
    assert ("reported, not observed" in said) == counts
    # `gate` needs evidence of this very commit.
    here = records.rewritten(world, folder, {"commit": project.sh("git rev-parse HEAD").strip()})
    result = project.sealrun("gate", *GPU, here).exits(0 if counts else 3)
    assert ("does not count as a run on a real GPU" in result.stderr) != counts


def test_attempts_of_a_few_tests_need_no_context(world):
    Driver(world).ubuntu().start()
    files = suite(MAKES_CONTEXT, "import fare; assert fare.fare(4) == 0 and fare.fare(30) == 3")
    project = world.project(
        files | {"fare.py": "def fare(age):\n    return 0 if age == 4 else 3\n"}
    )
    result = project.sealrun("prove", "--auto", "--mutate", "fare.py", *GPU).exits(0)
    assert {mutant["outcome"] for mutant in result.record["mutants"]} == {"caught"}
