"""Removal of erased users from everything that a home stores, except Dagster's run history."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tastemap._utils.arrays import Texts
from tastemap._utils.files import write_bytes
from tastemap.assets import events
from tastemap.assets.context.study import Study
from tastemap.assets.database_export import export_erasure
from tastemap.assets.ratings import prepare_input
from tastemap.assets.source import ingest_source, remove_erased_users
from tastemap.assets.warehouse import commit_version
from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.persistence import archive
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read_user_cells
from tastemap.ratings.table import Ratings
from tastemap.warehouse.dataframes import redact_copies
from tastemap.warehouse.erasure.redaction import redact_file
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.inbox.backup import list_backup_files
from tastemap.warehouse.inbox.files import (
    DONE,
    REJECTED,
    get_inbox_directory,
    get_reason_path,
    hash_file,
    list_processed_files,
    list_waiting_files,
)
from tastemap.warehouse.inbox.records import FileRecord
from tastemap.warehouse.inbox.storage import (
    load_current_ratings,
    load_records,
    load_schema,
    load_unfiltered_log,
    save_inbox,
)
from tastemap.warehouse.publishing.snapshots import Snapshot
from tastemap.warehouse.store.files import remove_temporary_paths
from tastemap.warehouse.store.history import Trigger
from tastemap.warehouse.store.inputs import RATINGS_FILE, TEST_FILE

logger = logging.getLogger(__name__)


def check_users_exist(study: Study, user_ids: Collection[str], ratings: Ratings) -> None:
    """Raise unless each of `user_ids` is already erased or occurs in the data set's data."""
    known_ids = set(ErasedUsers.load(study.home, study.name).find_in(user_ids))
    for stored_ids in _generate_user_ids(study, ratings):
        known_ids.update(stored_ids)
        if known_ids.issuperset(user_ids):
            return
    candidates = sorted(known_ids)
    errors = (
        make_unknown_name_error("user", id_, candidates) for id_ in user_ids if id_ not in known_ids
    )
    raise TastemapError(f"{' '.join(map(str, errors))} No user was erased.")


def purge_erased_users(study: Study) -> None:
    """Delete the erased users' rows and all results derived from them. It is idempotent."""
    home = study.home
    erased_users = ErasedUsers.load(home, study.name)
    _redact_inbox(study, erased_users)
    events.erase_activity(study, erased_users.pending_ids)
    remove_erased_users(study)
    if home.get_dataframe_directory(study.name).exists():
        remove_temporary_paths(home.get_dataframe_directory(study.name))
        redact_copies(home, study.name, study.settings.extract_base(ReadOptions))
        # The next run must not mistake the smaller copy for a truncated source. If the copy
        # cannot be read, the refit reports that.
        with suppress(TastemapError):
            ingest_source(study)
    prepare_input(study)
    commit_version(study, Trigger.ERASURE)
    events.erase_stored_rows(study, erased_users.pending_ids)
    export_erasure(study)
    for path in home.kept.glob("*.duckdb*"):
        logger.warning("%s is an old warehouse, which may hold an erased user. Delete it.", path)
    if Snapshot.list_retired(home):
        logger.warning(
            "A program still has the old warehouse open. Close it, then run any `tastemap sql`."
        )


def _generate_user_ids(study: Study, ratings: Ratings) -> Iterator[Collection[str]]:
    """Yield the ids in each place that can hold a user, cheapest first."""
    yield ratings.all_user_ids.ids
    yield load_unfiltered_log(study.manifest).rows["user_id"].unique()
    yield from events.generate_user_ids(study)
    # Including earlier versions, unpublished artifacts and every partition.
    for name in TEST_FILE, RATINGS_FILE.replace(".", "*."):
        for path in study.manifest.directory.glob(f"[!.]*/{name}"):
            with suppress(TastemapError):
                yield archive.load(path, Ratings).all_user_ids.ids
    readers = _list_file_readers(study, ratings)
    source = study.settings.resolve_paths(study.home)
    options = source.extract_base(ReadOptions)
    waiting_files = list_waiting_files(study.home, study.name, include_root=True)
    locations: list[Path | str] = [
        *(file.path for file in waiting_files),
        *filter(None, [source.test]),
    ]
    loaders = [partial(read_users, path) for path, read_users in readers.items()]
    schema = load_schema(study.manifest)
    loaders += [partial(read_user_cells, path, options, ratings, schema) for path in locations]
    for load_ids in *loaders, partial(read_user_cells, source.source, options):
        with suppress(TastemapError):
            yield load_ids()


def _list_file_readers(study: Study, ratings: Ratings) -> dict[Path, Callable[[Path], Texts]]:
    """Map each processed inbox file and each backup to a function that reads its user ids."""
    options = study.settings.extract_base(ReadOptions)
    schema = load_schema(study.manifest)
    read_file = partial(read_user_cells, options=options, dataset=ratings, schema=schema)
    read_backup = partial(read_user_cells, options=ReadOptions(), dataset=ratings)
    return {
        **dict.fromkeys(list_processed_files(study.home, study.name), read_file),
        **dict.fromkeys(list_backup_files(study.home, study.name), read_backup),
    }


def _redact_inbox(study: Study, erased_users: ErasedUsers) -> None:
    directory = get_inbox_directory(study.home, study.name)
    for subdirectory in DONE, REJECTED:
        remove_temporary_paths(directory / subdirectory)
    readers = _list_file_readers(study, load_current_ratings(study.manifest))
    redacted_paths = {
        path for path, read_users in readers.items() if redact_file(path, erased_users, read_users)
    }
    log = load_unfiltered_log(study.manifest)
    erased_ids = erased_users.find_in(log.rows["user_id"].unique())
    numbers = set(log.rows["file"][log.rows["user_id"].isin(erased_ids)])
    records = load_records(study.manifest)
    for index, record in enumerate(records):
        had_user = record.number in numbers or study.home.path / record.moved_to in redacted_paths
        if not record.batch and (had_user or record.status != "added"):
            records[index] = _redact_record(study.home.path, record, erased_users.pending_ids)
    if records:
        changed_log = log.drop_users(erased_ids) if erased_ids else None
        save_inbox(study.manifest, study.store_result, records, changed_log)


def _redact_record(home_path: Path, record: FileRecord, user_ids: Collection[str]) -> FileRecord:
    """Remove `user_ids` from `record` and from its file's name, and update its hash."""
    redacted = record.redact_users(user_ids)
    old_path = home_path / record.moved_to
    new_path = home_path / redacted.moved_to
    if get_reason_path(old_path).exists():
        write_bytes(get_reason_path(old_path), f"{redacted.reason}\n".encode())
        get_reason_path(old_path).replace(get_reason_path(new_path))
    if old_path.exists():
        old_path.replace(new_path)
    return redacted._replace(sha256=hash_file(new_path) if new_path.exists() else None)
