"""`tastemap align`."""

from typing import Any

import click

from tastemap.cli.options import (
    add_reading_options,
    get_given_options,
    get_home,
    home_option,
    scheduler_option,
)
from tastemap.cli.output import print_rows
from tastemap.errors import TastemapError

CURVES_QUERY = (
    "SELECT crossed, method, value FROM alignment_metrics WHERE dataset = ? AND metric = ?"
)


@click.command()
@click.argument("source", metavar="SOURCE_A")
@click.argument("align_with", metavar="[SOURCE_B]", default="")
@click.option("--name", help="The data set's name. [default: from SOURCE_A]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--replace", is_flag=True, help="Discard what this name held, and its settings.")
@scheduler_option
@home_option
@add_reading_options
def align(name: str | None, replace: bool, scheduler: str, **options: Any) -> None:
    """Predict in system B for users who are known only in system A.

    The two files share some user ids. With one file, its items are split into two systems.
    """
    from tastemap.assets.registration import register_dataset, resolve_dataset_name
    from tastemap.evaluation.metrics import get_main_metric
    from tastemap.evaluation.studies.alignment import ALIGNERS, BASELINES
    from tastemap.pipelines.runner import Runner
    from tastemap.ratings.io.sources.urls import use_credentials
    from tastemap.warehouse.query import open_warehouse
    from tastemap.warehouse.store.artifacts import Step
    from tastemap.warehouse.store.locks import hold_dataset_lock

    runner = Runner(get_home(), scheduler)
    name = resolve_dataset_name(runner.home, name, options["source"])
    with use_credentials(options.values()), hold_dataset_lock(runner.home, name):
        request = register_dataset(runner.home, name, get_given_options(options), replace)
        runner.run_alignment(request)
    (artifact,) = (
        artifact
        for slot, artifact in request.study.manifest.artifacts.items()
        if slot.step == Step.ALIGNMENT
    )
    if artifact.skipped:
        raise TastemapError(artifact.skipped)
    feedback = request.study.feedback
    user_count = artifact.summary["held-out users"]
    metric = get_main_metric(feedback)
    methods = [*ALIGNERS, *BASELINES[feedback]]
    label = metric.upper().replace("NDCG", "nDCG")
    click.echo(f"\n{name}: {label} in system B for {user_count:,} held-out users\n")
    with open_warehouse(runner.home) as database:
        rows = database.execute(CURVES_QUERY, [name, metric]).df()
    curves = rows.pivot(index="crossed", columns="method", values="value")[methods]
    print_rows(("crossed", *methods), list(curves.itertuples(name=None)))
    click.echo(f"\nThe rows are in the table alignment_metrics of {runner.home.warehouse}")
