"""`tastemap versions` and `tastemap rollback`."""

import click

from tastemap._utils.formatting import strip_control_characters
from tastemap.cli.options import format_option, get_home, home_option
from tastemap.cli.output import print_rows

VERSIONS_QUERY = """
SELECT dataset, model_version AS version, status,
    date_trunc('second', published_at) AS published_at, published_by, method, value AS "ndcg@10",
    ratings, users, items, list_change
FROM model_versions LEFT JOIN (
    SELECT dataset, model_version, method, value FROM metric_history
    WHERE segment = 'folds' AND metric = 'ndcg@10'
) USING (dataset, model_version, method)
WHERE dataset = coalesce($name, dataset) AND ($include_expired OR status <> 'expired')
ORDER BY dataset, model_version DESC
"""


@click.command()
@click.argument("name", required=False)
@click.option("--all", "include_expired", is_flag=True, help="Also list the expired versions.")
@format_option()
@home_option
def versions(name: str | None, include_expired: bool, output_format: str) -> None:
    """List the published version and those that `rollback` can restore.

    NAME is a data set; by default all are listed. Times are in UTC. If a newer version was blocked,
    the cause follows the list.
    """
    from tastemap.warehouse.query import open_warehouse
    from tastemap.warehouse.store.blocked import read_blocked_publish
    from tastemap.warehouse.store.manifest import Manifest, list_datasets

    if name is not None:
        Manifest.resolve(get_home(), name)
    with open_warehouse(get_home()) as database:
        database.execute(VERSIONS_QUERY, {"name": name, "include_expired": include_expired})
        columns = [column[0] for column in database.description]
        print_rows(columns, database.fetchall(), output_format)
    for dataset in list_datasets(get_home()) if name is None else [name]:
        if record := read_blocked_publish(get_home(), dataset):
            for line in ["", *record.describe().splitlines()]:
                click.echo(strip_control_characters(line), err=output_format != "table")


@click.command()
@click.argument("name")
@click.option(
    "--to",
    "version",
    type=int,
    metavar="VERSION",
    help="See `tastemap versions`. [default: the one before the published version]",
)
@home_option
def rollback(name: str, version: int | None) -> None:
    """Publish a kept version of a data set again, without a fit.

    The tables, the report, a running server and Python all change at once. Ratings from the inbox
    are kept, and tastemap.toml is not changed.
    """
    from tastemap.assets.context.study import Study
    from tastemap.assets.database_export import export_lists
    from tastemap.assets.rollback import roll_back
    from tastemap.pipelines.runner import Runner
    from tastemap.pipelines.runtime.erasure import lock_dataset
    from tastemap.warehouse.store.manifest import Manifest

    Manifest.resolve(get_home(), name)
    with lock_dataset(get_home(), name):
        result = roll_back(get_home(), name, version)
        for line in result.describe():
            click.echo(strip_control_characters(line))
        try:
            export_lists(Study.load(get_home(), name))
        finally:
            Runner(get_home()).run_job("refresh_status", name)
