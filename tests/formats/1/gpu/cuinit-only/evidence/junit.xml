<?xml version="1.0" encoding="utf-8"?>
<testsuites>
<testsuite name="sealrun" tests="1" failures="0" errors="0" skipped="0">
<testcase classname="test_it.py" name="test_0" time="0.001"></testcase>
</testsuite>
</testsuites>
