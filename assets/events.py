"""Importing recorded events and impressions from the event store, each exactly once."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tastemap.assets.context.study import Study
from tastemap.errors import TastemapError
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.events.activity import (
    EXPERIMENTS,
    TABLE_NAMES,
    ActivityLog,
    convert_rows,
    drop_users,
    get_imported_batches,
)
from tastemap.warehouse.events.database import StoreError
from tastemap.warehouse.events.parsing import to_event_table
from tastemap.warehouse.events.store import EVENTS, Event, EventStore
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.backup import write_backup
from tastemap.warehouse.inbox.intake import Intake
from tastemap.warehouse.inbox.log import InboxLog
from tastemap.warehouse.inbox.storage import load_source_ratings
from tastemap.warehouse.store.manifest import Manifest

logger = logging.getLogger(__name__)


@dataclass
class Batches:
    """The content of open batches that the manifest does not have yet."""

    numbers: list[int] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    """The events that the data set uses."""
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)

    def add_to_intake(self, intake: Intake) -> None:
        events = sorted(self.events, key=lambda event: event.received_at)
        intake.process_events(
            max(self.numbers),
            to_event_table(events, intake.source.has_times),
            np.array([event.received_at for event in events]),
            np.array([event.rated_at is None for event in events]),
        )


def open_stores(home: Home, dataset: str, url: str | None) -> Iterator[EventStore]:
    """The embedded store is included beside `url`, since it may hold earlier events."""
    for store_url in [None] * home.events.exists() + [url] * bool(url):
        store = EventStore(home, dataset, store_url)
        with closing(store.database):
            yield store


def has_unimported_rows(study: Study) -> bool:
    """Raises StoreError if the store is unreachable, or another home imports from it."""
    for store in _open_study_stores(study):
        if store.has_unimported_rows():
            store.check_owner()
            return True
    return False


def is_import_due(study: Study) -> bool:
    last_batch = max(get_imported_batches(study.manifest.published), default=0)
    elapsed_seconds = time.time() - last_batch / 1e6
    return elapsed_seconds >= study.settings.event_interval_seconds and has_unimported_rows(study)


def read_batches(study: Study) -> Batches:
    """Open and read the waiting rows. A store that fails must not hold up the inbox's files."""
    imported = get_imported_batches(study.manifest.published)
    erased_users = ErasedUsers.load(study.home, study.name)
    batches = Batches()
    try:
        for store in _open_study_stores(study):
            for number in store.open_batches(max([0, *imported, *batches.numbers])):
                if number not in imported:
                    _read_batch(store, number, erased_users, batches)
    except StoreError as error:
        logger.warning("%s", error)
    return batches


def log_activity(study: Study, batches: Batches) -> None:
    """Add `batches` to `impressions` and `recorded_events`, and update the experiments."""
    if batches.numbers:
        activity = ActivityLog(study.manifest, study.store_result)
        activity.append_rows({name: pa.concat_tables(t) for name, t in batches.tables.items()})
        activity.update_experiments(study.settings.keep_impression_days, batches.numbers)


def close_batches(study: Study) -> None:
    """Call it after a commit. If it fails, the next import closes the batches."""
    try:
        for store in _open_study_stores(study):
            store.close_batches(get_imported_batches(study.manifest.published))
    except StoreError as error:
        logger.warning("%s", error)


def generate_user_ids(study: Study) -> Iterator[Collection[str]]:
    yield ActivityLog(study.manifest, study.store_result).list_user_ids()
    for store in _open_study_stores(study):
        yield store.list_user_ids()


def erase_activity(study: Study, user_ids: Collection[str]) -> None:
    """Remove the users from the candidate's impressions, events and experiments."""
    if EXPERIMENTS in study.manifest.artifacts:
        activity = ActivityLog(study.manifest, study.store_result)
        activity.erase_users(user_ids)
        activity.update_experiments(study.settings.keep_impression_days)


def erase_stored_rows(study: Study, user_ids: Collection[str]) -> None:
    for store in _open_study_stores(study):
        store.erase_users(user_ids)


def discard_recordings(home: Home, dataset: str) -> None:
    """Delete a forgotten data set's rows. Events that it never imported are written to `kept/`."""
    try:
        for store in _open_configured_stores(home, dataset):
            manifest = Manifest(home, dataset)
            numbers = set(store.open_batches(0)) - set(get_imported_batches(manifest.published))
            rows = (row for number in sorted(numbers) for row in store.read_batch(EVENTS, number))
            if events := [event for event in map(Event._make, rows) if event.weight]:
                source = load_source_ratings(manifest)
                ratings = source.with_table(to_event_table(events, source.has_times))
                ratings = ErasedUsers.load(home, dataset).drop_from(ratings)
                path = write_backup(home, dataset, InboxLog().append_file(0, ratings, source))
                logger.warning("Recorded events that were not imported are kept in %s.", path)
            store.delete_dataset()
    except (TastemapError, OSError, KeyError) as error:
        logger.warning("The event store keeps the rows of %r. %s", dataset, error)


def discard_imported_events(study: Study) -> None:
    """A replaced data set starts without them, so a server must not apply them again."""
    try:
        for store in _open_configured_stores(study.home, study.name):
            store.check_owner()
            store.close_batches(get_imported_batches(Manifest(study.home, study.name).published))
            store.delete_imported_events()
    except StoreError as error:
        logger.warning("%s", error)


def _open_configured_stores(home: Home, dataset: str) -> Iterator[EventStore]:
    url = None
    with suppress(TastemapError):  # a damaged data set can be discarded too
        url = HomeSettings.from_home(home).get_dataset(dataset).event_store
    return open_stores(home, dataset, url)


def _open_study_stores(study: Study) -> Iterator[EventStore]:
    return open_stores(study.home, study.name, study.settings.event_store)


def _read_batch(store: EventStore, number: int, erased: ErasedUsers, batches: Batches) -> None:
    rows = {table: store.read_batch(table, number) for table in TABLE_NAMES}
    tables = {name: convert_rows(table, rows[table]) for table, name in TABLE_NAMES.items()}
    # A server on another host may have recorded a user before it learned of the erasure.
    user_ids = {id_ for table in tables.values() for id_ in table["user_id"].to_pylist() if id_}
    if erased_ids := set(erased.find_in(user_ids)):
        store.erase_users(erased_ids)
    events = (Event(*row) for row in rows[EVENTS])
    batches.events += [e for e in events if e.weight and e.user_id not in erased_ids]
    for name, table in tables.items():
        batches.tables.setdefault(name, []).append(drop_users(table, erased_ids))
    batches.numbers.append(number)
