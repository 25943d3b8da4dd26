"""Fitting and scoring a method by name. A plugin's output is validated; a built-in's is trusted."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.errors import CannotFit, CannotFitHere, TastemapError
from tastemap.methods.base import Method, Queries
from tastemap.methods.registry import METHODS
from tastemap.methods.settings import Settings
from tastemap.plugins.registry import get_method_class, is_plugin_class
from tastemap.ratings.table import Ratings


def parse_settings(name: str, settings: Mapping[str, object]) -> Settings:
    return get_method_class(name).Settings.parse(settings, name)


def fit_method(
    name: str, ratings: Ratings, seed: int, settings: Mapping[str, object], lists: bool = True
) -> Method[Any]:
    """Fit a built-in or registered method. If `lists` is false, `prepare_lists` is skipped."""
    from tastemap._utils.memory import get_memory_limit

    cls = get_method_class(name)
    parsed_settings = parse_settings(name, settings)
    if not len(ratings):
        raise CannotFit("There are no ratings to learn from.")
    if ratings.feedback == "clicks" and name in METHODS and "needs_ratings" in METHODS[name].tags:
        hint = " With --feedback ratings, it uses the rated rows." if ratings.rated else ""
        raise CannotFit(f"{name} needs ratings, and these are clicks.{hint}")
    required_bytes = cls.memory(ratings, parsed_settings)
    limit_bytes = get_memory_limit()
    if required_bytes > limit_bytes:
        raise CannotFitHere(
            f"{name} would need about {required_bytes / 1e9:.1f} GB and has "
            f"{limit_bytes / 1e9:.1f} GB. Use fewer ratings, dimensions or neighbours, a larger "
            "machine, or raise TASTEMAP_MEMORY_GB."
        )
    construct: Callable[..., Method[Any]] = cls if name in METHODS else partial(_fit_plugin, cls)
    method = construct(ratings, parsed_settings, seed)
    if lists:
        method.prepare_lists()
    if cls.can_rate() and ratings.feedback == "clicks" and ratings.rated:
        with suppress(CannotFit):
            method.rated_fit = construct(ratings.rated, parsed_settings, seed)
    return method


def compute_scores(method: Method[Any], queries: Queries) -> Floats:
    """Return `method.rank(queries)`, as an array that the caller may write into."""
    scores = method.rank(queries)
    if not is_plugin_class(type(method)):
        return scores
    return _validate_output(method, "rank", scores, len(queries), len(method.ratings.items))


def _fit_plugin(
    cls: type[Method[Any]], ratings: Ratings, settings: Settings, seed: int
) -> Method[Any]:
    # The values are copied because the other methods of a study share the same arrays.
    ratings_copy = replace(ratings, value=ratings.value.copy())
    method = cls(ratings_copy, settings, seed)
    if method.ratings is not ratings_copy or not np.array_equal(ratings_copy.value, ratings.value):
        raise TastemapError(f"{cls.__name__}.fit changed self.ratings. Work on a copy.")
    method.ratings = ratings
    method.coordinates = _validate_output(method, "fit", method.coordinates, len(ratings.users))
    method.notes = {str(name): _convert_note(note) for name, note in method.notes.items()}
    method.training_batches = ()  # Loading replays them if the state cannot be saved.
    return method


def _validate_output(
    method: Method[Any], hook: str, output: Any, row_count: int, column_count: int | None = None
) -> Floats:
    """Return a dense float64 copy of `output`, if it is finite and has the expected shape."""
    array = np.array(output.toarray() if hasattr(output, "toarray") else output, dtype=np.float64)
    qualified_name = f"{type(method).__name__}.{hook}"
    if array.ndim != 2 or array.shape != (row_count, column_count or array.shape[1]):
        expected = f"({row_count}, {column_count or 'any'})"
        raise TastemapError(f"{qualified_name} returned shape {array.shape}; expected {expected}.")
    if not np.isfinite(array).all():
        raise TastemapError(f"{qualified_name} returned values that are NaN or infinite.")
    return array


def _convert_note(note: Any) -> int | float | str:
    note = note.item() if isinstance(note, np.generic) else note
    return note if isinstance(note, int | float | str) else str(note)
