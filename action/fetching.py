"""Gets a file that an input names by its path or its URL."""

from __future__ import annotations

import http.client
import shutil
import urllib.request
from pathlib import Path

from plan import workspace
from workflow import Failure


def is_url(source: str) -> bool:
    return source.startswith(("https://", "http://"))


def fetch(source: str, place: Path, what: str) -> Path:
    """Returns the file's path, which is `place` if it had to be downloaded."""
    if not is_url(source):
        if not (workspace() / source).is_file():
            raise Failure(f"cannot get {what}: there is no file {source}")
        return workspace() / source
    try:
        with urllib.request.urlopen(source, timeout=60) as response, place.open("wb") as file:
            shutil.copyfileobj(response, file)
            # A read of a given size does not notice that the server hung up early.
            if response.length:
                raise Failure(f"cannot download {what}: the server sent only part of it")
    except OSError as error:
        raise Failure(f"cannot download {what}: {error}") from None
    except (ValueError, http.client.HTTPException) as error:
        # These errors quote the URL, which may hold a key.
        raise Failure(f"cannot download {what}: {type(error).__name__}") from None
    return place
