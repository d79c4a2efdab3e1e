"""The releases that `history.py` takes in place of commits.

These packages publish a release for every few merged changes, and ship their tests. Each list has
every release between its ends. The lists were chosen because their suites are quick and green, and
without regard to what `--base` says of them. sealrun's rules were not tuned on them.
"""

from suites import Suite, without, words

PYTEST = ("python", "-m", "pytest")
VALIDATORS = Suite("validators", "0.35.0", PYTEST, words("eth-hash[pycryptodome]"))

# A suite's own version is only the one that its environment is installed from.
RELEASES = [
    (
        Suite("platformdirs", "4.3.8", PYTEST, words("appdirs pytest-mock")),
        "4.11.0 4.11.1 4.11.2 4.11.3 4.11.4 4.11.5 4.11.6 4.11.7 4.11.8 4.11.9 4.11.10 4.11.11 "
        "4.11.12 4.11.13 4.11.14 4.11.15",
    ),
    (
        # That module needs a git submodule, which the source packages lack.
        Suite(
            "referencing",
            "0.30.0",
            (*PYTEST, *without("referencing/tests/test_referencing_suite.py")),
        ),
        "0.25.0 0.25.1 0.25.2 0.25.3 0.26.0 0.26.1 0.26.2 0.26.3 0.26.4 0.27.0 0.27.1 0.27.2 "
        "0.27.3 0.27.4 0.28.0 0.28.1 0.28.2 0.28.3 0.28.4 0.28.5 0.28.6 0.29.0 0.29.1 "
        "0.29.3 0.30.0",
    ),
    (
        Suite(
            "environs",
            "14.2.0",
            PYTEST,
            words("marshmallow<4 dj-database-url dj-email-url django-cache-url"),
        ),
        "11.0.0 11.1.0 11.2.0 11.2.1 12.0.0 13.0.0 14.0.0 14.1.0 14.1.1 14.2.0",
    ),
    # The source package of 0.28.2 lacks a data file, so its suite is red.
    (VALIDATORS, "0.23.0 0.23.1 0.23.2 0.24.0 0.25.0 0.26.0 0.27.0 0.28.0 0.28.1"),
    (VALIDATORS, "0.28.3 0.29.0 0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0"),
    (
        Suite("markdownify", "0.12.1", PYTEST),
        "0.10.0 0.10.1 0.10.2 0.10.3 0.11.0 0.11.1 0.11.2 0.11.4 0.11.5 0.11.6 0.12.1",
    ),
    (
        Suite("croniter", "2.0.7", PYTEST, words("pytz tzlocal setuptools")),
        "1.3.10 1.3.11 1.3.12 1.3.13 1.3.14 1.3.15 1.4.0 1.4.1 2.0.0 2.0.1 2.0.2 2.0.3 2.0.4 "
        "2.0.5 2.0.6 2.0.7",
    ),
    (
        Suite(
            "apispec", "6.8.2", PYTEST, words("marshmallow<4 pyyaml openapi-spec-validator prance")
        ),
        "6.1.0 6.2.0 6.3.0 6.3.1 6.4.0 6.5.0 6.6.0 6.6.1 6.7.0 6.7.1 6.8.0 6.8.1 6.8.2",
    ),
]
