"""Backups of inbox rows that are about to be discarded and whose files no longer exist."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from tastemap._utils.files import write_bytes
from tastemap._utils.formatting import format_count
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.inbox.files import DONE, get_inbox_directory, hash_file
from tastemap.warehouse.inbox.log import InboxLog
from tastemap.warehouse.inbox.records import FileRecord
from tastemap.warehouse.inbox.storage import load_log, load_records
from tastemap.warehouse.store.manifest import Manifest


def back_up_inbox(manifest: Manifest, numbers: Collection[int] | None = None) -> str:
    """Write to `kept/` the rows of files `numbers` (default: all) that were deleted or edited.

    Returns a message that says where the rows remain, or "" if there are none.
    """
    home = manifest.home
    log = load_log(manifest)
    if numbers is not None:
        log = log.select_files(numbers)
    row_count = len(log.rows)
    if not row_count:
        return ""
    file_numbers = set(log.file_numbers)
    records = [record for record in load_records(manifest) if record.number in file_numbers]
    backup = log.select_files([record.number for record in records if not _is_intact(home, record)])
    subject = format_count(row_count, records[0].row_noun if records else "rating")
    verb = "is" if row_count == 1 else "are"
    message = f"{subject} from the inbox {verb} removed from {manifest.dataset!r}."
    if len(backup.rows) < row_count:
        message += f" Their files stay in {get_inbox_directory(home, manifest.dataset) / DONE}."
    if len(backup.rows):
        path = write_backup(home, manifest.dataset, backup)
        message += (
            f" {len(backup.rows):,} of them were in no file any more, and are kept in {path}."
        )
    return message


def write_backup(home: Home, dataset: str, log: InboxLog) -> Path:
    content = log.to_csv()
    content_hash = hashlib.sha256(content).hexdigest()[:8]
    path = home.kept / f"{to_directory_name(dataset)}.inbox-{content_hash}.csv"
    home.kept.mkdir(exist_ok=True)
    write_bytes(path, content)
    return path


def list_backup_files(home: Home, dataset: str) -> list[Path]:
    return sorted(home.kept.glob(f"{to_directory_name(dataset)}.inbox-*.csv"))


def _is_intact(home: Home, record: FileRecord) -> bool:
    try:
        return hash_file(home.path / record.moved_to) == record.sha256
    except OSError:
        return False
