"""Removing rows that express no preference: fee lines, `ignore_items` and bulk guest sessions."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from statistics import median

from tastemap.errors import make_unknown_name_error
from tastemap.ratings.table import Ratings

logger = logging.getLogger(__name__)

MAX_GUEST_ITEMS = 50
"""A larger guest session is a crawler or a batch of many orders, which would distort popularity."""

# A fee line's title consists only of the words below, so "French Carriage Lantern" is a product.
_FEE_WORDS = (
    "postage|shipping|freight|p&p|s&h|surcharges?|fees?|vat|gst|gratuity|adjustments?|"
    "versand|versandkosten|verzendkosten|frais|spedizione|frete"
)
_CHARGE_WORDS = (  # ambiguous alone, but not with a modifier, as in "Bank Charges"
    "carriage|delivery|handling|charges?|commission|discounts?|coupons?|rebate|refund|adjust|"
    "tax|taxes|rounding|rabatt|livraison|remise|env[ií]o|descuento|korting|sconto"
)
_STANDALONE_WORDS = "post|porto|manual|samples|tip"  # with a modifier: "Service Manual"
_MODIFIERS = (
    "and|of|on|for|de|port|gastos|standard|express|expedited|priority|economy|ground|free|flat|"
    "rate|next|same|days?|overnight|first|second|st|nd|class|tracked|international|domestic|local|"
    "home|uk|us|eu|extra|additional|costs?|packing|packaging|protection|insurance|bank|card|credit|"
    "payment|transaction|processing|service|booking|late|cod|restocking|return|order|price|sales|"
    "bad|debt|code|promo|staff|loyalty|fuel|amazon|ebay|paypal|dotcom|ups|dhl|fedex|usps"
)
_FEE_WORD = re.compile(_FEE_WORDS)
_CHARGE_WORD = re.compile(f"{_FEE_WORDS}|{_CHARGE_WORDS}")
_ALLOWED_WORD = re.compile(f"{_FEE_WORDS}|{_CHARGE_WORDS}|{_STANDALONE_WORDS}|{_MODIFIERS}")
_WORD = re.compile(r"[^\W\d_]+(?:&[^\W\d_]\b)?")
_PRODUCT_SUFFIX = re.compile(r"(\((19|20)\d\d\)|\bcard)$")


def remove_ignored_items(
    ratings: Ratings,
    ignore_items: Collection[str] = (),
    detect_fees: bool = True,
    known: Ratings | None = None,
) -> tuple[Ratings, dict[str, int]]:
    """Remove the ignored items from the events and the catalogue.

    Args:
        ratings: The ratings or clicks, with their titles.
        ignore_items: Item ids to remove.
        detect_fees: Whether to remove fee lines too.
        known: The data set that `ratings` extends or tests. Its decisions carry over.

    Returns:
        The remaining ratings, and the number of rows removed as `fees` and as `ignored_items`.
    """
    detect_fees = detect_fees and (ratings if known is None else known).detect_fees
    fee_ids = find_fee_items(ratings, known) if detect_fees else set()
    if known is not None:
        fee_ids |= known.catalogue.ignored.keys()
    else:
        listed_ids = {*ratings.all_item_ids, *ratings.catalogue.titles, *ratings.catalogue.ignored}
        for item_id in sorted(set(ignore_items) - listed_ids):
            logger.warning(
                "ignore_items: %s", make_unknown_name_error("item", item_id, sorted(listed_ids))
            )
    ratings = replace(ratings, detect_fees=detect_fees)
    counts = {}
    for reason, item_ids in ("ignored_items", set(ignore_items)), ("fees", fee_ids):
        row_count = ratings.row_count
        ratings = ratings.without_items(item_ids)
        counts[reason] = row_count - ratings.row_count
    return ratings, counts


def remove_bulk_guests(ratings: Ratings) -> tuple[Ratings, int]:
    """Remove the guest sessions above `MAX_GUEST_ITEMS`. Also return the number of rows removed."""
    is_bulk = ratings.guests & (ratings.user_counts > MAX_GUEST_ITEMS)
    remaining = ratings.without_users(ratings.users.ids[is_bulk].tolist())
    return remaining, ratings.row_count - remaining.row_count


def find_fee_items(ratings: Ratings, known: Ratings | None = None) -> set[str]:
    """Return the ids of the fee lines in a log. Items of `known` are products.

    A film or a song may be called "Discount", so a title made of fee words needs two of three
    signs: it is unambiguous, the log is of purchases, and the item has no regular product code.
    """
    if ratings.feedback != "clicks":
        return set()
    catalogue = ratings.catalogue
    item_ids = {*ratings.all_item_ids, *catalogue.titles}
    is_purchase_log = ratings.is_purchase_log
    product_ids = set()
    if known is not None:
        catalogue = catalogue.merge(known.catalogue)
        product_ids = {*known.items, *known.catalogue.titles}
        is_purchase_log |= known.is_purchase_log
    sign_counts = {
        item_id: is_unambiguous + is_purchase_log
        for item_id in item_ids - product_ids
        if (is_unambiguous := _match_fee_title(item_id, catalogue.get_title(item_id))) is not None
    }
    if not sign_counts:
        return set()
    irregular_ids = _find_irregular_items(sign_counts, item_ids | product_ids)
    if is_purchase_log:
        irregular_ids |= {id_ for id_ in sign_counts if catalogue.get_title(id_) == id_}
    return {id_ for id_, count in sign_counts.items() if count + (id_ in irregular_ids) >= 2}


def _match_fee_title(item_id: str, title: str) -> bool | None:
    """Return None if `title` is not that of a fee, and otherwise whether it is unambiguous."""
    title = title.casefold()
    if re.fullmatch(_STANDALONE_WORDS, title):
        return False
    if not _CHARGE_WORD.search(title) or _PRODUCT_SUFFIX.search(title):
        return None
    words = _WORD.findall(title)
    other_words = [word for word in words if not _ALLOWED_WORD.fullmatch(word)]
    # A payee may be named if the id repeats it, as in CRUK, "CRUK Commission".
    if other_words not in ([], [item_id.casefold()]) or not any(map(_CHARGE_WORD.fullmatch, words)):
        return None
    return len(words) > 1 or bool(_FEE_WORD.fullmatch(words[0]))


def _find_irregular_items(candidate_ids: Collection[str], item_ids: Collection[str]) -> set[str]:
    """Return the candidates whose id is unlike the product codes, such as POST among 85123A."""

    def count_digits(item_id: str) -> int:
        return sum(map(str.isdigit, item_id))

    def get_prefix(item_id: str) -> str:
        return "".join(takewhile(lambda character: not character.isdigit(), item_id))

    typical_digit_count = median(map(count_digits, item_ids))
    prefix_counts = Counter(map(get_prefix, item_ids))
    return {
        item_id
        for item_id in candidate_ids
        if count_digits(item_id) < typical_digit_count / 2
        and prefix_counts[get_prefix(item_id)] <= max(len(item_ids) // 20, 1)
    }
