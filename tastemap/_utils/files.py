"""Atomic file writes, and the cache directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

TEMP_PREFIX = ".draft-"
"""The name prefix of temporary files and directories."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds."""
    temp_path = path.with_name(f"{TEMP_PREFIX}{uuid4().hex}")
    try:
        yield temp_path
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def get_cache_directory() -> Path:
    """Return TASTEMAP_CACHE, or else the user's cache directory. All homes share it."""
    import pooch

    return Path(os.environ.get("TASTEMAP_CACHE") or pooch.os_cache("tastemap")).expanduser()
