"""One method's scores on one fold. All methods are scored on the same test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.cache import Stopwatch
from tastemap.evaluation.metrics import (
    DEFAULT_CUTOFF,
    compute_error_metrics,
    compute_exposure_metrics,
    compute_list_metrics,
    compute_ndcg,
    sum_errors_by_user,
)
from tastemap.evaluation.splits import Fold, mask_shared_pairs
from tastemap.inference.prediction import predict
from tastemap.inference.top_k import find_top_items
from tastemap.methods.base import Method, Queries
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.submatrix import ALL, Thresholds, build_submatrix
from tastemap.ratings.table import Ratings

MAX_SCORED_LISTS = 5_000
"""Past this many users, lists are scored on a seeded sample, unless `scores_all_users`."""
MAX_TEST_USER_FRACTION = 0.75
"""From this fraction of the training users, all are queried, so that others share the search."""


class Lists(NamedTuple):
    """The top-n lists that were scored."""

    users: Ints
    """Rows of the test users."""
    items: Ints
    """Rows of the training items, best first. A short list ends in -1."""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    by_user: dict[str, Floats]
    """For each test user: ratings, squared_error, absolute_error, lists (0 or 1) and ndcg."""
    predicted: Floats | None
    """For each of the `rated` evaluator's test ratings; None from a method that only ranks."""
    lists: Lists | None = None


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Scores fitted methods on one test set. The fields are those of `Fold`."""

    test: Ratings
    train: Ratings
    """Supplies the rating scale."""
    revealed: Ratings | None = None
    seed: int = 0
    in_session: bool = False
    excluded: Ratings | None = None
    scores_all_users: bool = False

    @classmethod
    def from_fold(cls, fold: Fold, seed: int) -> Evaluator:
        return cls(
            fold.test,
            fold.train,
            fold.revealed,
            seed,
            fold.in_session,
            fold.excluded,
            fold.scores_all_users,
        )

    @property
    def listed_items(self) -> Vocabulary:
        """The items whose rows the scored lists hold."""
        return self.train.items

    @property
    def new_user_histories(self) -> Ratings | None:
        """`revealed`, unless it continues the histories of training users."""
        return None if self.in_session else self.revealed

    @cached_property
    def scored_user_count(self) -> int:
        """The number of users whose lists are scored."""
        histories = self.train if self.revealed is None else self.revealed
        return len(self._select_scored_users(histories.users.get_rows(self.test.users) >= 0))

    @cached_property
    def rated(self) -> Evaluator | None:
        """The evaluator for rating prediction. For a log, it covers the rated pairs, if any."""
        if self.train.feedback == "ratings":
            return self
        train = self.train.rated
        test = self.test.rated
        if not (train and test):
            return None
        revealed = self.revealed.rated or None if self.revealed else None
        test = test.take(~mask_shared_pairs(test, revealed or train))
        return replace(self, test=test, train=train, revealed=revealed) if len(test) else None

    def evaluate_method(
        self,
        method: Method[Any],
        lists: bool = True,
        ratings: bool = True,
        cutoffs: Sequence[int] = (DEFAULT_CUTOFF,),
    ) -> Scores:
        test = self.test
        clock = Stopwatch(method.ratings.cache).get_elapsed_seconds
        start_time = clock()
        queries = self._build_queries(method)
        metrics: dict[str, float] = {}
        by_user: dict[str, Floats] = {"ratings": test.user_counts}
        predicted = None
        scored_lists = None
        if test.feedback == "clicks":
            errors = self._evaluate_rated_pairs(method.rating_predictor if ratings else None)
            metrics = errors.metrics
            by_user = errors.by_user
            predicted = errors.predicted
        elif ratings and method.predicts_ratings:
            pairs = queries.ratings.users.get_rows(test.users)[test.user], test.items, test.item
            predicted, covered = predict(method, queries, *pairs, test.time)
            metrics = {"predict_seconds": clock() - start_time, "coverage": float(covered.mean())}
            by_user = sum_errors_by_user(test, predicted)
            metrics |= compute_error_metrics(by_user, float(np.ptp(self.train.scale)))
        if lists:
            list_scores = self.evaluate_lists(method, queries, cutoffs=cutoffs)
            metrics = metrics | list_scores.metrics
            by_user = by_user | list_scores.by_user
            scored_lists = list_scores.lists
        return Scores({"test_ratings": len(test)} | metrics, by_user, predicted, scored_lists)

    def evaluate_lists(
        self,
        method: Method[Any],
        queries: Queries,
        allowed: Bools | None = None,
        cutoffs: Sequence[int] = (DEFAULT_CUTOFF,),
    ) -> Scores:
        """Score the lists of the test users who are among `queries`."""
        rows = queries.ratings.users.get_rows(self.test.users)
        scored_users = self._select_scored_users(rows >= 0)
        if not len(scored_users):
            return Scores({}, self._create_list_columns(), None)
        stopwatch = Stopwatch(method.ratings.cache)
        items = self._rank_users(method, queries, rows[scored_users], max(cutoffs), allowed)
        metrics = {"rank_seconds": stopwatch.get_elapsed_seconds()}
        accuracy, by_user = self._score_lists(method.ratings.items, scored_users, items, cutoffs)
        metrics |= accuracy
        metrics |= compute_exposure_metrics(items[:, :DEFAULT_CUTOFF], method.ratings.item_counts)
        return Scores(metrics, by_user, None, Lists(scored_users, items))

    def _score_lists(
        self, vocabulary: Vocabulary, users: Ints, items: Ints, cutoffs: Sequence[int]
    ) -> tuple[dict[str, float], dict[str, Floats]]:
        """Return the accuracy metrics, and the columns by test user, of the lists of `users`."""
        hits = self._find_hits(vocabulary, users, items)
        relevant_counts = self._relevant_counts[users]
        metrics: dict[str, float] = {}
        for cutoff in cutoffs:
            metrics |= compute_list_metrics(hits, relevant_counts, cutoff)
        by_user = self._create_list_columns()
        by_user["lists"][users] = 1
        by_user["ndcg"][users] = compute_ndcg(hits, relevant_counts)
        return metrics, by_user

    def _create_list_columns(self) -> dict[str, Floats]:
        user_count = len(self.test.users)
        return {"ndcg": np.zeros(user_count), "lists": np.zeros(user_count, dtype=np.int32)}

    def _build_queries(self, method: Method[Any]) -> Queries:
        queries = method.training_queries
        if self.revealed is not None:
            queries = method.fold_in_users(self.revealed)
        elif method.uses_neighbors:  # a neighbour search for users without test ratings is wasted
            rows = np.flatnonzero(self.test.users.get_rows(queries.ratings.users) >= 0)
            if 0 < len(rows) < MAX_TEST_USER_FRACTION * len(queries):
                queries = queries.take(rows)
        if not self.in_session:
            return queries
        # A training user's index keeps them from being their own neighbour.
        user_indices = method.ratings.users.get_rows(queries.ratings.users)
        return replace(queries, user_indices=user_indices, in_session=True)

    def _rank_users(
        self, method: Method[Any], queries: Queries, rows: Ints, n: int, allowed: Bools | None
    ) -> Ints:
        if self.excluded is None:
            return _find_lists(method, queries, rows, n, allowed)
        excluded = self.excluded.reindex_items(method.ratings.items)
        items = _find_lists(method, queries, rows, n + excluded.user_counts.max(), allowed)
        users = excluded.users.get_rows(queries.ratings.users)[rows]
        is_excluded = excluded.get_pair_indices(users[:, None], items) >= 0
        order = np.argsort(is_excluded, axis=1, kind="stable")[:, :n]
        return np.take_along_axis(np.where(is_excluded, -1, items), order, axis=1)

    def _evaluate_rated_pairs(self, rater: Method[Any] | None) -> Scores:
        size = len(self.test.users)
        if not (rater and self.rated):
            return Scores({}, {"ratings": np.zeros(size)}, None)
        scores = self.rated.evaluate_method(rater, lists=False)
        users = self.test.users.get_rows(self.rated.test.users)
        by_user = {name: np.bincount(users, sums, size) for name, sums in scores.by_user.items()}
        return replace(scores, by_user=by_user)

    @cached_property
    def _relevant_counts(self) -> Ints:
        return np.bincount(self.test.user[self.test.liked], minlength=len(self.test.users))

    def _select_scored_users(self, has_history: Bools) -> Ints:
        """Return the test users who have a history and a liked test item."""
        users = np.flatnonzero(has_history & (self._relevant_counts > 0))
        if len(users) > MAX_SCORED_LISTS and not self.scores_all_users:
            users = np.sort(np.random.default_rng(self.seed).permutation(users)[:MAX_SCORED_LISTS])
        return users

    def _find_hits(self, vocabulary: Vocabulary, users: Ints, items: Ints) -> Bools:
        columns = np.append(self.test.items.get_rows(vocabulary), -1)[items]
        return np.asarray(
            np.append(self.test.liked, False)[self.test.get_pair_indices(users[:, None], columns)]
        )


def _find_lists(
    method: Method[Any], queries: Queries, rows: Ints, n: int, allowed: Bools | None
) -> Ints:
    if 2 * len(rows) > len(queries):  # ranking every query is cheaper than copying most
        return np.asarray(find_top_items(method, queries, n, allowed)[0][rows])
    return find_top_items(method, queries.take(rows), n, allowed)[0]


@dataclass(frozen=True)
class GenreFold:
    """A fold restricted to a genre, selected by its training ratings alone."""

    train: Ratings
    evaluator: Evaluator
    positions: Ints
    """The indices of the evaluator's test ratings among those of the unrestricted fold."""
    support: Ints
    """For each test rating, its user's rating count in the genre."""
    validation: Evaluator | None = None
    """Scores a fit on `train` during tuning, if the split has its own validation events."""

    @classmethod
    def from_fold(cls, fold: Fold, genre: str, thresholds: Thresholds, seed: int) -> GenreFold:
        train = build_submatrix(fold.train, genre, thresholds)

        def mask_genre(ratings: Ratings) -> Bools:
            return np.asarray(train.items.get_rows(ratings.items)[ratings.item] >= 0)

        def restrict_items(ratings: Ratings | None) -> Ratings | None:
            return ratings if ratings is None or genre == ALL else ratings.take(mask_genre(ratings))

        test = fold.test
        revealed = restrict_items(fold.revealed)
        histories = train if revealed is None else revealed
        history_rows = histories.users.get_rows(test.users)
        support = np.append(histories.user_counts, 0)[history_rows][test.user]
        positions = np.arange(len(test))
        if genre != ALL:
            positions = positions[(support > 0) & mask_genre(test)]
            test = test.take(positions)
        evaluator = Evaluator.from_fold(replace(fold, test=test, revealed=revealed), seed)
        validation = None
        if (validation_events := restrict_items(fold.validation)) is not None:
            validation = replace(evaluator, test=validation_events, train=train, revealed=None)
        return cls(train, evaluator, positions, support[positions], validation)
