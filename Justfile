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

# Run the reference suite twice, the second time on what the first run left
idempotence *args:
    scripts/verify --twice "$@"

# Run the unit and end-to-end tests
test *args:
    scripts/test "$@"

# Run rustfmt, clippy, ruff and mypy
lint:
    scripts/lint

# Hold real suites, bare and under sealrun, against each other; downloads them
corpus *names:
    cargo build --quiet --locked --release
    python3 tests/corpus/compare.py "$@"

# Build a manylinux wheel in target/wheels
wheel:
    scripts/wheel

# Verify the Whisper example on the CPU, and check its evidence in a second clone; downloads the model
whisper:
    scripts/whisper

# Write the docs that are generated from the code
docs:
    cargo run --quiet --locked -- schema record > docs/schemas/record.json
    cargo run --quiet --locked -- schema config > docs/schemas/config.json
