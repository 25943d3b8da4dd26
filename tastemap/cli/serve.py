"""The commands that run a server: `tastemap serve` and `tastemap ui`."""

import os
from contextlib import suppress

import click

from tastemap.cli.options import get_home, home_option


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any address that others can reach needs a token in TASTEMAP_TOKEN.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0: any free one.",
)
@click.option("--dataset", metavar="NAME", help="Serve this data set alone.")
@click.option("--method", help="[default: the one that the study chose]")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="Also answer to this name; repeatable."
)
@click.option(
    "--allow-origin",
    multiple=True,
    metavar="URL",
    help="Let this site's pages read the replies; repeatable.",
)
@click.option("--record", is_flag=True, help="Accept POST /events, and log the lists shown.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Processes that answer requests. They share the model's memory.",
)
@home_option
def serve(
    host: str,
    port: int,
    dataset: str | None,
    method: str | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    record: bool,
    workers: int,
) -> None:
    """Serve lists over HTTP, until Ctrl-C. Newer models and stock are picked up as they come."""
    from tastemap.plugins.registry import register_method
    from tastemap.serving import server
    from tastemap.serving.access import TOKEN_VARIABLE, AccessPolicy
    from tastemap.serving.models import ModelStore

    method = method and register_method(method)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    policy = AccessPolicy(host, token, allow_host, tuple(url.rstrip("/") for url in allow_origin))
    with suppress(KeyboardInterrupt):
        server.serve(lambda: ModelStore(get_home(), dataset, method), policy, port, record, workers)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@home_option
def ui(port: int) -> None:
    """Serve Dagster's UI, schedules and sensors on 127.0.0.1, until Ctrl-C."""
    from tastemap.pipelines.ui import serve_ui

    serve_ui(get_home(), port)
