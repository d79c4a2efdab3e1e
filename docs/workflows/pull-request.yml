# Copy this to .github/workflows/. docs/pull-requests.md explains it.
name: Verify

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

env:
  WHEEL: ${{ vars.SEALRUN_WHEEL }}
  BASE: ${{ github.event.pull_request.base.sha }}
  COMMIT: ${{ github.event.pull_request.head.sha }}
  LABELS: ${{ toJSON(github.event.pull_request.labels.*.name) }}

jobs:
  accepted:
    # Only people with triage rights can add a label, such as `accept:3f1c0a9be77d`.
    runs-on: ubuntu-24.04
    outputs:
      ids: ${{ steps.labels.outputs.ids }}
    steps:
      - id: labels
        run: |
          ids=$(jq -r 'map(capture("^accept:(?<id>[0-9a-f]{12})$").id) | join(",")' <<< "$LABELS")
          echo "ids=$ids" >> "$GITHUB_OUTPUT"

  stub-gpu:
    needs: accepted
    runs-on: ubuntu-24.04
    env:
      ACCEPTED: ${{ needs.accepted.outputs.ids }}
      MODEL_URL: ${{ vars.MODEL_URL }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Allow mounts in user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: pipx install "$WHEEL"
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: curl --fail --location --output "$RUNNER_TEMP/model.tar" "$MODEL_URL"
      - run: sealrun golden import "$RUNNER_TEMP/model.tar"
      - run: >-
          sealrun verify --profile stub-gpu --base "$BASE" --accept "$ACCEPTED"
          --out "$RUNNER_TEMP/evidence"
      - if: ${{ !cancelled() }}
        run: sealrun show --markdown "$RUNNER_TEMP/evidence" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evidence
          path: ${{ runner.temp }}/evidence

  real-gpu:
    # This job runs none of the change's code.
    needs: accepted
    runs-on: ubuntu-24.04
    env:
      ACCEPTED: ${{ needs.accepted.outputs.ids }}
      EVIDENCE_URL: ${{ vars.EVIDENCE_URL }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - run: pipx install "$WHEEL"
      - name: Fetch the maintainer's signed evidence
        run: >-
          curl --fail --location --output-dir "$RUNNER_TEMP" --remote-name-all
          "$EVIDENCE_URL/$COMMIT.tar" "$EVIDENCE_URL/$COMMIT.tar.sig"
      - run: >-
          sealrun gate --profile gpu --base "$BASE" --accept "$ACCEPTED"
          --signers .github/allowed_signers "$RUNNER_TEMP/$COMMIT.tar"
      - run: sealrun show --markdown "$RUNNER_TEMP/$COMMIT.tar" >> "$GITHUB_STEP_SUMMARY"
