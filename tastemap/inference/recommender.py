"""Lists under business rules. Python, the command line, HTTP and the tables all get them here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse, Texts
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks, split_blocks
from tastemap._utils.progress import track
from tastemap.errors import resolve_name
from tastemap.inference.audience import rank_users
from tastemap.inference.diversity import POOL_SIZE, Diversifier
from tastemap.inference.explanations import explain_entries
from tastemap.inference.histories import History, parse_history, prepend_events
from tastemap.inference.item_lookup import ItemLookup, format_id_list
from tastemap.inference.precomputed import NUMERIC_COLUMNS, Details, Precomputed
from tastemap.inference.reasons import format_reason
from tastemap.inference.repeats import UNPURCHASED, Repeats, resolve_repeats, set_repeats
from tastemap.inference.rules import Rules
from tastemap.inference.top_k import find_nearest_items, find_top_items
from tastemap.inference.users import OtherPartitions, User, UserLookup, UserPartition
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.registry import get_method_spec
from tastemap.ratings.duplicates import normalize_title
from tastemap.ratings.events import EventTable
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.inference.complements import Complements

Relation = Literal["similar", "bought_together"]
FindErased = Callable[[Iterable[str]], list[str]]
"""Return those of the user ids whose erasure was requested."""
MAX_OFFSET = 10_000
USERS_PER_BLOCK = 256
USERS_PER_CHUNK = 10_000
EMPTY_LIST_NOTE = "There is nothing to recommend: every candidate is already rated or excluded."


class Selection(NamedTuple):
    """The data set's rules combined with a request's."""

    allowed: Bools | None
    diversity: float
    unknown: list[str]
    """The names in the request that match no item."""
    uses_stored_lists: bool
    """Whether there are stored lists, and they can serve these rules."""
    hidden_titles: frozenset[str]
    """The normalised titles of the excluded items, which no reason may name."""


@dataclass(frozen=True)
class RankedList:
    columns: dict[str, Any]
    """Numeric columns are arrays with NaN for null. The others are lists."""
    fallback: str | None = None
    """The method that made the list, if the request had no user and no history."""
    notes: list[str] = field(default_factory=list)


class Recommender:
    """The row-based implementation of `Model`'s lists. It takes the fields of a `Model`."""

    def __init__(
        self,
        method: Method[Any],
        excluded: Ratings | None,
        rules: Rules | None,
        precomputed: Precomputed | None,
        other_partitions: OtherPartitions | None,
    ) -> None:
        self.method = method
        self.excluded = excluded
        self.rules = rules or Rules()
        self.users = UserLookup(
            method, UserPartition(method.ratings, precomputed), other_partitions
        )
        self.items = ItemLookup(method.ratings, method.rankable_items)
        self.apply_rules = lru_cache(maxsize=32)(self._apply_rules)

    def recommend(
        self,
        user: User | None,
        history: History | None,
        n: int,
        selection: Selection,
        *,
        cart: Sequence[Any] = (),
        repeats: Repeats | None = None,
        offset: int = 0,
        events: EventTable | None = None,
    ) -> RankedList:
        """Rank items for any combination of `user`, `history` and `cart`.

        `events` are the user's recorded events that the model was not trained on.
        """
        method = self.method
        train = method.ratings
        repeats = resolve_repeats(repeats, train, has_cart=len(cart) > 0)
        is_user_only = user is not None and history is None and not len(cart) and not events
        stored = None
        if user and is_user_only and selection.uses_stored_lists and repeats == train.repeats:
            stored = user.partition.lists
        if user and stored:
            entries = stored.find_entries(
                user.row, offset + n, selection.allowed, method.title_groups
            )
            if entries is not None:
                entries = entries[offset:]
                details = stored.get_details(entries)
                return RankedList(self.build_columns(stored.item[entries], details, selection))

        now = np.nan if user is None else train.time_span[1]
        now = np.fmax.reduce(events.time, initial=now) if events else now
        visit = parse_history(() if history is None else history, self.items, now, cart)
        visit = prepend_events(visit, events, self.items) if events else visit
        if len(visit.omitted_items):
            selection = self._omit_items(selection, visit.omitted_items)
        elif (
            user is not None and not is_user_only and not (visit.ratings.row_count or visit.unrated)
        ):
            result = self.recommend(user, None, n, selection, repeats=repeats, offset=offset)
            return replace(result, notes=visit.notes + result.notes)
        fallback = self._fallback_method if user is None and visit.is_empty else None
        query = self.build_query(user, visit.ratings, visit.in_session)
        if visit.unrated is not None:
            histories = replace(query.ratings, items=self.items.vocabulary)
            histories = histories.merge(replace(visit.unrated, users=histories.users))
            query = replace(query, extended_ratings=histories)
        query = set_repeats(query, repeats)
        ranked_query = fallback.fold_in_users(visit.ratings) if fallback else query
        (items,), (scores,) = self._rank_items(
            fallback or method, ranked_query, offset + n, selection, repeats
        )
        if user and stored:
            # Stored scores may differ slightly, which must not make pages overlap or skip.
            entries = stored.find_prefix(user.row, selection.allowed, method.title_groups)
            is_new = ~np.isin(items, stored.item[entries])
            items = np.append(stored.item[entries], items[is_new])
            scores = np.append(stored.numbers["score"][entries], scores[is_new])
        page = np.flatnonzero(items >= 0)[offset : offset + n]
        items = items[page].astype(np.int32)
        if not len(items):
            columns = self.build_columns(items, {"score": scores[page]})
            return RankedList(columns, None, visit.notes + ([] if offset else [EMPTY_LIST_NOTE]))

        pairs = Pairs(np.zeros_like(items), items, np.full(len(items), np.nan))
        cart_titles = frozenset(self.items.titles[visit.cart_items])
        details = explain_entries(method, query, pairs, self.items.titles, cart_titles)
        details["score"] = scores[page]
        if fallback:
            details.pop("because", None)
            details["reason"] = explain_entries(fallback, query, pairs, self.items.titles)["reason"]
        columns = self.build_columns(items, details, selection)
        return RankedList(columns, self.fallback if fallback else None, visit.notes)

    def build_query(self, user: User | None, new_ratings: Ratings, in_session: bool) -> Queries:
        """Return the query for `new_ratings`, after those of `user`, if any."""
        if user is None:
            query = self.method.fold_in_users(new_ratings)
        else:
            query = self.users.build_queries(user.partition.ratings, np.array([user.row]))
            query = self.method.extend_query(query, new_ratings)
        return replace(query, in_session=in_session)

    def find_similar(
        self,
        item: int,
        n: int,
        selection: Selection,
        relation: Relation = "similar",
        offset: int = 0,
    ) -> tuple[Ints, Floats]:
        (items,), (scores,) = self.find_related(np.array([item]), offset + n, selection, relation)
        page = np.flatnonzero(items >= 0)[offset:]
        return items[page], scores[page]

    def find_related(
        self, items: Ints, n: int, selection: Selection, relation: Relation
    ) -> tuple[Ints, Floats]:
        """Return each item's top `n` related items, padded with -1, and their scores."""
        is_similar = resolve_name("relation", str(relation), get_args(Relation)) == "similar"
        compute_similarity = None if is_similar else self._complements.compute_scores
        return find_nearest_items(self.method, items, n, selection.allowed, compute_similarity)

    def recommend_users(
        self, item: int, n: int, repeats: Repeats | None, find_erased: FindErased | None
    ) -> RankedList:
        """Return the columns `user_id` and `score` of the top `n` users for `item`."""
        train = self.method.ratings
        repeats = resolve_repeats(repeats, train)
        if self._dataset_mask is not None and not self._dataset_mask[item]:
            note = f"The data set's rules exclude item {self.items.vocabulary.ids[item]!r}."
            return RankedList({"user_id": [], "score": np.empty(0)}, notes=[note])
        ids, scores = rank_users(self.users, item, n, repeats, self._get_excluded(repeats))
        user_ids = ids.tolist()
        erased_ids = set(find_erased(user_ids) if find_erased else ())
        rows = [row for row, user_id in enumerate(user_ids) if user_id not in erased_ids][:n]
        return RankedList({"user_id": [user_ids[row] for row in rows], "score": scores[rows]})

    def recommend_all(
        self, n: int, selection: Selection, repeats: Repeats | None = None
    ) -> tuple[Texts, Ints, Ints, Floats]:
        """Return the user id, rank, item and score of each entry in every known user's list."""
        repeats = resolve_repeats(repeats, self.method.ratings)
        uses_stored_lists = selection.uses_stored_lists and repeats == self.method.ratings.repeats
        parts = []
        for (ratings, stored), rows in self.users.iter_partitions():
            is_stored = uses_stored_lists and stored and n <= stored.depth
            if stored and is_stored and _are_masks_equal(stored.allowed, selection.allowed):
                user, rank, entries = stored.get_top_entries(n)
                item, score = stored.item[entries], stored.numbers["score"][entries]
            else:
                queries = set_repeats(self.users.build_queries(ratings, rows), repeats)
                items, scores = self._rank_items(self.method, queries, n, selection, repeats)
                query, offset = np.nonzero(items >= 0)
                user, rank = rows[query], offset + 1
                item, score = items[query, offset], scores[query, offset]
            parts.append((ratings.users.ids[user], rank, item, score))
        user_ids, rank, item, score = map(np.concatenate, zip(*parts, strict=True))
        return user_ids, rank, item, score

    def precompute_lists(
        self, depth: int, ratings: Ratings | None = None, rows: Ints | None = None
    ) -> Precomputed:
        """Compute lists with their reasons, under the data set's rules.

        They are for the users at the ascending `rows` of the partition `ratings`: by default,
        all training users. The other users, and guest sessions, get empty lists.
        """
        selection = self.apply_rules(Rules())
        ratings = self.method.ratings if ratings is None else ratings
        rows = np.flatnonzero(~ratings.guests) if rows is None else rows[~ratings.guests[rows]]
        item_count = len(self.items.vocabulary)
        items_by_row = np.full((len(ratings.users), min(depth, item_count)), -1, np.int32)

        def make_block(chunk_rows: Ints, block: slice) -> Details | None:
            """One thread finds reasons, which holds the GIL, while another ranks."""
            queries = self.users.build_queries(ratings, chunk_rows[block])
            items, scores = self._rank_items(
                self.method, queries, depth, selection, ratings.repeats
            )
            items_by_row[chunk_rows[block]] = items
            user, offset = np.nonzero(items >= 0)
            if not len(user):
                return None
            item = items[user, offset].astype(np.int32)
            pairs = Pairs(user.astype(np.int32), item, np.full(len(user), np.nan))
            details = explain_entries(self.method, queries, pairs, self.items.titles)
            return details | {"score": scores[user, offset]}

        def generate_details() -> Iterator[Details]:
            # The first user fills the method's caches, before threads would each compute them.
            chunks = np.split(rows, range(1, len(rows), USERS_PER_CHUNK))
            block_size = min(BLOCK_CELLS // item_count, USERS_PER_BLOCK)
            for chunk in track(chunks, len(chunks), f"The lists of {len(rows):,} users"):
                yield from filter(
                    None, map_blocks(partial(make_block, chunk), len(chunk), block_size)
                )

        return Precomputed.from_lists(
            selection.allowed, selection.diversity, depth, items_by_row, generate_details()
        )

    def build_columns(
        self, items: Ints, details: Details, selection: Selection | None = None
    ) -> dict[str, Any]:
        """Return the same columns for every method, with nulls for those not in `details`."""
        hidden_titles = (selection or self.apply_rules(Rules())).hidden_titles
        columns = self.items.describe_rows(items)
        nulls = [None] * len(items)
        entries = details.get("reason", nulls), details.get("because", nulls), columns["title"]
        reasons = [format_reason(*entry, hidden_titles) for entry in zip(*entries, strict=True)]
        return {
            **columns,
            **{name: details.get(name, np.full(len(items), np.nan)) for name in NUMERIC_COLUMNS},
            "because": [because for because, _ in reasons],
            "reason": [reason for _, reason in reasons],
        }

    @property
    def fallback(self) -> str:
        """The name of the method for a request with no user and no history."""
        return "trending" if self.method.ratings.has_times else "popular"

    def _apply_rules(self, rules: Rules) -> Selection:
        requested = rules.filter_items(self.items)
        allowed = _intersect_masks(self._dataset_mask, requested.mask)
        diversity = (self.rules if rules.diversity is None else rules).diversity or 0.0
        stored = self.users.training.lists
        uses_stored_lists = bool(stored and stored.can_serve(allowed, diversity))
        excluded_rows, _ = self.items.match_names(self.rules.exclude + rules.exclude)
        hidden_titles = frozenset(map(normalize_title, self.items.titles[excluded_rows]))
        return Selection(allowed, diversity, requested.unknown, uses_stored_lists, hidden_titles)

    def _omit_items(self, selection: Selection, items: Ints) -> Selection:
        """Disallow `items`, and the items that share a title with one of them."""
        group = self.method.title_groups.group
        allowed = (group < 0) | ~np.isin(group, group[items])
        allowed[items] = False
        return selection._replace(allowed=_intersect_masks(allowed, selection.allowed))

    def _rank_items(
        self, method: Method[Any], queries: Queries, n: int, selection: Selection, repeats: Repeats
    ) -> tuple[Ints, Floats]:
        find_top = partial(
            find_top_items,
            method,
            allowed=selection.allowed,
            excluded=self._get_excluded(repeats),
            serving=True,
            omit_purchases=repeats == UNPURCHASED,
        )
        if not (selection.diversity and len(queries)):
            return find_top(queries, n)
        results = []
        for rows in split_blocks(len(queries), 20_000):  # bounds the (queries, POOL_SIZE) arrays
            pool = find_top(queries.take(rows), max(n, POOL_SIZE))
            results.append(self._diversifier.rerank_lists(*pool, n, selection.diversity))
        items, scores = (np.concatenate(column) for column in zip(*results, strict=True))
        return items, scores

    def _get_excluded(self, repeats: Repeats) -> Sparse | None:
        return None if repeats is True else self._excluded_matrix

    @cached_property
    def _diversifier(self) -> Diversifier:
        return Diversifier.from_method(self.method)

    @cached_property
    def _dataset_mask(self) -> Bools | None:
        return self.rules.filter_items(self.items).mask

    @cached_property
    def _excluded_matrix(self) -> Sparse | None:
        """`excluded`, reindexed to the method's users and items."""
        pairs = self.excluded
        if pairs is None:
            return None
        users = self.method.ratings.users
        items = self.method.rankable_items
        user = users.get_rows(pairs.users)[pairs.user]
        item = items.get_rows(pairs.items)[pairs.item]
        mask = (user >= 0) & (item >= 0)
        return pairs.with_rows(users, items, user[mask], item[mask], pairs.value[mask]).matrix()

    @cached_property
    def _complements(self) -> Complements:
        from tastemap.inference.complements import Complements

        return Complements.from_ratings(self.method.ratings, len(self.items.vocabulary))

    @cached_property
    def _fallback_method(self) -> Method[Any]:
        method_class = get_method_spec(self.fallback).load()
        if type(self.method) is method_class:
            return self.method
        fallback = method_class(self.method.ratings, method_class.Settings(), self.method.seed)
        if self.method.population:
            fallback.population = self.method.population
            fallback.fit()
        fallback.fitted_items = self.method.fitted_items
        return fallback


def describe_unknown_items(unknown: list[str]) -> list[str]:
    """Return one note that names the unknown items, or no note if there are none."""
    return [f"Ignored unknown items: {format_id_list(unknown)}."] if unknown else []


def _intersect_masks(first: Bools | None, second: Bools | None) -> Bools | None:
    if first is None:
        return second
    return first if second is None else first & second


def _are_masks_equal(first: Bools | None, second: Bools | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)
