"""Each method's fit on all ratings, in each genre."""

import json
from typing import Any, NamedTuple

import numpy as np

from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.display import get_summary
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import dump_arrays, encode_vectors
from tastemap.assets.submatrices import ensure_submatrix, get_submatrix_inputs
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.tasks import EmbeddingResult, Fit, Task, fit_embedding
from tastemap.evaluation.tuning import find_best_trial
from tastemap.evaluation.windows import BacktestSettings, plan_horizon
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.models import MODEL_FILE
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

NEAREST_FILE = "nearest.npz"


class Coordinates(NamedTuple):
    not_finite: int = 0
    """The number of users with a coordinate that is NaN or infinite."""


def embeddings(study: Study, genres: list[str]) -> None:
    """The method's model and its users' coordinates, fitted on all ratings of each submatrix."""
    ensure_embeddings(study, genres, study.methods)


def finite(study: Study, artifacts: list[Artifact]) -> list[str]:
    """No coordinate is NaN or infinite."""
    counts = (artifact.get_state(Coordinates).not_finite for artifact in artifacts)
    return [f"{count:,} users have a coordinate that is not finite" for count in counts if count]


def ensure_embeddings(study: Study, genres: list[str], methods: list[str]) -> list[Artifact]:
    artifacts = []
    tasks = {}
    # The whole-matrix model may be served, so it is tuned with the backtest's horizon.
    horizon = plan_horizon(study.ratings, study.settings) if study.settings.tune else 0
    for genre in genres:
        skip_reason = ensure_submatrix(study, genre).too_small
        for method in methods:
            cache_key = _get_cache_key(study, genre, method)
            if study.is_retained(cache_key.slot):
                artifacts.append(study.manifest.artifacts[cache_key.slot])
            elif skip_reason:
                artifacts.append(study.store_skip(cache_key, skip_reason))
            else:
                settings = study.settings.method.get(method, {})
                tasks[cache_key] = [
                    Task(genre, method, settings, horizon=horizon if genre == ALL else 0)
                ]
    label = f"Fitting {methods[0]}" if len(methods) == 1 else "Fitting"
    return artifacts + study.ensure_artifacts(
        label, tasks, fit_embedding, lambda _, results: build_embedding_result(results[0])
    )


def _get_cache_key(study: Study, genre: str, method: str) -> CacheKey:
    # A fit on all ratings depends on the split settings only through tuning.
    protocol = [SplitSettings, BacktestSettings] if study.settings.tune else ["seed", "tune"]
    return study.build_cache_key(
        Slot(Step.EMBEDDINGS, genre, method), *get_submatrix_inputs(genre), *protocol
    )


def build_embedding_result(embedding: EmbeddingResult) -> Result:
    user_ids = np.array(embedding.users, dtype=object)
    coordinates = embedding.coordinates
    tables: dict[str, Any] = build_fit_tables({0: embedding.fit})
    if coordinates.shape[1]:
        tables["embeddings"] = {"user_id": user_ids, "vector": encode_vectors(coordinates)}
    nearest = {"neighbors": embedding.neighbors, "distances": embedding.distances}
    files = {NEAREST_FILE: dump_arrays(nearest)}
    if embedding.model:
        files[MODEL_FILE] = embedding.model
    fit_summary = {
        "users": len(user_ids),
        "dimensions": coordinates.shape[1],
        "fit_seconds": embedding.fit.seconds,
        **embedding.fit.notes,
    }
    non_finite_count = int(np.count_nonzero(~np.isfinite(coordinates).all(axis=1)))
    return Result(tables, files, fit_summary, Coordinates(non_finite_count))


def build_fit_tables(fits: dict[int, Fit]) -> dict[str, Any]:
    """Return the rows of the tables `fits` and `trials`. `fits` is keyed by fold number."""
    return {
        "fits": [
            {"fold": fold, "settings": json.dumps(fit.settings), "notes": json.dumps(fit.notes)}
            for fold, fit in fits.items()
        ],
        "trials": [
            vars(trial)
            | {"fold": fold, "trial": number, "settings": json.dumps(trial.settings)}
            | {"chosen": trial is find_best_trial(fit.trials)}
            for fold, fit in fits.items()
            for number, trial in enumerate(fit.trials, 1)
        ],
    }


ASSET = Asset(
    embeddings,
    "embeddings",
    (Step.EMBEDDINGS,),
    is_by_method=True,
    deps=("submatrices",),
    partitioned_by="genre",
    metadata=lambda study, artifacts: get_summary(artifacts[0]),
    checks=(Check(finite),),
)
