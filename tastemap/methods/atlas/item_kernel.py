"""Item features whose inner products approximate an RBF kernel on the items' manifold."""

import re
from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.methods.atlas.cold_start import encode_genres
from tastemap.methods.linalg.item_svd import get_item_vectors
from tastemap.ratings.table import Ratings

LANDMARK_COUNT = 256
FEATURE_COUNT = 64
# The weight of each side feature, beside the unit-length spectral embedding.
SIDE_WEIGHT = 0.3
YEAR = re.compile(r".*\(([12]\d{3})\)")


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    features: Floats
    """The kernel's leading eigenfunctions, largest first."""
    side_features: Floats
    """Popularity, age and genres."""

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, genres: list[str], curvature: float, rng: np.random.Generator
    ) -> ItemFeatures:
        """A `curvature` of zero gives the linear kernel."""
        popularity = ratings.item_counts / len(ratings)
        numeric = np.column_stack([np.log(popularity), _compute_log_ages(ratings)])
        numeric = SIDE_WEIGHT * _standardize_columns(numeric)
        flags = SIDE_WEIGHT * encode_genres(ratings.catalogue, ratings.items, genres)
        points = np.hstack([get_item_vectors(ratings), numeric])
        features = (
            _compute_nystrom_features(points, popularity, curvature, rng) if curvature else points
        )
        features = np.hstack([features, flags])
        features -= popularity @ features
        return cls(
            features @ compute_principal_axes(features, popularity, FEATURE_COUNT),
            np.hstack([numeric, flags]),
        )


def compute_principal_axes(rows: Floats, weights: Floats, k: int) -> Floats:
    """Return the `k` directions with the largest weighted mean square, as columns."""
    return np.linalg.eigh((rows.T * weights) @ rows)[1][:, ::-1][:, :k]


def _compute_nystrom_features(
    points: Floats, popularity: Floats, curvature: float, rng: np.random.Generator
) -> Floats:
    """Approximate exp(-curvature |a - b|^2 / 2), with landmarks drawn by `popularity`."""
    landmarks = rng.choice(
        len(points), min(LANDMARK_COUNT, len(points)), replace=False, p=popularity
    )
    half_norms = np.einsum("ij,ij->i", points, points) / 2
    exponents = points @ points[landmarks].T - half_norms[:, None] - half_norms[landmarks]
    kernel = np.exp(curvature * exponents)
    # The jitter keeps the factor finite where two items coincide.
    factor = np.linalg.cholesky(kernel[landmarks] + 1e-6 * np.eye(len(landmarks)))
    return np.asarray(kernel @ np.linalg.inv(factor).T)


def _compute_log_ages(ratings: Ratings) -> Floats:
    """Use the year in brackets in the title. Items without a year get the median."""
    matches = [YEAR.match(ratings.catalogue.get_title(id_)) for id_ in ratings.items]
    years = np.array([float(match[1]) if match else np.nan for match in matches])
    if np.isnan(years).all():
        return np.zeros(len(years))
    # A percentile, so that one title such as "Nemesis (2999)" does not make the rest equally old.
    ages: Floats = np.log(np.maximum(np.nanpercentile(years, 99) - years, 0) + 2)
    return np.where(np.isnan(ages), np.nanmedian(ages), ages)


def _standardize_columns(columns: Floats) -> Floats:
    return np.asarray((columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-6))
