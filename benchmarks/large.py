"""The approximations that large inputs get, and what they cost in accuracy."""

from collections.abc import Iterator
from unittest.mock import patch

from sklearn.base import clone

from benchmarks.measure import measure_call
from benchmarks.rows import Bench, format_comparison
from tastemap import manifold
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.tasks import Task, score_fold, warm_up_method
from tastemap.manifold.diagnostics import Reference, embedding_diagnostics
from tastemap.manifold.shapes import swiss_roll
from tastemap.ratings.submatrix import ALL, Thresholds
from tastemap.ratings.synthetic import generate


def measure_neighbors(bench: Bench) -> Iterator[str]:
    """User kNN on `pca`'s embedding, with approximate and with exact neighbours."""
    ratings = generate(100_000, 2_000, 3_000_000)
    folds = Folds(Splitter(ratings, SplitSettings(folds=1), None), Thresholds())

    def measure_fold():
        return measure_call(lambda: score_fold(folds, Task(ALL, "pca", {}, 1)), 1, warm=False)

    folds.get_genre_fold(ALL, 1)
    warm_up_method("pca")
    approximate = measure_fold()
    with patch("tastemap.manifold.neighbors.APPROXIMATE_FROM", 10**9):
        exact = measure_fold()
    note = f"recall {approximate.result.fit.notes['neighbor_recall']:.3f}"
    for name in ("rmse", "ndcg@10"):
        approximate_value, exact_value = (
            cost.result.scores.metrics[name] for cost in (approximate, exact)
        )
        note += f"; {name} {approximate_value:.4f} against {exact_value:.4f}"
    yield format_comparison(
        "`pca`, fit and score, 100,000 users", approximate, "exact search", exact, note
    )


def measure_landmarks(bench: Bench) -> Iterator[str]:
    from umap import UMAP

    points = swiss_roll(100_000).points
    peer = UMAP(n_neighbors=12, compatibility_layout=True)
    peer.fit(points[:5000])  # compiles its kernels
    cost = measure_call(lambda: manifold.Isomap(n_neighbors=12).fit_transform(points), 1)
    peer_cost = measure_call(lambda: clone(peer).fit_transform(points), 1, warm=False)
    reference = Reference(points, n_neighbors=12)
    trust = (
        embedding_diagnostics(reference, c.result)["trustworthiness"] for c in (cost, peer_cost)
    )
    note = "trustworthiness {:.4f} against {:.4f}".format(*trust)
    yield format_comparison(
        "Isomap by landmarks, Swiss roll of 100,000", cost, "umap-learn", peer_cost, note
    )
