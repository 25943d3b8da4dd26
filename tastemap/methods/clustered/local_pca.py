"""Local PCA: one linear subspace for each cluster of users (after Kambhatla and Leen 1997)."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.clustered.base import Shrinkage
from tastemap.methods.clustered.cluster_stats import ClusterStats
from tastemap.methods.clustered.partitions import KMeans
from tastemap.methods.factorization.als import compute_residual_scale, initialize_factors
from tastemap.methods.factorization.base import multiply_pairs
from tastemap.methods.linalg.ridge import solve_ridge_full, solve_ridge_observed
from tastemap.methods.linalg.svd import pad_rows
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Search, Settings
from tastemap.ratings.table import Ratings


class LocalPcaSettings(Settings):
    n_clusters: Annotated[int, Field(ge=1, description="Clusters of users."), Search(2, 16)] = 3
    n_components: Annotated[int, Field(ge=1, description="Dimensions of each."), Search(1, 16)] = 5
    regularization: Annotated[
        float, Field(ge=0.01, description="Penalty on scores and loadings."), Search(1, 40)
    ] = 12.0
    shrinkage: Shrinkage = 25.0
    n_rounds: Annotated[int, Field(ge=1, description="Rounds of fitting and reassigning.")] = 3
    means: Annotated[
        Literal["updated", "frozen"], Field(description="Whether updates change the means.")
    ] = "updated"


class LocalPca(Method[LocalPcaSettings]):
    """r(u, i) = baseline(u, i) + mean(c, i) + loadings(c, i)·scores(u).

    c is the cluster that best reconstructs u's ratings. Coordinates have a block for each cluster:
    a 1 and the scores in block c, and zeros in the others. Lists are ranked by the fraction of the
    cluster that liked the item. For clicks, the zeros are fitted too, and lists are ranked by the
    reconstruction.
    """

    Settings = LocalPcaSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: LocalPcaSettings) -> int:
        column_count = min(settings.n_clusters, len(ratings.users)) * (settings.n_components + 4)
        return super().memory(ratings, settings) + 24 * column_count * sum(ratings.shape)

    def fit(self) -> Floats:
        ratings = self.ratings
        rank = self.limit_setting("n_components", min(ratings.shape))
        self.residual_scale = compute_residual_scale(self._compute_residuals(ratings), ratings)
        values = self._standardize_ratings(ratings)
        user_items = ratings.matrix(values.astype(np.float32))

        global_loadings = initialize_factors(user_items, rank, self.seed)
        scores = self._solve_ridge(user_items, global_loadings, np.zeros(len(ratings.items)))[0]
        kmeans = KMeans.fit(scores, self.settings.n_clusters, self.seed)
        n_clusters = self.limit_setting("n_clusters", len(kmeans))
        labels = kmeans.predict(scores)
        scores = scores - kmeans.centroids[labels]

        self.cluster_stats = ClusterStats.from_ratings(ratings, values, labels, n_clusters)
        for _ in range(self.settings.n_rounds):
            self.loadings = self._fit_loadings(user_items, labels, scores, self._compute_means())
            labels, scores = self._assign_clusters(user_items)
            self.cluster_stats = ClusterStats.from_ratings(ratings, values, labels, n_clusters)
        self.labels = labels
        """The cluster whose statistics include each user's ratings."""
        return self._build_coordinates(*self._assign_clusters(user_items))

    @property
    def _is_clicks(self) -> bool:
        return self.ratings.feedback == "clicks"

    def _solve_ridge(
        self, matrix: Sparse, features: Floats, offsets: Floats
    ) -> tuple[Floats, Floats]:
        solve = solve_ridge_full if self._is_clicks else solve_ridge_observed
        return solve(matrix, features, offsets, self.settings.regularization)

    def _compute_means(self) -> Floats:
        stats = self.cluster_stats
        if self._is_clicks:
            return np.asarray(stats.sums / np.maximum(stats.member_counts, 1)[:, None])
        return stats.compute_means(self.settings.shrinkage)

    def _fit_loadings(
        self, user_items: Sparse, labels: Ints, scores: Floats, means: Floats
    ) -> Floats:
        """Regress each item on the members' scores. The shape is (clusters, items, components)."""
        loadings = []
        for cluster, mean in enumerate(means):
            members = np.flatnonzero(labels == cluster)
            item_users = user_items[members].T.tocsr()
            features = scores[members]
            if self._is_clicks:  # Centring the features instead keeps the matrix sparse.
                features = features - features.sum(axis=0) / max(len(members), 1)
            else:
                item_users.data -= np.repeat(mean, np.diff(item_users.indptr))
            loadings.append(self._solve_ridge(item_users, features, np.zeros(len(members)))[0])
        return np.array(loadings)

    def _assign_clusters(self, user_items: Sparse) -> tuple[Ints, Floats]:
        """Return each user's cluster of lowest loss, and their scores in it."""
        solutions = [
            self._solve_ridge(user_items, loadings, mean)
            for loadings, mean in zip(self.loadings, self._compute_means(), strict=True)
        ]
        scores, losses = map(np.array, zip(*solutions, strict=True))
        labels = losses.argmin(axis=0)
        return labels, scores[labels, np.arange(len(labels))]

    def _build_coordinates(self, labels: Ints, scores: Floats) -> Floats:
        n_clusters, _, rank = self.loadings.shape
        blocks = np.zeros((len(labels), n_clusters, rank + 1), np.float32)
        blocks[np.arange(len(labels)), labels] = np.insert(scores, 0, 1, axis=1)
        return blocks.reshape(len(labels), n_clusters * (rank + 1))

    def get_labels(self, coordinates: Floats) -> Ints:
        return np.asarray(coordinates[:, :: self.loadings.shape[2] + 1].argmax(axis=1))

    def _compute_residuals(self, ratings: Ratings) -> Floats:
        return ratings.value if self._is_clicks else self.biases.compute_residuals(ratings)

    def _standardize_ratings(self, ratings: Ratings) -> Floats:
        return self._compute_residuals(ratings) / self.residual_scale

    def place(self, histories: Ratings) -> Floats:
        user_items = histories.matrix(self._standardize_ratings(histories))
        return self._build_coordinates(*self._assign_clusters(user_items))

    @cached_property
    def _item_factors(self) -> Floats:
        """Each cluster's mean and loadings, in the same blocks as the coordinates."""
        return np.hstack(list(np.dstack([self._compute_means(), self.loadings])))

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        residuals = multiply_pairs(queries.coordinates, self._item_factors, pairs.user, pairs.item)
        return np.asarray(self.baseline(queries, pairs) + self.residual_scale * residuals)

    def rank(self, queries: Queries) -> Floats:
        if self._is_clicks:
            return np.asarray(queries.coordinates @ self._item_factors.T.astype(np.float32))
        return np.asarray(self.cluster_stats.like_rates[self.get_labels(queries.coordinates)])

    def item_coordinates(self) -> Floats:
        return normalize_rows(self._item_factors)

    def absorb(self, before: Self, changed: Ints) -> None:
        """Assign the changed users, update the means unless frozen, and fit new items' loadings."""
        histories = self.ratings.take_users(changed)
        old_count = len(before.ratings.items)
        values = self._standardize_ratings(histories)
        user_items = histories.matrix(values)
        labels, scores = before._assign_clusters(user_items[:, :old_count])
        self.set_coordinates(changed, self._build_coordinates(labels, scores))

        if self.settings.means == "frozen":
            self.cluster_stats = self.cluster_stats.pad_items(len(histories.items))
        else:
            existing_users = changed[changed < len(self.labels)]
            if len(existing_users):
                old_histories = before.ratings.take_users(existing_users)
                old_values = before._standardize_ratings(old_histories)
                self.cluster_stats = self.cluster_stats.with_users(
                    old_histories, old_values, self.labels[existing_users], sign=-1
                )
            self.cluster_stats = self.cluster_stats.with_users(histories, values, labels)
            self.labels = pad_rows(self.labels, len(self.coordinates))
            self.labels[changed] = labels
        if old_count < len(histories.items):
            new_means = self._compute_means()[:, old_count:]
            new_loadings = self._fit_loadings(user_items[:, old_count:], labels, scores, new_means)
            self.loadings = np.concatenate([self.loadings, new_loadings], axis=1)
