"""`tastemap.fit`: from a method and a source of ratings to a model."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from tastemap.errors import TastemapError
from tastemap.inference.model import Model
from tastemap.plugins.fitting import fit_method
from tastemap.plugins.registry import resolve_method_name
from tastemap.ratings.table import Ratings


def fit(
    method: object, ratings: Any, seed: int = 0, repeats: bool | None = None, **settings: object
) -> Model:
    """Fit one method on all of the ratings.

    Args:
        method: A method's name, or your own method: a subclass of `Method`, a `module:Class`
            reference, or a scikit-learn transformer.
        ratings: A `Ratings`, or any source that `read_ratings` accepts.
        seed: The random seed, from 0 to 2**32 - 1.
        repeats: Whether lists may contain items from the user's history. By default, the value
            with which the ratings were read.
        **settings: The method's settings, as listed by `tastemap settings NAME`.

    Returns:
        The fitted model.

    Raises:
        TastemapError: If the method, a setting or an argument is invalid, or if the ratings cannot
            be read.
        CannotFit: If the method does not suit the data, or would exceed the memory limit.

    Examples:
        >>> import tastemap
        >>> model = tastemap.fit("svd", "demo:2000", n_components=5)
        >>> len(model.recommend(user=7, n=3))
        3
    """
    name = resolve_method_name(method)
    if repeats not in (None, True, False):
        raise TastemapError(f"repeats must be True or False; got {repeats!r}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise TastemapError(f"seed must be an integer from 0 to 2**32 - 1; got {seed!r}.")
    if not isinstance(ratings, Ratings):
        from tastemap.ratings.io.reading import read_ratings

        ratings = read_ratings(ratings)
    if repeats is not None:
        ratings = replace(ratings, repeats=bool(repeats))
    return Model(name, fit_method(name, ratings.sort_ids(), seed, settings))
