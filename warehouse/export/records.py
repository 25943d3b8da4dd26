"""A data set's exports, so that a pending one is detected without a connection."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from tastemap._utils.files import write_bytes
from tastemap.warehouse.store.manifest import Manifest

RECORDS_FILE = "exports.json"


class ExportRecord(NamedTuple):
    url: str
    """Without secrets."""
    table: str
    erased_count: int
    """The number of users who had been erased when the rows were written."""
    row_count: int = 0
    content_hash: str | None = None
    """Set while the table is known to hold the lists of one version, as `export_url` requires."""


def read_export_records(manifest: Manifest) -> dict[tuple[str, str], ExportRecord]:
    """Return the latest record of each URL and table."""
    try:
        entries = json.loads((manifest.directory / RECORDS_FILE).read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return {(entry["url"], entry["table"]): ExportRecord(**entry) for entry in entries}


def save_export_records(manifest: Manifest, new_records: Iterable[ExportRecord]) -> None:
    """The caller holds the data set's lock."""
    records = read_export_records(manifest)
    records |= {(record.url, record.table): record for record in new_records}
    entries = [record._asdict() for record in records.values()]
    write_bytes(manifest.directory / RECORDS_FILE, json.dumps(entries).encode())
