"""Embedding methods from Isomap and its variants."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tastemap import manifold
from tastemap._utils.arrays import Floats, Ints
from tastemap.methods.embeddings.base import Embedding, GraphSettings
from tastemap.methods.settings import Neighbors


class IsomapSettings(GraphSettings):
    incremental: Annotated[
        bool,
        Field(description="Whether `update` adds new users to the graph, or only places them."),
    ] = False


class Isomap(Embedding[IsomapSettings]):
    """Classical scaling of the shortest paths in the neighbour graph."""

    Settings = IsomapSettings
    Transformer = manifold.Isomap

    def fit(self) -> Floats:
        self.stale_users = np.empty(0, dtype=np.int32)
        """The users whose ratings have changed since their node was added to the graph."""
        return super().fit()

    def absorb(self, before: Self, changed: Ints) -> None:
        is_new = changed >= len(before.coordinates)
        self.stale_users = np.union1d(self.stale_users, changed[~is_new])
        if not self.settings.incremental or not is_new.any():
            return super().absorb(before, changed)
        new_rows = self.build_rows(self.ratings.take_users(changed[is_new]))
        self.transformer = self.transformer.extended(new_rows)
        self.coordinates = self.transformer.embedding_
        return super().absorb(before, self.stale_users)


class LandmarkSettings(GraphSettings):
    n_landmarks: Annotated[int, Field(ge=2, description="Sources of the shortest paths.")] = 256


class Landmark(Embedding[LandmarkSettings]):
    """Isomap with shortest paths from `n_landmarks` users only."""

    Settings = LandmarkSettings
    Transformer = manifold.LandmarkIsomap


class Robust(Embedding[GraphSettings]):
    """Isomap without the users through which unusually many shortest paths pass."""

    Settings = GraphSettings
    Transformer = manifold.RobustIsomap


class Pruned(Embedding[GraphSettings]):
    """Isomap without the edges that leave the local tangent plane."""

    Settings = GraphSettings
    Transformer = manifold.PrunedIsomap


class Torn(Embedding[GraphSettings]):
    """Isomap with the graph's long loops cut."""

    Settings = GraphSettings
    Transformer = manifold.TornIsomap


class AdaptiveSettings(GraphSettings):
    n_neighbors: Neighbors = 30


class Adaptive(Embedding[AdaptiveSettings]):
    """Isomap with a neighbourhood size for each user, of at most `n_neighbors`."""

    Settings = AdaptiveSettings
    Transformer = manifold.AdaptiveIsomap
