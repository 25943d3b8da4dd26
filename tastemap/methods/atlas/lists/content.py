"""Items as TF-IDF vectors of their genres and of the words in their titles."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tastemap._utils.arrays import Floats, Ints, Matrix, Sparse
from tastemap.ratings.catalogue import Catalogue

WORD = re.compile(r"\w+")


@dataclass(frozen=True, eq=False)
class Content:
    genres: Sparse
    words: Sparse

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue, ids: Collection[str]) -> Content:
        genres = [catalogue.genres.get(id_, ()) for id_ in ids]
        words = [WORD.findall(catalogue.titles.get(id_, "").casefold()) for id_ in ids]
        return cls(_compute_tf_idf(genres), _compute_tf_idf(words))

    def take_rows(self, rows: Ints) -> Content:
        return Content(self.genres[rows], self.words[rows])

    def compute_cosines(self, queries: Content) -> tuple[Floats, Floats]:
        """Return (queries, items) arrays: the mean of genre and word cosine, and word cosine."""
        from tastemap.methods.linalg.item_products import multiply_dense

        genres, words = self._transposed
        word_cosines = multiply_dense(queries.words, words)
        mean = queries.genres @ genres
        mean = (mean if isinstance(mean, np.ndarray) else mean.toarray()) + word_cosines
        mean /= max(bool(self.genres.nnz) + bool(self.words.nnz), 1)
        return mean, word_cosines

    def compute_paired_cosines(self, first: Ints, second: Ints) -> Floats:
        """Return the mean of genre and word cosine between corresponding rows."""
        from tastemap.methods.linalg.row_sums import multiply_row_pairs

        matrices = [matrix for matrix in (self.genres, self.words) if matrix.nnz]
        cosines = np.zeros(len(first))
        rows = first.astype(np.intp), second.astype(np.intp)
        for matrix in matrices:
            cosines += multiply_row_pairs(
                (matrix.indptr, matrix.indices, matrix.data), matrix.shape[1], *rows
            )
        return cosines / max(len(matrices), 1)

    @cached_property
    def _transposed(self) -> tuple[Matrix, Sparse]:
        """With few genres the product is nearly dense, so a dense operand is faster."""
        genres = self.genres.T.tocsr()
        return genres.toarray() if genres.shape[0] <= 64 else genres, self.words.T.tocsr()


def _compute_tf_idf(documents: Sequence[Sequence[str]]) -> Sparse:
    """Return rows of unit length, or of zeros for an empty document."""
    distinct = [dict.fromkeys(document) for document in documents]
    counts = Counter(token for document in distinct for token in document)
    columns = {token: column for column, token in enumerate(counts)}
    column = np.array([columns[token] for document in distinct for token in document], np.int32)
    lengths = [len(document) for document in distinct]
    row = np.repeat(np.arange(len(distinct), dtype=np.int32), lengths)
    values = np.log((len(distinct) + 1) / np.fromiter(counts.values(), float))[column]
    values /= np.sqrt(np.bincount(row, values**2))[row]
    return csr_array((values.astype(np.float32), (row, column)), (len(distinct), len(columns)))
