"""A file of item ids: one on each line, or a table with a column of them."""

from contextlib import ExitStack

from tastemap.ratings.io.formats.opening import open_items
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.values.cells import Column
from tastemap.ratings.io.values.names import find_named_columns, normalize_name


def read_ids(path: str) -> list[str]:
    """Read item ids from a file's only column, or from the one that is named like an item id."""
    with ExitStack() as stack:
        table = open_items(path, ReadOptions(), stack)
        id_columns = find_named_columns(table.header, "item")
        id_columns = id_columns or [
            i for i, name in enumerate(table.header) if normalize_name(name) == "id"
        ]
        if any(map(any, table.sample[1:])) and not id_columns:
            raise table.build_error("give one id on each line, or a column named item_id.")
        ids = Column.from_arrow(table.load(id_columns[:1] or [0])[0]).to_ids()
    # A header that names no id column may be the first id.
    return list(filter(None, ids if id_columns else table.header[:1] + ids))
