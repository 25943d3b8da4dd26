"""A catalogue as feature matrices: one for the text, the genres, each attribute and the vectors."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.linalg.item_products import scale_matrix
from tastemap.methods.rows import normalize_rows
from tastemap.ratings.catalogue import Catalogue, decode_embedding

MAX_TEXT_LENGTH = 2_000
"""Only this many characters of each text column are used."""
IDF_EXPONENT = 1.5
MAX_UNIQUE_TOKENS = 2
BIN_COUNTS = 3, 8
"""A number is two tokens: its quantile bin at each of these resolutions."""
MAX_EMBEDDING_RANK = 128
MAX_PCA_ROWS = 5_000
HTML_MARKUP = r"</?[a-zA-Z][^<>]*>|&#?\w+;"
SEPARATOR = r"[^\pL\pM\pN_]+"
UNSPACED_RUN = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)"
)
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, in which spaces do not delimit stems."""


def build_fields(catalogue: Catalogue, ids: Sequence[str]) -> list[Sparse]:
    """Return a matrix for each kind of content, with a row of length at most 1 for each id."""
    genres = pa.array([catalogue.genres.get(id_, ()) for id_ in ids], pa.list_(pa.string()))
    token_matrices = [_count_words(catalogue, ids), _count_tokens(genres)[0]]
    for name in catalogue.attribute_columns:
        cells = catalogue.columns[name]
        token_matrices.append(_count_values([cells.get(id_) for id_ in ids]))
    fields = [*map(_weight_by_idf, token_matrices), _reduce_embeddings(catalogue, ids)]
    return [field for field in fields if field.nnz]


def _count_words(catalogue: Catalogue, ids: Sequence[str]) -> Sparse:
    """All text shares one vocabulary, so that a description can match other items' titles."""
    columns: list[dict[str, Any]] = [catalogue.titles]
    columns += [catalogue.columns[name] for name in catalogue.text_columns]
    documents = [
        " ".join(str(cells[id_])[:MAX_TEXT_LENGTH] for cells in columns if id_ in cells)
        for id_ in ids
    ]
    texts = pc.replace_substring_regex(pa.array(documents, pa.large_string()), HTML_MARKUP, " ")
    # The regular expressions run on the distinct chunks only, which are far fewer.
    chunk_counts, chunks = _count_tokens(pc.utf8_split_whitespace(texts))
    words = pc.split_pattern_regex(pc.utf8_normalize(chunks, "NFKC"), SEPARATOR)
    word_counts, words = _count_tokens(words)
    tokens = [_split_word(word.casefold()) for word in words.to_pylist()]
    token_counts, _ = _count_tokens(pa.array(tokens, pa.list_(pa.string())))
    return chunk_counts @ (word_counts @ token_counts)


def _split_word(word: str) -> list[str]:
    """Split each run of an unspaced script into its characters and their bigrams."""
    parts = UNSPACED_RUN.split(word)
    tokens = list(filter(None, parts[::2]))
    for run in parts[1::2]:
        tokens += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return tokens


def _count_values(cells: list[Any]) -> Sparse:
    """Text is a category, and a number belongs to quantile bins."""
    if any(isinstance(cell, str) for cell in cells):
        categories = [[] if cell is None else [cell.casefold()] for cell in cells]
        return _count_tokens(pa.array(categories, pa.list_(pa.string())))[0]
    numbers = np.array(cells, float)
    rows = np.flatnonzero(~np.isnan(numbers))
    quantiles = np.searchsorted(np.sort(numbers[rows]), numbers[rows]) / max(len(rows), 1)
    bin_counts = np.array(BIN_COUNTS)
    bins = (quantiles[:, None] * bin_counts).astype(int) + np.cumsum(bin_counts) - bin_counts
    return _build_counts(rows.repeat(len(bin_counts)), bins.ravel(), (len(cells), sum(BIN_COUNTS)))


def _count_tokens(token_lists: Any) -> tuple[Sparse, Any]:
    """Return the (lists, distinct tokens) counts of an Arrow list array, and those tokens."""
    tokens = pc.dictionary_encode(pc.list_flatten(token_lists))
    rows = pc.list_parent_indices(token_lists).to_numpy()
    shape = len(token_lists), len(tokens.dictionary)
    return _build_counts(rows, tokens.indices.to_numpy(), shape), tokens.dictionary


def _build_counts(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Sparse:
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), coordinates), shape)


def _weight_by_idf(counts: Sparse) -> Sparse:
    """Weight the presence of each token, and drop those that only one item has, or every item.

    The first few unique tokens still count in a row's length, so that two short titles that share
    one word do not look identical.
    """
    frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    columns = np.flatnonzero((frequencies > 1) & (frequencies < counts.shape[0]))
    weights = np.log(counts.shape[0] / frequencies[columns]) ** IDF_EXPONENT
    matrix = counts[:, columns]
    matrix.data = weights.astype(np.float32)[matrix.indices]
    unique_counts = np.minimum(counts @ (frequencies == 1), MAX_UNIQUE_TOKENS)
    unique_squares = unique_counts * weights.max(initial=0) ** 2
    # The added 1 keeps a row short if it has only tokens that nearly every item has.
    return scale_matrix(matrix, (matrix.power(2).sum(axis=1) + unique_squares + 1) ** -0.5)


def _reduce_embeddings(catalogue: Catalogue, ids: Sequence[str]) -> Sparse:
    """Return the centred vectors' leading principal components, at unit length."""
    rows = [row for row, id_ in enumerate(ids) if id_ in catalogue.embeddings]
    if len(rows) < 2:
        return csr_array((len(ids), 0), dtype=np.float32)
    vectors: Floats = np.array(
        [decode_embedding(catalogue.embeddings[ids[row]]) for row in rows], np.float32
    )
    vectors -= vectors.mean(axis=0)
    if vectors.shape[1] > MAX_EMBEDDING_RANK:
        sample = vectors[:: len(rows) // MAX_PCA_ROWS + 1]
        vectors = vectors @ np.linalg.eigh(sample.T @ sample)[1][:, -MAX_EMBEDDING_RANK:]
    reduced = np.zeros((len(ids), vectors.shape[1]), np.float32)
    reduced[rows] = normalize_rows(vectors)
    return csr_array(reduced)
