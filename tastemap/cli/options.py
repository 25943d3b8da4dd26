"""Options that several commands share."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from shlex import quote
from typing import Any, Literal, get_args, get_origin

import click

from tastemap._utils.option_names import format_flag
from tastemap.warehouse.home import Home

COMMAND_PATTERN = r"`(tastemap (?!inspect|methods|settings)(?:(?!--home)[^`])*)`"
HISTORY_OPTIONS = (
    "user_column", "item_column", "rating_column", "time_column", "header", "scale", "not_rated",
    "real_rating", "date_order", "decimal", "encoding",
)  # fmt: skip
"""The reading options that apply to one user's ratings."""


def _store_home(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        context.meta["home"] = value


home_option = click.option(
    "--home",
    metavar="DIR",
    expose_value=False,
    callback=_store_home,
    help="The results directory. [default: TASTEMAP_HOME, else ./tastemap-results]",
)
dataset_option = click.option("--dataset", metavar="NAME", help="Needed if the home has several.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", default="", help="Send the work to this Dask scheduler."
)


def format_option[Command: Callable[..., Any]](*formats: str) -> Callable[[Command], Command]:
    choices = click.Choice(formats or ("table", "csv", "json"), case_sensitive=False)
    return click.option(
        "--format", "output_format", type=choices, default="table", show_default=True
    )


def single_option[Command: Callable[..., Any]](
    name: str, **attributes: Any
) -> Callable[[Command], Command]:
    """An option that rejects a second value, where Click would silently use the last."""

    def check_single_value(
        context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
    ) -> str | None:
        if len(set(values)) > 1:
            raise click.BadParameter(f"it takes one value; got {len(values)}.")
        return values[0] if values else None

    return click.option(name, multiple=True, callback=check_single_value, **attributes)


def get_home() -> Home:
    """Return the home that `--home` names, before or after the subcommand."""
    return Home.resolve(click.get_current_context().meta.get("home"))


def format_home_flag() -> str:
    """Return the suffix that makes a printed command use the current home."""
    context = click.get_current_context(silent=True)
    path = context and context.meta.get("home")
    return f" --home {quote(str(Path(path).expanduser().resolve()))}" if path else ""


def add_home_flag(text: str) -> str:
    """Append the current `--home` to each command in backticks that takes one."""
    return re.sub(COMMAND_PATTERN, lambda match: f"`{match[1]}{format_home_flag()}`", text)


def add_history_options[Command: Callable[..., Any]](command: Command) -> Command:
    return add_reading_options(command, HISTORY_OPTIONS)


def add_reading_options[Command: Callable[..., Any]](
    command: Command, only: Collection[str] = ()
) -> Command:
    """Add a flag for each field of `ReadOptions`, or for those in `only`."""
    from tastemap.ratings.io.options import ReadOptions

    for name, field in reversed(ReadOptions.model_fields.items()):
        if only and name not in only:
            continue
        types = (field.annotation, *get_args(field.annotation))
        literals = [annotation for annotation in types if get_origin(annotation) is Literal]
        is_flag = field.annotation is bool
        command = click.option(
            f"{format_flag(name)}/{format_flag(f'no_{name}')}" if is_flag else format_flag(name),
            type=click.Choice(get_args(literals[0]), case_sensitive=False) if literals else None,
            multiple=get_origin(field.annotation) is tuple,
            default=None,
            help=field.description,
        )(command)
    return command


def get_given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user gave, as settings."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value is not None and value != ()
    }
