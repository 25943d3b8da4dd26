"""`tastemap inspect`."""

import json
from typing import Any

import click

from tastemap.cli.options import add_reading_options, format_option, get_given_options, home_option
from tastemap.cli.output import format_fields


@click.command()
@click.argument("source")
@click.option("--items", metavar="FILE", help="Titles and genres.")
@format_option("table", "json")
@add_reading_options
@home_option
def inspect(source: str, items: str | None, output_format: str, **options: Any) -> None:
    """Show how a ratings file is understood. Stores nothing."""
    from tastemap.ratings.io.options import ReadOptions
    from tastemap.ratings.io.partitioning import Partitioner
    from tastemap.ratings.io.reading import read

    read_options = ReadOptions.parse(get_given_options(options), "inspect")
    reading = read(source, items, read_options, partitioner=Partitioner())
    if output_format == "json":
        click.echo(json.dumps(reading.to_dict(), ensure_ascii=False))
    else:
        click.echo(format_fields(reading.describe()))
