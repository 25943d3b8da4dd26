"""Which items of a user's own history a list may contain."""

from dataclasses import replace
from typing import Literal

import numpy as np

from tastemap.errors import TastemapError
from tastemap.methods.base import Queries
from tastemap.ratings.table import Ratings

Repeats = bool | Literal["unpurchased"]
UNPURCHASED = "unpurchased"


def resolve_repeats(repeats: Repeats | None, train: Ratings, has_cart: bool = False) -> Repeats:
    """Validate a request's `repeats`. None is the fit's setting, or True for a cart of clicks."""
    if repeats is None:
        return train.repeats or (has_cart and train.feedback == "clicks")
    if isinstance(repeats, bool | np.bool_):
        return bool(repeats)
    if not isinstance(repeats, str) or repeats != UNPURCHASED:
        raise TastemapError(f"repeats must be True, False or {UNPURCHASED!r}; got {repeats!r}.")
    if train.log is None or train.log.kind is None:
        raise TastemapError(
            f"repeats={UNPURCHASED!r} needs a log with a column of event kinds, such as view, "
            "cart and purchase. This data set has none."
        )
    return False if train.is_purchase_log else repeats


def set_repeats(queries: Queries, repeats: Repeats) -> Queries:
    """Return `queries` with `ratings.repeats`, which methods read, set for this request."""
    if queries.ratings.repeats == bool(repeats):
        return queries
    extended = queries.extended_ratings
    return replace(
        queries,
        ratings=replace(queries.ratings, repeats=bool(repeats)),
        extended_ratings=None if extended is None else replace(extended, repeats=bool(repeats)),
    )
