"""Partition keys: `<dataset>/<genre>`, with the characters that Dagster reserves escaped."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from tastemap.ratings.submatrix import ALL

RESERVED_PATTERN = re.compile(r"[%/|\x00-\x1f]|\.(?=\.)")


def format_partition_key(dataset: str, genre_or_wave: str = ALL) -> str:
    def escape(match: re.Match[str]) -> str:
        return "%2E" if match[0] == "." else quote(match[0], safe="")

    return "/".join(RESERVED_PATTERN.sub(escape, name) for name in (dataset, genre_or_wave))


def parse_partition_keys(keys: Iterable[str]) -> dict[str, list[str]]:
    """Return the genres or waves that `keys` name, by data set in sorted order."""
    partitions: dict[str, list[str]] = {}
    for key in keys:
        dataset, genre_or_wave = map(unquote, key.split("/"))
        partitions.setdefault(dataset, []).append(genre_or_wave)
    return dict(sorted(partitions.items()))
