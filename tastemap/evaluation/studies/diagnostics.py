"""Geometric diagnostics of one genre's embeddings, relative to their input rows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import CannotFit
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.neighbor_agreement import (
    NEIGHBORS,
    estimate_correlations,
    measure_random_agreement,
    measure_random_overlap,
)
from tastemap.evaluation.statistics import Estimate
from tastemap.manifold import diagnostics as geometry
from tastemap.manifold.neighbors import Neighbors
from tastemap.manifold.scaling import sample_rows
from tastemap.methods.rows import get_neighbor_graph, get_training_rows
from tastemap.ratings.table import Ratings

INPUT = "(input)"
RANDOM = "(random)"
MAX_USERS = 4_000
"""Geometry compares all pairs, so it is measured on a seeded sample of this many users at most."""

Measures = dict[str, float | Estimate]


class GenreEmbeddings(NamedTuple):
    genre: str
    coordinates: dict[str, Floats]
    """Each method's coordinates of the sampled users."""


def sample_users(users: int, seed: int) -> Ints:
    return sample_rows(users, MAX_USERS, seed)


def diagnose_embeddings(folds: Folds, embeddings: GenreEmbeddings) -> dict[str, Measures]:
    """Return the measures of each method, of the input rows, and of random pairs."""
    ratings = folds.get_submatrix(embeddings.genre).without_guests()
    seed = folds.protocol.seed
    if len(ratings.users) < 3:
        return {}
    reference = _build_reference(ratings, seed)
    measures_by_method: dict[str, Measures] = {
        INPUT: dict(geometry.graph_diagnostics(reference)),
        RANDOM: dict(measure_random_overlap(ratings, seed)),
    }
    with suppress(CannotFit):  # a genre that is too small once test ratings are taken out
        measures_by_method[RANDOM] |= estimate_correlations(
            [measure_random_agreement(folds.get_genre_fold(embeddings.genre, 1), seed)]
        )
    for method, points in embeddings.coordinates.items():
        measures = geometry.embedding_diagnostics(reference, points)
        measures_by_method[method] = {
            **measures,
            "collapse": _estimate_proportion(measures["collapse"], len(points)),
        }
    return measures_by_method


def measure_graph(neighbors: Neighbors) -> Measures:
    """Measure one method's own neighbour graph."""
    skewness, largest = geometry.measure_hubness(neighbors)
    return {
        "intrinsic_dimension": geometry.estimate_intrinsic_dimension(neighbors),
        "graph_components": geometry.count_components(neighbors),
        "hub_skewness": skewness,
        "largest_hub": largest,
    }


def _build_reference(ratings: Ratings, seed: int) -> geometry.Reference:
    rows = get_training_rows(ratings)
    sample = sample_users(len(ratings.users), seed)
    if len(sample) < len(ratings.users):
        return geometry.Reference(rows[sample], NEIGHBORS, seed=seed)
    graph = get_neighbor_graph(ratings, "unit", NEIGHBORS)
    return geometry.Reference(rows, NEIGHBORS, graph, seed=seed)


def _estimate_proportion(fraction: float, users: int) -> Estimate:
    """Use Agresti and Coull's standard error, which is not zero at fractions of 0 or 1."""
    adjusted = (fraction * users + 2) / (users + 4)
    return Estimate(fraction, float(np.sqrt(adjusted * (1 - adjusted) / (users + 4))), users)
