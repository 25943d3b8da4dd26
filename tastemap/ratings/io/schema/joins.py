"""Advice for a source whose users and items are in different files."""

from contextlib import ExitStack, suppress
from itertools import permutations
from pathlib import Path

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.files import open_file
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.discovery import list_files
from tastemap.ratings.io.sources.files import SUFFIXES
from tastemap.ratings.io.sources.query_tables import format_table_name, quote_if_needed
from tastemap.ratings.io.values.names import find_named_columns

_MAX_FILES = 20


def suggest_join(path: Path, options: ReadOptions) -> str:
    """Return advice with a query that joins order lines to their orders, or an empty string."""
    directory = path if path.is_dir() else path.parent
    headers: dict[str, list[str]] = {}
    with ExitStack() as stack, suppress(TastemapError):
        files = list_files(directory)
        names = list(filter(SUFFIXES.search, files))
        if not path.is_dir():
            names = [name for name in names if name == path.name or "order" in name.lower()]
        for name in names[:_MAX_FILES]:
            with suppress(TastemapError):
                headers[name] = open_file(files[name], None, options, stack)[0].header
    id_roles = {
        name: [role for role in ("user", "item") if find_named_columns(header, role)]
        for name, header in headers.items()
    }
    for lines, orders in permutations(headers, 2):
        is_split = id_roles[lines] == ["item"] and id_roles[orders] == ["user"]
        if not is_split or not (path.is_dir() or path.name in (lines, orders)):
            continue
        for index in find_named_columns(headers[lines], "session"):
            key = headers[lines][index]
            order_key = key if key in headers[orders] else "id"
            # A line's column is left out if its order has one of the same name.
            columns = [name for name in headers[lines] if name not in headers[orders]]
            if order_key in headers[orders]:
                query = (
                    f"select o.*, l.{', l.'.join(map(quote_if_needed, columns))} "
                    f"from {format_table_name(lines)} l join {format_table_name(orders)} o "
                    f"on l.{quote_if_needed(key)} = o.{quote_if_needed(order_key)}"
                )
                return (
                    f" The users are in {orders} and the items in {lines}. To join them, "
                    f"read {directory} with {format_option('query', query)}"
                )
    return ""
