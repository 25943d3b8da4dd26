"""The base class of methods that embed the users' rows and run user kNN on the embedding."""

from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from tastemap._utils.arrays import Floats, Sparse
from tastemap.manifold.scaling import EXACT_POINTS
from tastemap.methods.knn.user_knn import UserKnn, UserKnnSettings
from tastemap.methods.rows import build_user_rows, get_neighbor_graph, get_training_rows
from tastemap.methods.settings import Components, Neighbors, RowSetting, Settings
from tastemap.ratings.table import Ratings


class EmbeddingSettings(UserKnnSettings):
    n_components: Components = 14
    row: RowSetting = "unit"


class GraphSettings(EmbeddingSettings):
    n_neighbors: Neighbors = 20


class Embedding[S: EmbeddingSettings](UserKnn[S]):
    """A new user's coordinates come from the transformer's out-of-sample extension."""

    Settings: ClassVar[type[Settings]] = EmbeddingSettings
    Transformer: ClassVar[type[Any]]
    """From `tastemap.manifold`. It gets the seed and each setting that it has a field for."""

    @classmethod
    def memory(cls, ratings: Ratings, settings: S) -> int:
        user_count = len(ratings.users)
        # Distances to every user or landmark, and their kernel.
        distance_bytes = 12 * min(user_count**2, max(EXACT_POINTS**2, 1_000 * user_count))
        eigensolver_bytes = 64 * user_count * settings.n_components
        return super().memory(ratings, settings) + distance_bytes + eigensolver_bytes

    def fit(self) -> Floats:
        rows = get_training_rows(self.ratings, self.settings.row)
        if isinstance(self.settings, GraphSettings):
            graph = get_neighbor_graph(self.ratings, self.settings.row, self.settings.n_neighbors)
            self.fit_transformer(rows, neighbors=graph)
        else:
            self.fit_transformer(rows)
        return np.asarray(self.transformer.embedding_)

    def fit_transformer(self, rows: Sparse, **fit_arguments: Any) -> None:
        self.n_features = rows.shape[1]
        arguments = dict(self.settings) | {"seed": self.seed}
        names = {field.name for field in fields(self.Transformer)} & arguments.keys()
        self.transformer = self.Transformer(**{name: arguments[name] for name in names})
        self.transformer.fit(rows, **fit_arguments)
        self.notes |= self.transformer.notes_

    def build_rows(self, histories: Ratings) -> Sparse:
        """Return the transformer's input, without the items that were added after the fit."""
        rows = build_user_rows(histories, self.biases, self.settings.row)
        return rows if rows.shape[1] == self.n_features else rows[:, : self.n_features]

    def place(self, histories: Ratings) -> Floats:
        return np.asarray(self.transformer.transform(self.build_rows(histories)))
