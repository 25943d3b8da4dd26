"""report.html, and its key plots for Dagster's UI."""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_image, get_summary
from tastemap.assets.context.study import Study
from tastemap.report import answers, rendering
from tastemap.report.figures import create_figures
from tastemap.report.item_map import build_item_map
from tastemap.report.page import render_page
from tastemap.report.results import ITEM_MAP, MAP_FILE, Results, list_report_artifacts
from tastemap.warehouse.publishing.reports import PAGE_FILE, REPORT, get_report_path
from tastemap.warehouse.serving import StoredLists, load_model_with_rules
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

KEY_PLOTS = "returning-users", "lists", "ratings", "alignment"


def report(study: Study, genres: list[str]) -> None:
    """One page that works offline: what is served, the evidence, and a map of the items."""
    load_results = cache(partial(Results.from_manifest, study.manifest))
    artifact = ensure_report(study, load_results)

    def render_plots() -> Result:
        files = {
            f"{figure.title}.png": rendering.render_preview(next(iter(figure.files.values())))
            for figure in create_figures(load_results()).values()
            if figure.name in KEY_PLOTS
        }
        return Result(files=files)

    study.ensure_artifact(study.build_cache_key(Slot(Step.PLOTS), uses=[artifact]), render_plots)


def ensure_report(study: Study, load_results: Callable[[], Results] | None = None) -> Artifact:
    def build_result() -> Result:
        results = load_results() if load_results else Results.from_manifest(study.manifest)
        html = render_page(results, study.home.path.name)
        return Result(files={PAGE_FILE: html.encode()}, summary=answers.summarize_answers(results))

    for lists in study.manifest.get_artifacts(Step.RECOMMENDATIONS):
        # It is kept while the inbox renews only some users' lists.
        cache_key = CacheKey(ITEM_MAP, upstream_keys=(lists.original_key,))
        study.ensure_artifact(cache_key, partial(_build_map_result, study, lists))
    return study.ensure_artifact(
        study.build_cache_key(REPORT, uses=list_report_artifacts(study.manifest)), build_result
    )


def _build_map_result(study: Study, lists: Artifact) -> Result:
    method = lists.get_state(StoredLists).method
    model = load_model_with_rules(
        study.manifest, method, study.settings.build_rules(study.home), study.ratings
    )
    content = json.dumps(build_item_map(model)).encode()
    return Result(files={MAP_FILE: content}, summary={"method": model.name})


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    metadata: dict[str, Any] = {"file": get_report_path(study.home, study.name)}
    for artifact in reversed(artifacts):
        plot_paths = sorted(artifact.directory.glob("*.png"))
        metadata |= get_summary(artifact) | {
            path.stem: format_image(path.read_bytes()) for path in plot_paths
        }
    return metadata


ASSET = Asset(
    report,
    "publishing",
    (Step.REPORT, Step.PLOTS),
    deps=(
        "ratings", "items", "embeddings", "metrics", "comparisons", "backtests", "served",
        "recommendations", "diagnostics", "sweeps", "alignment_metrics", "arrival_metrics",
        "findings",
    ),
    metadata=_build_metadata,
)  # fmt: skip
