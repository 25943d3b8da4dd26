"""Item similarity: a blend of collaborative and content similarity."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.methods.atlas.lists.content import Content
from tastemap.methods.atlas.lists.graph import ItemGraph

RANK = 64
SUPPORT_SHRINKAGE = 8
"""With this many likes, an item's collaborative similarities are halved."""


class ItemSimilarity:
    def __init__(self, graph: ItemGraph, likes: Floats, content: Content) -> None:
        self.graph = graph
        self.content = content
        self.support = (likes / (likes + SUPPORT_SHRINKAGE)).astype(np.float32)
        # Scaled so that a squared inner product is weighted by both items' support.
        self.vectors = graph.embed_items(RANK) * (self.support[:, None] ** 2 / 2) ** 0.25
        self.content_weights = 0.1 * (self.support + 0.05)

    def compute_rows(self, rows: Ints) -> Floats:
        """Return (rows, all items) similarities in (0, 1], and -inf for unrelated items."""
        scores = self._compute_collaborative(rows)
        if self.content.genres.nnz or self.content.words.nnz:
            cosines, word_cosines = self.content.compute_cosines(self.content.take_rows(rows))
            for row in zip(scores, cosines, word_cosines, strict=True):  # a row fits the CPU cache
                self._add_content(*row)
        np.copyto(scores, -np.inf, where=scores <= 1e-9)
        return scores

    def _add_content(self, scores: Floats, cosines: Floats, word_cosines: Floats) -> None:
        # A nearly identical title, such as a sequel's, needs no support from the ratings.
        gain = 0.5 * (scores + word_cosines * word_cosines) + self.content_weights * cosines
        np.minimum(0.3 * scores + cosines * gain, 1, out=scores)

    def _compute_collaborative(self, rows: Ints) -> Floats:
        """Return the mean of the squared embedding cosine and the direct link, both shrunk."""
        scores: Floats = self.vectors[rows] @ self.vectors.T
        np.square(np.maximum(scores, 0, out=scores), out=scores)
        graph = self.graph
        links = graph.cosine[rows] + graph.sequence[rows]
        row, link = np.nonzero(links)
        item = rows[row]
        target = graph.neighbors[item, link]
        strengths = links[row, link] / links.max(axis=1)[row]
        scores[row, target] += strengths * self.support[item] * self.support[target] / 2
        return scores
