"""Exporting one table or query to a database."""

from collections.abc import Collection

import duckdb

from tastemap._utils.sql import quote_literal
from tastemap.errors import TastemapError
from tastemap.ratings.io.sources.urls import redact_url
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.export.destinations import begin_export
from tastemap.warehouse.export.records import ExportRecord, save_export_records
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.manifest import Manifest


def export_rows(
    home: Home,
    rows: duckdb.DuckDBPyRelation,
    datasets: Collection[str],
    url: str,
    table_name: str,
    take_over: bool = False,
) -> int:
    """Replace the rows of each data set that occurs in `rows`, and return the row count.

    `rows` come from `datasets`, whose locks the caller holds.
    """
    rows = rows.select("*")  # deduplicates the column names
    if "dataset" not in rows.columns:
        if len(datasets) != 1:
            raise TastemapError("Select the column dataset too: rows are replaced by data set.")
        rows = rows.select(f"{quote_literal(*datasets)} AS dataset, *")
    names = {name for (name,) in rows.select("dataset").distinct().fetchall()}
    if not names:
        raise TastemapError("There are no rows to export, so the database was not changed.")
    if unknown_names := names.difference(datasets):
        raise TastemapError(
            f"The column dataset must name a data set; got {unknown_names.pop()!r}."
        )
    manifests = [Manifest(home, name) for name in sorted(names)]
    row_counts = {}
    with begin_export(home, url) as transaction:
        table = transaction.prepare_table(table_name, rows)
        for manifest in manifests:
            name = manifest.dataset
            dataset_rows = rows.filter(f"dataset = {quote_literal(name)}")
            row_counts[name] = transaction.replace_rows(
                table, name, dataset_rows, manifest.version.number, take_over=take_over
            )
    for manifest in manifests:
        erased_count = len(ErasedUsers.load(home, manifest.dataset).hashes)
        row_count = row_counts[manifest.dataset]
        record = ExportRecord(redact_url(url), table_name, erased_count, row_count)
        save_export_records(manifest, [record])
    return sum(row_counts.values())
