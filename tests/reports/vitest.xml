<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="8" failures="2" errors="0" time="0.016139219">
    <testsuite name="broken.test.js" timestamp="2026-12-25T13:09:57.853Z" hostname="vm" tests="1" failures="1" errors="0" skipped="0" time="0">
        <testcase classname="broken.test.js" name="broken.test.js" time="0">
            <failure message="Cannot find module &apos;./nowhere&apos;
Require stack:
- /project/broken.test.js" type="Error">
Error: Cannot find module &apos;./nowhere&apos;
Require stack:
- /project/broken.test.js
 ❯ broken.test.js:1:1

⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯
Serialized Error: { code: &apos;MODULE_NOT_FOUND&apos;, requireStack: [ &apos;/project/broken.test.js&apos; ] }
            </failure>
        </testcase>
    </testsuite>
    <testsuite name="sum.test.js" timestamp="2026-12-25T13:09:57.862Z" hostname="vm" tests="7" failures="1" errors="0" skipped="2" time="0.016139219">
        <testcase classname="sum.test.js" name="sum &gt; adds" time="0.001926025">
        </testcase>
        <testcase classname="sum.test.js" name="sum &gt; fails" time="0.011341419">
            <failure message="expected 2 to be 3 // Object.is equality" type="AssertionError">
AssertionError: expected 2 to be 3 // Object.is equality

- Expected
+ Received

- 3
+ 2

 ❯ sum.test.js:3:37
            </failure>
        </testcase>
        <testcase classname="sum.test.js" name="sum &gt; is skipped" time="0">
            <skipped/>
        </testcase>
        <testcase classname="sum.test.js" name="sum &gt; is to do" time="0">
            <skipped/>
        </testcase>
        <testcase classname="sum.test.js" name="sum &gt; takes 1" time="0.000383638">
        </testcase>
        <testcase classname="sum.test.js" name="sum &gt; takes 2" time="0.000226935">
        </testcase>
        <testcase classname="sum.test.js" name="stands alone" time="0.000282439">
        </testcase>
    </testsuite>
</testsuites>
