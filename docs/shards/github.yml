# Verifies three shards and merges them. Fill in OWNER and COMMIT, as docs/ci.md says, and make
# `merge` the required check.
name: Verify

on: pull_request

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - uses: OWNER/sealrun@COMMIT
        with:
          profile: stub-gpu
          # A shard cannot be compared with the base.
          base: none
          args: --shard ${{ matrix.index }}/3
          artifact: shard-${{ matrix.index }}

  merge:
    needs: shard
    # Under any other condition this job can be skipped, and GitHub counts that as passed.
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/sealrun@COMMIT
        with:
          mode: install
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge the shards, and judge the whole
        env:
          SHARDS: ${{ needs.shard.result }}
        run: |
          # Test names are printed here, and must not be read as workflow commands.
          exec 2>&1
          word=$(openssl rand -hex 16)
          echo "::stop-commands::$word"
          trap 'echo "::$word::"' EXIT
          status=0
          sealrun merge --out "$RUNNER_TEMP/merged" "$RUNNER_TEMP"/shards/*/evidence.tar || status=$?
          sealrun show --markdown "$RUNNER_TEMP/merged" >> "$GITHUB_STEP_SUMMARY"
          test "$status" = 0
          sealrun gate --profile stub-gpu "$RUNNER_TEMP/merged"
          # A shard that failed on a second try may have left the evidence of its first.
          test "$SHARDS" = success
