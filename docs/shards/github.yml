# Verifies three shards and merges them. Set the repository's variable SEALRUN_WHEEL to the URL of a
# release's wheel.
name: Verify

on: pull_request

permissions:
  contents: read

env:
  WHEEL: ${{ vars.SEALRUN_WHEEL }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: pipx install "$WHEEL"
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: sealrun verify --profile stub-gpu --shard ${{ matrix.index }}/3 --out "$RUNNER_TEMP/shard"
      - if: ${{ !cancelled() }}
        run: sealrun evidence pack "$RUNNER_TEMP/shard" "$RUNNER_TEMP/shard-${{ matrix.index }}.tar"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.index }}
          path: ${{ runner.temp }}/shard-${{ matrix.index }}.tar

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$WHEEL"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/shards
      - run: sealrun merge --out "$RUNNER_TEMP/merged" "$RUNNER_TEMP/shards"
      - if: ${{ !cancelled() }}
        run: sealrun show --markdown "$RUNNER_TEMP/merged" >> "$GITHUB_STEP_SUMMARY"
      - run: sealrun gate --profile stub-gpu "$RUNNER_TEMP/merged"
