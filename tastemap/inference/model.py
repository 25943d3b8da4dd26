"""The public interface of a fitted method, which takes ids and returns DataFrames."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.inference.conditions import Where
from tastemap.inference.histories import History, parse_history
from tastemap.inference.item_lookup import Names, format_id_list, to_list
from tastemap.inference.precomputed import Precomputed
from tastemap.inference.prediction import predict
from tastemap.inference.recommender import (
    MAX_OFFSET,
    FindErased,
    Recommender,
    Relation,
    Selection,
    describe_unknown_items,
)
from tastemap.inference.repeats import Repeats
from tastemap.inference.rules import Rules
from tastemap.inference.users import OtherPartitions
from tastemap.methods.base import Method, Notes, Pairs, Queries
from tastemap.methods.registry import METHODS
from tastemap.persistence import archive
from tastemap.plugins.registry import register_method
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.frames import read_pairs
from tastemap.ratings.table import Ratings


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted recommender, as returned by `fit`, `load` and `open_model`.

    A model is immutable. Ids are text, so `7` and `"7"` name the same user. The data set's rules,
    if it has any, apply to every list in addition to a call's arguments.

    Examples:
        >>> import tastemap
        >>> tastemap.fit("popular", "demo:2000").name
        'popular'
    """

    name: str
    method: Method[Any]
    excluded: Ratings | None = None
    """Pairs outside the training data that lists also omit, such as those of a test file."""
    rules: Rules | None = None
    """The data set's rules, which hold for every list."""
    precomputed: Precomputed | None = None
    find_erased: FindErased | None = None
    """Keeps users out of audiences while their erasure from the stored model is pending."""
    other_partitions: OtherPartitions | None = None
    """If the model was fitted on a sample of a study's users, the other users."""

    def __repr__(self) -> str:
        return f"<{self.name} model of {repr(self.ratings)[1:]}"

    def _repr_html_(self) -> str:
        rows = {
            "method": METHODS[self.name].summary if self.name in METHODS else "your own",
            "fitted on": repr(self.ratings)[1:-1],
            "gives": "lists and predicted ratings" if self.method.predicts_ratings else "lists",
            "settings": ", ".join(f"{name}={value!r}" for name, value in self.settings.items()),
            "notes": ", ".join(f"{name}: {value}" for name, value in self.notes.items()),
        }
        cells = "".join(
            f'<tr><th>{heading}</th><td style="text-align: left">{escape(text)}</td></tr>'
            for heading, text in rows.items()
            if text
        )
        return f"<p><b>{escape(self.name)}</b> model</p><table>{cells}</table>"

    @property
    def ratings(self) -> Ratings:
        """The training data, including any updates."""
        return self.method.ratings

    @property
    def settings(self) -> dict[str, Any]:
        """The method's settings, including the defaults."""
        return dict(self.method.settings)

    @property
    def notes(self) -> Notes:
        """The values that the fit chose or adjusted automatically, by name."""
        return dict(self.method.notes)

    @property
    def embedding(self) -> pd.DataFrame:
        """Each user's coordinates, by `user_id`. A method without an embedding gives no columns."""
        method = self.method.without_guests()
        index = pd.Index(method.ratings.users.ids, name="user_id")
        return pd.DataFrame(method.coordinates, index, copy=True)

    @property
    def item_embedding(self) -> pd.DataFrame:
        """A unit vector for each item, indexed by `item_id`."""
        index = pd.Index(self.ratings.items.ids, name="item_id")
        return pd.DataFrame(self.method.item_coordinates(), index, copy=True)

    def predict(self, pairs: pd.DataFrame) -> Floats:
        """Predict ratings for pairs of a user and an item.

        An unknown user or item gets the mean rating plus the bias that is known, with a
        `TastemapWarning` that counts such pairs.

        Args:
            pairs: A frame with the columns `user_id`, `item_id` and, optionally, `rated_at`.

        Returns:
            One rating per row of `pairs`, clipped to the scale.

        Raises:
            TastemapError: If a column is missing, the method only ranks, or the data has no
                ratings.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("bias", "demo:2000")
            >>> model.predict(model.ratings.to_frame().head(3)).shape
            (3,)
        """
        if not self.method.predicts_ratings:
            return self._rating_model.predict(pairs)
        return self._predict_pairs(*self._read_pairs(pairs))

    def predict_interval(self, pairs: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """Predict an interval for each rating. Only the `atlas` methods support this.

        Args:
            pairs: A frame as for `predict`. An unknown user or item gets the whole scale.
            level: The expected fraction of ratings inside their interval, between 0 and 1.

        Returns:
            A frame with the index of `pairs` and the columns `low` and `high`.

        Raises:
            TastemapError: If the method has no intervals, the data has no ratings, or `level` is
                out of range.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("atlas", "demo:2000")
            >>> list(model.predict_interval(model.ratings.to_frame().head(3), level=0.8))
            ['low', 'high']
        """
        if not hasattr(self.method, "predict_bounds"):
            raise TastemapError(f"{self.name} gives no intervals; the atlas methods do.")
        if not self.method.predicts_ratings:
            return self._rating_model.predict_interval(pairs, level)
        if not 0 < level < 1:
            raise TastemapError(f"level must lie between 0 and 1, not {level}.")
        queries, user, items, item, time = self._read_pairs(pairs)
        item = self.ratings.items.get_rows(items)[item]
        rows = np.flatnonzero((user >= 0) & (item >= 0))
        rows = rows[np.argsort(user[rows], kind="stable")]
        bounds = np.tile(self.ratings.scale, (len(pairs), 1))
        if len(rows):
            sorted_pairs = Pairs(user[rows], item[rows], time[rows])
            low, _, high = self.method.predict_bounds(queries, sorted_pairs, level)
            bounds[rows] = np.column_stack([low, high])
        return pd.DataFrame(bounds, pairs.index, ["low", "high"])

    def predict_new(self, history: History, item_ids: Iterable[object]) -> Floats:
        """Predict ratings for a user who is not in the training data, without a refit.

        Args:
            history: The user's ratings, in any form that `recommend` takes.
            item_ids: One item id or several.

        Returns:
            One rating per item of `item_ids`, clipped to the scale.

        Raises:
            TastemapError: If a rating in `history` is off the scale, the method only ranks, or
                the data has no ratings.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("bias", "demo:2000")
            >>> model.predict_new({"1": 5, "2": 3}, ["3", "4"]).shape
            (2,)
        """
        if not self.method.predicts_ratings:
            return self._rating_model.predict_new(history, item_ids)
        pairs = pd.DataFrame({"item_id": pd.Series(to_list(item_ids), dtype=object), "user_id": 0})
        _, user, items, item, time = read_pairs(pairs, self.ratings)
        parsed = parse_history(history, self.recommender.items)
        _emit_warnings(*parsed.notes)
        if parsed.unrated is not None:
            unrated_ids = format_id_list(parsed.unrated.items.ids[parsed.unrated.item])
            _emit_warnings(f"Ignored items that nobody has rated: {unrated_ids}.")
        return self._predict_pairs(
            self.method.fold_in_users(parsed.ratings), user, items, item, time
        )

    def recommend(
        self,
        user: object = None,
        history: History | None = None,
        n: int = 10,
        genre: Names = None,
        exclude: Names = (),
        *,
        only: Names = None,
        where: Where = None,
        diversity: float | None = None,
        cart: Names = None,
        repeats: Repeats | None = None,
        offset: int = 0,
    ) -> pd.DataFrame:
        """Recommend items for a known user, a history, a cart, or any combination of them.

        With none, the list is that of `trending`, or of `popular` if the data has no times.
        Filters apply before the list is cut, so it is full whenever `n` items qualify.

        Args:
            user: The id of a user in the training data.
            history: Items by id or title: a list, a dict of their ratings (for clicks, their
                counts), or a frame with `item_id` and, optionally, `rating` and `rated_at`. An
                item without a rating counts as a favourite, or as one click. With `user`, it is
                added to that user's history. Unknown items are ignored with a warning. A list, or
                the rows of a frame without times, is in chronological order, oldest first, and
                follows all training events. A dict has no order.
            n: The maximum number of items.
            genre: One genre or several. An item must have at least one of them.
            exclude: Ids or titles of items to omit.
            only: Ids or titles of the only items allowed, or the path of a file of ids. Unknown
                ones are ignored with a warning.
            where: Conditions on the items table that must all hold, as a mapping such as
                `{"in_stock": True, "price": {"<": 20}}` or as texts such as `"price<20"`.
            diversity: From 0 to 1. Higher values give more varied and less popular items. The
                default is the data set's rule, or 0.
            cart: Ids or titles of the items in a cart. They count as simultaneous events after
                `history`, and the list omits them.
            repeats: Whether the list may contain items that the user has had. `"unpurchased"`
                allows those that were viewed or added to a cart, but not bought. The default is
                the fit's setting, or True for a `cart` in a log of clicks or purchases.
            offset: The number of items to skip, at most 10,000, for a later page.

        Returns:
            A frame in rank order with the columns `item_id`, `title`, `score`, `predicted_rating`,
            `low`, `high`, `because` and `reason`. A column that the method lacks is null.

        Raises:
            TastemapError: If `user`, a genre, a column or an item in `exclude` is unknown, a
                rating in `history` is off the scale, `n`, `offset` or `diversity` is out of
                range, or `repeats` is `"unpurchased"` and the data has no kinds of event.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("bias", "demo:2000")
            >>> len(model.recommend(user=7, n=3))
            3
            >>> model.recommend(history={"1": 5}, only=["1", "2"]).item_id.tolist()
            ['2']
        """
        selection = self._apply_rules(genre, exclude, only, where, diversity)
        known_user = None if user is None else self.recommender.users.resolve_user(user)
        if isinstance(cart, pd.DataFrame):
            raise TastemapError("cart must be a list of items, such as a frame's column item_id.")
        result = self.recommender.recommend(
            known_user,
            history,
            _validate_count(n),
            selection,
            cart=to_list(cart),
            repeats=repeats,
            offset=_validate_offset(offset),
        )
        _emit_warnings(*result.notes)
        return _build_frame(result.columns)

    def recommend_all(
        self,
        n: int = 10,
        genre: Names = None,
        exclude: Names = (),
        *,
        only: Names = None,
        where: Where = None,
        diversity: float | None = None,
        repeats: Repeats | None = None,
    ) -> pd.DataFrame:
        """Recommend items for every user in the training data.

        Args:
            n: The maximum number of items per user.
            genre: One genre or several. An item must have at least one of them.
            exclude: Ids or titles of items to omit.
            only: Ids or titles of the only items allowed, or the path of a file of ids. Unknown
                ones are ignored with a warning.
            where: Conditions on the items table that must all hold, as a mapping such as
                `{"in_stock": True, "price": {"<": 20}}` or as texts such as `"price<20"`.
            diversity: From 0 to 1. Higher values give more varied and less popular items. The
                default is the data set's rule, or 0.
            repeats: As for `recommend`.

        Returns:
            A frame with the columns `user_id`, `rank` (from 1), `item_id` and `score`.

        Raises:
            TastemapError: If a genre, a column or an item in `exclude` is unknown, or `n` or
                `diversity` is out of range.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("popular", "demo:2000")
            >>> list(model.recommend_all(n=3))
            ['user_id', 'rank', 'item_id', 'score']
        """
        selection = self._apply_rules(genre, exclude, only, where, diversity)
        users, rank, item, score = self.recommender.recommend_all(
            _validate_count(n), selection, repeats
        )
        items = self.method.rankable_items.ids[item]
        return pd.DataFrame({"user_id": users, "rank": rank, "item_id": items, "score": score})

    def recommend_users(
        self, item: object, n: int = 10, *, repeats: Repeats | None = None
    ) -> pd.DataFrame:
        """Find the users who are most likely to take an item next.

        A user's score is the probability that their next item is this one, times their recent
        activity, so scores compare across users. Guest sessions are never listed.

        Args:
            item: An item's id or title. If the data set's rules exclude it, the result is empty,
                with a warning.
            n: The maximum number of users.
            repeats: Whether to include users who have had the item, as for `recommend`.

        Returns:
            A frame, most likely first, with the columns `user_id` and `score`.

        Raises:
            TastemapError: If `item` is unknown or the title of several items, `n` is not a
                positive integer, or `repeats` is invalid.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("svd", "demo:2000")
            >>> list(model.recommend_users("1", n=3))
            ['user_id', 'score']
        """
        row = self.recommender.items.resolve_row(item)
        result = self.recommender.recommend_users(
            row, _validate_count(n), repeats, self.find_erased
        )
        _emit_warnings(*result.notes)
        return _build_frame(result.columns)

    def similar_users(self, user: object, n: int = 10) -> pd.DataFrame:
        """Find a user's nearest neighbours.

        Args:
            user: The id of a user in the training data.
            n: The maximum number of neighbours.

        Returns:
            A frame, nearest first, with the columns `user_id`, `distance` and `corated`, which is
            the number of items that both users have.

        Raises:
            TastemapError: If `user` is unknown or `n` is not a positive integer.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("svd", "demo:2000")
            >>> len(model.similar_users(7, n=3))
            3
        """
        method = self.method.without_guests()
        users = self.recommender.users
        partition, row = users.resolve_user(user)
        query = users.build_queries(partition.ratings, np.array([row]))
        query = replace(query, user_indices=method.ratings.users.get_rows([user]))
        (rows,), (distances,) = method.find_nearest_users(query, _validate_count(n))
        neighbors = method.ratings.take_users(rows)
        is_shared = np.isin(neighbors.item, query.ratings.item)
        corated = np.bincount(neighbors.user[is_shared], minlength=len(rows))
        return pd.DataFrame(
            {"user_id": neighbors.users.ids, "distance": distances, "corated": corated}
        )

    def similar_items(
        self,
        item: object,
        n: int = 10,
        genre: Names = None,
        exclude: Names = (),
        *,
        only: Names = None,
        where: Where = None,
        relation: Relation = "similar",
        offset: int = 0,
    ) -> pd.DataFrame:
        """Find the items that are most similar to one item, or most often bought with it.

        Args:
            item: An item's id or title.
            n: The maximum number of items.
            genre: One genre or several. An item must have at least one of them.
            exclude: Ids or titles of items to omit.
            only: Ids or titles of the only items allowed, or the path of a file of ids. Unknown
                ones are ignored with a warning.
            where: Conditions on the items table that must all hold, as a mapping such as
                `{"in_stock": True, "price": {"<": 20}}` or as texts such as `"price<20"`.
            relation: `"similar"` for alternatives, or `"bought_together"` for the items that
                share an order or a session with `item` more often than by chance.
            offset: The number of items to skip, at most 10,000, for a later page.

        Returns:
            A frame, most similar first, with the columns `item_id`, `title` and `similarity`.

        Raises:
            TastemapError: If `item`, a genre, a column or an item in `exclude` is unknown, `item`
                is the title of several items, or `n`, `offset` or `relation` is invalid.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("svd", "demo:2000")
            >>> len(model.similar_items("1", n=3))
            3
        """
        items = self.recommender.items
        selection = self._apply_rules(genre, exclude, only, where)
        rows, similarity = self.recommender.find_similar(
            items.resolve_row(item),
            _validate_count(n),
            selection,
            relation,
            _validate_offset(offset),
        )
        return _build_frame(items.describe_rows(rows) | {"similarity": similarity})

    def update(self, new_ratings: Any) -> Model:
        """Add ratings or events, including those of new users and items, without a refit.

        Args:
            new_ratings: Anything that `read_ratings` takes. A new rating replaces an older one of
                the same pair, and clicks add up.

        Returns:
            A new model. This model is unchanged.

        Raises:
            TastemapError: If `new_ratings` cannot be read, or a rating is off the model's scale.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("bias", "demo:2000")
            >>> import pandas as pd
            >>> rows = pd.DataFrame({"user_id": "new", "item_id": ["1", "2"], "rating": [5, 3]})
            >>> len(model.update(rows).recommend("new"))
            10
        """
        from tastemap.ratings.io.reading import read_more

        ratings = read_more(new_ratings, self.ratings)
        if not ratings.row_count:
            return self
        if histories := self.recommender.users.load_other_histories(ratings.all_user_ids):
            ratings = histories.merge(ratings)
        return replace(self, method=self.method.with_new_ratings(ratings), precomputed=None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file of arrays and JSON, without pickle.

        The file includes the training data, the items table and the rules.

        Args:
            path: The file to write. An existing file is replaced atomically.

        Raises:
            TastemapError: If the file cannot be written.

        Examples:
            >>> import tastemap
            >>> model = tastemap.fit("bias", "demo:2000")
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     model.save(f"{directory}/bias.model")
        """
        if self.other_partitions:
            _emit_warnings(
                f"The saved model omits the {self.other_partitions.user_count:,} users outside its "
                "sample. To recommend for one, pass their history."
            )
        archive.save(replace(self, precomputed=None, find_erased=None, other_partitions=None), path)

    @cached_property
    def recommender(self) -> Recommender:
        """The row-based interface, which the server uses to avoid building DataFrames."""
        return Recommender(
            self.method, self.excluded, self.rules, self.precomputed, self.other_partitions
        )

    def _apply_rules(
        self,
        genre: Names,
        exclude: Names,
        only: Names,
        where: Where,
        diversity: float | None = None,
    ) -> Selection:
        items = self.recommender.items
        rules = Rules.from_arguments(genre, exclude, items.read_if_file(only), where, diversity)
        selection = self.recommender.apply_rules(rules)
        if selection.unknown:
            # `only` may list stock that is newer than the model, but `exclude` must not fail open.
            if mistyped := set(selection.unknown) & set(rules.exclude):
                raise items.make_unknown_error(min(mistyped))
            _emit_warnings(*describe_unknown_items(selection.unknown))
        return selection

    @cached_property
    def _rating_model(self) -> Model:
        """The model that predicts ratings: for a partly rated log, that of its rated pairs."""
        if rater := self.method.rating_predictor:
            rated_partitions = self.other_partitions and self.other_partitions.select_rated()
            return Model(self.name, rater, other_partitions=rated_partitions)
        if not self.ratings.rated:
            raise TastemapError(
                "This model was fitted on clicks, so there are no ratings to predict. "
                "Call `recommend`."
            )
        raise TastemapError(
            f"{self.name} only ranks items, and does not predict ratings. Call `recommend`, "
            "or fit a method that does, such as atlas or svd."
        )

    def _read_pairs(self, pairs: pd.DataFrame) -> tuple[Queries, Ints, Vocabulary, Ints, Floats]:
        """Return the known users, each pair's row among them or -1, and the items and times."""
        users, user, items, item, time = read_pairs(pairs, self.ratings)
        queries = self.recommender.users.find_queries(users)
        rows = queries.ratings.users.get_rows(users)[user]
        _warn_of_fallbacks("user", users, user[rows < 0])
        return queries, rows, items, item, time

    def _predict_pairs(
        self, queries: Queries, user: Ints, items: Vocabulary, item: Ints, time: Floats
    ) -> Floats:
        _warn_of_fallbacks("item", items, item[self.ratings.items.get_rows(items)[item] < 0])
        return predict(self.method, queries, user, items, item, time)[0]


def load(path: str | os.PathLike[str], method: object = None) -> Model:
    """Load a model that `Model.save` wrote, in this release or an earlier one.

    Args:
        path: The model's file.
        method: For a model of your own method, that method as it was given to `fit`.

    Returns:
        The model.

    Raises:
        TastemapError: If the file is unreadable, damaged, or from a newer release.

    Examples:
        >>> import tempfile, tastemap
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     tastemap.fit("bias", "demo:2000").save(f"{directory}/bias.model")
        ...     tastemap.load(f"{directory}/bias.model").name
        'bias'
    """
    if method is not None:
        register_method(method)
    return archive.load(path, Model)


def _build_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Reuse the column index, whose construction would take as long as the ranking."""
    rows = pd.RangeIndex(len(next(iter(columns.values()))))
    arrays = {index: _to_array(name, columns[name]) for index, name in enumerate(columns)}
    frame = pd.DataFrame(arrays, rows, copy=False)
    frame.columns = _get_column_index(*columns).view()
    return frame


def _to_array(name: str, values: Any) -> Any:
    if name == "because":
        return np.fromiter(values, object, len(values))
    return pd.array(values, _get_string_dtype()) if isinstance(values, list) else values


@cache
def _get_string_dtype() -> Any:
    """Return pandas' default string dtype with Python storage, the fastest for short columns."""
    dtype = pd.Series([""]).dtype  # pandas 2 holds text as objects
    return pd.StringDtype("python", dtype.na_value) if isinstance(dtype, pd.StringDtype) else dtype


@cache
def _get_column_index(*names: str) -> pd.Index[str]:
    return pd.Index(names)


def _validate_count(n: int) -> int:
    if not isinstance(n, int | np.integer) or n < 1:
        raise TastemapError(f"n must be an integer >= 1; got {n!r}.")
    return n


def _validate_offset(offset: int) -> int:
    if not isinstance(offset, int | np.integer) or not 0 <= offset <= MAX_OFFSET:
        raise TastemapError(f"offset must be an integer from 0 to {MAX_OFFSET:,}; got {offset!r}.")
    return offset


def _emit_warnings(*messages: str) -> None:
    for message in messages:
        warnings.warn(message, TastemapWarning, stacklevel=3)


def _warn_of_fallbacks(kind: str, ids: Vocabulary, rows: Ints) -> None:
    if len(rows):
        _emit_warnings(
            f"{len(rows):,} of the predictions are for an unknown {kind}, and fall back on the "
            f"mean and what else is known: {format_id_list(ids.ids[np.unique(rows)])}."
        )
