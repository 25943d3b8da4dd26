"""UMAP (McInnes, Healy and Melville 2018) through umap-learn, which is an optional extra."""

import warnings

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.errors import CannotFitHere
from tastemap.manifold.base import GraphEmbedder, estimator_dataclass
from tastemap.manifold.graph import connect_neighbors
from tastemap.manifold.spectral import LaplacianEigenmaps


@estimator_dataclass
class UMAP(GraphEmbedder):
    """Lays out the exact neighbour graph. A new point is a weighted mean of its neighbours."""

    min_dist: float = 0.1
    n_epochs: int = 200
    seed: int = 0

    def _embed_graph(self, n_components: int) -> Floats:
        with warnings.catch_warnings(action="ignore"):
            try:
                import umap
            except ImportError:
                raise CannotFitHere("UMAP needs the umap extra: pip install umap-learn.") from None
            indices, distances = connect_neighbors(self.points_, self.neighbors_, self.notes_)
            size, k = indices.shape
            start = LaplacianEigenmaps(k, n_components).fit(self.points_, neighbors=self.neighbors_)
            # umap-learn counts each point as its own first neighbour.
            graph = (
                np.column_stack([np.arange(size), indices]).astype(np.int32),
                np.column_stack([np.zeros(size), distances]).astype(np.float32),
            )
            layout = umap.UMAP(
                n_neighbors=k + 1,
                n_components=n_components,
                min_dist=self.min_dist,
                n_epochs=self.n_epochs,
                init=start.embedding_,
                random_state=self._get_seed(),
                precomputed_knn=graph,
                compatibility_layout=True,  # its default is due to change
            )
            # Given the graph and the initial layout, it reads only the input's row count.
            return np.asarray(layout.fit_transform(start.embedding_), dtype=np.float64)
