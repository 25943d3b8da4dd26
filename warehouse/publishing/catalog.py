"""The catalog of a DuckDB file, divided into tastemap's objects and its users'."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import duckdb

from tastemap._utils.sql import quote_identifier, quote_literal
from tastemap.warehouse.engine import Database
from tastemap.warehouse.schema import load_relations
from tastemap.warehouse.store.artifacts import hash_json
from tastemap.warehouse.store.manifest import Manifest

STAMP_MACRO = "tastemap_manifest"

# In drop order: an object comes before those that it depends on.
CATALOG_QUERY = """
WITH indexes AS (SELECT table_oid, list(sql ORDER BY sql) indexes FROM duckdb_indexes() GROUP BY 1),
entries(drop_order, oid, db, kind, schema, name, definition, shape) AS (
    SELECT 1, view_oid, database_name, 'VIEW', schema_name, view_name, sql, comment
    FROM duckdb_views() WHERE NOT internal
    UNION ALL
    SELECT 2, table_oid, database_name, 'TABLE', schema_name, table_name, sql,
        concat(comment, column_count, indexes::VARCHAR)
    FROM duckdb_tables() LEFT JOIN indexes USING (table_oid)
    UNION ALL
    SELECT 3, min(function_oid), database_name, if(function_type = 'macro', 'MACRO', 'MACRO TABLE'),
        schema_name, function_name, list((parameters, macro_definition))::VARCHAR, min(comment)
    FROM duckdb_functions() WHERE NOT internal GROUP BY ALL
    UNION ALL
    SELECT 4, sequence_oid, database_name, 'SEQUENCE', schema_name, sequence_name, sql, comment
    FROM duckdb_sequences()
    UNION ALL
    SELECT 5, type_oid, database_name, 'TYPE', schema_name, type_name,
        concat(logical_type, labels::VARCHAR), comment
    FROM duckdb_types() WHERE NOT internal
    UNION ALL
    SELECT 6, oid, database_name, 'SCHEMA', schema_name, '', '', comment
    FROM duckdb_schemas() WHERE NOT internal
)
SELECT kind, schema, name, definition, shape FROM entries
WHERE db = {} ORDER BY drop_order, oid DESC
"""


class CatalogObject(NamedTuple):
    kind: str
    schema: str
    name: str

    def __str__(self) -> str:
        return ".".join(part for part in (self.schema, self.name) if part and part != "main")

    def to_sql(self, alias: str) -> str:
        return quote_identifier(*filter(None, (alias, self.schema, self.name)))

    @property
    def is_reserved(self) -> bool:
        """Whether this release uses the name for one of its tables or views."""
        is_relation = self.kind in ("TABLE", "VIEW") and self.schema == "main"
        return is_relation and self.name.lower() in load_relations()


@dataclass(frozen=True)
class BuildStamp:
    """Stored as a macro inside the file, so that one rename swaps both. Field names are stored."""

    state: str = ""
    """`hash_manifests` of the manifests that the file was built from."""
    modified: int = 0
    """The modification time that the file has until someone writes to it."""
    outlines: dict[str, str] = field(default_factory=dict)
    """A hash of the row count and structure of each of tastemap's tables and views, by name."""
    shared: bool = False
    """Whether the file was built with any user objects."""

    @classmethod
    def read(cls, database: Database, alias: str) -> BuildStamp:
        try:
            ((text,),) = database.execute(f"SELECT {alias}.main.{STAMP_MACRO}()").fetchall()
        except duckdb.CatalogException:
            return cls()
        return cls(**json.loads(text))

    @classmethod
    def write(cls, database: Database, alias: str, state: str, modified: int) -> None:
        entries = _list_objects(database, alias)
        outlines = {
            entry.name: _hash_outline(database, alias, entry, shape)
            for entry, (_, shape) in entries.items()
            if entry.is_reserved
        }
        text = json.dumps(asdict(cls(state, modified, outlines, len(entries) > len(outlines))))
        database.execute(f"CREATE MACRO {alias}.main.{STAMP_MACRO}() AS {quote_literal(text)}")


@dataclass(frozen=True)
class Catalog:
    entries: list[CatalogObject]
    """All objects, in drop order."""
    user_objects: dict[CatalogObject, str]
    """The objects that users created, each with a hash of its definition and rows."""
    name_conflicts: list[CatalogObject]
    """The objects that users created or changed under a reserved name."""

    @classmethod
    def read(cls, database: Database, alias: str) -> Catalog:
        entries = _list_objects(database, alias)
        outlines = BuildStamp.read(database, alias).outlines
        user_objects = {}
        name_conflicts = []
        for entry, (definition, shape) in entries.items():
            outline = outlines.get(entry.name) if entry.schema == "main" else None
            if outline == _hash_outline(database, alias, entry, shape) or entry.name == STAMP_MACRO:
                continue
            if entry.is_reserved:
                name_conflicts.append(entry)
            else:
                rows = _aggregate_rows(database, alias, entry, "count(*), sum(hash(*COLUMNS(*)))")
                user_objects[entry] = hash_json([definition, shape, rows])
        return cls(list(entries), user_objects, name_conflicts)

    def drop_all_except(
        self, database: Database, alias: str, retained: Collection[CatalogObject]
    ) -> None:
        retained_schemas = {entry.schema for entry in retained}
        entries = (
            entry
            for entry in self.entries
            if entry not in retained and (entry.name or entry.schema not in retained_schemas)
        )
        drop_objects(database, alias, entries)


def hash_manifests(manifests: Iterable[Manifest]) -> str:
    """Return a hash of everything that a warehouse is built from, including the schema."""
    schema = [[relation.statement, relation.comment] for relation in load_relations().values()]
    artifacts = {
        manifest.dataset: {
            artifact.key: artifact.record.created_at for artifact in manifest.artifacts.values()
        }
        for manifest in manifests
    }
    return hash_json([schema, artifacts])


def drop_objects(database: Database, alias: str, entries: Iterable[CatalogObject]) -> None:
    for entry in entries:
        database.execute(f"DROP {entry.kind} IF EXISTS {entry.to_sql(alias)}")


def _list_objects(database: Database, alias: str) -> dict[CatalogObject, tuple[str, str]]:
    rows = database.execute(CATALOG_QUERY.format(quote_literal(alias))).fetchall()
    return {CatalogObject(*row[:3]): row[3:] for row in rows}


def _hash_outline(database: Database, alias: str, entry: CatalogObject, shape: str) -> str:
    return hash_json([entry.kind, shape, _aggregate_rows(database, alias, entry, "count(*)")])


def _aggregate_rows(database: Database, alias: str, entry: CatalogObject, columns: str) -> object:
    if entry.kind != "TABLE":
        return None
    return database.execute(f"SELECT {columns} FROM {entry.to_sql(alias)}").fetchall()
