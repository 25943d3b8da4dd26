"""The geometry of each embedding, and its false neighbours."""

import json
from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import load_arrays, read_column
from tastemap.assets.embeddings import NEAREST_FILE
from tastemap.assets.metrics import AGREEMENT_FILE
from tastemap.assets.submatrices import ensure_submatrix, get_submatrix_inputs
from tastemap.evaluation.neighbor_agreement import summarize_overlap
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.statistics import Estimate
from tastemap.evaluation.studies.diagnostics import (
    GenreEmbeddings,
    Measures,
    diagnose_embeddings,
    measure_graph,
    sample_users,
)
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

SUMMARY_FIELDS = (
    "trustworthiness",
    "continuity",
    "collapse",
    "share_few_corated",
    "heldout_agreement",
)


def diagnostics(study: Study, genres: list[str]) -> None:
    """How faithful each embedding is, and how much its neighbours share, beside random pairs."""
    tasks: dict[CacheKey, list[GenreEmbeddings]] = {}
    for genre in genres:
        if user_count := ensure_submatrix(study, genre).users:
            cache_key = _get_cache_key(study, genre)
            is_cached = study.manifest.reuse(cache_key)
            tasks[cache_key] = [] if is_cached else [_sample_embeddings(study, genre, user_count)]
    study.ensure_artifacts("Diagnosing", tasks, diagnose_embeddings, partial(_build_result, study))
    study.folds.clear_cache()


def _get_cache_key(study: Study, genre: str) -> CacheKey:
    inputs = *get_submatrix_inputs(genre), "test_input", SplitSettings
    metrics = study.manifest.get_artifacts(Step.METRICS, genre)
    cache_key = study.build_cache_key(Slot(Step.DIAGNOSTICS, genre), *inputs, uses=metrics)
    # With the original keys, the diagnostics stay valid when the inbox updates a fit.
    fit_keys = [fit.original_key for fit, _ in _list_fits(study, genre)]
    return replace(cache_key, upstream_keys=(*cache_key.upstream_keys, *fit_keys))


def _list_fits(study: Study, genre: str) -> list[tuple[Artifact, Artifact]]:
    """List the (embeddings, neighbors) artifacts of each method that has neighbours."""
    return [
        (study.manifest.artifacts[neighbors.slot._replace(step=Step.EMBEDDINGS)], neighbors)
        for neighbors in study.manifest.get_artifacts(Step.NEIGHBORS, genre)
        if "neighbors" in neighbors.record.tables
    ]


def _sample_embeddings(study: Study, genre: str, user_count: int) -> GenreEmbeddings:
    user_indices = sample_users(user_count, study.settings.seed)
    coordinates = {}
    for fit, _ in _list_fits(study, genre):
        has_vectors = "embeddings" in fit.record.tables
        if has_vectors and len(read_column(fit, "embeddings", "user_id")) == user_count:
            vectors = read_column(fit, "embeddings", "vector").reshape(user_count, -1)
            coordinates[fit.slot.method] = vectors[user_indices].astype(float)
    return GenreEmbeddings(genre, coordinates)


def _build_result(study: Study, cache_key: CacheKey, results: list[dict[str, Measures]]) -> Result:
    (measures_by_method,) = results
    genre = cache_key.slot.partition
    for fit, neighbors in _list_fits(study, genre):
        arrays = load_arrays(fit, NEAREST_FILE)
        graph = arrays["neighbors"], arrays["distances"]
        corated_counts = read_column(neighbors, "neighbors", "corated").reshape(graph[0].shape)
        measures = measures_by_method.setdefault(fit.slot.method, {})
        measures.update(measure_graph(graph) | summarize_overlap(corated_counts))
    for artifact in study.manifest.get_artifacts(Step.METRICS, genre):
        for name, numbers in json.loads((artifact.directory / AGREEMENT_FILE).read_bytes()).items():
            measures_by_method.setdefault(artifact.slot.method, {})[name] = Estimate(*numbers)
    rows = [
        {"method": method, "metric": metric} | _select_finite_fields(measure)
        for method, measures in measures_by_method.items()
        for metric, measure in measures.items()
    ]
    rows = [row for row in rows if "value" in row]
    values = {(row["method"], row["metric"]): row["value"] for row in rows}
    summary_rows = [
        {"method": method} | {name: values.get((method, name)) for name in SUMMARY_FIELDS}
        for method in measures_by_method
    ]
    return Result({"diagnostics": rows}, summary={"diagnostics": summary_rows})


def _select_finite_fields(measure: float | Estimate) -> dict[str, Any]:
    fields = measure._asdict() if isinstance(measure, Estimate) else {"value": float(measure)}
    return {name: value for name, value in fields.items() if isfinite(value)}


ASSET = Asset(
    diagnostics,
    "studies",
    (Step.DIAGNOSTICS,),
    deps=("submatrices", "embeddings", "neighbors", "metrics"),
    partitioned_by="genre",
)
