"""Removal of erased users' rows from text and Parquet files."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tastemap._utils.arrays import Texts
from tastemap._utils.files import TEMP_PREFIX, write_bytes
from tastemap.errors import TastemapError
from tastemap.ratings.io.values.cells import Column
from tastemap.warehouse.erasure.users import ErasedUsers

logger = logging.getLogger(__name__)

SEPARATOR = re.compile(rb"[,;\t|: ]")
PARQUET_MAGIC = b"PAR1"
MAX_CANDIDATE_COLUMNS = 10


def compile_id_pattern(user_ids: Collection[str]) -> re.Pattern[str]:
    """Match any of `user_ids` that is not adjacent to a letter or digit."""
    alternatives = "|".join(map(re.escape, sorted(user_ids, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", re.ASCII)


def redact_file(
    path: Path,
    erased_users: ErasedUsers,
    read_users: Callable[[Path], Texts],
    target: Path | None = None,
) -> bool:
    """Remove the erased users' rows from `path`, or log a warning if that cannot be done safely.

    Args:
        path: The file. It is deleted if it has no other user.
        erased_users: The users to remove.
        read_users: Returns the user id of every row of a file.
        target: Where to move the file. If a kill interrupts the move, `path` is unchanged.

    Returns:
        Whether the file contained an erased user.
    """
    target = target or path
    try:
        cells = read_users(path) if erased_users.hashes else np.empty(0, object)
    except TastemapError:
        if _may_contain(path.read_bytes(), erased_users.pending_ids):
            logger.warning("%s cannot be read, and may hold an erased user. Delete it.", target)
        cells = np.empty(0, object)
    user_ids = erased_users.find_in(set(cells))
    if not user_ids:
        _move_file(path, target)
        return False
    expected_cells = cells[~pd.Index(cells).isin(user_ids)]
    if not len(expected_cells):
        path.unlink()
        return True

    # An item may have a user's id, so a candidate is used only if exactly the other rows remain.
    with TemporaryDirectory(prefix=TEMP_PREFIX, dir=target.parent) as directory:
        candidate_path = Path(directory) / path.name
        for candidate in _generate_candidates(path.read_bytes(), user_ids):
            candidate_path.write_bytes(candidate)
            with suppress(TastemapError):
                if np.array_equal(read_users(candidate_path), expected_cells):
                    write_bytes(target, candidate)
                    if target != path:
                        path.unlink()
                    return True
    logger.warning("%s holds an erased user, and cannot be edited safely. Delete it.", target)
    _move_file(path, target)
    return True


def _move_file(path: Path, target: Path) -> None:
    if target != path:
        path.replace(target)


def _may_contain(content: bytes, user_ids: Collection[str]) -> bool:
    is_binary = b"\0" in content
    return bool(user_ids and (is_binary or _compile_bytes_pattern(user_ids).search(content)))


def _compile_bytes_pattern(user_ids: Collection[str]) -> re.Pattern[bytes]:
    return re.compile(compile_id_pattern(user_ids).pattern.encode(errors="replace"))


def _generate_candidates(content: bytes, user_ids: list[str]) -> Iterator[bytes]:
    if content.startswith(PARQUET_MAGIC):
        for table in _filter_table(pq.read_table(pa.BufferReader(content)), user_ids):
            stream = pa.BufferOutputStream()
            pq.write_table(table, stream)
            yield stream.getvalue().to_pybytes()
    else:
        yield from _filter_lines(content.splitlines(keepends=True), user_ids)


def _filter_lines(lines: list[bytes], user_ids: list[str]) -> Iterator[bytes]:
    """Yield `lines` without those that have an id in any column, then in each single column."""
    pattern = _compile_bytes_pattern(user_ids)
    line_columns = [
        {len(SEPARATOR.findall(line, 0, match.start())) for match in pattern.finditer(line)}
        for line in lines
    ]
    all_columns = set().union(*line_columns)
    single_columns = [{column} for column in sorted(all_columns)[:MAX_CANDIDATE_COLUMNS]]
    for columns in all_columns, *single_columns:
        keep_mask = [not matched_columns & columns for matched_columns in line_columns]
        body = b"".join(line for line, keep in zip(lines[1:], keep_mask[1:], strict=True) if keep)
        yield lines[0] + body  # a header stays, even if a user is called `user`
        if not keep_mask[0]:
            yield body


def _filter_table(table: pa.Table, user_ids: list[str]) -> Iterator[pa.Table]:
    """Yield `table` without the rows that have an id in one column, or without such columns."""
    # Dictionaries and pandas metadata would still list the ids.
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    table = pa.Table.from_arrays(columns, table.column_names)
    kept_indices = [index for index, name in enumerate(table.column_names) if name not in user_ids]
    if len(kept_indices) < table.num_columns:  # a wide table with a column for each user
        yield table.select(kept_indices)
    for column in columns:
        vocabulary, codes = Column.from_arrow(column).to_vocabulary(user_ids)
        erased_mask = np.isin(codes, vocabulary.get_rows(user_ids))
        if erased_mask.any():
            yield table.filter(pa.array(~erased_mask))
