"""A listing under the later clock shows each id that holds the time, however coarse that is."""

from plugin_harness import Run

CHANGING = [
    "AT_START",
    "date.today()",
    "date.today().year",
    "datetime.today().strftime('%A')",
    "datetime.now().strftime('%m')",
    "datetime.now(timezone.utc).strftime('%d')",
    "datetime.now(tz=timezone.utc).strftime('%H')",
    "datetime.utcnow().strftime('%M')",
    "time.time() // 86400",
    "time.time_ns() // (86400 * 10**9)",
    "time.strftime('%Y-%m-%d')",
    "time.gmtime().tm_yday",
    "time.localtime(None).tm_mday",
    "time.ctime()[:10]",
    "time.asctime()[:10]",
]
STEADY = [
    "datetime(2020, 1, 2)",
    "time.strftime('%Y', time.gmtime(0))",
    "type(datetime.now()) is datetime",
    "logging.Formatter().converter(0).tm_min",
]


def test_only_ids_that_hold_the_time_differ_under_the_later_clock(tmp_path_factory):
    files = {
        "conftest.py": "import datetime\nAT_START = datetime.datetime.now().date()",
        "test_a.py": f"""
            import logging, time, pytest
            from datetime import date, datetime, timezone
            from conftest import AT_START
            values = [{", ".join(CHANGING + STEADY)}]
            @pytest.mark.parametrize("value", ["%d %s" % it for it in enumerate(values)])
            def test_a(value): pass
        """,
    }

    def listed(**options):
        run = Run(tmp_path_factory.mktemp("clock"), files, options={"list_only": True, **options})
        return run.exits(0).one("selected")["ids"]

    rows = zip(CHANGING + STEADY, listed(later_clock=True), listed())
    assert [source for source, later, now in rows if later != now] == CHANGING
