"""`tastemap inbox`: the inbox sensor's work, from a shell."""

import logging
import time
from typing import TYPE_CHECKING

import click

from tastemap._utils.formatting import strip_control_characters
from tastemap.cli.options import get_home, home_option, scheduler_option
from tastemap.errors import TastemapError

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from tastemap.pipelines.runner import Runner


@click.command()
@click.option("--dataset", metavar="NAME", help="[default: every data set]")
@click.option("--undo", metavar="FILE", help="Withdraw the ratings of a file that was added.")
@scheduler_option
@home_option
def inbox(dataset: str | None, undo: str | None, scheduler: str) -> None:
    """Add the inbox's files and the recorded events, update the models, and refit if due."""
    from tastemap.pipelines.runner import Runner
    from tastemap.warehouse.config.settings import HomeSettings
    from tastemap.warehouse.inbox.files import describe_misplaced_entries
    from tastemap.warehouse.store.manifest import Manifest, list_datasets

    runner = Runner(get_home(), scheduler)
    configured_names = HomeSettings.from_home(runner.home).names
    names = [name for name in list_datasets(runner.home) if name in configured_names]
    if dataset or not names:
        names = [Manifest.resolve(runner.home, dataset).dataset]
    if undo is not None:
        _undo_file(runner, names, undo)
        return
    errors = []
    for name in names:
        try:
            _process_inbox(runner, name)
        except TastemapError as error:  # one data set's failure must not hold up the others
            errors.append(str(error))
    for message in describe_misplaced_entries(runner.home, configured_names):
        _print_line(message)
    if errors:
        raise TastemapError("\n".join(errors))


def _process_inbox(runner: Runner, name: str) -> None:
    from tastemap.assets.context.study import Study
    from tastemap.assets.database_export import export_lists, has_pending_export
    from tastemap.assets.events import has_unimported_rows
    from tastemap.assets.inbox import get_refit_reason, has_outdated_models, list_files
    from tastemap.pipelines.runtime.erasure import lock_dataset
    from tastemap.warehouse.events.database import StoreError
    from tastemap.warehouse.inbox.files import get_inbox_directory
    from tastemap.warehouse.inbox.storage import load_records

    with lock_dataset(runner.home, name):
        study = Study.load_published(runner.home, name)
        files = list_files(study)
        previous_count = len(load_records(study.manifest))
        if files:
            delay = study.settings.inbox_settle_seconds - max(files[-1].age_seconds, 0)
            if delay > 0:
                logger.info("Waiting %.0f s, in case a file is still being copied.", delay)
                time.sleep(delay)
        has_recordings = False
        store_error = None
        try:
            has_recordings = has_unimported_rows(study)
        except StoreError as error:  # it must not hold up the files
            store_error = error
        if files or has_recordings or has_outdated_models(study):
            runner.run_job("inbox", name)
            study = Study.load_published(runner.home, name)
        for record in load_records(study.manifest)[previous_count:]:
            _print_line(record.describe())
        for file in list_files(study):
            _print_line(f"{file.name} is still being written, and stays in the inbox.")
        if has_recordings:
            _print_line(f"Updated impressions, recorded_events and experiment_results of {name}.")
        elif not files:
            _print_line(f"No file is waiting in {get_inbox_directory(runner.home, name)}.")
        if reason := get_refit_reason(study):
            _print_line(f"Refitting {name}: {reason}.")
            runner.refit(name)
        elif has_pending_export(study):
            export_lists(study)
    if store_error:
        raise store_error


def _undo_file(runner: Runner, names: list[str], file_name: str) -> None:
    from tastemap.assets.context.study import Study
    from tastemap.assets.inbox import find_added_file, withdraw_file
    from tastemap.pipelines.runtime.erasure import lock_dataset
    from tastemap.warehouse.store.manifest import Manifest

    matches = [name for name in names if find_added_file(Manifest(runner.home, name), file_name)]
    if len(matches) > 1:
        raise TastemapError(f"Choose a data set with --dataset: {', '.join(matches)}.")
    name = (matches or names)[0]
    with lock_dataset(runner.home, name):
        study = Study.load_published(runner.home, name)
        record = find_added_file(study.manifest, file_name)
        if record is None:
            raise TastemapError(
                f"No added file is called {file_name!r}. "
                '`tastemap sql "from inbox"` lists the files.'
            )
        _print_line(withdraw_file(study, record))
        _print_line(f"Refitting {name} without it.")
        runner.refit(name)


def _print_line(message: str) -> None:
    click.echo(strip_control_characters(message))
