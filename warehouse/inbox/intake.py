"""Reading inbox files, and classifying each as added, duplicate or rejected."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Texts
from tastemap._utils.files import write_bytes
from tastemap._utils.option_names import use_option_style
from tastemap.errors import TastemapError
from tastemap.evaluation.splits import Splitter
from tastemap.ratings.events import EventTable
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read, read_user_cells
from tastemap.ratings.io.sources.files import wrap_read_errors
from tastemap.ratings.table import Ratings
from tastemap.warehouse.erasure.redaction import redact_file
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.inbox.copies import CLOCK_MARGIN_SECONDS
from tastemap.warehouse.inbox.files import (
    DONE,
    REJECTED,
    InboxFile,
    get_inbox_directory,
    get_reason_path,
    hash_file,
    replace_undecodable,
)
from tastemap.warehouse.inbox.log import InboxLog
from tastemap.warehouse.inbox.records import FileRecord
from tastemap.warehouse.inbox.storage import (
    load_current_ratings,
    load_log,
    load_records,
    load_schema,
    load_source_ratings,
)
from tastemap.warehouse.store.artifacts import hash_json
from tastemap.warehouse.store.inputs import SOURCE, get_partitioning
from tastemap.warehouse.store.manifest import Manifest


class Intake:
    """A data set's `records`, `log` and merged `ratings`, which `process_file` updates in memory.

    A file is rejected if `splitter` could not split the ratings with it.
    """

    def __init__(self, manifest: Manifest, options: ReadOptions, splitter: Splitter) -> None:
        self.manifest = manifest
        self.home = manifest.home
        self.directory = get_inbox_directory(manifest.home, manifest.dataset)
        self.options = options
        self.schema = load_schema(manifest)
        self.splitter = splitter
        self.erased_users = ErasedUsers.load(manifest.home, manifest.dataset)
        self.source = load_source_ratings(manifest)
        read_at = datetime.fromisoformat(manifest.artifacts[SOURCE].record.created_at)
        self.source_read_at = read_at.replace(tzinfo=UTC).timestamp()
        self.records = load_records(manifest)
        self.log = load_log(manifest)
        self.ratings = load_current_ratings(manifest)
        self.is_sampled = get_partitioning(manifest.artifacts[SOURCE]).is_sampled

    def process_file(self, file: InboxFile) -> None:
        """Append a record for `file`, unless the file changes while it is read."""
        now = datetime.now(UTC).replace(tzinfo=None).isoformat()
        record = FileRecord(len(self.records) + 1, file.name, now, file.signature)
        log = self.log
        ratings = self.ratings
        try:
            with wrap_read_errors(file.name):
                record = record._replace(sha256=hash_file(file.path))
            with use_option_style("setting"):  # an inbox file is read with the data set's settings
                reading = read(file.path, None, self.options, self.ratings, self.schema)
            if reading.ratings.feedback != self.source.feedback:
                self.source.check_compatible(reading.ratings)
            record = record._replace(reading=json.dumps(reading.to_dict() | {"files": [file.name]}))
            new = self.erased_users.drop_from(reading.ratings)
            self._load_users(new.all_user_ids)
            ratings = self.ratings
            log_with_file = self.log.append_file(record.number, new, self.source)
            record, log, ratings = self._merge(record, new, log_with_file)
        except Exception as error:  # No error in one file may block the others.
            record = record._replace(reason=_describe_error(error, file))
        record = record.redact_users(self._find_erased_ids(file.path))
        # The prefix distinguishes files with the same name.
        name = f"{hash_json([file.signature, record.number])[:8]}-{record.file[-55:]}"
        target = self.directory / (REJECTED if record.status == "rejected" else DONE) / name
        if file.is_unchanged():
            self.records.append(
                record._replace(moved_to=target.relative_to(self.home.path).as_posix())
            )
            self.log = log
            self.ratings = ratings

    def process_events(
        self, batch: int, table: EventTable, received_at: Floats, is_time_estimated: Bools
    ) -> None:
        """Append a record for recorded events. They were acknowledged, so none is rejected."""
        self._load_users(table.users)
        name = f"events-{batch}"
        now = datetime.now(UTC).replace(tzinfo=None).isoformat()
        reading = json.dumps({"feedback": self.source.feedback})
        record = FileRecord(
            len(self.records) + 1, name, now, name, sha256=hash_json(name), reading=reading
        )._replace(batch=batch)
        rows = table.to_frame().assign(file=record.number, is_time_estimated=is_time_estimated)
        log = self.log
        # A source that was read since an event arrived may already have it, as a recent event.
        is_early = (received_at < self.source_read_at) & (self.source.feedback == "clicks")
        for _, early_rows in rows[is_early].groupby("is_time_estimated"):
            cutoff = early_rows["time"].min() - CLOCK_MARGIN_SECONDS
            earlier_source = self.source.take_events(self.source.events.time < cutoff)
            log = log.append_events(early_rows, earlier_source)
        if not is_early.all():
            log = log.append_events(rows[~is_early], self.source)
        record, self.log, self.ratings = self._merge(record, self.source.with_table(table), log)
        self.records.append(record)

    def _load_users(self, user_ids: Vocabulary) -> None:
        """Of a partitioned source, hold the sample and the users whose rows come next."""
        if self.is_sampled:
            self.source = load_source_ratings(self.manifest, user_ids)
            rows = self.log.rows
            is_held = rows["user_id"].isin([*user_ids, *self.source.users])
            self.ratings = InboxLog(rows[is_held], self.log.items).add_to_source(self.source)

    def _find_erased_ids(self, path: Path) -> list[str]:
        if self.erased_users.hashes:
            with suppress(TastemapError):
                return self.erased_users.find_in(
                    set(read_user_cells(path, self.options, self.ratings, self.schema))
                )
        return []

    def _merge(
        self, record: FileRecord, new: Ratings, log: InboxLog
    ) -> tuple[FileRecord, InboxLog, Ratings]:
        effective = log.to_ratings(self.source, [record.number])
        added_count, changed_count = self._count_changes(record, effective)
        record = record._replace(
            ratings=new.row_count,
            added=added_count,
            changed=changed_count,
            new_users=int(((self.ratings.users.get_rows(new.users) < 0) & ~new.guests).sum()),
            new_items=int((self.ratings.items.get_rows(new.items) < 0).sum()),
        )
        merged = self.ratings.merge(effective).compact().sort_ids()
        adds_metadata = _count_metadata(merged) > _count_metadata(self.ratings)
        # Recorded events have no file to drop again if a rollback takes them from the source.
        if not (added_count or changed_count or adds_metadata or record.batch):
            content = "events" if new.feedback == "clicks" else "ratings, or later ones"
            reason = f"It changes nothing: the data set has these {content}."
            return record._replace(status="duplicate", reason=reason), self.log, self.ratings
        try:
            if not record.batch:
                replace(self.splitter, ratings=merged).check_protocol()
        except TastemapError as error:
            message = f"With these ratings, the study could not be rerun. {error}"
            raise TastemapError(message) from None
        return record._replace(status="added"), log, merged

    def _count_changes(self, record: FileRecord, new: Ratings) -> tuple[int, int]:
        """Count the rows that are added, and those that change a pair's rating or time."""
        if new.feedback == "clicks":  # a repeated event counts, but a repeated file does not
            added_hashes = {other.sha256 for other in self.records if other.status == "added"}
            return (0 if record.sha256 in added_hashes else new.row_count), 0
        indices = self.ratings.find_pairs(new)
        is_changed = new.value != self.ratings.value[indices]
        is_newer = new.time > np.nan_to_num(self.ratings.time[indices])
        return int((indices < 0).sum()), int(((is_changed | is_newer) & (indices >= 0)).sum())


def move_processed_files(
    manifest: Manifest, files: list[InboxFile], options: ReadOptions, known: Ratings
) -> None:
    """Move those `files` that have a record to `done/` or `rejected/`, without erased users."""
    records = {record.mark: record for record in load_records(manifest)}
    erased_users = ErasedUsers.load(manifest.home, manifest.dataset)

    def read_users(path: Path) -> Texts:
        return read_user_cells(path, options, known, load_schema(manifest))

    for file in files:
        if record := records.get(file.signature):
            target = manifest.home.path / record.moved_to
            target.parent.mkdir(parents=True, exist_ok=True)
            if record.status == "rejected":
                write_bytes(get_reason_path(target), f"{record.reason}\n".encode())
            redact_file(file.path, erased_users, read_users, target)


def _describe_error(error: Exception, file: InboxFile) -> str:
    reason = str(error) if isinstance(error, TastemapError) else f"Cannot read it: {error!r}."
    return replace_undecodable(reason.replace(str(file.path), file.name))


def _count_metadata(ratings: Ratings) -> int:
    return len(ratings.catalogue.titles) + sum(map(bool, ratings.catalogue.genres.values()))
