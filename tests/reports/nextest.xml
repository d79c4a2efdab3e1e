<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="4" skipped="0" failures="2" errors="0" uuid="04a24f22-498c-4f65-af70-e97afcd308cf" timestamp="2026-12-25T13:10:00.687+00:00" time="0.246">
    <testsuite name="sum" tests="4" skipped="0" errors="0" failures="2">
        <testcase name="adds" classname="sum" timestamp="2026-12-25T13:10:00.687+00:00" time="0.009"/>
        <testcase name="aborts" classname="sum" timestamp="2026-12-25T13:10:00.687+00:00" time="0.007">
            <failure message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)</failure>
            <rerunFailure timestamp="2026-12-25T13:10:00.697+00:00" time="0.006" message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)
                <system-out>
running 1 test
</system-out>
                <system-err></system-err>
            </rerunFailure>
            <system-out>
running 1 test
</system-out>
            <system-err></system-err>
        </testcase>
        <testcase name="flaky" classname="sum" timestamp="2026-12-25T13:10:00.845+00:00" time="0.008">
            <flakyFailure timestamp="2026-12-25T13:10:00.704+00:00" time="0.139" message="thread &apos;flaky&apos; (8202) panicked at src/lib.rs:4:22" type="test failure with exit code 101">thread &apos;flaky&apos; (8202) panicked at src/lib.rs:4:22:
assertion failed: std::fs::create_dir(&quot;target/once&quot;).is_err()
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.
                <system-out>
running 1 test
test flaky ... FAILED

failures:

failures:
    flaky

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.13s

</system-out>
                <system-err>
thread &apos;flaky&apos; (8202) panicked at src/lib.rs:4:22:
assertion failed: std::fs::create_dir(&quot;target/once&quot;).is_err()
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.
</system-err>
            </flakyFailure>
        </testcase>
        <testcase name="fails" classname="sum" timestamp="2026-12-25T13:10:00.697+00:00" time="0.135">
            <failure message="thread &apos;fails&apos; (8200) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (8200) panicked at src/lib.rs:2:22:
assertion `left == right` failed
  left: 2
 right: 3
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.</failure>
            <rerunFailure timestamp="2026-12-25T13:10:00.833+00:00" time="0.099" message="thread &apos;fails&apos; (8204) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (8204) panicked at src/lib.rs:2:22:
assertion `left == right` failed
  left: 2
 right: 3
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.
                <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.09s

</system-out>
                <system-err>
thread &apos;fails&apos; (8204) panicked at src/lib.rs:2:22:
assertion `left == right` failed
  left: 2
 right: 3
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.
</system-err>
            </rerunFailure>
            <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.12s

</system-out>
            <system-err>
thread &apos;fails&apos; (8200) panicked at src/lib.rs:2:22:
assertion `left == right` failed
  left: 2
 right: 3
stack backtrace:
note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.
</system-err>
        </testcase>
    </testsuite>
</testsuites>
