"""The wording of reasons, from the phrases and the `because` titles that a method returns."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from tastemap._utils.arrays import Texts
from tastemap.inference.precomputed import Details
from tastemap.methods.base import GENERIC_REASON, Pairs
from tastemap.ratings.duplicates import normalize_title
from tastemap.ratings.events import EventKind
from tastemap.ratings.table import Ratings

CART_PHRASE = "Goes with"
REPEAT_PHRASE = "You have had this before"
REPEAT_PHRASES = {
    EventKind.PURCHASE: REPEAT_PHRASE,
    EventKind.CART: "You added this to your cart",
    EventKind.VIEW: "You viewed this",
}
"""By the strongest kind of event, in a log that distinguishes purchases from other kinds."""
INTEREST_PHRASE = "You showed interest in this"

_normalize_cached = lru_cache(1 << 17)(normalize_title)


def complete_reasons(
    details: Details,
    pairs: Pairs,
    histories: Ratings,
    train: Ratings,
    titles: Texts,
    cart_titles: Collection[str] = (),
) -> dict[str, Any]:
    """Return a copy of `details` whose phrases say what the user did.

    An entry's phrase names, in order of precedence, the cart items among its `because` titles,
    the user's own events of the item, or the verb of a phrase that ends in "because". A missing
    phrase stands for "Because".
    """
    if "because" not in details and not histories.repeats:
        return dict(details)
    default_verb = "you rated" if train.feedback == "ratings" else "of your interest in"
    is_purchased = histories.purchased | train.is_purchase_log
    purchases = set(
        zip(
            histories.user[is_purchased].tolist(), titles[histories.item[is_purchased]], strict=True
        )
    )
    repeat_phrases = _list_repeat_phrases(pairs, histories, train)
    because = list(details.get("because", [()] * len(pairs.user)))
    phrases = list(details.get("reason", [None] * len(pairs.user)))
    for index, row in enumerate(pairs.user.tolist()):
        phrase = phrases[index] or "Because"
        sources = because[index] if phrase.casefold().endswith("because") else None
        if sources and cart_titles and any(title in cart_titles for title in sources):
            because[index] = [title for title in sources if title in cart_titles]
            phrases[index] = CART_PHRASE
        elif repeat_phrases[index]:
            because[index] = []
            phrases[index] = repeat_phrases[index]
        elif sources and (row, sources[0]) in purchases:
            because[index] = [title for title in sources if (row, title) in purchases]
            phrases[index] = f"{phrase} you bought"
        elif sources:
            phrases[index] = f"{phrase} {default_verb}"
    return {**details, "reason": phrases} | ({"because": because} if "because" in details else {})


def _list_repeat_phrases(pairs: Pairs, histories: Ratings, train: Ratings) -> list[str | None]:
    """Return a phrase for each entry that is in its user's history, and None for the others."""
    if not histories.repeats:
        return [None] * len(pairs.user)
    rated_item = np.where(pairs.item < len(histories.items), pairs.item, -1)
    pair_indices = histories.get_pair_indices(pairs.user, rated_item).tolist()
    if not train.get_cached("has_shop_kinds", lambda: _has_shop_kinds(train)):
        return [REPEAT_PHRASE if pair >= 0 else None for pair in pair_indices]
    events = histories.events
    kinds = np.zeros(len(histories), np.int8)
    np.maximum.at(kinds, events.pair, events.get_column("kind"))
    return [
        REPEAT_PHRASES.get(kinds[pair], INTEREST_PHRASE) if pair >= 0 else None
        for pair in pair_indices
    ]


def _has_shop_kinds(train: Ratings) -> bool:
    """Return False for a log of purchases alone, and for one of plays, which count as views."""
    kind = None if train.log is None else train.log.kind
    return kind is not None and bool((kind >= EventKind.CART).any()) and not train.is_purchase_log


def format_reason(
    phrase: str | None, because: list[str] | None, title: str, hidden_titles: Collection[str]
) -> tuple[list[str] | None, str | None]:
    """Return the `because` and `reason` of one entry.

    They name no title twice, nor the entry's own `title`, nor any of the normalised
    `hidden_titles`.
    """
    if not because:
        return because, phrase
    sources: dict[str, str] = {}
    own_key = _normalize_cached(title)
    for source in because:
        key = _normalize_cached(source)
        if key != own_key and key not in hidden_titles:
            sources.setdefault(key, source)
    because = list(sources.values())
    if because and phrase == CART_PHRASE:  # the second link is often too weak to claim
        return because, f"{phrase} {because[0]} in your cart"
    if because:
        return because, f"{phrase} {' and '.join(because[:2])}"
    first_clause, separator, _ = (phrase or "").partition(", and ")
    return because, first_clause if separator else GENERIC_REASON
