"""`tastemap sql`."""

from collections.abc import Iterator
from typing import Any

import click

from tastemap.cli.options import format_option, get_home, home_option
from tastemap.cli.output import print_rows
from tastemap.errors import TastemapError


@click.command()
@click.argument("query")
@format_option()
@home_option
def sql(query: str, output_format: str) -> None:
    """Query the results, read-only. Try "from leaderboard" or "show tables"."""
    import duckdb

    from tastemap.warehouse.query import format_query_error, open_warehouse

    try:
        with open_warehouse(get_home()) as database:
            if not database.extract_statements(query):
                raise TastemapError("Give a query, such as SELECT or FROM.")
            database.execute(query)
            print_rows(
                [column[0] for column in database.description], _fetch_rows(database), output_format
            )
    except duckdb.Error as error:
        raise TastemapError(format_query_error(error)) from None


def _fetch_rows(result: Any) -> Iterator[tuple[Any, ...]]:
    while rows := result.fetchmany(10_000):
        yield from rows
