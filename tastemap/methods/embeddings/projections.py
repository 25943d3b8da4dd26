"""Embedding methods that need no neighbour graph, and the negative control."""

from typing import Annotated
from zlib import crc32

import numpy as np
from pydantic import Field

from tastemap import manifold
from tastemap._utils.arrays import Floats
from tastemap.methods.embeddings.base import Embedding, EmbeddingSettings
from tastemap.ratings.table import Ratings


class PCA(Embedding[EmbeddingSettings]):
    """Projects the rows on the top eigenvectors of their covariance."""

    Transformer = manifold.PCA


class MDS(Embedding[EmbeddingSettings]):
    """Uses the top eigenvectors of the doubly centred matrix of -distance² / 2."""

    Transformer = manifold.ClassicalMDS


class KernelSettings(EmbeddingSettings):
    gamma: Annotated[
        float | None, Field(gt=0, description="By default, 1 over the mean squared distance.")
    ] = None


class KernelPCA(Embedding[KernelSettings]):
    """Uses the top eigenvectors of the doubly centred matrix of exp(-gamma distance²)."""

    Settings = KernelSettings
    Transformer = manifold.KernelPCA


class Shuffled(PCA):
    """PCA with the users' coordinates permuted: user kNN with random neighbours."""

    def fit(self) -> Floats:
        self.permuted = np.random.default_rng(self.seed).permutation(super().fit())
        return self.permuted

    def place(self, histories: Ratings) -> Floats:
        # A hash of the history selects the row, so the result does not depend on the batch.
        user_items = np.split(histories.item, histories.indptr[1:-1])[: len(histories.users)]
        rows = [crc32(items.tobytes()) % len(self.permuted) for items in user_items]
        return np.asarray(self.permuted[rows])
