name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  stub-gpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Allow mounts in user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Verify the reference suite on the stub GPU
        run: scripts/verify --profile stub-gpu --out "$RUNNER_TEMP/evidence"
      - name: Show the verdict
        if: ${{ !cancelled() }}
        run: target/debug/sealrun show --markdown "$RUNNER_TEMP/evidence" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evidence
          path: ${{ runner.temp }}/evidence
