"""The contract of every method, as checks that users can run on their own methods.

Each check takes a `Subject`, and raises `AssertionError` if the method violates it. The checks
exercise the whole library, so this module is exempt from the import layers, and no other module
may import it.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from inspect import getdoc
from traceback import extract_tb
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from tastemap._utils.arrays import Floats
from tastemap.errors import CannotFit, TastemapError, TastemapWarning
from tastemap.inference.fitting import fit
from tastemap.inference.model import Model
from tastemap.persistence import archive
from tastemap.plugins.errors import describe_error
from tastemap.plugins.registry import resolve_method_name
from tastemap.ratings.io.reading import read_ratings
from tastemap.ratings.synthetic import generate
from tastemap.ratings.table import Ratings

RATINGS = generate(n_users=90, n_items=60, n_ratings=2400, seed=3)
FRAME = RATINGS.to_frame()
USERS = list(RATINGS.users.ids[np.argsort(RATINGS.user_counts)])
ITEMS = list(RATINGS.items)
PAIRS = pd.MultiIndex.from_product([USERS[::7], ITEMS[::3]], names=["user_id", "item_id"]).to_frame(
    index=False
)
HISTORY = dict(zip(ITEMS[:8], [5, 4, 1, 2, 5, 3, 4, 1], strict=True))


@dataclass(eq=False)
class Subject:
    """A method under test. It caches the fitted models that the checks share.

    Args:
        method: Anything that `tastemap.fit` accepts as a method.
        settings: The method's settings.

    Examples:
        >>> from tastemap.methods.checks import CHECKS, Subject
        >>> subject = Subject("bias")
        >>> for check in CHECKS[:2]:
        ...     check(subject)
    """

    method: object
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return resolve_method_name(self.method)

    def fit(self, ratings: Ratings) -> Model:
        return fit(self.name, ratings, **self.settings)

    @cached_property
    def model(self) -> Model:
        return self.fit(RATINGS)

    @cached_property
    def edge_case_models(self) -> dict[str, Model]:
        """A model for each edge case that does not raise `CannotFit`."""
        models = {}
        for case, ratings in build_edge_cases().items():
            with suppress(CannotFit):
                models[case] = self.fit(ratings)
        return models


def check_method(method: object, **settings: Any) -> None:
    """Run the checks that every built-in method passes, on small synthetic data sets.

    Args:
        method: A subclass of `Method`, a `module:Class` reference, a scikit-learn transformer, or
            a method's name.
        **settings: The method's settings.

    Raises:
        AssertionError: If any check fails. The message lists every failed check.
        TastemapError: If the method or a setting is invalid. Any other exception from the first
            fit is also raised unchanged.

    Examples:
        >>> import tastemap
        >>> tastemap.check_method("bias")
    """
    subject = Subject(method, settings)
    _ = subject.model  # An error in the fit is raised once, not reported for each check.
    failures = {}
    for check in CHECKS:
        try:
            check(subject)
        except Exception as error:
            failures[f"- {check.__name__}: {getdoc(check)}\n  {_describe_failure(error)}"] = error
    if failures:
        summary = f"{subject.name} fails {len(failures)} of {len(CHECKS)} checks:"
        raise AssertionError("\n".join([summary, *failures])) from next(iter(failures.values()))


def check_predictions(subject: Subject) -> None:
    """Predictions are within the rating scale, and independent of the batch and its order."""
    model = subject.model
    if not model.method.predicts_ratings:
        return
    predicted = model.predict(PAIRS)
    assert ((predicted >= 1) & (predicted <= 5)).all()
    assert_allclose(model.predict(PAIRS[::-1])[::-1], predicted, atol=1e-5)
    assert_allclose(model.predict(PAIRS[5:6]), predicted[5:6], atol=1e-4)
    assert model.predict(PAIRS[:0]).shape == (0,)


def check_seed(subject: Subject) -> None:
    """The same seed gives the same model, whatever the order of the rows."""
    shuffled = read_ratings(FRAME.sample(frac=1, random_state=1))
    refitted = subject.fit(shuffled.with_catalogue(RATINGS.catalogue))
    assert_allclose(_compute_outputs(refitted), _compute_outputs(subject.model), atol=1e-6)
    assert_frame_equal(refitted.embedding, subject.model.embedding, atol=1e-6)


def check_saving(subject: Subject) -> None:
    """Saving and loading a model preserves its predictions, lists, settings and notes."""
    model = subject.model
    loaded = _reload_model(model)
    assert_allclose(_compute_outputs(loaded), _compute_outputs(model), atol=1e-6)
    assert_frame_equal(loaded.recommend(history=HISTORY), model.recommend(history=HISTORY))
    assert (loaded.settings, loaded.notes) == (model.settings, model.notes)


def check_placing(subject: Subject) -> None:
    """`place` gives a new user the same coordinates alone or in a batch, and changes nothing."""
    model = subject.model
    before = _compute_outputs(model)
    histories = RATINGS.take_users(np.arange(5))
    histories = histories.take(np.arange(len(histories)) % 4 > 0)
    batched = model.method.fold_in_users(histories).coordinates
    single = model.method.fold_in_users(histories.take_users(np.array([3]))).coordinates
    assert batched.shape == (5, model.method.coordinates.shape[1])
    assert_allclose(single[0], batched[3], atol=1e-4)
    assert_array_equal(_compute_outputs(model), before)


def check_histories(subject: Subject) -> None:
    """An empty history gets a list, and an unknown item in one is ignored with a warning."""
    model = subject.model
    assert len(model.recommend(history={})) == 10
    with warnings.catch_warnings(record=True, action="always", category=TastemapWarning) as caught:
        recommendations = model.recommend(history=HISTORY | {"no such film": 5})
    assert any("'no such film'" in str(warning.message) for warning in caught or ())
    assert_frame_equal(recommendations, model.recommend(history=HISTORY))


def check_unknown_ids(subject: Subject) -> None:
    """An unknown user or item gets a finite prediction, and a warning that counts them."""
    if not subject.model.method.predicts_ratings:
        return
    pairs = pd.DataFrame({"user_id": ["?", "?", USERS[0]], "item_id": [ITEMS[0], "?", "?"]})
    with warnings.catch_warnings(record=True, action="always", category=TastemapWarning) as caught:
        assert np.isfinite(subject.model.predict(pairs)).all()
    assert sum("2 of the predictions" in str(warning.message) for warning in caught or ()) == 2


def check_filters(subject: Subject) -> None:
    """Every item outside the history is ranked, and filters are applied before truncation."""
    user = USERS[0]
    genre = next(iter(RATINGS.genre_items))
    all_items = subject.model.recommend(user, n=len(ITEMS))
    assert set(all_items.item_id) == set(ITEMS) - set(FRAME.item_id[FRAME.user_id == user])
    assert all_items.score.is_monotonic_decreasing
    genre_items = [item for item in all_items.item_id if genre in RATINGS.catalogue.genres[item]]
    filtered = subject.model.recommend(user, n=3, genre=genre.upper(), exclude=genre_items[:1])
    assert list(filtered.item_id) == genre_items[1:4]


def check_columns(subject: Subject) -> None:
    """Lists have the same columns as every other method's."""
    numeric_columns = ["score", "predicted_rating", "low", "high"]
    for recommendations in subject.model.recommend(USERS[2]), subject.model.recommend():
        assert list(recommendations) == ["item_id", "title", *numeric_columns, "because", "reason"]
        assert (recommendations[numeric_columns].dtypes == "float64").all()


def check_batches(subject: Subject) -> None:
    """`rank` gives a user the same scores alone as in a batch."""
    lists = subject.model.recommend_all(n=5)
    assert lists.merge(FRAME).empty
    user_list = lists[lists.user_id == USERS[2]]
    assert_allclose(
        user_list.score, subject.model.recommend(USERS[2], n=5).score, rtol=1e-3, atol=1e-4
    )
    assert list(user_list["rank"]) == [1, 2, 3, 4, 5]


def check_similarity(subject: Subject) -> None:
    """Every other user and item can be listed as similar, nearest first."""
    users = subject.model.similar_users(USERS[0], n=500)
    items = subject.model.similar_items(ITEMS[0], n=500)
    assert set(users.user_id) == set(USERS[1:])
    assert set(items.item_id) == set(ITEMS[1:])
    assert users.distance.is_monotonic_increasing
    assert items.similarity.is_monotonic_decreasing


def check_updates(subject: Subject) -> None:
    """`absorb` adds new users, ratings and items, and does not modify the old model."""
    model = subject.model
    before = _compute_outputs(model)
    top_item = model.recommend(USERS[0], n=1).item_id[0]
    new_rows = [("new", item, rating) for item, rating in HISTORY.items()]
    new_rows += [("new", "premiere", 5), (USERS[1], "premiere", 4), (USERS[0], top_item, 1)]
    updated = _reload_model(model.update(_build_frame(new_rows)))
    updated = updated.update(_build_frame([("newer", "premiere", 2)]))

    assert len(updated.ratings) == len(RATINGS) + len(new_rows) + 1
    assert np.isfinite(updated.embedding.loc[["new", "newer"]].to_numpy()).all()
    assert top_item not in set(updated.recommend(USERS[0], n=100).item_id)
    assert "premiere" in set(updated.recommend(USERS[2], n=100).item_id)
    assert not set(HISTORY) & set(updated.recommend("new", n=100).item_id)
    assert len(updated.similar_items("premiere")) == len(updated.similar_users("new")) == 10
    assert_array_equal(_compute_outputs(model), before)
    assert "new" not in model.ratings.users


def check_settings(subject: Subject) -> None:
    """An unknown setting raises an error."""
    message = ""
    try:
        fit(subject.name, RATINGS, n_component=3)
    except TastemapError as error:
        message = str(error)
    assert "Unknown setting 'n_component'" in message


def check_edge_cases(subject: Subject) -> None:
    """Tiny, constant or disconnected ratings give finite results, or `CannotFit`."""
    for case, model in subject.edge_case_models.items():
        frame = model.ratings.to_frame()
        user, item, rating = frame.iloc[0, :3]
        if model.method.predicts_ratings:
            predicted = [*model.predict(frame), *model.predict_new({item: rating}, frame.item_id)]
            assert pd.Series(predicted).between(*model.ratings.scale).all(), case
        assert np.isfinite(model.embedding.to_numpy()).all(), case
        assert np.isfinite(model.recommend_all().score).all(), case
        assert user not in set(model.similar_users(user).user_id), case


CHECKS: list[Callable[[Subject], None]] = [
    check_predictions,
    check_seed,
    check_saving,
    check_placing,
    check_histories,
    check_unknown_ids,
    check_filters,
    check_columns,
    check_batches,
    check_similarity,
    check_updates,
    check_settings,
    check_edge_cases,
]


@cache
def build_edge_cases() -> dict[str, Ratings]:
    """Return degenerate data sets by name. Caching lets methods share the neighbour graphs."""
    random_int = np.random.default_rng(0).integers
    cases: dict[str, list[Any]] = {
        "one rating": [("a", "x", 3)],
        "three users": [(u, i, random_int(1, 6)) for u in "abc" for i in "wxyz" if u + i != "az"],
        "one rating each": [(u, u % 7, 1 + u % 5) for u in range(40)],
        "all ratings alike": [(u, i, 4) for u in range(25) for i in range(12) if (u + i) % 3],
        "200 identical users": [(u, i, 1 + i % 5) for u in range(200) for i in range(6)]
        + [(u, i, random_int(1, 6)) for u in range(200, 230) for i in range(12)],
        "two far-apart clusters": [
            (u, i + 100 * (u % 2), random_int(1, 6)) for u in range(60) for i in range(10)
        ],
        "zeros and negatives": [
            (u, i, random_int(-1, 2)) for u in range(30) for i in range(15) if (u * i) % 7 != 1
        ],
    }
    return {case: read_ratings(_build_frame(rows)).sort_ids() for case, rows in cases.items()}


def _compute_outputs(model: Model) -> Floats:
    """Return predicted ratings or, for a method that only ranks, the scores of its lists."""
    return (
        model.predict(PAIRS)
        if model.method.predicts_ratings
        else model.recommend_all(3).score.to_numpy()
    )


def _reload_model(model: Model) -> Model:
    return archive.load(archive.dumps(model), Model)


def _build_frame(rows: list[Any]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])


def _describe_failure(error: Exception) -> str:
    if not isinstance(error, AssertionError):
        return describe_error(error)
    frames = extract_tb(error.__traceback__)
    line = [frame.line for frame in frames if frame.filename == __file__][-1]
    return f"Failed: {line} {' '.join(str(error).split())[:160]}".strip()
