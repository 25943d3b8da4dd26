"""Embedding methods that preserve local neighbourhoods."""

from typing import Annotated

import numpy as np
from pydantic import Field

from tastemap import manifold
from tastemap._utils.arrays import Floats
from tastemap.methods.embeddings.base import Embedding, GraphSettings
from tastemap.methods.rows import get_training_rows
from tastemap.methods.settings import Search


class LocalSettings(GraphSettings):
    reg: Annotated[
        float,
        Field(gt=0, description="The ridge on each local fit, as a fraction of its trace."),
        Search(1e-4, 1),
    ] = 1e-3


class LLESettings(LocalSettings):
    n_landmarks: Annotated[
        int, Field(ge=3, description="The most active users to embed. The others are folded in.")
    ] = 2_000


class LLE(Embedding[LLESettings]):
    """The bottom eigenvectors of (I - W)'(I - W), where W rebuilds rows from their neighbours."""

    Settings = LLESettings
    Transformer = manifold.LocallyLinearEmbedding

    def fit(self) -> Floats:
        landmark_count = self.settings.n_landmarks
        if len(self.ratings.users) <= landmark_count:
            return super().fit()
        rows = get_training_rows(self.ratings, self.settings.row)
        landmarks = np.argsort(-self.ratings.user_counts, kind="stable")[:landmark_count]
        self.fit_transformer(rows[np.sort(landmarks)])
        self.notes["landmarks"] = landmark_count
        return np.asarray(self.transformer.transform(rows))


class LTSA(Embedding[GraphSettings]):
    """Aligns the tangent coordinates of all neighbourhoods, each up to an affine map."""

    Settings = GraphSettings
    Transformer = manifold.LTSA


class Conformal(Embedding[LocalSettings]):
    """A linear combination of LLE's axes that preserves local angles."""

    Settings = LocalSettings
    Transformer = manifold.ConformalEigenmaps


class Laplacian(Embedding[GraphSettings]):
    """The leading eigenvectors of a random walk on the neighbour graph."""

    Settings = GraphSettings
    Transformer = manifold.LaplacianEigenmaps


class DiffusionSettings(GraphSettings):
    time: Annotated[float, Field(gt=0, description="Steps of the walk."), Search(0.25, 8)] = 1.0


class Diffusion(Embedding[DiffusionSettings]):
    """The eigenvectors of a density-normalised random walk, scaled by eigenvalue^time."""

    Settings = DiffusionSettings
    Transformer = manifold.DiffusionMap


class UMAP(Embedding[GraphSettings]):
    """umap-learn's layout of the exact neighbour graph."""

    Settings = GraphSettings
    Transformer = manifold.UMAP
