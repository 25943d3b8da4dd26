"""`tastemap report`."""

from pathlib import Path

import click

from tastemap._utils.formatting import format_count
from tastemap.cli.options import dataset_option, get_home, home_option


@click.command()
@click.option(
    "--charts",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save every chart in this directory.",
)
@click.option(
    "--format",
    "image_format",
    type=click.Choice(["svg", "png"], case_sensitive=False),
    default="svg",
    show_default=True,
    help="The charts' file format.",
)
@dataset_option
@home_option
def report(charts: Path | None, image_format: str, dataset: str | None) -> None:
    """Write report.html from the stored results, without changing them."""
    from tastemap.assets.context.study import Study
    from tastemap.assets.report import ensure_report
    from tastemap.report.figures import save_charts
    from tastemap.report.results import Results
    from tastemap.warehouse.publishing.reports import sync_reports
    from tastemap.warehouse.store.locks import get_publishing_lock, hold_dataset_lock
    from tastemap.warehouse.store.manifest import Manifest

    current_home = get_home()
    name = Manifest.resolve(current_home, dataset).dataset
    with hold_dataset_lock(current_home, name):
        study = Study.load_published(current_home, name)
        ensure_report(study)
        with get_publishing_lock(current_home):
            study.manifest.commit()
            sync_reports(current_home, Manifest.load_all(current_home), [name])
            study.manifest.delete_unreferenced(study.inputs)
        if charts:
            chart_count = save_charts(Results.from_manifest(study.manifest), charts, image_format)
            click.echo(f"Saved {format_count(chart_count, 'chart')} in {charts}", err=True)
    click.echo(current_home.report)
