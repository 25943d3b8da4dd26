"""A complete study, for both `tastemap run` and `tastemap.study`."""

import logging
import os
from collections.abc import Callable, Mapping
from filecmp import cmp
from pathlib import Path
from typing import Any

from tastemap._utils.progress import TerminalHandler, install_handler, log_if_slow
from tastemap.assets.context.study import Study
from tastemap.assets.gate import check_input_losses
from tastemap.assets.registration import (
    register_dataset,
    register_methods,
    resolve_dataset_name,
    to_toml_value,
)
from tastemap.errors import TastemapError
from tastemap.pipelines.runner import Runner
from tastemap.pipelines.runtime.erasure import lock_dataset
from tastemap.plugins.registry import invalidate_fingerprints
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.urls import use_credentials
from tastemap.ratings.table import Ratings
from tastemap.report.study_result import StudyResult
from tastemap.warehouse import dataframes
from tastemap.warehouse.config.settings import HomeSettings, Source
from tastemap.warehouse.errors import warn
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.manifest import list_datasets

DEFAULT_DATAFRAME_NAME = "dataframe"


def study(
    source: Any = None,
    methods: Any = None,
    home: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    replace: bool = False,
    accept_loss: bool = False,
    scheduler: str = "",
    progress: bool = True,
    **settings: Any,
) -> StudyResult:
    """Compare methods on a data set and publish the results, as `tastemap run` does.

    Args:
        source: What `tastemap run` takes, or a DataFrame, of which the home keeps a copy. By
            default the stored study is repeated, or in an empty home the demo is studied.
        methods: Names, classes, `module:Class` references or scikit-learn transformers. By
            default, a core set.
        home: The results directory. By default TASTEMAP_HOME, else ./tastemap-results.
        name: The data set's name. By default taken from `source`, or `dataframe`.
        replace: Discard the results and settings that are stored under `name`.
        accept_loss: Publish although much of the published version's data or quality is lost.
        scheduler: The address of a Dask scheduler that runs the tasks.
        progress: Whether to write the run's progress to standard error.
        **settings: Any of those that `tastemap settings` lists. `items` and `test` may be
            DataFrames.

    Returns:
        A `StudyResult`, with the leaderboard and access to the tables and models.

    Raises:
        TastemapError: If the source cannot be read, a setting is invalid, or a check fails.

    Examples:
        >>> import tastemap
        >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
        >>> result.leaderboard["method"].tolist()
        ['bias']
    """
    options = (
        dataframes.convert_ratings(source) if isinstance(source, Ratings) else {"source": source}
    )
    options |= {"methods": methods, **settings}
    runner = Runner(Home.resolve(home), scheduler)
    options = {key: value for key, value in options.items() if value is not None}
    with install_handler(TerminalHandler() if progress else logging.NullHandler()):
        dataset = run_study(runner, name, options, replace, accept_loss)
    result = StudyResult.from_warehouse(runner.home, dataset)
    for message in result.skips:
        warn(message)
    return result


def run_study(
    runner: Runner,
    name: str | None,
    options: Mapping[str, Any],
    replace: bool = False,
    accept_loss: bool = False,
    on_source_read: Callable[[Study], None] = lambda study: None,
) -> str:
    """Return the data set's name. `options` come from the user, so they may name code."""
    home = runner.home
    options = dict(options)
    invalidate_fingerprints()
    if "methods" in options:
        options["methods"] = register_methods(options["methods"])
    tables = {
        role: options.pop(role)
        for role in dataframes.ROLES
        if not isinstance(options.get(role, ""), str | os.PathLike)
    }
    options = {key: to_toml_value(key, value) for key, value in options.items()}
    is_unnamed = name is None and "source" in tables
    dataset = resolve_dataset_name(
        home, DEFAULT_DATAFRAME_NAME if is_unnamed else name, options.get("source")
    )
    options |= {role: str(dataframes.get_copy_path(home, dataset, role)) for role in tables}

    with use_credentials(options.values()), lock_dataset(home, dataset):
        with dataframes.write_copies(home, dataset, tables) as previous_copies:
            if tables:
                dataframes.redact_copies(
                    home, dataset, _get_read_options(home, dataset, options, replace)
                )
            is_guarded = is_unnamed and not replace and "source" in previous_copies
            if (
                is_guarded
                and dataset in list_datasets(home)
                and not cmp(previous_copies["source"], options["source"], shallow=False)
            ):
                raise TastemapError(
                    f"{dataset!r} already names another table. Give a `name` for this one, "
                    f"name={dataset!r} if it is a newer version of the same, or replace=True."
                )
            with log_if_slow("Still reading and checking the source."):
                request = register_dataset(home, dataset, options, replace, accept_loss)
            if tables:  # while an error still restores the previous copies
                check_input_losses(request.study)
        on_source_read(request.study)
        runner.run_study(request)
        settings = request.study.settings.resolve_paths(home)
        dataframes.remove_unused_copies(home, dataset, _list_source_paths(settings))
        if settings.full:
            runner.run_waves(dataset)
    return dataset


def _list_source_paths(settings: Source) -> list[Path]:
    return [Path(path) for path in (settings.source, settings.items, settings.test) if path]


def _get_read_options(
    home: Home, dataset: str, options: Mapping[str, Any], replace: bool
) -> ReadOptions:
    stored = {} if replace else HomeSettings.from_home(home).datasets.get(dataset, {})
    values = {
        key: value
        for key, value in {**stored, **options}.items()
        if key in ReadOptions.model_fields
    }
    return ReadOptions.parse(values, f"Data set {dataset!r}")
