"""Splitting a raw table by user, out of core. Each partition is then parsed like a small file."""

import glob
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tastemap._utils.memory import get_memory_limit
from tastemap._utils.option_names import format_option
from tastemap._utils.parallel import get_thread_count
from tastemap._utils.sql import disable_progress_bar, quote_literal
from tastemap.ratings.ids import GUEST_PREFIX
from tastemap.ratings.io.formats.table import BATCH_ROWS, RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.inference import assign_roles, find_guest_markers
from tastemap.ratings.io.schema.layouts import expose_nested_keys
from tastemap.ratings.io.values.cells import Arrow, Column, concatenate_arrays, is_missing
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.table import Ratings

BATCH_BYTES = 64_000_000
MEMORY_FRACTION = 0.3
MEMORY_BYTES_RANGE = 256_000_000, 2_000_000_000
"""DuckDB's share of the memory limit, and its bounds. It spills the rest to disk."""

GUEST_SESSIONS_QUERY = """
SELECT DISTINCT session_key FROM staged ANTI JOIN user_partitions USING (user_key)
"""
# A row without a user follows the first user of its session. That keeps an order together if only
# its first line names the customer, and lets an erasure find the rows from before a login.
FOLLOW_USERS_STATEMENT = """
UPDATE session_partitions SET session_partition = owner_partition FROM (
    SELECT session_key AS owned_key, arg_min(user_partition, row_index) AS owner_partition
    FROM staged JOIN user_partitions USING (user_key)
    SEMI JOIN session_partitions USING (session_key) GROUP BY session_key
) WHERE session_key = owned_key
"""


@dataclass(frozen=True)
class Partitioner:
    sample_rows: int | None = None
    directory: Path | None = None
    """For temporary files, which are about twice the size of the source as Parquet."""
    store_partition: Callable[[int, Ratings], None] = lambda index, ratings: None
    """Receives each partition except the sample, with its index."""

    def split_table(
        self, table: RawTable, items: RawTable | None, options: ReadOptions, stack: ExitStack
    ) -> tuple[Partitioning, RawTable, list[RawTable | None]]:
        """Return the sample's table and the other partitions', with None for an empty one."""
        stream = table.stream
        partitioning = Partitioning.from_row_count(
            stream.count_rows() if stream else 0, self.sample_rows
        )
        if not (stream and partitioning.is_sampled):
            return partitioning, table, []
        batches = _merge_batches(stack.enter_context(closing(stream.iter_batches())))
        head = next(batches)
        roles = assign_roles(_with_columns(table, head), options, items, None, None)
        if options.k_core or roles.table.metadata.get("layout") == "wide":
            if self.sample_rows:
                raise table.build_error(
                    f"{format_option('sample_rows')} cannot be used with a wide table or with "
                    f"{format_option('k_core')}."
                )
            return Partitioning(row_count=partitioning.row_count), table, []

        # Later batches may have too few rows of a marker such as NULL to recognise it.
        markers = find_guest_markers(roles.table.preload({"user": roles.indices["user"]})["user"])
        table = replace(table, guest_markers=tuple(markers))
        key_indices: dict[str, int] = {
            role: roles.indices[role] for role in ("user", "session") if role in roles.indices
        }
        directory = Path(stack.enter_context(TemporaryDirectory(dir=self.directory)))
        _stage_batches(table, chain([head], batches), options, key_indices, directory)
        del head, roles
        with _open_database(directory) as database:
            rows = _assign_rows(database, partitioning, {"", *markers}, "session" in key_indices)
            database.execute(
                f"COPY ({rows}) TO {quote_literal(str(directory / 'partitions'))} "
                "(FORMAT parquet, PARTITION_BY partition_index)"
            )
        for path in directory.glob("batch-*.parquet"):
            path.unlink()
        sample, *other_tables = (
            _open_partition(table, directory / "partitions" / f"partition_index={index}")
            for index in range(partitioning.partition_count)
        )
        if sample is None:
            raise table.build_error(
                f"the sample has no user. Raise {format_option('sample_rows')}."
            )
        return partitioning, sample, other_tables


def _merge_batches(batches: Iterator[list[Arrow]]) -> Iterator[list[Arrow]]:
    """Concatenate small batches, so that the temporary files are few."""
    pending: list[list[Arrow]] = []
    row_count = byte_count = 0
    for batch in chain(batches, [[]]):
        if batch and len(batch[0]):
            pending.append(batch)
            row_count += len(batch[0])
            byte_count += sum(column.nbytes for column in batch)
        if pending and (not batch or row_count >= BATCH_ROWS or byte_count >= BATCH_BYTES):
            yield [concatenate_arrays(list(arrays)) for arrays in zip(*pending, strict=True)]
            pending = []
            row_count = byte_count = 0


def _with_columns(table: RawTable, columns: list[Arrow]) -> RawTable:
    return replace(table, load=lambda indices: [columns[index] for index in indices], stream=None)


def _stage_batches(
    table: RawTable,
    batches: Iterator[list[Arrow]],
    options: ReadOptions,
    key_indices: dict[str, int],
    directory: Path,
) -> None:
    """Write each batch with its row indices, and with a column for each of `key_indices`."""
    start_row = 0
    for batch in batches:
        keys = expose_nested_keys(_with_columns(table, batch), options).load(
            [*key_indices.values()]
        )
        columns = {f"column_{index}": array for index, array in enumerate(batch)}
        columns |= {f"{role}_key": array for role, array in zip(key_indices, keys, strict=True)}
        columns["row_index"] = np.arange(start_row, start_row + len(batch[0]))
        path = directory / f"batch-{start_row}.parquet"
        pq.write_table(pa.table(columns), path, use_dictionary=False, write_statistics=False)
        start_row += len(batch[0])


def _open_database(directory: Path) -> duckdb.DuckDBPyConnection:
    memory_bytes = int(np.clip(MEMORY_FRACTION * get_memory_limit(), *MEMORY_BYTES_RANGE))
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "memory_limit": f"{memory_bytes}B",
            "threads": min(get_thread_count(), memory_bytes // MEMORY_BYTES_RANGE[0]),
            "preserve_insertion_order": False,
            "temp_directory": str(directory / "spill"),
        }
    )
    database.execute("SET TimeZone = 'UTC'")
    disable_progress_bar(database)
    paths = [glob.escape(str(path)) for path in directory.glob("batch-*.parquet")]
    database.read_parquet(paths, union_by_name=True, hive_partitioning=False).create_view("staged")
    return database


def _assign_rows(
    database: duckdb.DuckDBPyConnection,
    partitioning: Partitioning,
    guest_markers: set[str],
    has_sessions: bool,
) -> str:
    """Return a query for the staged rows, each with its `partition_index`."""

    def map_keys(role: str, query: str, prefix: str, is_null: Callable[[str], bool]) -> None:
        """Hash each distinct value once, as the text that the parser will make of it."""
        database.execute(
            f"CREATE TABLE {role}_partitions AS "
            f"SELECT {role}_key, 0 AS {role}_partition FROM staged LIMIT 0"
        )
        for batch in database.cursor().sql(query).to_arrow_reader(BATCH_ROWS // 8):
            column = Column.from_arrow(batch[0])
            indices = partitioning.assign_users(prefix + id_ for id_ in column.values)
            rows = pa.table({"key": batch[0], "index": indices[column.codes]})
            database.from_arrow(rows.filter(~column.mask(is_null))).insert_into(
                f"{role}_partitions"
            )

    map_keys("user", "SELECT DISTINCT user_key FROM staged", "", guest_markers.__contains__)
    session_column = session_join = ""
    if has_sessions:
        map_keys("session", GUEST_SESSIONS_QUERY, GUEST_PREFIX, is_missing)
        database.execute(FOLLOW_USERS_STATEMENT)
        session_column = "session_partition,"
        session_join = "LEFT JOIN session_partitions USING (session_key)"
    return (
        f"SELECT COLUMNS('^column_'), row_index, coalesce(user_partition, {session_column} "
        f"row_index % {partitioning.partition_count}) AS partition_index "
        f"FROM staged LEFT JOIN user_partitions USING (user_key) {session_join}"
    )


def _open_partition(table: RawTable, directory: Path) -> RawTable | None:
    """The rows are in their original order, and errors give their original location."""
    paths = sorted(directory.glob("*.parquet"))

    def read_column(name: str) -> Arrow:
        return pq.read_table(paths, columns=[name], partitioning=None)[name]

    def load(indices: list[int]) -> list[Arrow]:
        order = np.argsort(read_column("row_index").to_numpy(), kind="stable")
        return [read_column(f"column_{index}").take(order) for index in indices]

    def locate_row(row: int) -> str:
        return table.locate_row(int(np.sort(read_column("row_index").to_numpy())[row]))

    return replace(table, load=load, locate_row=locate_row, stream=None) if paths else None
