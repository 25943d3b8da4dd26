"""`tastemap methods` and `tastemap settings`."""

import json

import click

from tastemap.cli.options import format_option, home_option
from tastemap.cli.output import print_rows
from tastemap.methods.registry import METHODS, list_default_methods


@click.command()
@format_option()
@home_option
def methods(output_format: str) -> None:
    """List the methods."""
    from tastemap.plugins.registry import list_plugins

    flags = {
        "default": list_default_methods("ratings"),
        "default_clicks": list_default_methods("clicks"),
        "needs_ratings": [name for name, entry in METHODS.items() if "needs_ratings" in entry.tags],
    }
    yes, no = ("yes", "") if output_format == "table" else (True, False)
    rows = []
    for name, entry in METHODS.items():
        marks = [yes if name in names else no for names in flags.values()]
        rows.append((name, entry.family, *marks, entry.summary))
    rows += [(name, "own", *[no] * len(flags), origin) for name, origin in list_plugins().items()]
    print_rows(("method", "family", *flags, "summary"), rows, output_format)


@click.command()
@click.argument("method", required=False)
@format_option()
@home_option
def settings(method: str | None, output_format: str) -> None:
    """List a data set's settings for tastemap.toml, or a METHOD's."""
    from tastemap.plugins.registry import get_method_class, resolve_method_name
    from tastemap.warehouse.config.settings import DatasetSettings

    schema = get_method_class(resolve_method_name(method)).Settings if method else DatasetSettings
    rows = [
        (
            name,
            "" if field.is_required() or field.default is None else json.dumps(field.default),
            field.description,
        )
        for name, field in schema.model_fields.items()
    ]
    if output_format == "table":
        rows = [
            (name, default if len(default) < 24 else "...", text) for name, default, text in rows
        ]
    print_rows(("setting", "default", "meaning"), rows, output_format)
