"""Items outside the fit: a prior from their genres, updated by their ratings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.methods.atlas.posterior import Posterior, build_normal_equations, pad_rows
from tastemap.methods.rows import normalize_rows
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.table import Ratings

MAX_GENRES = 64
RIDGE = 5.0


def select_genres(ratings: Ratings) -> list[str]:
    members = ratings.genre_items
    return sorted(members, key=lambda genre: -len(members[genre]))[:MAX_GENRES]


def encode_genres(catalogue: Catalogue, ids: Iterable[str], genres: list[str]) -> Floats:
    """Return a multi-hot row of unit length per item, or zeros if it has none of `genres`."""
    columns = {genre: column for column, genre in enumerate(genres)}
    item_genres = [catalogue.genres.get(id_, ()) for id_ in ids]
    flags = np.zeros((len(item_genres), len(genres)))
    for row, names in enumerate(item_genres):
        for genre in names:
            if genre in columns:
                flags[row, columns[genre]] = 1
    return normalize_rows(flags)


@dataclass(frozen=True, eq=False)
class ItemPrior:
    """A Gaussian over a new item's vector: its mean rating, then its factors."""

    genres: list[str]
    intercept: Floats
    coefficients: Floats
    covariance: Floats

    @classmethod
    def fit(cls, ratings: Ratings, genres: list[str], posterior: Posterior) -> ItemPrior:
        """Regress the fitted item vectors on the genres."""
        vectors = np.column_stack([posterior.item_means, posterior.item_factors])
        flags = encode_genres(ratings.catalogue, ratings.items, genres)
        mean_flags = flags.mean(axis=0)
        centered = flags - mean_flags
        gram = centered.T @ flags + RIDGE * np.eye(len(genres))
        coefficients = np.linalg.solve(gram, centered.T @ vectors)
        intercept = vectors.mean(axis=0) - mean_flags @ coefficients
        residuals = vectors - intercept - flags @ coefficients
        # Rarely rated items are shrunk to the prior, and would understate the covariance.
        item_weights = ratings.item_counts / len(ratings)
        return cls(genres, intercept, coefficients, (residuals.T * item_weights) @ residuals)

    def compute_means(self, catalogue: Catalogue, ids: Iterable[str]) -> Floats:
        flags = encode_genres(catalogue, ids, self.genres)
        return np.asarray(self.intercept + flags @ self.coefficients)

    def fold_in_items(
        self, posterior: Posterior, first_item: int, raters: Ratings, rater_factors: Floats
    ) -> Posterior:
        """Return `posterior` with the items from row `first_item` on estimated from `raters`."""
        vectors = self.compute_means(raters.catalogue, raters.items.ids[first_item:])
        by_item = raters.matrix()[:, first_item:].T.tocsr()
        design = np.column_stack([np.ones(len(rater_factors)), rater_factors])
        noise = float(posterior.noise_variance[:first_item].mean())
        item_variance = np.empty(len(vectors))
        user_moments = np.r_[1, posterior.prior_variance]
        for rows, indices, mask in pad_rows(by_item.indptr):
            users = design[by_item.indices[indices]]
            residuals = by_item.data[indices] - np.matvec(users, vectors[rows])
            weights = mask / (posterior.noise_scale * noise)
            gram, rhs = build_normal_equations(users, weights, residuals)
            # This form does not invert the prior covariance, which may be singular.
            covariance = np.linalg.solve(
                np.eye(len(self.intercept)) + self.covariance @ gram, self.covariance
            )
            vectors[rows] += np.matvec(covariance, rhs)
            item_variance[rows] = np.einsum("nii,i->n", covariance, user_moments)

        def join_rows(old: Floats, new: Floats) -> Floats:
            return np.concatenate([old[:first_item], new], dtype=old.dtype)

        return replace(
            posterior,
            item_means=join_rows(posterior.item_means, vectors[:, 0]),
            item_factors=join_rows(posterior.item_factors, vectors[:, 1:]),
            implicit_factors=join_rows(posterior.implicit_factors, np.zeros_like(vectors[:, 1:])),
            noise_variance=join_rows(posterior.noise_variance, np.full(len(vectors), noise)),
            item_variance=join_rows(posterior.item_variance, item_variance),
        )
