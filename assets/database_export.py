"""Keeping the lists in the user's database equal to those of the published version.

Every function needs the data set's lock, except `has_pending_export`. They take only the settings
from `study`, and read the published version afresh, so a candidate is never exported.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from shlex import quote
from typing import Any

from tastemap._utils.progress import log_stage
from tastemap._utils.sql import quote_literal
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.errors import TastemapError
from tastemap.ratings.io.sources.urls import redact_url
from tastemap.warehouse.database import VERSIONED_TABLES
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.export.destinations import begin_export
from tastemap.warehouse.export.records import ExportRecord, read_export_records, save_export_records
from tastemap.warehouse.query import open_warehouse
from tastemap.warehouse.store.artifacts import Artifact, hash_json
from tastemap.warehouse.store.manifest import Manifest

logger = logging.getLogger(__name__)


class ExportError(TastemapError):
    """The published version did not reach `export_url`."""


def database_export(study: Study, genres: list[str]) -> None:
    """The published `recommendations` and `similar_items`, in the database at `export_url`.

    One transaction replaces both, so readers see the old rows or the new ones.
    """
    export_lists(study)


def export_lists(study: Study, take_over: bool = False) -> None:
    """Export the published version if `export_url` is set, unless the database already has it."""
    url = _get_url(study)
    manifest = Manifest(study.home, study.name)
    if not url or not manifest.published:
        return
    erased_users = ErasedUsers.load(study.home, study.name)
    erased_count = len(erased_users.hashes)
    names = _get_table_names(study).values()
    records = {name: ExportRecord(url, name, erased_count) for name in names}
    records |= {record.table: record._replace(content_hash=None) for record in _get_records(study)}
    save_export_records(manifest, records.values())  # pending from here, also after a kill
    content_hash = _hash_content(manifest)
    try:
        with log_stage("Exporting"):
            row_counts = _write_lists(study, manifest, content_hash, erased_users, take_over)
    except TastemapError as error:
        has_erased_users = any(record.erased_count < erased_count for record in records.values())
        warning = " The database still has the list of an erased user." if has_erased_users else ""
        raise ExportError(
            f"Version {manifest.version.number} of {study.name!r} is published, but was not "
            f"exported. {error}{warning} The next run retries the export, and so does "
            f"`tastemap export --dataset {quote(study.name)}`."
        ) from None
    completed_records = [
        ExportRecord(url, name, erased_count, row_counts.get(name, record.row_count), content_hash)
        for name, record in records.items()
    ]
    save_export_records(manifest, completed_records)


def has_pending_export(study: Study) -> bool:
    """Whether `study.manifest`'s published version has yet to reach `export_url`."""
    if not study.configured.export_url or not study.manifest.published:
        return False
    content_hashes = [record.content_hash for record in _get_records(study)]
    return content_hashes != [_hash_content(study.manifest)] * len(VERSIONED_TABLES)


@contextmanager
def retry_export_on_failure(study: Study) -> Iterator[None]:
    """A run that publishes nothing, as after a rollback, still retries an earlier export."""
    try:
        yield
    except TastemapError as error:
        if not isinstance(error, ExportError) and _get_records(study) and has_pending_export(study):
            _try_export(study)
        raise


def export_erasure(study: Study) -> None:
    """Delete the erased users' exported lists now, since the refit may be slow or may fail."""
    _try_export(study)
    erased_count = len(ErasedUsers.load(study.home, study.name).hashes)
    own_records = _get_records(study)
    for record in read_export_records(study.manifest).values():
        if record.row_count and record.erased_count < erased_count and record not in own_records:
            logger.warning(
                "The table %r that was exported to %s may hold an erased user. Export it again.",
                record.table,
                record.url,
            )


def _try_export(study: Study) -> None:
    try:
        export_lists(study)
    except ExportError as error:
        logger.warning("%s", error)


def _write_lists(
    study: Study, manifest: Manifest, content_hash: str, erased_users: ErasedUsers, take_over: bool
) -> dict[str, int]:
    """Return the row counts. A table that awaits a refit keeps its rows, except erased users'."""
    names = _get_table_names(study)
    url = _get_url(study)
    with open_warehouse(study.home) as database, begin_export(study.home, url) as transaction:
        rows = {
            names[table]: database.sql(f"FROM {table} WHERE dataset = {quote_literal(study.name)}")
            for table in _find_list_artifacts(manifest)
        }
        tables = {name: transaction.prepare_table(name, rows[name]) for name in rows}
        if names["recommendations"] not in rows:
            transaction.delete_users(names["recommendations"], study.name, erased_users.find_in)
        return {
            name: transaction.replace_rows(
                table, study.name, rows[name], manifest.version.number, content_hash, take_over
            )
            for name, table in tables.items()
        }


def _find_list_artifacts(manifest: Manifest) -> dict[str, Artifact]:
    return {
        table: artifact
        for table in VERSIONED_TABLES
        for artifact in manifest.published.values()
        if table in artifact.record.tables and artifact.is_complete
    }


def _hash_content(manifest: Manifest) -> str:
    keys = [artifact.key for artifact in _find_list_artifacts(manifest).values()]
    return hash_json([manifest.version.number, keys])


def _get_url(study: Study) -> str:
    url = study.configured.resolve_paths(study.home).export_url
    return redact_url(url) if url else ""


def _get_table_names(study: Study) -> dict[str, str]:
    return {table: study.configured.export_prefix + table for table in VERSIONED_TABLES}


def _get_records(study: Study) -> list[ExportRecord]:
    """Return the records of the tables that the settings name."""
    records = read_export_records(study.manifest)
    keys = [(_get_url(study), name) for name in _get_table_names(study).values()]
    return [records[key] for key in keys if key in records]


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    row_counts = {f"rows in {record.table}": record.row_count for record in _get_records(study)}
    return {"version": study.manifest.version.number, "database": _get_url(study)} | row_counts


ASSET = Asset(
    database_export,
    "publishing",
    (),
    deps=("warehouse",),
    metadata=_build_metadata,
    enabled=lambda settings: bool(settings.export_url),
)
