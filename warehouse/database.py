"""Loading the artifacts of manifests into DuckDB tables."""

import glob
import json
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import pyarrow as pa

from tastemap._utils.sql import quote_literal
from tastemap.warehouse.engine import Database, connect
from tastemap.warehouse.schema import SHARED_COLUMNS, load_relations
from tastemap.warehouse.store.artifacts import Artifact, Step
from tastemap.warehouse.store.manifest import Manifest

COLUMNS_QUERY = """
SELECT table_name, column_name, data_type FROM duckdb_columns()
WHERE NOT internal ORDER BY column_index
"""
VERSIONED_TABLES = "recommendations", "similar_items"
"""Their `model_version` is added on loading, since versions share artifacts."""


def load_in_memory(manifests: Iterable[Manifest], tables: Collection[str]) -> Database:
    """Return an in-memory warehouse of `manifests`, in which only `tables` have rows."""
    database = connect()
    load_tables(database, manifests, tables)
    return database


def load_tables(database: Database, manifests: Iterable[Manifest], tables: Collection[str]) -> None:
    """Create every table and view, and insert the rows of `tables`."""
    for relation in load_relations().values():
        database.execute(relation.statement)
    provenance_rows = []
    for manifest in manifests:
        artifacts = [
            artifact for _, artifact in sorted(manifest.artifacts.items()) if artifact.is_complete
        ]
        for table in tables:
            _insert_rows(database, table, artifacts, manifest.version.number)
        provenance_rows += [row for artifact in artifacts for row in _list_provenance(artifact)]
    if "provenance" in tables and provenance_rows:
        database.register("provenance_rows", pa.Table.from_pylist(provenance_rows))
        database.execute("INSERT INTO provenance BY NAME FROM provenance_rows")
        database.unregister("provenance_rows")


def add_comments(database: Database) -> None:
    """Attach the schema's comments to every table, view and column."""
    for name, relation in load_relations().items():
        statements = [f"COMMENT ON {relation.kind} {name} IS {quote_literal(relation.comment)}"]
        for column in database.sql(f"FROM {name}").columns:
            text = relation.columns.get(column) or SHARED_COLUMNS[column]
            statements.append(f'COMMENT ON COLUMN {name}."{column}" IS {quote_literal(text)}')
        database.execute(";".join(statements))


@cache
def describe_columns() -> dict[str, list[tuple[str, str, str]]]:
    """Return the name, type and comment of each column, by table or view."""
    columns: dict[str, list[tuple[str, str, str]]] = {}
    with load_in_memory([], ()) as database:
        for table, column, column_type in database.sql(COLUMNS_QUERY).fetchall():
            comment = load_relations()[table].columns.get(column) or SHARED_COLUMNS[column]
            columns.setdefault(table, []).append((column, column_type, comment))
    return columns


def _insert_rows(database: Database, table: str, artifacts: list[Artifact], version: int) -> None:
    paths = [
        quote_literal(glob.escape(str(path)))
        for artifact in artifacts
        for path in artifact.list_table_paths(table)
    ]
    columns = f"*, {version} AS model_version" if table in VERSIONED_TABLES else "*"
    if paths:
        # By name, so that files from before a column was added still load.
        database.execute(
            f"INSERT INTO {table} BY NAME SELECT {columns} FROM read_parquet([{', '.join(paths)}], "
            "union_by_name = true, hive_partitioning = false)"
        )


def _list_provenance(artifact: Artifact) -> list[dict[str, Any]]:
    record = artifact.record
    if record.slot.step == Step.HISTORY:  # its rows name their own runs
        return []
    row = {
        "dataset": record.dataset,
        "genre": record.slot.partition,
        "method": record.slot.method or None,
        "input_hash": record.input_hash,
        "settings": json.dumps(record.settings),
        "seed": record.seed,
        "code_version": record.code_version,
        "run_id": record.run_id,
        "created_at": record.created_at,
        "outdated": artifact.is_outdated,
    }
    return [row | {"table_name": name} for name in record.tables]
