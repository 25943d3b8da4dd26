"""`tastemap export`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tastemap._utils.formatting import format_count, strip_control_characters
from tastemap.cli.options import get_home, home_option
from tastemap.errors import TastemapError, resolve_name
from tastemap.ratings.io.sources.urls import is_url, redact_url, resolve_sqlite_path
from tastemap.warehouse.home import Home

if TYPE_CHECKING:
    from tastemap.warehouse.engine import Database


@click.command()
@click.argument("source", metavar="[TABLE", required=False)
@click.argument("destination", metavar="FILE|DATABASE_URL]", required=False)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "parquet", "markdown", "latex"], case_sensitive=False),
    help="[default: by FILE's extension: .csv, .parquet, .md or .tex]",
)
@click.option("--dataset", metavar="NAME", help="Only this data set's rows.")
@click.option(
    "--to", "table_name", metavar="[SCHEMA.]NAME", help="The database's table. [default: TABLE]"
)
@click.option("--replace", is_flag=True, help="Take over rows that another home has exported.")
@home_option
def export(
    source: str | None,
    destination: str | None,
    file_format: str | None,
    dataset: str | None,
    table_name: str | None,
    replace: bool,
) -> None:
    """Write a table to a database, or to a CSV, Parquet, Markdown or LaTeX file.

    TABLE is a name, such as recommendations, or a query in quotes. In a database, one transaction
    replaces the data set's rows, and only in a table that tastemap created. In Markdown and LaTeX,
    the leaderboard has its best scores in bold, and ties marked.

    Without arguments, the lists are exported to the database that the setting export_url names.
    """
    home = get_home()
    if source is None:
        if file_format or table_name:
            raise click.UsageError("--format and --to need TABLE and a destination.")
        _export_configured(home, dataset, replace)
    elif destination is None or (is_url(source) and len(source.split()) < 2):
        raise click.UsageError("Give TABLE, and then FILE or DATABASE_URL.")
    elif is_url(destination):
        if file_format:
            raise click.UsageError("--format applies to a file, not to a database.")
        _export_to_database(home, source, destination, dataset, table_name, replace)
    elif table_name or replace:
        raise click.UsageError("--to and --replace apply to a database, not to a file.")
    else:
        _export_to_file(home, source, Path(destination), dataset, file_format)


def _export_to_file(
    home: Home, source: str, path: Path, dataset: str | None, file_format: str | None
) -> None:
    from tastemap.report.exports import select_rows, write_rows
    from tastemap.warehouse.export.destinations import check_output_path

    if path.is_dir():
        raise click.UsageError(f"{path} is a directory, not a file.")
    with _open_warehouse(home) as database:
        if path.exists():
            check_output_path(home, path)
        rows = select_rows(database, source, dataset)
        write_rows(rows, path.absolute(), file_format, database.table("comparisons"))
    click.echo(f"Wrote {path}")


def _export_to_database(
    home: Home, source: str, url: str, dataset: str | None, table_name: str | None, replace: bool
) -> None:
    from tastemap.pipelines.runtime.erasure import lock_dataset
    from tastemap.report.exports import select_rows
    from tastemap.warehouse.export.tables import export_rows
    from tastemap.warehouse.schema import load_relations

    url = resolve_sqlite_path(url, Path.cwd())
    if table_name is None:
        if len(source.split()) > 1:
            raise TastemapError("Name the table for the query's rows, with --to NAME.")
        table_name = resolve_name("table", source, load_relations())
    names = _select_datasets(home, dataset)
    with ExitStack() as stack:
        # Otherwise these rows could overwrite the export of a later version, or of an erasure.
        for name in names:
            stack.enter_context(lock_dataset(home, name))
        rows = select_rows(stack.enter_context(_open_warehouse(home)), source, dataset)
        row_count = export_rows(home, rows, names, url, table_name, replace)
    message = f"Wrote {format_count(row_count, 'row')} to {table_name} in {redact_url(url)}"
    click.echo(strip_control_characters(message))


def _export_configured(home: Home, dataset: str | None, replace: bool) -> None:
    from tastemap.assets.context.study import Study
    from tastemap.assets.database_export import export_lists
    from tastemap.pipelines.runtime.erasure import lock_dataset

    names = _select_datasets(home, dataset)
    names = [name for name in names if Study.load(home, name).configured.export_url]
    if not names:
        raise TastemapError(
            "Give TABLE, and then FILE or DATABASE_URL, or set export_url in tastemap.toml."
        )
    for name in names:
        with lock_dataset(home, name):
            study = Study.load(home, name)
            export_lists(study, replace)
        click.echo(f"The export of {name!r} is up to date.")


def _select_datasets(home: Home, dataset: str | None) -> list[str]:
    from tastemap.warehouse.store.manifest import Manifest, list_datasets

    names = list_datasets(home)
    return names if names and dataset is None else [Manifest.resolve(home, dataset).dataset]


@contextmanager
def _open_warehouse(home: Home) -> Iterator[Database]:
    import duckdb

    from tastemap.warehouse.query import format_query_error, open_warehouse

    with open_warehouse(home) as database:
        try:
            yield database
        except duckdb.Error as error:
            raise TastemapError(format_query_error(error)) from None
