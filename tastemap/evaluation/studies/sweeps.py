"""Sweeps that vary one setting at a time."""

from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.neighbor_agreement import NEIGHBORS
from tastemap.evaluation.tasks import Task, fit_task
from tastemap.manifold.diagnostics import measure_collapse
from tastemap.methods.registry import get_method_spec
from tastemap.methods.rows import get_neighbor_graph
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings

SWEPT_METHODS = "cosine", "pca", "isomap", "lle"
ORDER = "order"
AS_GIVEN = "as given"
LEVELS: dict[str, tuple[int | str, ...]] = {
    "n_components": (2, 4, 8, 16, 32, 64),
    "n_neighbors": (5, 10, 20, 40, 80),
    "row": ("raw", "residual", "unit"),
    ORDER: (AS_GIVEN, "permutation 1", "permutation 2"),
}
METRICS = "rmse", "mae", "ndcg@10", "coverage"
TARGET_TEST_RATINGS = 100_000
"""Folds are swept until their held-out ratings reach this many."""


class SweepPoint(NamedTuple):
    method: str
    setting: str
    level: int | str
    fold: int
    settings: dict[str, Any]
    """The method's configured settings."""


class SweepResult(NamedTuple):
    metrics: dict[str, float]
    users: list[str]
    by_user: dict[str, Floats]


def plan_sweep(folds: Folds, method: str, settings: dict[str, Any]) -> list[SweepPoint]:
    """Sizes stay under half the users or items, past which a method may cap them."""
    users, items = folds.ratings.shape
    limits = {"n_components": min(users, items) / 2, "n_neighbors": users / 2}
    count = len(folds.splitter)
    count = min(count, int(np.ceil(count * TARGET_TEST_RATINGS / len(folds))))
    return [
        SweepPoint(method, setting, level, fold, settings)
        for setting, levels in LEVELS.items()
        if setting == ORDER or setting in get_method_spec(method).load().Settings.model_fields
        for level in levels
        if isinstance(level, str) or level < limits[setting]
        for fold in range(1, count + 1)
    ]


def evaluate_point(folds: Folds, point: SweepPoint) -> SweepResult:
    fold = folds.get_genre_fold(ALL, point.fold)
    protocol = folds.protocol
    train = fold.train
    settings = point.settings
    if point.setting != ORDER:
        settings = settings | {point.setting: point.level}
    elif number := LEVELS[ORDER].index(point.level):
        train = permute_ratings(train, np.random.default_rng([protocol.seed, number]))
    task = Task(ALL, point.method, settings, point.fold)
    method, fit = fit_task(task, train, protocol.model_copy(update={"tune": 0}))
    scores = fold.evaluator.evaluate_method(method)
    metrics = {name: value for name, value in scores.metrics.items() if name in METRICS}
    if method.coordinates.shape[1]:
        graph = get_neighbor_graph(train, fit.settings["row"], NEIGHBORS)
        metrics["collapse"] = measure_collapse(method.coordinates, graph)
    return SweepResult(
        metrics | {"fit_seconds": fit.seconds},
        list(fold.evaluator.test.users),
        scores.by_user,
    )


def permute_ratings(ratings: Ratings, rng: np.random.Generator) -> Ratings:
    """Permute the rows and columns of the rating matrix."""
    users, items = (rng.permutation(size) for size in ratings.shape)
    return ratings.take_users(users).reindex_items(ratings.items.take(items))
