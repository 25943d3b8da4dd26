"""Recognizing a full disk or a corrupt file in errors of Python, Arrow, DuckDB and SQLite."""

import re
import warnings

from tastemap.errors import TastemapError, TastemapWarning

DISK_FULL_PATTERN = re.compile(
    "No space left on device|Disk quota exceeded|File too large|not enough space on the disk"
    "|database or disk is full|disk I/O error"
)
CORRUPTION_PATTERN = re.compile("Corrupt database file|Could not read enough bytes")
DISK_FULL_MESSAGE = (
    "The disk is full, or will not take more. Earlier results and finished work are kept: "
    "free some space, then run the command again."
)


def is_disk_full_error(error: BaseException | None) -> bool:
    """Search the messages of the exception chain, since libraries drop the OSError's errno."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:  # the chain can contain a cycle
        chain.append(error)
        error = error.__cause__ or error.__context__
    return any(DISK_FULL_PATTERN.search(str(cause)) for cause in chain)


def warn(message: str) -> None:
    warnings.warn(message, TastemapWarning, stacklevel=2)


class WarehouseRebuiltError(TastemapError):
    """The warehouse failed while it was being read, and has since been rebuilt."""
