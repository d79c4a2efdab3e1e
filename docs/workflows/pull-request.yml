# Verifies a change on the stub GPU, and requires a maintainer's signed run on a real one. Copy it to
# .github/workflows/, and fill in OWNER, COMMIT and the two addresses. docs/ci.md explains it.
name: Verify

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]

permissions:
  contents: read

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
          golden: https://example.org/model.tar

  # This job runs none of the change's code.
  real-gpu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: OWNER/sealrun@COMMIT
        with:
          mode: gate
          profile: gpu
          evidence: https://example.org/evidence/${{ github.event.pull_request.head.sha }}.tar
