"""One transaction that replaces data sets' rows in tables that an export has created.

Rows are deleted and inserted, and the table is never dropped, renamed or truncated. So readers are
not blocked, a snapshot never finds it empty, and its grants, indexes and dependent views remain.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import batched
from shlex import quote
from typing import Any, NamedTuple

import sqlalchemy as sa

from tastemap.errors import TastemapError
from tastemap.ratings.io.sources.connections import (
    EXPORT_REGISTRY,
    get_export_marker,
    has_export_marker,
)
from tastemap.warehouse.export.bulk import KEY_TEXT, TEXT, Rows, build_columns, insert_rows

LOCK_TIMEOUT_MILLISECONDS = 300_000
BEGIN_STATEMENTS = {
    "postgresql": (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MILLISECONDS}",
        f"SELECT pg_advisory_xact_lock({int.from_bytes(b'tastemap')})",
    ),
    # Without cache spills, the lock that excludes readers is held only during the commit.
    "sqlite": (
        f"PRAGMA busy_timeout = {LOCK_TIMEOUT_MILLISECONDS}",
        "PRAGMA cache_spill = OFF",
        "BEGIN IMMEDIATE",
    ),
}
"""They serialize concurrent exports. Other dialects rely on the locks of the registry's rows."""
TABLE_OPTIONS: dict[str, Any] = {"mysql_collate": "utf8mb4_bin", "mariadb_collate": "utf8mb4_bin"}
"""The default collation would treat ids that differ in letter case as equal."""
DELETE_BATCH_SIZE = 500


class Owner(NamedTuple):
    """The home that exported a data set's rows. A copy of a home has its id, but not its path."""

    home_id: str
    home_path: str


@dataclass
class ExportTransaction:
    """The caller commits `connection`, once every table has been written."""

    connection: sa.Connection
    owner: Owner

    def __post_init__(self) -> None:
        for statement in BEGIN_STATEMENTS.get(self.connection.dialect.name, ()):
            self.connection.exec_driver_sql(statement)

    def prepare_table(self, qualified_name: str, rows: Rows) -> sa.Table:
        """Create the table for `rows`, or add the columns that it lacks.

        Call it for every table before any is written, since DDL commits implicitly in MySQL.
        """
        table = _define_table(qualified_name, *build_columns(rows))
        if table.name in ("", EXPORT_REGISTRY) or not qualified_name.isprintable():
            raise TastemapError(
                f"Expected a table name as NAME or SCHEMA.NAME, other than {EXPORT_REGISTRY}; got "
                f"{qualified_name!r}."
            )
        id_columns = [name for name in ("user_id", "item_id") if name in table.columns]
        # A data set's rows are replaced by the first column, and a list is read by both.
        index_columns = [table.columns[name] for name in ("dataset", *id_columns[:1])]
        sa.Index(f"{get_export_marker(table.name)}_index", *index_columns)
        registry = _define_registry(table.schema)
        is_new = not self._has_table(table)
        if not self._has_table(registry):
            registry.create(self.connection)
        if is_new:
            table.create(self.connection)
            self.connection.execute(registry.delete().where(registry.c.table_name == table.name))
        else:
            self._add_missing_columns(table)
        return table

    def replace_rows(
        self,
        table: sa.Table,
        dataset: str,
        rows: Rows,
        model_version: int,
        content_hash: str | None = None,
        take_over: bool = False,
    ) -> int:
        """Replace the rows of `dataset`, unless they have `content_hash`. Returns their count."""
        registry = _define_registry(table.schema)
        entry = self._lock_entry(table, dataset, take_over)
        if entry and content_hash and entry.content_hash == content_hash:
            count_query = sa.select(sa.func.count()).where(table.c.dataset == dataset)
            if self.connection.scalar(count_query) == entry.row_count:
                return int(entry.row_count)
        self.connection.execute(table.delete().where(table.c.dataset == dataset))
        row_count = insert_rows(self.connection, table, rows)
        values = self.owner._asdict() | {
            "model_version": model_version,
            "row_count": row_count,
            "content_hash": content_hash,
            "exported_at": datetime.now(UTC).replace(tzinfo=None),
        }
        if entry:
            self.connection.execute(
                registry.update().filter_by(table_name=table.name, dataset=dataset), values
            )
        else:
            values |= {"table_name": table.name, "dataset": dataset}
            self.connection.execute(registry.insert(), values)
        return row_count

    def delete_users(
        self, qualified_name: str, dataset: str, select_ids: Callable[[Iterable[str]], list[str]]
    ) -> None:
        """Delete the rows of those users of `dataset` whose ids `select_ids` returns."""
        columns = sa.Column("dataset", KEY_TEXT), sa.Column("user_id", KEY_TEXT)
        table = _define_table(qualified_name, *columns)
        if not self._has_table(table) or not self._lock_entry(table, dataset):
            return
        conditions = table.c.dataset == dataset, table.c.user_id.is_not(None)
        user_ids = self.connection.scalars(sa.select(table.c.user_id).where(*conditions).distinct())
        for batch in batched(select_ids(user_ids.all()), DELETE_BATCH_SIZE, strict=False):
            self.connection.execute(table.delete().where(*conditions, table.c.user_id.in_(batch)))

    def _has_table(self, table: sa.Table) -> bool:
        """Return whether `table` exists. Raises TastemapError if no export has created it."""
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(table.name, table.schema):
            return False
        if not has_export_marker(inspector, table.name, table.schema):
            raise TastemapError(
                f"The database has a table {table.fullname!r} that tastemap did not create, so "
                "nothing was written. Choose another name with the setting export_prefix, or "
                "with --to in `tastemap export`."
            )
        return True

    def _add_missing_columns(self, table: sa.Table) -> None:
        dialect = self.connection.dialect
        existing_columns = sa.inspect(self.connection).get_columns(table.name, table.schema)
        existing_names = {column["name"] for column in existing_columns}
        for column in table.columns:
            if column.name not in existing_names:
                name = dialect.identifier_preparer.format_table(table)
                definition = sa.schema.CreateColumn(column).compile(dialect=dialect)
                self.connection.exec_driver_sql(f"ALTER TABLE {name} ADD {definition}")

    def _lock_entry(
        self, table: sa.Table, dataset: str, take_over: bool = False
    ) -> sa.Row[Any] | None:
        """Return the registry's row. Raises TastemapError if it names another home."""
        registry = _define_registry(table.schema)
        query = registry.select().filter_by(table_name=table.name, dataset=dataset)
        entry = self.connection.execute(query.with_for_update()).first()
        if entry and (entry.home_id, entry.home_path) != self.owner and not take_over:
            raise TastemapError(
                f"The rows of {dataset!r} in {table.fullname!r} were exported by another home, "
                f"at {entry.home_path}, so nothing was written. Choose another table with the "
                "setting export_prefix or with --to. To take those rows over, as after moving a "
                f"home, run `tastemap export --dataset {quote(dataset)} --replace`, with TABLE "
                "and DATABASE_URL unless export_url names them."
            )
        return entry


def _define_table(qualified_name: str, *columns: sa.Column[Any]) -> sa.Table:
    schema, _, name = qualified_name.rpartition(".")
    marker = get_export_marker(name)
    return sa.Table(
        name,
        sa.MetaData(),
        *columns,
        sa.CheckConstraint("dataset IS NOT NULL", name=marker),
        schema=schema or None,
        comment=f"Exported by tastemap ({marker}).",
        **TABLE_OPTIONS,
    )


def _define_registry(schema: str | None) -> sa.Table:
    return _define_table(
        f"{schema or ''}.{EXPORT_REGISTRY}",
        sa.Column("table_name", KEY_TEXT, primary_key=True),
        sa.Column("dataset", KEY_TEXT, primary_key=True),
        sa.Column("model_version", sa.Integer),
        sa.Column("row_count", sa.BigInteger),
        sa.Column("exported_at", sa.DateTime),
        sa.Column("content_hash", TEXT),
        sa.Column("home_id", TEXT),
        sa.Column("home_path", TEXT),
    )
