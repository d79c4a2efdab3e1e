# Verifies a change on the stub GPU, and requires a maintainer's signed run on a real one. Copy it to
# .github/workflows/, and fill in OWNER and COMMIT. Both jobs read the project's `golden.remote`.
# docs/ci.md explains it.
name: Verify

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: read

# Neither job has `needs` or `if`, because GitHub counts a skipped job as passed.
jobs:
  stub-gpu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - uses: OWNER/sealrun@COMMIT
        with:
          profile: stub-gpu

  # This job runs none of the change's code. It passes once a maintainer has run
  # `sealrun evidence push --sign KEY`, and passes again after the merge, with the same evidence.
  real-gpu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/sealrun@COMMIT
        with:
          mode: gate
          profile: gpu
