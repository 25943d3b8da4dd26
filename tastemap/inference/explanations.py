"""The columns that accompany each list entry: its reason and its predicted rating."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tastemap._utils.arrays import Texts
from tastemap.inference.new_items import NewItems, get_new_items
from tastemap.inference.prediction import predict
from tastemap.inference.reasons import complete_reasons
from tastemap.methods.base import GENERIC_REASON, Method, Pairs, Queries

CONTENT_PHRASE = "Similar to"


def explain_entries(
    method: Method[Any],
    queries: Queries,
    pairs: Pairs,
    titles: Texts,
    cart_titles: Collection[str] = (),
) -> dict[str, Any]:
    """Return the method's columns for `pairs`, with complete phrases and any predicted ratings."""
    if new_items := get_new_items(method):
        details = _explain_with_content(method, new_items, queries, pairs, titles)
    else:
        details = _call_method(method, queries, pairs)
    return complete_reasons(
        details, pairs, queries.all_histories, method.ratings, titles, cart_titles
    )


def _call_method(method: Method[Any], queries: Queries, pairs: Pairs) -> dict[str, Any]:
    details = method.explain_all(queries, pairs)
    if not method.predicts_ratings or "predicted_rating" in details:
        return details
    predicted = method.rate(queries, pairs)
    predicted = np.where(np.isnan(predicted), method.baseline(queries, pairs), predicted)
    return {**details, "predicted_rating": np.clip(predicted, *method.ratings.scale)}


def _explain_with_content(
    method: Method[Any], new_items: NewItems, queries: Queries, pairs: Pairs, titles: Texts
) -> dict[str, Any]:
    """Return every column, so that all blocks of a table have the same ones."""
    entry_count = len(pairs.item)
    is_rated = pairs.item < len(method.ratings.items)
    details: dict[str, Any] = {
        **{name: np.full(entry_count, np.nan) for name in ("predicted_rating", "low", "high")},
        "because": np.fromiter(([] for _ in range(entry_count)), object),
        "reason": np.where(is_rated, np.array(None), GENERIC_REASON),
    }
    if is_rated.any():
        rated_pairs = Pairs(pairs.user[is_rated], pairs.item[is_rated], pairs.time[is_rated])
        for name, values in _call_method(method, queries, rated_pairs).items():
            if name in details:
                details[name][is_rated] = np.fromiter(values, details[name].dtype)
    if method.predicts_ratings and not is_rated.all():
        items, item = method.rankable_items.compact(pairs.item[~is_rated])
        details["predicted_rating"][~is_rated] = predict(
            method, queries, pairs.user[~is_rated], items, item, pairs.time[~is_rated]
        )[0]

    entries = np.flatnonzero([not because for because in details["because"]])
    unexplained = Pairs(pairs.user[entries], pairs.item[entries], pairs.time[entries])
    for index, sources in new_items.find_sources(queries.all_histories, unexplained).items():
        details["because"][entries[index]] = titles[sources].tolist()
        details["reason"][entries[index]] = CONTENT_PHRASE
    return details
