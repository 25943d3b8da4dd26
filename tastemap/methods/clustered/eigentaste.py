"""Eigentaste (Goldberg, Roeder, Gupta and Perkins 2001)."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import CannotFit
from tastemap.methods.base import Pairs, Queries
from tastemap.methods.clustered.base import Clustered, ClusteredSettings
from tastemap.methods.linalg.svd import compute_truncated_svd, measure_orthogonality_loss
from tastemap.methods.rows import find_dislikes
from tastemap.methods.settings import Search
from tastemap.ratings.ids import to_id
from tastemap.ratings.table import Ratings


def _parse_ids(value: Any) -> Any:
    if isinstance(value, str):
        return [id_.strip() for id_ in value.split(",") if id_.strip()]
    return [to_id(id_) for id_ in value] if np.iterable(value) else value


class EigentasteSettings(ClusteredSettings):
    gauge: Annotated[
        tuple[str, ...],
        BeforeValidator(_parse_ids),
        Field(description="Ids of the gauge items; by default the most rated."),
    ] = ()
    gauge_size: Annotated[
        int, Field(ge=1, le=1000, description="Items in the default gauge."), Search(5, 60)
    ] = 10
    n_components: Annotated[
        int, Field(ge=1, description="Dimensions to keep. Rectangles use the first two.")
    ] = 2


class Eigentaste(Clustered[EigentasteSettings]):
    """A user's coordinates are the principal components of their z-scores on the gauge items.

    The baseline is mean + b(i), with no user bias, so that a cluster's members get the same
    predictions, as in the paper.
    """

    Settings = EigentasteSettings

    def fit_projection(self) -> None:
        self.gauge = self._choose_gauge()
        gauge_ratings = self._build_gauge_matrix(self.ratings)
        self.notes["users_lacking_gauge"] = int(np.isnan(gauge_ratings).any(axis=1).sum())
        self.gauge_mean = np.nanmean(gauge_ratings, axis=0)
        std = np.nanstd(gauge_ratings, axis=0)
        # An infinite deviation gives a constant item a z-score of 0.
        self.gauge_std = np.where(std > 1e-9 * np.abs(self.gauge_mean), std, np.inf)
        z_scores = self._compute_z_scores(gauge_ratings)
        self.basis = compute_truncated_svd(z_scores, self.settings.n_components, self.seed)[2]
        self.limit_setting("n_components", self.basis.shape[1])

    def _choose_gauge(self) -> Ints:
        requested_ids = list(dict.fromkeys(self.settings.gauge))
        if not requested_ids:
            gauge_size = self.limit_setting("gauge_size", len(self.ratings.items))
            return np.argsort(-self.ratings.item_counts, kind="stable")[:gauge_size]
        gauge = self.ratings.items.get_rows(requested_ids)
        is_unrated = gauge < 0
        if is_unrated.all():
            raise CannotFit(f"Nobody has rated any gauge item: {', '.join(requested_ids)}.")
        if is_unrated.any():
            self.notes["unrated_gauge_items"] = ", ".join(np.array(requested_ids)[is_unrated])
            self.notes["gauge_size"] = int((~is_unrated).sum())
        return gauge[~is_unrated]

    def _build_gauge_matrix(self, ratings: Ratings) -> Floats:
        """Return users by gauge items. A missing rating is NaN, and a missing click is 0."""
        columns = np.full(len(ratings.items), -1, np.int32)
        columns[self.gauge] = np.arange(len(self.gauge))
        entries = np.flatnonzero((columns >= 0)[ratings.item])
        fill_value = np.nan if self.ratings.feedback == "ratings" else 0.0
        matrix = np.full((len(ratings.users), len(self.gauge)), fill_value)
        matrix[ratings.user[entries], columns[ratings.item[entries]]] = ratings.value[entries]
        return matrix

    def _compute_z_scores(self, gauge_ratings: Floats) -> Floats:
        z_scores = (gauge_ratings - self.gauge_mean) / self.gauge_std
        return np.where(np.isnan(gauge_ratings), 0, z_scores)

    def place(self, histories: Ratings) -> Floats:
        # BLAS rounding depends on the batch size, and could move a user to another cluster.
        z_scores = self._compute_z_scores(self._build_gauge_matrix(histories))
        return np.asarray(np.einsum("ug,gk->uk", z_scores, self.basis))

    def rank(self, queries: Queries) -> Floats:
        """Rank from the cluster that each user would be in without their dislikes.

        An unrated gauge item counts as average, so a low rating would place a user among that
        item's raters, who tend to like its sequels.
        """
        histories = queries.ratings
        masked_values = np.where(find_dislikes(histories, self.ratings), np.nan, histories.value)
        coordinates = self.place(replace(histories, value=masked_values))
        return super().rank(replace(queries, coordinates=coordinates))

    def compute_residuals(self, ratings: Ratings) -> Floats:
        return np.asarray(ratings.value - (self.biases.mean + self.biases.item)[ratings.item])

    def compute_baseline(self, queries: Queries, pairs: Pairs) -> Floats:
        return np.asarray(self.biases.mean + self.biases.item[pairs.item])

    def compute_orthogonality_loss(self) -> float:
        return measure_orthogonality_loss(self.basis)
