"""Dense genre submatrices: a genre's items, and the users who rated enough of them."""

from typing import Annotated

import numpy as np
from pydantic import Field

from tastemap._utils.option_names import format_option
from tastemap._utils.options import Options
from tastemap.errors import CannotFit, TastemapError
from tastemap.ratings.table import Ratings

ALL = "(all)"
"""The pseudo-genre of the whole, unfiltered matrix."""
COMBINED = "(combined)"
"""The pseudo-genre that combines the predictions of all genres."""


class Thresholds(Options):
    min_user_ratings: Annotated[
        int, Field(ge=1, description="Ratings in a genre that a user needs.")
    ] = 10
    min_item_ratings: Annotated[
        int, Field(ge=1, description="Ratings from those users that an item needs.")
    ] = 5
    min_users: Annotated[int, Field(ge=1, description="Users that a genre needs.")] = 30
    min_items: Annotated[int, Field(ge=1, description="Items that a genre needs.")] = 10


def take_genre(ratings: Ratings, genre: str) -> Ratings:
    """Return all ratings of the genre's items."""
    if genre == ALL:
        return ratings
    is_member = np.zeros(len(ratings.items), dtype=bool)
    is_member[ratings.genre_items.get(genre, [])] = True
    return ratings.take(is_member[ratings.item])


def build_submatrix(ratings: Ratings, genre: str, thresholds: Thresholds) -> Ratings:
    """Return the largest part of the genre in which every user and item meets its threshold.

    Raises:
        CannotFit: If fewer than `min_users` users or `min_items` items remain.
    """
    if genre == ALL:
        return ratings
    unfiltered = take_genre(ratings, genre)
    core = _take_core(unfiltered, thresholds.min_user_ratings, thresholds.min_item_ratings)
    if core.user_count < thresholds.min_users or len(core.items) < thresholds.min_items:
        raise CannotFit(
            f"Of {unfiltered.user_count:,} users and {len(unfiltered.items):,} items, "
            f"{core.user_count:,} and {len(core.items):,} have enough {ratings.feedback} "
            f"({thresholds.min_user_ratings} a user, {thresholds.min_item_ratings} an item); "
            f"a genre needs {thresholds.min_users} users and {thresholds.min_items} items."
        )
    return core


def take_k_core(ratings: Ratings, k: int) -> Ratings:
    """Return the largest part in which each user has `k` items and each item `k` users.

    Raises:
        TastemapError: If that part is empty.
    """
    core = _take_core(ratings, k, k)
    if not len(core):
        raise TastemapError(
            f"{format_option('k_core', k)} leaves none of the {ratings.user_count:,} users and "
            f"{len(ratings.items):,} items. Lower it."
        )
    # Filtering the original events keeps the times of returns, which a backtest needs.
    table = ratings.to_events()
    keep_mask = (core.users.get_rows(table.users) >= 0)[table.user]
    keep_mask &= (core.items.get_rows(table.items) >= 0)[table.item]
    return ratings.take_original_events(keep_mask).resolve_scale()


def _take_core(ratings: Ratings, min_user_pairs: int, min_item_pairs: int) -> Ratings:
    while True:
        keep_mask = (ratings.user_counts >= min_user_pairs)[ratings.user]
        keep_mask &= (ratings.item_counts >= min_item_pairs)[ratings.item]
        if keep_mask.all():
            return ratings
        ratings = ratings.take(keep_mask)
