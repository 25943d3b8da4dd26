"""Title search that tolerates typos, plurals, joined or split words, and sequel numbers.

Every query word must match a term of the item, and each kind of match has a cost. The report's
`search.js` ranks the same `SearchTerms` in the same way.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.titles import MAX_TITLE_LENGTH, Title, normalize_text

SPLIT_COST = 5
PREFIX_COST = 10
"""Also the cost of a plural in place of a singular, or the reverse."""
INFIX_COST = 19
EDIT_COST = 20
WHOLE_NAME_BONUS = 2
"""For a query within a few edits of a whole name. Exact matches have the negative costs below."""
ID_COST = -3
NAME_COST = -4
TITLE_COST = -5

STOP_WORDS = frozenset({"the", "a", "an", "and", "part"})
PLURAL_SUFFIXES = ("s", ""), ("es", ""), ("ies", "y"), ("y", "ies")
NUMBERS = {
    word: str(number)
    for words in (
        "one two three four five six seven eight nine ten eleven twelve",
        "1 ii iii iv v vi vii viii ix x xi xii",
    )
    for number, word in enumerate(words.split(), 1)
}


class SearchTerms(NamedTuple):
    """The texts by which one item is found."""

    id: str
    words: list[str]
    pairs: list[str]
    """Adjacent words, joined."""
    names: list[str]
    """The keys of the title, of the title without its subtitle, and of each alternative title."""
    titles: list[str]
    """The keys of the title, with and without its year."""

    @classmethod
    def from_title(cls, item_id: str, title: Title) -> SearchTerms:
        main = title.main.split()
        year = [str(title.year)] if title.year else []
        names = [name.split() for name in {title.main, title.head, *title.qualifiers}]
        words = set(chain(*names, year))
        return cls(
            item_id.lower(),
            sorted(words | {NUMBERS.get(word, word) for word in words}),
            sorted({left + right for name in names for left, right in pairwise(name)}),
            sorted({key for name in names for key in _make_keys(name)}),
            sorted(_make_keys(main) | _make_keys(main + year)),
        )


class TitleSearch:
    """An inverted index. Ties keep the order of `titles`, so pass the most popular item first."""

    def __init__(self, titles: Mapping[str, Title]) -> None:
        items = [SearchTerms.from_title(id_, title) for id_, title in titles.items()]
        self._item_count = len(items)
        self._ids = _Postings([item.id] for item in items)
        self._words = _Postings(item.words for item in items)
        self._pairs = _Postings(item.pairs for item in items)
        self._names = _Postings(item.names for item in items)
        self._titles = _Postings(item.titles for item in items)

    def search(self, text: str) -> Ints:
        """Return the positions in `titles` of all matches, best first."""
        words = normalize_text(text[:MAX_TITLE_LENGTH]).split()
        if not words:
            return np.empty(0, int)
        costs = self._match_words(words)
        keys = _make_keys(words)
        name_costs = np.full(self._item_count, np.inf)
        for key in keys:
            for rows, edit_count in self._names.find_similar(key, _get_max_edits(key)):
                _lower_costs(name_costs, rows, edit_count * EDIT_COST)
        rows = np.flatnonzero(name_costs < np.inf)
        costs[rows] = np.minimum(costs[rows], name_costs[rows]) - WHOLE_NAME_BONUS
        _lower_costs(costs, self._ids.find_exact(text.strip().lower()), ID_COST)
        for key in keys:
            _lower_costs(costs, self._names.find_exact(key), NAME_COST)
            _lower_costs(costs, self._titles.find_exact(key), TITLE_COST)
        # Matches that need a whole edit more than the best one are noise, as `boy` is for `toy`.
        rows = np.flatnonzero(costs < max(costs.min(initial=np.inf), 0) + EDIT_COST)
        return rows[np.argsort(costs[rows].astype(np.int16), kind="stable")]

    def _match_words(self, words: list[str]) -> Floats:
        costs = np.zeros(self._item_count)
        required_words = set(words) - STOP_WORDS or set(words)
        for index, word in enumerate(words):
            if word not in required_words:
                continue
            word_costs = self._match_word(word, has_context=len(words) > 1)
            for pair in pairwise(words[max(index - 1, 0) : index + 2]):
                _lower_costs(word_costs, self._words.find_exact("".join(pair)), SPLIT_COST)
            costs += word_costs
            if costs.min(initial=np.inf) == np.inf:
                break
        return costs

    def _match_word(self, word: str, has_context: bool) -> Floats:
        costs = np.full(self._item_count, np.inf)
        for rows, edit_count in self._words.find_similar(word, _get_max_edits(word, has_context)):
            _lower_costs(costs, rows, edit_count * EDIT_COST)
        if word.isalpha() and (len(word) > 2 or not word.isascii()):
            _lower_costs(costs, self._words.find_infix(word), INFIX_COST)
        if not re.fullmatch("[0-9]", word):  # a sequel's number is not the start of a year
            _lower_costs(costs, self._words.find_prefix(word), PREFIX_COST)
            _lower_costs(costs, self._pairs.find_prefix(word), PREFIX_COST)
        for suffix, replacement in PLURAL_SUFFIXES:
            if word.endswith(suffix) and len(word) > len(suffix) + 1:
                inflected = word.removesuffix(suffix) + replacement
                _lower_costs(costs, self._words.find_exact(inflected), PREFIX_COST)
        costs[self._words.find_exact(NUMBERS.get(word, word))] = 0
        costs[self._pairs.find_exact(word)] = 0
        return costs


class _Postings:
    """The item rows of each term. Terms are sorted, so those with one prefix are contiguous."""

    def __init__(self, terms_by_row: Iterable[list[str]]) -> None:
        lists = pa.array(terms_by_row, pa.list_(pa.string()))
        terms = lists.flatten()
        order = pc.sort_indices(terms)
        runs = pc.run_end_encode(terms.take(order))
        self._terms: list[str] = runs.values.to_pylist()
        self._offsets = np.append(0, runs.run_ends.to_numpy())
        self._rows: Ints = pc.list_parent_indices(lists).take(order).to_numpy()

    def find_exact(self, term: str) -> Ints:
        return self._find_range(term, term)

    def find_prefix(self, prefix: str) -> Ints:
        return self._find_range(prefix, f"{prefix}\U0010ffff")

    def find_infix(self, text: str) -> Ints:
        (mask,) = _compute_character_masks([text])
        candidates = np.flatnonzero(self._masks & mask == mask).tolist()
        indices = [index for index in candidates if text in self._terms[index]]
        return self._get_rows(np.array(indices, int))

    def find_similar(self, term: str, max_edits: int) -> Iterable[tuple[Ints, int]]:
        """Yield the rows at each edit distance up to `max_edits`. A transposition is one edit."""
        yield self.find_exact(term), 0
        if not max_edits:
            return
        # An edit adds at most one distinct character and removes at most one.
        (mask,) = _compute_character_masks([term])
        indices = np.flatnonzero(np.bitwise_count(mask & ~self._masks) <= max_edits)
        indices = indices[np.bitwise_count(self._masks[indices] & ~mask) <= max_edits]
        candidates = [self._terms[index] for index in indices.tolist()]
        (distances,) = process.cdist(
            [term], candidates, scorer=OSA.distance, score_cutoff=max_edits
        )
        for edit_count in range(1, max_edits + 1):
            yield self._get_rows(indices[distances == edit_count]), edit_count

    @cached_property
    def _masks(self) -> NDArray[np.uint32]:
        return _compute_character_masks(self._terms)

    def _find_range(self, first_term: str, last_term: str) -> Ints:
        start = self._offsets[bisect_left(self._terms, first_term)]
        return self._rows[start : self._offsets[bisect_right(self._terms, last_term)]]

    def _get_rows(self, term_indices: Ints) -> Ints:
        starts = self._offsets[term_indices]
        counts = self._offsets[term_indices + 1] - starts
        shifts = np.repeat(starts - (counts.cumsum() - counts), counts)
        return np.asarray(self._rows[shifts + np.arange(len(shifts))])


def _compute_character_masks(terms: list[str]) -> NDArray[np.uint32]:
    """Return a bit set of each term's code points modulo 32, to filter candidates cheaply."""
    text = "".join(f" {term}" for term in terms)
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    starts = np.flatnonzero(code_points == ord(" "))
    return np.bitwise_or.reduceat(1 << code_points % 32, starts)


def _make_keys(words: list[str]) -> set[str]:
    """Join the words as written, and again with digits for numbers and without stop words."""
    canonical = [NUMBERS.get(word, word) for word in words if word not in STOP_WORDS]
    if canonical[1:] and canonical[-1] == "1":  # the first of a series has no number
        canonical.pop()
    return {"".join(words), "".join(canonical or words)}


def _get_max_edits(term: str, has_context: bool = False) -> int:
    """A number must match exactly, and so must a short word unless other words narrow it down."""
    if re.search("[0-9]", term) or len(term) < (2 if has_context else 3):
        return 0
    return 1 if len(term) < 8 else 2


def _lower_costs(costs: Floats, rows: Ints, cost: float) -> None:
    costs[rows] = np.minimum(costs[rows], cost)
