name: CI

on:
  push:
    branches: [main]
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]

permissions:
  contents: read

jobs:
  stub-gpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build sealrun, and make the reference suite ready
        run: scripts/reference --version
      - name: Verify the reference suite on the stub GPU
        uses: ./
        with:
          install-from: target/debug/sealrun
          profile: stub-gpu
