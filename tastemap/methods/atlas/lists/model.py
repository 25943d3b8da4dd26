"""The saved part of atlas's list model: its training, its updates and its scores."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import split_blocks
from tastemap.methods.atlas.lists.activity import Activity
from tastemap.methods.atlas.lists.content import Content
from tastemap.methods.atlas.lists.features import FEATURES
from tastemap.methods.atlas.lists.graph import ItemGraph
from tastemap.methods.atlas.lists.order import Transitions
from tastemap.methods.atlas.lists.reranker import (
    EXCLUDED,
    SAMPLED_CANDIDATES,
    Examples,
    Reranker,
    TrainingData,
    apply_softmax,
)
from tastemap.methods.atlas.posterior import Posterior
from tastemap.methods.base import Queries
from tastemap.methods.population import Population
from tastemap.methods.ranking_method import RankingMethod
from tastemap.methods.registry import get_method_spec
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.methods.atlas.lists.signals import Signals

MIN_LEARNING_PAIRS = 50_000
"""Smaller data sets use the fixed weights, which training would improve little."""
MIN_FORWARD_LEARNING_PAIRS = 20_000
"""Lower, because the best weights of the time features differ greatly between logs."""
SIGNAL_METHODS = "ease", "graph_filter"
MAX_METHOD_ITEMS = 4_000
"""Those methods score every item, which costs more than the other signals past this count."""
USERS_PER_BATCH = 64


@dataclass(frozen=True, eq=False)
class ListModel:
    graph: ItemGraph
    activity: Activity
    content: Content
    ranker: Reranker
    """Ranks for the coming period or, without times, for a random sample of the user's likes."""
    origin: str
    """How the rankers' weights were obtained, for the note `list_weights`."""
    transitions: Transitions = field(default_factory=Transitions.create_empty)
    methods: dict[str, RankingMethod[Any]] = field(default_factory=dict)
    """Other methods whose scores are features, by name."""
    next_ranker: Reranker | None = None
    """Ranks for the next event, and the rest of its basket. Only a log with times has one."""

    @staticmethod
    def estimate_memory(ratings: Ratings) -> int:
        from tastemap.methods.atlas.lists.examples import MAX_EXAMPLES, MAX_NEXT_EXAMPLES
        from tastemap.methods.item_item.random_walk import estimate_transition_memory

        item_count = len(ratings.items)
        example_count = min(3 * len(ratings.users), MAX_EXAMPLES)
        size = 10_000 * item_count + 16 * item_count**2 * (item_count <= MAX_METHOD_ITEMS)
        if ratings.feedback == "clicks" and ratings.has_times:
            example_count += min(len(ratings) // 4, MAX_NEXT_EXAMPLES)
            size += estimate_transition_memory(ratings)
        if len(ratings) >= MIN_FORWARD_LEARNING_PAIRS:
            size += 8 * example_count * min(SAMPLED_CANDIDATES, item_count) * len(FEATURES)
        return size

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, forward: bool, content: Content | None = None
    ) -> ListModel:
        """Build a model with fixed weights, for future events if `forward`."""
        model = cls(
            ItemGraph.from_ratings(ratings),
            Activity.from_ratings(ratings, forward),
            content or Content.from_catalogue(ratings.catalogue, ratings.items),
            Reranker.create_fixed(is_next=False),
            "fixed",
        )
        if not forward or ratings.feedback != "clicks":
            return model
        next_ranker = Reranker.create_fixed(is_next=True)
        return replace(
            model, transitions=Transitions.from_ratings(ratings), next_ranker=next_ranker
        )

    @limit_blas_to_one_thread()
    def build_examples(
        self, ratings: Ratings, fit_posterior: Callable[[Ratings], Posterior | None], seed: int
    ) -> TrainingData:
        """Too little data gives no examples. `fit_posterior` is called on each inner split."""
        from tastemap.methods.atlas.lists import examples

        forward = self.activity.forward
        if len(ratings) < (MIN_FORWARD_LEARNING_PAIRS if forward else MIN_LEARNING_PAIRS):
            return TrainingData()
        rng = np.random.default_rng(seed)
        sample = examples.sample_users(ratings, rng)
        time_splits = examples.make_time_splits(sample, rng) if forward else []

        def fit_signals(train: Ratings) -> Signals:
            content = self.content.take_rows(ratings.items.get_rows(train.items))
            model = ListModel.from_ratings(train, bool(time_splits), content)
            model = replace(model, methods=self._fit_methods(train))
            return model.build_signals(train, fit_posterior(train))

        splits = time_splits or examples.make_random_splits(sample, rng)
        has_order = bool(time_splits and self.next_ranker)
        data = examples.collect_examples(sample, splits, fit_signals, has_order, rng)
        return replace(data, source="earlier windows" if time_splits else "held-out pairs")

    @limit_blas_to_one_thread()
    def train_rankers(
        self, ratings: Ratings, data: TrainingData, seed: int, ablated_signals: Collection[str] = ()
    ) -> ListModel:
        """A ranker without examples keeps its fixed weights."""
        if data.window is None:
            return self
        feature_mask = np.array(
            [feature.trainable and feature.signal not in ablated_signals for feature in FEATURES]
        )

        def train_ranker(examples: Examples, is_next: bool) -> Reranker:
            ranker = Reranker.create_fixed(is_next, ablated_signals)
            mask = feature_mask[: len(ranker.linear)]
            # The network would learn to cancel an untrainable feature, so that is added last.
            trainable = Reranker.from_linear(ranker.linear * mask)
            trained = trainable.fit_correction(examples, mask, np.random.default_rng(seed))
            return replace(trained, linear=trained.linear + ranker.linear * ~mask)

        return replace(
            self,
            ranker=train_ranker(data.window, False),
            next_ranker=train_ranker(data.next_event, True)
            if data.next_event
            else self.next_ranker,
            methods=self.methods or self._fit_methods(ratings),
            origin=f"learnt on {data.source}",
        )

    def with_ratings(self, ratings: Ratings, population: Population | None) -> ListModel:
        """Recompute the activity and, only if `ratings` has new items, the graph and content."""
        activity = Activity.from_ratings(ratings, self.activity.forward, population)
        model = replace(self, activity=activity)
        if len(ratings.items) == len(self.graph.neighbors):
            return model
        return replace(
            model,
            graph=self.graph.add_items(ratings),
            content=Content.from_catalogue(ratings.catalogue, ratings.items),
        )

    def build_signals(self, ratings: Ratings, posterior: Posterior | None) -> Signals:
        from tastemap.methods.atlas.lists.signals import Signals

        parts = self.graph, self.activity, self.content, self.transitions, self.methods
        return Signals(ratings, *parts, posterior)

    def score_items(self, signals: Signals, queries: Queries) -> Floats:
        """Return (users, items) scores: for a candidate, the probability of being liked next."""
        histories = queries.ratings
        if len(queries) > USERS_PER_BATCH:
            scores = np.empty(histories.shape, np.float32)
            for rows in split_blocks(len(queries), USERS_PER_BATCH):
                scores[rows] = self.score_items(signals, queries.take(rows))
            return scores
        ranker = self.ranker
        in_session = None
        # Unless the fit allows repeats, only the ranker of the next event has learnt them.
        needs_repeats = histories.repeats and not signals.ratings.repeats
        if self.next_ranker and (queries.in_session or needs_repeats):
            ranker = self.next_ranker
            in_session = np.full(len(queries), queries.in_session)
        candidates = signals.retrieve_candidates(histories, queries.coordinates, in_session)
        logits = ranker.compute_logits(candidates.features)
        probabilities = apply_softmax(np.where(candidates.allowed, logits, EXCLUDED))
        # Other items rank below the candidates in retrieval order, so filtered lists stay full.
        scores = candidates.retrieval_scores
        candidate_cells = np.arange(len(queries))[:, None], candidates.items
        min_probability = probabilities.min(axis=1, where=candidates.allowed, initial=1)
        scores[candidate_cells] = 0
        scores *= (0.9 * min_probability / (scores.max(axis=1) + 1e-9))[:, None]
        scores[candidate_cells] = probabilities
        return scores

    def _fit_methods(self, train: Ratings) -> dict[str, RankingMethod[Any]]:
        """Forward in time these methods add nothing to the other signals, so they are omitted."""
        if self.activity.forward or len(self.graph.neighbors) > MAX_METHOD_ITEMS:
            return {}
        methods = {}
        for name in SIGNAL_METHODS:
            method_class: Any = get_method_spec(name).load()
            methods[name] = method_class(train, method_class.Settings(), 0).without_events()
        return methods
