# docs/ci.md describes this action. Its code is in action/, and tests/e2e/test_action.py runs the
# steps below. Values reach a script only through `env`, so that none is ever read as shell code.
name: sealrun
description: Verify a change against its base in a sandbox, and keep the evidence

inputs:
  mode:
    description: >-
      `verify` runs the suite, `gate` checks a maintainer's signed evidence in its place, and
      `install` only makes sealrun ready for later steps
    default: verify
  profile:
    description: The profile to verify, or that the evidence must have
    default: cpu
  working-directory:
    description: The project's folder
    default: .
  base:
    description: >-
      The branch or full commit id to compare a push with, in place of the default branch. `none`
      turns the comparison off, for every event
    default: ""
  golden:
    description: The path or URL of a file from `sealrun golden export`, to import first
    default: ""
  args:
    description: Further arguments for `verify` or `gate`, quoted as for a shell
    default: ""
  evidence:
    description: >-
      For `gate`, the path or URL of an archive, which has its `.sig` file beside it. Empty means
      looking in the project's remote
    default: ""
  signers:
    description: For `gate`, the path of the allowed signers' file
    default: .github/allowed_signers
  install-from:
    description: The path or https URL of a wheel or a binary. Empty means building this action's source
    default: ""
  cache:
    description: Whether to keep that build in GitHub's cache, where that is safe
    default: "true"
  artifact:
    description: The name of the uploaded evidence. Empty means one that no other job has
    default: ""
  token:
    description: The token with which to fetch the base and read labels
    default: ${{ github.token }}

outputs:
  evidence:
    description: The path of the archive that `verify` made, whether or not the run was complete
    value: ${{ steps.judge.outputs.evidence }}

runs:
  using: composite
  steps:
    # `-I -S` keeps the project's own modules and start-up files out of this Python.
    - name: Check the event, and fetch the base
      id: prepare
      shell: bash
      run: exec python3 -I -S -B "$ACTION/action" prepare
      env:
        ACTION: ${{ github.action_path }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_GOLDEN: ${{ inputs.golden }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_EVIDENCE: ${{ inputs.evidence }}
        INPUT_SIGNERS: ${{ inputs.signers }}
        INPUT_INSTALL_FROM: ${{ inputs.install-from }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_ARTIFACT: ${{ inputs.artifact }}
        INPUT_TOKEN: ${{ inputs.token }}

    - name: Look for an earlier build
      id: restore
      if: steps.prepare.outputs.cache-key != ''
      uses: actions/cache/restore@v4
      with:
        key: ${{ steps.prepare.outputs.cache-key }}
        path: ${{ steps.prepare.outputs.cache-path }}

    - name: Install sealrun, and allow namespaces
      id: install
      shell: bash
      run: exec python3 -I -S -B "$ACTION/action" install
      env:
        ACTION: ${{ github.action_path }}
        PLAN: ${{ steps.prepare.outputs.plan }}
        CACHE_HIT: ${{ steps.restore.outputs.cache-hit }}

    # This is saved now, and not at the job's end, so that a failing suite does not cost a build.
    - name: Keep the build
      if: steps.prepare.outputs.cache-key != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        key: ${{ steps.prepare.outputs.cache-key }}
        path: ${{ steps.prepare.outputs.cache-path }}

    - name: Judge the change
      id: judge
      shell: bash
      run: exec python3 -I -S -B "$ACTION/action" judge
      env:
        ACTION: ${{ github.action_path }}
        PLAN: ${{ steps.prepare.outputs.plan }}

    - name: Upload the evidence
      if: ${{ !cancelled() && steps.judge.outputs.evidence != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.prepare.outputs.artifact }}
        path: ${{ steps.judge.outputs.evidence }}
        if-no-files-found: error
        include-hidden-files: true
        overwrite: true

    # GitHub counts a skipped step as no failure, so success needs a word from the step that judges.
    - name: Require a verdict
      if: always()
      shell: bash
      run: |
        if [ "$PASSED" != true ]; then
          echo "::error::sealrun did not pass this commit. The job's summary or log says why."
          exit 1
        fi
      env:
        PASSED: ${{ steps.judge.outputs.passed }}
