"""`tastemap arrive`: the command-line form of the schedule `waves`."""

from decimal import Decimal

import click

from tastemap._utils.formatting import strip_control_characters
from tastemap.cli.options import dataset_option, get_home, home_option, scheduler_option
from tastemap.cli.output import drop_empty_columns, print_rows
from tastemap.warehouse.home import Home

WAVE_QUERY = """
SELECT method, rmse, refit_rmse, ndcg AS "ndcg@10", refit_ndcg, 1000 * update_seconds AS update_ms,
    1000 * refit_seconds AS refit_ms, 1000 * place_seconds AS place_ms, drift, newcomers
FROM arrival_waves WHERE dataset = ? AND wave = ? ORDER BY rmse, ndcg DESC, method
"""
SUMMARY_QUERY = """
SELECT method, rmse, rmse_lost, ndcg AS "ndcg@10", ndcg_lost, speedup, seconds_saved, drift,
    if(rmse IS NULL, ndcg_refit_pays_after, refit_pays_after) AS refit_pays_after
FROM arrival_summary WHERE dataset = ? ORDER BY rmse, ndcg DESC, method
"""
SKIPPED_QUERY = """
SELECT method, arg_min(genre || ': ' || reason, genre) FROM skipped
WHERE dataset = ? AND step = 'arrivals' GROUP BY method ORDER BY method
"""
NUMBER_FORMATS = {"update_ms": ".1f", "refit_ms": ".1f", "place_ms": ".2f", "speedup": ".1f"}
NUMBER_FORMATS |= {"seconds_saved": ".2f", "rmse_lost": ".4f", "ndcg_lost": ".4f"}


@click.command()
@dataset_option
@click.option(
    "--waves", type=click.IntRange(1), metavar="K", help="How many. [default: all that are left]"
)
@scheduler_option
@home_option
def arrive(dataset: str | None, waves: int | None, scheduler: str) -> None:
    """Simulate the next waves of new users.

    Each method is tested on the new users, is updated with them, and is compared with a refit.
    """
    from tastemap.pipelines.runner import Runner
    from tastemap.warehouse.store.manifest import Manifest

    name = Manifest.resolve(get_home(), dataset).dataset
    _print_arrivals(get_home(), name, Runner(get_home(), scheduler).run_waves(name, waves))


def _print_arrivals(home: Home, dataset: str, waves: range) -> None:
    from tastemap.warehouse.config.settings import HomeSettings
    from tastemap.warehouse.query import open_warehouse

    wave_count = HomeSettings.from_home(home).get_dataset(dataset).waves
    with open_warehouse(home) as database:
        for wave in waves:
            rows = database.execute(WAVE_QUERY, [dataset, wave]).fetchall()
            columns = [column[0] for column in database.description]
            users = f": {rows[0][-1]:,} new users" if rows else ""
            click.echo(f"\nWave {wave} of {wave_count}{users}\n")
            _print_table(columns[:-1], [row[:-1] for row in rows])
        remaining_count = wave_count - waves[-1] if waves else 0
        state = (
            f"{remaining_count} of {wave_count} waves are left"
            if remaining_count
            else "every wave has arrived"
        )
        click.echo(f"\n{dataset}: updating against refitting; {state}\n")
        rows = database.execute(SUMMARY_QUERY, [dataset]).fetchall()
        _print_table([column[0] for column in database.description], rows)
        click.echo("\nrefit_pays_after: the newcomers after whom a refit was clearly better.")
        for method, reason in database.execute(SKIPPED_QUERY, [dataset]).fetchall():
            click.echo(f"Skipped {method} in {strip_control_characters(reason)}")


def _print_table(columns: list[str], rows: list[tuple[object, ...]]) -> None:
    def round_value(name: str, value: object) -> object:
        is_rounded = name in NUMBER_FORMATS and value is not None
        return Decimal(format(value, f"z{NUMBER_FORMATS[name]}")) if is_rounded else value

    names = [name.replace("_", " ") for name in columns]
    rounded_rows = [list(map(round_value, columns, row, strict=True)) for row in rows]
    print_rows(*drop_empty_columns(names, rounded_rows, "rmse"))
