"""`atlas` and its control, `atlas_linear`."""

from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Texts
from tastemap.methods.atlas.cold_start import ItemPrior, select_genres
from tastemap.methods.atlas.lists.content import Content
from tastemap.methods.atlas.lists.model import ListModel
from tastemap.methods.atlas.lists.reranker import TrainingData
from tastemap.methods.atlas.lists.similar import ItemSimilarity
from tastemap.methods.atlas.posterior import Posterior
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Search, Settings
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.methods.atlas.lists.reasons import Explainer
    from tastemap.methods.atlas.lists.signals import Signals


class LinearSettings(Settings):
    n_components: Annotated[
        int, Field(ge=1, le=256, description="The most latent factors."), Search(8, 64)
    ] = 32
    sweeps: Annotated[
        int | None,
        Field(ge=2, description="Gibbs sweeps; by default, from 36 to 80 by size."),
    ] = None
    caution: Annotated[
        float,
        Field(gt=0, description="Multiplies the noise variance when a user is folded in."),
        Search(0.8, 2.5),
    ] = 1.15
    timeless: Annotated[
        bool, Field(description="Lists ignore recency and trends, even where there are times.")
    ] = False


class AtlasSettings(LinearSettings):
    curvature: Annotated[
        float,
        Field(gt=0, le=100, description="The RBF kernel's inverse squared length scale."),
        Search(0.5, 6),
    ] = 2.5


class Atlas(Method[LinearSettings]):
    """r(u, i) = m(i) + p(u)·q(i), which is also a feature of the list model.

    For clicks there is no rating model, and `posterior` is None.
    """

    Settings: ClassVar[type[Settings]] = AtlasSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: LinearSettings) -> int:
        factor_bytes = 40 * settings.n_components * sum(ratings.shape)
        return super().memory(ratings, settings) + factor_bytes + ListModel.estimate_memory(ratings)

    def fit(self) -> Floats:
        from tastemap.methods.atlas.item_kernel import LANDMARK_COUNT

        ratings = self.ratings
        sweeps = self._sweep_count
        self.fitted_items = len(ratings.items)
        self.posterior = self._fit_posterior(ratings, sweeps)
        self.predicts_ratings = self.posterior is not None
        if self.posterior is not None:
            genres = select_genres(ratings)
            self.item_prior = ItemPrior.fit(ratings, genres, self.posterior)
            rank = len(self.posterior.prior_variance)
            if rank < self.settings.n_components:
                self.notes["n_components"] = rank
            if isinstance(self.settings, AtlasSettings) and len(ratings.items) > LANDMARK_COUNT:
                self.notes["landmarks"] = LANDMARK_COUNT
            if len(genres) < len(ratings.genre_items):
                self.notes["genres_used"] = len(genres)
            self.notes |= {"sweeps": sweeps, "noise": self.posterior.noise_std}
        self.saved_lists: ListModel | None = None
        return self.place(ratings)

    def prepare_lists(self) -> None:
        self.saved_lists = self.lists
        self.notes["list_weights"] = self.lists.origin

    def place(self, histories: Ratings) -> Floats:
        """Return the posterior mean or, for clicks, the history's mean direction."""
        if self.posterior is not None:
            return self.posterior.fold_in_users(histories)
        from tastemap.methods.linalg.row_sums import sum_vectors

        likes = (
            histories.indptr.astype(np.int64),
            histories.item,
            histories.liked.astype(np.float32),
        )
        return normalize_rows(sum_vectors(likes, self._embedding))

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        if self.posterior is None:
            return np.full(len(pairs.user), np.nan)
        return self.posterior.predict_ratings(queries.coordinates, pairs.user, pairs.item)

    def rate_unrated(self, queries: Queries, user: Ints, item_ids: Texts, time: Floats) -> Floats:
        """Predict from the item's genres; NaN if it has none."""
        catalogue = self.ratings.catalogue
        ids, item = np.unique(item_ids, return_inverse=True)
        vectors = self.item_prior.compute_means(catalogue, ids)
        vectors[[not catalogue.genres.get(id_) for id_ in ids]] = np.nan
        item_means = vectors[item, 0]
        return np.asarray(item_means + np.vecdot(queries.coordinates[user], vectors[item, 1:]))

    def predict_bounds(self, queries: Queries, pairs: Pairs, level: float) -> Floats:
        """Return three rows, clipped to the scale: lower bound, prediction and upper bound."""
        assert self.posterior is not None
        std = self.posterior.predict_std(
            queries.ratings, queries.coordinates, pairs.user, pairs.item
        )
        z_score = NormalDist().inv_cdf(0.5 + level / 2)
        bounds = self.rate(queries, pairs) + np.multiply.outer([-z_score, 0, z_score], std)
        return np.asarray(bounds.clip(*self.ratings.scale))

    def rank(self, queries: Queries) -> Floats:
        return self.lists.score_items(self.signals, queries)

    def explain(self, query: Queries, items: Ints) -> dict[str, Any]:
        return self.explain_all(
            query, Pairs(np.zeros_like(items), items, np.full(len(items), np.nan))
        )

    def explain_all(self, queries: Queries, pairs: Pairs) -> dict[str, Any]:
        columns = self._explainer.explain_entries(queries.ratings, pairs.user, pairs.item)
        if self.posterior is None:
            return columns
        low, predicted, high = self.predict_bounds(queries, pairs, 0.9)
        return {"predicted_rating": predicted, "low": low, "high": high} | columns

    def item_coordinates(self) -> Floats:
        return self._embedding

    def compute_item_similarity(self, rows: Ints) -> Floats:
        return self._similarity.compute_rows(rows)

    def absorb(self, before: Self, changed: Ints) -> None:
        """Keep the fitted items' vectors, and re-estimate later items from all their ratings."""
        ratings = self.ratings
        lists = before.saved_lists
        self.saved_lists = lists and lists.with_ratings(ratings, self.population)
        rater_rows = np.unique(ratings.user[ratings.item >= self.fitted_items])
        if len(rater_rows) and self.posterior is not None:
            raters = ratings.take_users(rater_rows)
            factors = self.place(raters.reindex_items(ratings.items.take(slice(self.fitted_items))))
            self.posterior = self.item_prior.fold_in_items(
                self.posterior, self.fitted_items, raters, factors
            )
        super().absorb(before, np.union1d(changed, rater_rows))

    def build_examples(self, lists: ListModel) -> TrainingData:
        """Build the reranker's training data. The inner rating models get fewer sweeps."""
        fit_posterior = partial(self._fit_posterior, sweeps=max(self._sweep_count // 6, 2))
        return lists.build_examples(self.ratings, fit_posterior, self.seed)

    @cached_property
    def lists(self) -> ListModel:
        """The saved list model. If there is none, as in format 1, it is fitted on first use."""
        if self.saved_lists:
            return self.saved_lists
        data = self.build_examples(self._fixed_lists)
        return self._fixed_lists.train_rankers(self.ratings, data, self.seed)

    @cached_property
    def signals(self) -> Signals:
        return self.lists.build_signals(self.ratings, self.posterior)

    @property
    def _sweep_count(self) -> int:
        return self.settings.sweeps or min(max(int(len(self.ratings) ** 0.5 / 5), 36), 80)

    def _fit_posterior(self, ratings: Ratings, sweeps: int) -> Posterior | None:
        from tastemap.methods.atlas.training import train_posterior

        if ratings.feedback == "clicks":
            return None
        settings = self.settings
        genres = select_genres(ratings)
        rank = min(settings.n_components, 4 + int(len(ratings) ** 0.5 / 10))
        curvature = settings.curvature if isinstance(settings, AtlasSettings) else 0.0
        return train_posterior(
            ratings, genres, rank, curvature, sweeps, settings.caution, self.seed
        )

    @cached_property
    def _fixed_lists(self) -> ListModel:
        ratings = self.ratings
        forward = ratings.has_times and not (ratings.timeless or self.settings.timeless)
        return ListModel.from_ratings(ratings, forward)

    @cached_property
    def _embedding(self) -> Floats:
        return (self.saved_lists or self._fixed_lists).graph.embed_items(self.settings.n_components)

    @cached_property
    def _explainer(self) -> Explainer:
        from tastemap.methods.atlas.lists.reasons import Explainer

        return Explainer(self.signals, self._content)

    @cached_property
    def _content(self) -> Content:
        """From the current catalogue, which may be newer than the fit's."""
        return Content.from_catalogue(self.ratings.catalogue, self.ratings.items)

    @cached_property
    def _similarity(self) -> ItemSimilarity:
        return ItemSimilarity(self.lists.graph, self.lists.activity.likes, self._content)


class AtlasLinear(Atlas):
    """The same model with a linear kernel, as a control for the RBF kernel."""

    Settings: ClassVar[type[Settings]] = LinearSettings
