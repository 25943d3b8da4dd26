"""The backtest segment `new_items`: a shelf of the items that had no events at the cut-off."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tastemap._utils.arrays import Ints
from tastemap.evaluation.metrics import DEFAULT_CUTOFF
from tastemap.evaluation.scoring import Evaluator, Lists, Scores
from tastemap.inference.top_k import find_top_items
from tastemap.methods.base import Method
from tastemap.methods.registry import get_method_spec
from tastemap.persistence import archive
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary


class NewItemEvaluator(Evaluator):
    """Ranks the unrated items of `train`'s catalogue, as a request with `only` those items does.

    Their order depends on the history alone, so all methods share one computation. The popularity
    baselines are scored on an anonymous visitor's shelf, which shows what the history adds.
    """

    @property
    def listed_items(self) -> Vocabulary:
        return self._baseline.rankable_items

    def evaluate_method(
        self,
        method: Method[Any],
        lists: bool = True,
        ratings: bool = True,
        cutoffs: Sequence[int] = (DEFAULT_CUTOFF,),
    ) -> Scores:
        test = self.test
        users = self._select_scored_users(np.ones(len(test.users), bool))
        key = isinstance(method, type(self._baseline)), max(cutoffs)
        items = test.get_cached(("shelves", *key), lambda: self._rank_shelves(users, *key))
        metrics, by_user = self._score_lists(self.listed_items, users, items, cutoffs)
        return Scores({"test_ratings": len(test), **metrics}, by_user, None, Lists(users, items))

    def _rank_shelves(self, users: Ints, is_anonymous: bool, n: int) -> Ints:
        method = self._baseline
        queries = method.training_queries.take(self.train.users.get_rows(self.test.users)[users])
        if is_anonymous:
            no_rows = np.empty(0, np.int32)
            visitor = Vocabulary.from_ids(["(new user)"])
            queries = method.fold_in_users(
                self.train.with_rows(visitor, self.train.items, no_rows, no_rows, np.empty(0))
            )
        is_unrated = np.arange(len(self.listed_items)) >= len(self.train.items)
        items, _ = find_top_items(method, queries, n, is_unrated, serving=True)
        return np.broadcast_to(items, (len(users), items.shape[1])).copy()

    @cached_property
    def _baseline(self) -> Method[Any]:
        method_class = get_method_spec("popular").load()
        return method_class(self.train, method_class.Settings(), self.seed)


def hash_item_content(catalogue: Catalogue, items: Vocabulary) -> str:
    """Hash the content of `items` beyond titles and genres, or return "" if there is none.

    Numbers are left out, so that a changed price does not fit every window again.
    """
    content = catalogue.take_content(items)
    columns = {
        name: {id_: cell for id_, cell in sorted(cells.items()) if isinstance(cell, str)}
        for name, cells in content.columns.items()
    }
    if not (columns or content.embeddings):
        return ""
    return archive.compute_hash((columns, sorted(content.embeddings.items())))
