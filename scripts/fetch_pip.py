"""Downloads pip's wheel into the folder given, for a Python that has no `ensurepip`."""

import hashlib
import os
import re
import sys
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

WHEEL = "pip-25.2-py3-none-any.whl"
SHA256 = "6d67a2b4e7f14d8b31b8b52648866fa717f45a1eb70e83002f4331d07e953717"


def fetch(url: str) -> bytes:
    with urlopen(url, timeout=120) as response:
        return bytes(response.read())


def main(folder: Path) -> None:
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
    link = re.search(rf'href="([^"]*{re.escape(WHEEL)})', fetch(page).decode())
    wheel = fetch(urljoin(page, link[1])) if link else b""
    if hashlib.sha256(wheel).hexdigest() != SHA256:
        sys.exit(f"{page} does not serve {WHEEL}; install your system's python3-venv instead")
    (folder / "pip.whl").write_bytes(wheel)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
