"""The `tastemap` command group: lazy subcommands, output streams and error messages."""

import atexit
import gc
import logging
import os
import warnings
from importlib import import_module
from math import isfinite
from typing import Any

import click

from tastemap._utils.memory import get_free_address_space
from tastemap._utils.option_names import use_option_style
from tastemap._utils.progress import TerminalHandler, install_handler
from tastemap.cli.options import add_home_flag, home_option
from tastemap.cli.output import configure_streams
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.version import __version__
from tastemap.warehouse.errors import DISK_FULL_MESSAGE, is_disk_full_error

logger = logging.getLogger(__name__)

GC_THRESHOLD = 50_000
"""At Python's default, garbage collection takes an eighth of the time of the imports."""
OUT_OF_MEMORY_MESSAGE = (
    "Out of memory. Finished work is kept; try fewer methods or a larger machine."
)
COMMAND_MODULES = {
    "run": "run",
    "sql": "tables",
    "report": "report",
    "export": "export",
    "recommend": "recommend",
    "similar": "recommend",
    "audience": "recommend",
    "serve": "serve",
    "arrive": "arrive",
    "inbox": "inbox",
    "align": "align",
    "inspect": "inspect",
    "ui": "serve",
    "versions": "versions",
    "rollback": "versions",
    "forget": "forget",
    "methods": "describe",
    "settings": "describe",
}
"""The module that defines each command."""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        module = import_module(f"tastemap.cli.{COMMAND_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the final garbage collection, which takes a second
        if isfinite(
            get_free_address_space()
        ):  # Arrow's default allocator reserves 1 GB of address space
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        with (
            install_handler(TerminalHandler()),
            use_option_style("flag"),
            warnings.catch_warnings(action="always", category=TastemapWarning),
        ):
            warnings.showwarning = lambda message, *_: logger.warning(
                add_home_flag(f"Note: {message}")
            )
            try:
                return super().invoke(ctx)
            except Exception as error:
                if click_error := _to_click_error(error):
                    raise click_error from None
                raise


def _to_click_error(error: Exception) -> Exception | None:
    """Return the error to show the user, or None if Click or a traceback should handle it."""
    if isinstance(error, TastemapError):
        return click.ClickException(add_home_flag(str(error)))
    if isinstance(error, MemoryError) or "Out of Memory Error" in str(error):  # DuckDB's
        return click.ClickException(OUT_OF_MEMORY_MESSAGE)
    if str(error) == "Query interrupted":  # DuckDB's KeyboardInterrupt
        return click.Abort()
    if is_disk_full_error(error):
        return click.ClickException(DISK_FULL_MESSAGE)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        suffix = f": {error.filename}" if error.filename else ""
        return click.ClickException(f"{error.strerror or error}{suffix}.")
    return None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tastemap")
@home_option
@click.pass_context
def main(context: click.Context) -> None:
    """Find the method that recommends best for your ratings, clicks or purchases, and serve it.

    tastemap compares methods on held-out data and forward in time, tests whether manifold learning
    helps, and keeps its lists up to date as users and items arrive.

    Start with `tastemap run`, which studies synthetic ratings, or `tastemap run YOUR_FILE`.
    """
    # A query has no side effects and unbounded output, so it stops when its reader does.
    configure_streams(ignore_closed_pipes=context.invoked_subcommand != "sql")
