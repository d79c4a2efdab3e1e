name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/wheel x86_64 && scripts/wheel aarch64
      - name: Check that this machine's wheel installs, and is the tag's version
        run: |
          python3 -m venv "$RUNNER_TEMP/try"
          "$RUNNER_TEMP/try/bin/pip" install --no-index target/wheels/*_x86_64.whl
          test "$("$RUNNER_TEMP/try/bin/sealrun" --version)" = "sealrun ${GITHUB_REF_NAME#v}"
      - name: Attach both to the tag's release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" target/wheels/*.whl --clobber
