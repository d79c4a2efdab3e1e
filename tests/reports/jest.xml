<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="6" failures="1" errors="0" time="0.427">
  <testsuite name="sum" errors="0" failures="1" skipped="1" timestamp="2026-12-25T13:09:55" time="0.318" tests="6">
    <testcase classname="sum adds" name="sum adds" time="0.002">
    </testcase>
    <testcase classname="sum fails" name="sum fails" time="0.002">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 3
Received: 2
    at Object.toBe (/project/sum.test.js:3:37)
    at new Promise (&lt;anonymous&gt;)
    at runTest (/project/node_modules/jest-runner/build/runTest.js:444:34)</failure>
    </testcase>
    <testcase classname="sum is skipped" name="sum is skipped" time="0">
      <skipped/>
    </testcase>
    <testcase classname="sum is to do" name="sum is to do" time="0">
    </testcase>
    <testcase classname="sum takes 1" name="sum takes 1" time="0.001">
    </testcase>
    <testcase classname="sum takes 2" name="sum takes 2" time="0">
    </testcase>
    <testcase classname=" stands alone" name=" stands alone" time="0.001">
    </testcase>
  </testsuite>
</testsuites>
