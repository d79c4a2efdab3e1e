<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="6" failures="1" errors="0" time="1.732581">
	<testsuite tests="6" failures="1" time="0.003000" name="example.test/sum" timestamp="2026-12-25T13:09:58Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.test/sum" name="TestFails" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestFails&#xA;    sum_test.go:4: two is not three&#xA;--- FAIL: TestFails (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.test/sum" name="TestSkips" time="0.000000">
			<skipped message="=== RUN   TestSkips&#xA;    sum_test.go:5: no key&#xA;--- SKIP: TestSkips (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.test/sum" name="TestTable/two" time="0.000000">
			<skipped message="=== RUN   TestTable/two&#xA;    sum_test.go:8: no key&#xA;    --- SKIP: TestTable/two (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.test/sum" name="TestAdds" time="0.000000"></testcase>
		<testcase classname="example.test/sum" name="TestTable/one" time="0.000000"></testcase>
		<testcase classname="example.test/sum" name="TestTable" time="0.000000"></testcase>
	</testsuite>
	<testsuite tests="0" failures="0" time="0.000000" name="example.test/sum/empty" timestamp="2026-12-25T13:09:58Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
	</testsuite>
</testsuites>
