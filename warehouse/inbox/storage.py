"""Loading and saving the inbox's log and records. They have no inputs, so they never go stale."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from io import BytesIO

import pandas as pd

from tastemap.persistence import archive
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.table import Ratings
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.inbox.log import InboxLog
from tastemap.warehouse.inbox.records import FileRecord
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step, hash_json
from tastemap.warehouse.store.inputs import (
    RATINGS_FILE,
    SOURCE,
    InboxLogState,
    SourceState,
    get_partitioning,
)
from tastemap.warehouse.store.manifest import Manifest

LOG_SLOT = Slot(Step.INBOX_LOG)
RECORDS_SLOT = Slot(Step.INBOX_FILES)
ROWS_FILE = "rows.parquet"
ITEMS_FILE = "titles.parquet"
RECORDS_FILE = "files.json"


def load_schema(manifest: Manifest) -> Schema | None:
    """Return the source's schema. Formats 1 and 2 store none, and nor does a synthetic source."""
    source = manifest.artifacts.get(SOURCE)
    stored = source and source.get_state(SourceState).reading.get("schema")
    return Schema.model_validate(stored) if stored else None


def load_source_ratings(manifest: Manifest, user_ids: Iterable[str] = ()) -> Ratings:
    """Load the source or, if it is partitioned, its sample and the histories of `user_ids`."""
    source = manifest.artifacts[SOURCE]
    ratings = archive.load(source.get_path(RATINGS_FILE), Ratings)
    if not (partitioning := get_partitioning(source)).is_sampled:
        return ratings
    user_ids = list(user_ids)
    parts = [
        archive.load(source.get_path(RATINGS_FILE, index), Ratings).select_users(user_ids)
        for index in sorted(set(partitioning.assign_users(user_ids).tolist()) - {0})
    ]
    return Ratings.merge_all([ratings, *parts])


def load_current_ratings(manifest: Manifest, user_ids: Collection[str] = ()) -> Ratings:
    """As `load_source_ratings`, with all the inbox's ratings, including those not yet studied."""
    log = load_sample_log(manifest, user_ids)
    return log.add_to_source(load_source_ratings(manifest, user_ids)).compact().sort_ids()


def iter_other_partitions(
    manifest: Manifest, file_numbers: Collection[int] | None = None
) -> Iterator[Ratings]:
    """Yield each partition but the sample, with the inbox's files: by default, all of them.

    A user's row stays the same while files are added.
    """
    source = manifest.artifacts[SOURCE]
    partitioning = get_partitioning(source)
    if not partitioning.is_sampled:
        return
    log = load_log(manifest)
    log = log if file_numbers is None else log.select_files(file_numbers)
    indices = log.assign_partitions(partitioning)
    for index in range(1, partitioning.partition_count):
        ratings = archive.load(source.get_path(RATINGS_FILE, index), Ratings)
        yield InboxLog(log.rows[indices == index]).add_to_source(ratings)


def load_sample_log(manifest: Manifest, user_ids: Collection[str] = ()) -> InboxLog:
    """Load the log's rows of the sample's users and of `user_ids`, with all of its titles."""
    log = load_log(manifest)
    indices = log.assign_partitions(get_partitioning(manifest.artifacts[SOURCE]))
    return InboxLog(log.rows[(indices == 0) | log.rows["user_id"].isin(user_ids)], log.items)


def load_log(manifest: Manifest) -> InboxLog:
    """Load the log without erased users, whose rows an interrupted erasure may have left."""
    log = load_unfiltered_log(manifest)
    erased_users = ErasedUsers.load(manifest.home, manifest.dataset)
    return log.drop_users(erased_users.find_in(log.rows["user_id"].unique()))


def load_unfiltered_log(manifest: Manifest) -> InboxLog:
    if artifact := manifest.artifacts.get(LOG_SLOT):
        paths = artifact.directory / ROWS_FILE, artifact.directory / ITEMS_FILE
        return InboxLog.from_frames(
            *(pd.read_parquet(BytesIO(path.read_bytes())) for path in paths)
        )
    return InboxLog()


def load_records(manifest: Manifest) -> list[FileRecord]:
    """Load the record of every processed file, in arrival order."""
    if artifact := manifest.artifacts.get(RECORDS_SLOT):
        rows = json.loads((artifact.directory / RECORDS_FILE).read_bytes())
        return [FileRecord(**row) for row in rows]
    return []


def save_inbox(
    manifest: Manifest,
    store: Callable[[CacheKey, Result], Artifact],
    records: Sequence[FileRecord],
    log: InboxLog | None = None,
) -> None:
    """Add `records` to `manifest` through `store`, and `log` too unless it is None (unchanged)."""
    previous_keys = [artifact.key for artifact in manifest.get_artifacts(LOG_SLOT.step)]
    if log:
        files = {
            ROWS_FILE: log.rows.to_parquet(index=False),
            ITEMS_FILE: log.items.to_parquet(index=False),
        }
        hashes = [hashlib.sha256(content).hexdigest() for content in files.values()]
        # Chaining `previous_keys` stops a withdrawal from recreating an earlier state's key.
        cache_key = CacheKey(LOG_SLOT, variant=hash_json([hashes, previous_keys]))
        store(cache_key, Result(files=files, state=InboxLogState(log.file_numbers)))
    rows = [record._asdict() for record in records]
    table = [{name: row[name] for name in row if name not in ("mark", "batch")} for row in rows]
    result = Result({"inbox": table}, {RECORDS_FILE: json.dumps(rows).encode()})
    store(CacheKey(RECORDS_SLOT, variant=hash_json(rows)), result)
