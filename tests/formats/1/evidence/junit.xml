<?xml version="1.0" encoding="utf-8"?>
<testsuites>
<testsuite name="sealrun" tests="2" failures="0" errors="0" skipped="1">
<testcase classname="test_it.py" name="test_a" time="0.001"><properties><property name="wer" value="0.1"/></properties></testcase>
<testcase classname="test_it.py" name="test_b" time="0.000"><skipped message="no key"/></testcase>
</testsuite>
</testsuites>
