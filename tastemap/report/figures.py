"""The figures of a report. A figure with several views shows them as tabs."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tastemap._utils.files import write_bytes
from tastemap._utils.formatting import format_count
from tastemap.evaluation.segments import SEGMENTS
from tastemap.evaluation.studies.diagnostics import RANDOM
from tastemap.methods.registry import is_servable
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.report import charts, rendering
from tastemap.report.results import Results, filter_rows
from tastemap.report.style import AXIS_TITLES, LIST_METRIC, RATING_METRIC, TASK_LABELS, Spec

SEGMENT_FIGURES = {name: f"{name}-users" for name in SEGMENTS}
VARIETY_VIEWS = {
    "catalogue_coverage": ("Catalogue", "Share of the catalogue that is in some list"),
    "popular_share": ("Hits", "Share of the places that the most popular items take"),
}
OVERLAP_VIEWS = {
    "share_few_corated": ("Under 5", "Neighbours who share under 5 items", ".1%"),
    "share_no_corated": ("None", "Neighbours who share no item", ".1%"),
    "mean_corated": ("Mean", "Items that neighbours share, on average", ".1f"),
}
AGREEMENT_VIEWS = {
    "heldout_agreement": ("All pairs", "Correlation on held-out ratings", ".2f"),
    "heldout_agreement_few": ("Under 5 shared", "Correlation on held-out ratings", ".2f"),
}
SCORE_HISTORY_VIEWS = {
    "Going forward": ("returning", LIST_METRIC),
    "Lists": ("folds", LIST_METRIC),
    "Ratings": ("folds", RATING_METRIC),
}
SWEEP_LABELS = {
    "n_components": "Dimensions",
    "n_neighbors": "Neighbours",
    "row": "Row form",
    "order": "Order",
}


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    views: dict[str, Spec]
    """Chart specs by tab label."""
    note: str = ""

    @property
    def files(self) -> dict[str, Spec]:
        """Each view with its title added, by the name of its exported file."""
        files = {}
        for label, spec in self.views.items():
            name = re.sub(r"\W+", "-", f"{self.name} {label}".strip().lower())
            title = {"text": ": ".join(filter(None, (self.title, label.lower())))}
            files[name] = spec | {"title": title | {"subtitle": spec.get("description", self.note)}}
        return files


def create_figures(results: Results) -> dict[str, Figure]:
    """Return the figures that have data, by name."""
    map_views = {"": charts.plot_item_map(results.item_map)} if results.item_map else {}
    genre_views = {
        TASK_LABELS[metric]: charts.plot_heat_map(cells) | {"description": AXIS_TITLES[metric]}
        for metric, cells in compute_genre_cells(results).items()
    }
    overlap_views = _create_diagnostic_views(results, OVERLAP_VIEWS)
    agreement_views = _create_diagnostic_views(results, AGREEMENT_VIEWS)
    candidates = [
        Figure("map", "Items", map_views),
        *_create_backtest_figures(results),
        *_create_leaderboard_figures(results),
        Figure("genres", "Score by genre", genre_views),
        *_create_arrival_figures(results),
        Figure("overlap", "Items that neighbours share", overlap_views),
        Figure("agreement", "How well neighbours agree", agreement_views),
        _create_sweep_figure(results),
        _create_alignment_figure(results),
        *_create_history_figures(results),
    ]
    return {figure.name: figure for figure in candidates if figure.views}


def save_charts(results: Results, output_directory: Path, image_format: str) -> int:
    """Save every view of every figure as SVG or PNG, and return the number of files."""
    files = {
        name: spec
        for figure in create_figures(results).values()
        for name, spec in figure.files.items()
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, spec in files.items():
        image = rendering.render_image(spec, image_format, scale=2)
        write_bytes(output_directory / f"{name}.{image_format}", image)
    return len(files)


def compute_genre_cells(results: Results) -> dict[str, pd.DataFrame]:
    """Return each metric's scores with a `shade`: 1 for a genre's best, and 0 far behind it."""
    tables = {}
    for metric in TASK_LABELS:
        cells = filter_rows(results.scores, metric=metric)
        if cells["genre"].nunique() < 2:
            continue
        gap = cells["difference"] * (-1 if metric == LIST_METRIC else 1)
        relative_gap = (gap / (cells["value"] - cells["difference"])).fillna(0).clip(0, 1)
        # Methods that cannot be served are not ranked.
        relative_gap = relative_gap.where(cells["method"].map(is_servable), 1)
        # Scale by the 90th percentile, or one outlier would give all other methods the same shade.
        scale = max(0.01, float(relative_gap[relative_gap < 1].quantile(0.9)))
        cells = cells.assign(
            shade=(1 - relative_gap / scale).clip(0),
            mean=relative_gap.groupby(cells["method"]).transform("mean"),
            genre_order=cells["genre"].map({ALL: 0, COMBINED: 1}),
            best=cells["method"] == cells["best_method"],
        ).sort_values(["genre_order", "genre", "mean", "method"])
        tables[metric] = cells[["genre", "method", "value", "shade", "best"]]
    return tables


def _create_score_figure(
    name: str, title: str, rows: pd.DataFrame, metric: str, served: str | None
) -> Figure:
    if rows.empty:
        return Figure(name, title, {})
    view = charts.plot_ranking(rows, AXIS_TITLES[metric], served=served)
    return Figure(name, title, {"": view}, format_count(rows["users"].max(), "user"))


def _create_backtest_figures(results: Results) -> list[Figure]:
    served = results.served_method
    backtest_figures = []
    for segment, name in SEGMENT_FIGURES.items():
        rows = filter_rows(results.backtest, segment=segment)
        title = SEGMENTS[segment].title
        backtest_figures.append(_create_score_figure(name, title, rows, LIST_METRIC, served))
    variety = {}
    for metric, (label, title) in VARIETY_VIEWS.items():
        rows = filter_rows(results.variety, metric=metric)
        if not rows.empty:
            variety[label] = charts.plot_ranking(rows, title, ".1%", served)
    return [*backtest_figures, Figure("variety", "Variety", variety)]


def _create_leaderboard_figures(results: Results) -> list[Figure]:
    leaderboard = results.leaderboard
    served = results.served_method
    times = leaderboard.drop_duplicates("method").sort_values("seconds")[["method", "seconds"]]
    times = times.assign(value=times["seconds"].clip(lower=1e-3))
    title = "Seconds to fit and score one fold"
    time_views = {}
    if not times.empty:
        time_views[""] = charts.plot_ranking(times, title, ".3f", served, log_scale=True)
    list_scores = filter_rows(leaderboard, metric=LIST_METRIC)
    rating_errors = filter_rows(leaderboard, metric=RATING_METRIC)
    return [
        _create_score_figure("lists", "Top-10 lists", list_scores, LIST_METRIC, served),
        _create_score_figure("ratings", "Predicted ratings", rating_errors, RATING_METRIC, served),
        Figure("time", "Time", time_views),
    ]


def _create_arrival_figures(results: Results) -> list[Figure]:
    overall_views = {}
    wave_views = {}
    for metric, task in TASK_LABELS.items():
        rows = results.get_arrival_scores(metric)
        if not rows.empty:
            overall_views[task] = charts.plot_ranking(
                rows, AXIS_TITLES[metric], served=results.served_method
            )
            wave_views[task] = _plot_waves(results, rows["method"], metric, AXIS_TITLES[metric])
    if overall_views:
        rows = results.arrivals.assign(value=results.arrivals["speedup"]).query("value > 0")
        rows = rows.sort_values("value", ascending=False)
        overall_views["Speed"] = charts.plot_ranking(
            rows, "Times faster than a refit", ",.1f", log_scale=True
        )
    if "drift" in set(results.waves["metric"]):
        title = "Distance from a refit's map, from 0 to 1"
        wave_views["Drift"] = _plot_waves(results, results.arrivals["method"], "drift", title)
    return [
        Figure("waves", "All waves together", overall_views),
        Figure("by-wave", "Wave by wave", wave_views),
    ]


def _plot_waves(results: Results, methods: pd.Series[str], metric: str, title: str) -> Spec:
    wide = results.waves.pivot(index=["method", "wave"], columns="metric", values="value")
    rows = wide.reindex(columns=[metric, f"refit_{metric}"]).set_axis(["value", "refit"], axis=1)
    rows = rows.loc[list(methods)].dropna(subset="value").rename_axis(["method", "level"])
    return charts.plot_curves(rows.reset_index(), "Wave", title)


def _create_diagnostic_views(
    results: Results, views: dict[str, tuple[str, str, str]]
) -> dict[str, Spec]:
    specs = {}
    for metric, (label, title, number_format) in views.items():
        rows = filter_rows(results.diagnostics, metric=metric).dropna(subset="value")
        chance = next(iter(filter_rows(rows, method=RANDOM)["value"]), None)
        rows = rows.loc[rows["method"].isin(results.leaderboard["method"])]
        if len(rows):
            rows = rows.sort_values("value", ascending=False, kind="stable")
            specs[label] = charts.plot_ranking(rows, title, number_format, chance=chance)
    return specs


def _create_sweep_figure(results: Results) -> Figure:
    metric = RATING_METRIC if RATING_METRIC in set(results.sweeps["metric"]) else LIST_METRIC
    views = {}
    for setting, label in SWEEP_LABELS.items():
        rows = filter_rows(results.sweeps, setting=setting, metric=metric)
        if not rows.empty:
            views[label] = charts.plot_curves(rows, label, AXIS_TITLES[metric])
    return Figure("settings", "Score by setting", views)


def _create_alignment_figure(results: Results) -> Figure:
    views = {}
    for metric, task in TASK_LABELS.items():
        rows = filter_rows(results.alignment, metric=metric).rename(columns={"crossed": "level"})
        if not rows.empty:
            views[task] = charts.plot_curves(rows, "Users in both", AXIS_TITLES[metric])
    return Figure("alignment", "Score in the second system", views)


def _create_history_figures(results: Results) -> list[Figure]:
    versions = results.versions.dropna(subset="method")
    if len(versions) < 2:
        return []
    score_views = {}
    for label, (segment, metric) in SCORE_HISTORY_VIEWS.items():
        rows = filter_rows(results.score_history, segment=segment, metric=metric)
        if not rows.empty:
            score_views[label] = charts.plot_history(rows, AXIS_TITLES[metric], ".3f")
    size_views = {
        column.title(): charts.plot_history(
            versions.assign(value=versions[column]), f"Number of {column}", ",.0f", zero=True
        )
        for column in ("events" if results.clicks else "ratings", "users", "items")
    }
    change_views = {}
    if versions["list_change"].notna().any():
        rows = versions.assign(value=versions["list_change"])
        title = "List entries that the version before did not have"
        change_views[""] = charts.plot_history(rows, title, ".1%", zero=True)
    return [
        Figure("history-scores", "Score", score_views),
        Figure("history-sizes", "Size", size_views),
        Figure("history-change", "Change in the lists", change_views),
    ]
