set positional-arguments

# Verify the reference suite on the CPU
verify *args:
    scripts/verify "$@"

# Verify it on a real NVIDIA GPU, CUDA kernel included
verify-gpu *args:
    scripts/verify --profile gpu "$@"

# Verify it against the stub GPU
verify-stub-gpu *args:
    scripts/verify --profile stub-gpu "$@"

# Try a built sealrun on this machine's real GPU, and write a folder that says what passed
accept-gpu binary *args:
    python3 scripts/accept_gpu.py "$@"

# Run the reference suite twice, the second time on what the first run left
idempotence *args:
    scripts/verify --twice "$@"

# Run the unit and end-to-end tests
test *args:
    scripts/test "$@"

# Run only the end-to-end tests that CI leaves out
test-slow *args:
    scripts/test -m slow "$@"

# Test the pytest plugin by itself on old and new Pythons; needs micromamba, or SEALRUN_PYTHONS
test-plugin *args:
    scripts/test-plugin "$@"

# Run rustfmt, clippy, ruff and mypy
lint:
    scripts/lint

# Set 25 real suites up with `init`, and hold `verify` against a bare run of each; downloads them
corpus *args:
    [ -n "${SEALRUN_BINARY-}" ] || cargo build --quiet --locked --release
    python3 tests/corpus/compare.py "$@"

# Count how many of 120 model-written changes to real suites `verify --base` stops; downloads them
corpus-edits *args:
    [ -n "${SEALRUN_BINARY-}" ] || cargo build --quiet --locked --release
    python3 tests/corpus/edits.py "$@"

# Print what `verify --base` finds in 100 releases of real packages, or in a clone's commits
corpus-history *args:
    [ -n "${SEALRUN_BINARY-}" ] || cargo build --quiet --locked --release
    python3 tests/corpus/history.py "$@"

# Print the strong findings of `audit` on real suites, and what it costs; downloads them
corpus-audit *names:
    cargo build --quiet --locked --release
    python3 tests/corpus/audit.py "$@"

# Hold `bisect` against real packages whose tests depend on each other; downloads them
corpus-bisect:
    cargo build --quiet --locked --release
    python3 tests/corpus/known_orders.py

# Time `prove --auto` beside mutmut; downloads it, six and filelock
bench-mutants:
    cargo build --quiet --locked --release
    python3 tests/corpus/mutants.py

# Check the workflow for GitHub; needs actionlint
lint-workflow:
    actionlint docs/workflows/*.yml

# Build a manylinux wheel in target/wheels, for this machine or for `aarch64` or `x86_64`
wheel *machine:
    scripts/wheel "$@"

# Verify the Whisper example here and on a second host, and gate on its evidence; downloads the model
test-whisper:
    tests/rigs/whisper
    tests/rigs/ssh tests/e2e/real_whisper.py

# Run the tests of `--on` through the real ssh and sshd
test-ssh *args:
    tests/rigs/ssh "$@"

# Measure what `--on` adds to a run, and what it sends
bench-ssh:
    tests/rigs/ssh --quiet --capture=no tests/e2e/real_ssh_speed.py

# Check that the source compiles for macOS, and test that code on Linux; needs micromamba
test-macos *args:
    tests/rigs/macos "$@"

# Write the docs that are generated from the code
docs:
    cargo run --quiet --locked -- schema record > docs/schemas/record.json
    cargo run --quiet --locked -- schema config > docs/schemas/config.json
    .venv/bin/python tests/e2e/backends.py

# Build and import the Debian image; needs mmdebstrap and umoci. Arguments go to mmdebstrap
image *args:
    mkdir -p target
    images/debian/build target/debian-image "$@"
    cargo run --quiet --locked -- image import target/debian-image --name debian

# Verify the reference suite on that image, under both engines
verify-image:
    scripts/verify --image debian --engine native
    scripts/verify --image debian --engine youki

# Try every promise on every backend
conformance *args:
    SEALRUN_EVERY_BACKEND=1 scripts/test tests/e2e/test_conformance.py "$@"

# Run the conformance suite on Debian's Linux 6.1 with cgroup v2, under QEMU
test-old-kernel *args:
    tests/rigs/old-kernel tests/e2e/test_conformance.py tests/e2e/test_limits.py "$@"

# Run the reference suite and a test that wipes the model in Docker, with four sets of flags
test-docker:
    tests/rigs/docker

# The same in rootless podman
test-podman:
    tests/rigs/podman

# The same on the gVisor of Debian 13 and of Debian 12
test-gvisor:
    tests/rigs/gvisor

# The same on Linux 6.12 with AppArmor and `xino_auto`, under QEMU
test-apparmor:
    tests/rigs/apparmor

# The same with the aarch64 wheel on an arm64 kernel, under QEMU
test-arm:
    tests/rigs/arm

# Show that a CUDA build of torch cannot earn a GPU verdict on the CPU; downloads it
test-torch *args:
    tests/rigs/torch "$@"

# Hold the store, and what runs wrote, to their promises through 10,000 random steps each
test-histories steps="10000":
    cargo build --quiet --locked --release
    SEALRUN_BINARY=target/release/sealrun SEALRUN_STEPS="$1" scripts/test --alternate tests/e2e/test_random_histories.py

# Verify projects that real tools have set up: uv, conda, Maven, Node, MPI, Git LFS and git-annex
test-tools *args:
    tests/rigs/tools "$@"

# Build real projects with `setup.command`: Cython, maturin, meson-python, protobuf and `uv sync`
test-setup *args:
    tests/rigs/setup "$@"

# Hold sealrun against real S3 servers, the AWS CLI, PostgreSQL, DVC and Hugging Face's library
test-team *args:
    tests/rigs/team "$@"

# Show that the reference suite catches each patch in tests/patches
prove *args:
    scripts/reference prove --patch tests/patches/*.diff "$@"

# Show that the reference suite catches each mutant of its model
mutate *args:
    scripts/reference prove --auto --mutate tests/reference/circle.py --mutate tests/reference/train.py "$@"

# Run shards on a one-node Slurm and merge them, by hand and with `--via`
test-slurm *args:
    tests/rigs/slurm "$@"

# Install from the wheel, from the sources and from git, and use each outside the checkout
test-install:
    tests/rigs/install

# Time sealrun beside its peers; needs bubblewrap, runc, micromamba and 20 GiB of disk
bench *rows:
    tests/bench/run "$@"
