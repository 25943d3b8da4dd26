"""`tastemap run`."""

import logging
from typing import TYPE_CHECKING, Any

import click

from tastemap.cli.options import (
    add_reading_options,
    get_given_options,
    get_home,
    home_option,
    scheduler_option,
)
from tastemap.cli.output import format_fields

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from tastemap.assets.context.study import Study


@click.command()
@click.argument("source", required=False)
@click.option("--name", help="The data set's name. [default: from SOURCE]")
@click.option("--items", metavar="FILE", help="Titles and genres.")
@click.option("--test", metavar="FILE", help="Score on these ratings; SOURCE is the training set.")
@click.option(
    "--methods",
    metavar="A,B|all",
    help="See `tastemap methods`; module:Class for your own. [default: a core set]",
)
@click.option("--genres", metavar="A,B|all|none", help="[default: the 20 largest]")
@click.option("--folds", type=int, help="1 means a single split. [default: 5]")
@click.option(
    "--split",
    type=click.Choice(["random", "time", "users", "leave-last-out"], case_sensitive=False),
    help="What is held out. [default: random]",
)
@click.option("--cutoffs", metavar="10,20,50", help="Score lists at these lengths. [default: 10]")
@click.option(
    "--store-held-out/--no-store-held-out",
    default=None,
    help="Store each held-out prediction and list, to check figures in SQL.",
)
@click.option("--tune", type=int, metavar="N", help="Give each method N trials of its settings.")
@click.option(
    "--tune-for",
    type=click.Choice(["ndcg", "rmse"], case_sensitive=False),
    help="What the trials optimise. [default: ndcg]",
)
@click.option("--backtest-windows", type=int, metavar="N", help="0 turns it off. [default: 3]")
@click.option("--backtest-days", type=float, help="Each window's length. [default: from the data]")
@click.option("--backtest-end", metavar="DATE|last", help="Where the last window ends.")
@click.option(
    "--sample-rows",
    type=int,
    metavar="N",
    help="Past N rows, compare the methods on a sample of the users. [default: by memory]",
)
@click.option("--seed", type=int, help="[default: 0]")
@click.option(
    "--full",
    flag_value=True,
    default=None,
    help="Answer every claim: all methods, sweeps, arrivals, alignment.",
)
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Recommend only such items, as in in_stock=true; repeatable.",
)
@click.option(
    "--diversity", type=float, help="From 0 to 1: trades the lists' accuracy for variety."
)
@click.option("--export-url", metavar="URL", help="Keep the published lists in this database.")
@click.option("--replace", is_flag=True, help="Discard what this name held, and its settings.")
@click.option(
    "--accept-loss", is_flag=True, help="Publish although data, items or quality have been lost."
)
@scheduler_option
@home_option
@add_reading_options
def run(name: str | None, replace: bool, accept_loss: bool, scheduler: str, **options: Any) -> None:
    """Compare methods on ratings, clicks or purchases, and publish the best one's lists.

    SOURCE is a file, a directory, an archive, a database URL, `demo` (synthetic), or a public set
    such as `movielens-100k`. Without it, a stored study is repeated, or in an empty home the demo
    is studied. Options are remembered in the home's tastemap.toml, and unchanged work is reused.
    """
    from tastemap.cli.results import print_results
    from tastemap.pipelines.runner import Runner
    from tastemap.pipelines.studying import run_study

    runner = Runner(get_home(), scheduler)
    name = run_study(
        runner, name, get_given_options(options), replace, accept_loss, _log_source_summary
    )
    print_results(runner.home, name)


def _log_source_summary(study: Study) -> None:
    from tastemap.warehouse.store.inputs import SOURCE, SourceState

    for role, fields in (
        study.manifest.artifacts[SOURCE].get_state(SourceState).descriptions.items()
    ):
        logger.info("The %s, as it was read:\n%s", role, format_fields(fields))
    logger.info("Studying:")
