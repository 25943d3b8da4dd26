"""Cancelling purchases against the returns that follow them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.events import EventKind, EventTable

RELATIVE_TOLERANCE = 1e-4
"""Weights are stored as float32, so a smaller fraction of one is rounding error."""


def cancel_returns(table: EventTable) -> tuple[EventTable, EventTable | None]:
    """Subtract each return's quantity from the purchases of its user and item.

    A return cancels purchases of its own order first, then the latest ones that precede it. It
    never cancels a later purchase, or an event of another kind such as a view.

    Returns:
        The remaining events, and the ledger: all original events of the pairs that have a return,
        or None if there is no return.
    """
    is_return = table.weight < 0
    if not is_return.any():
        return table, None
    pair_keys = table.pair_keys
    in_ledger = np.isin(pair_keys, pair_keys[is_return])
    ledger = table.take(in_ledger).compact()
    fraction = np.ones(len(table), dtype=table.weight.dtype)
    fraction[in_ledger] = _compute_remaining_fractions(ledger)
    quantity = None if table.quantity is None else (table.quantity * fraction).astype(np.float32)
    net = replace(table, weight=table.weight * fraction, quantity=quantity)
    return net.take(fraction > RELATIVE_TOLERANCE), ledger


def _compute_remaining_fractions(ledger: EventTable) -> Floats:
    is_return = ledger.weight < 0
    is_purchase = np.isin(ledger.get_column("kind"), [EventKind.PURCHASE, EventKind.UNKNOWN])
    # Undated purchases sort first and undated returns last. At equal times, returns sort last.
    time = np.where(np.isnan(ledger.time), np.where(is_return, np.inf, -np.inf), ledger.time)
    rows = np.lexsort((is_return, time))
    rows = rows[(is_return | is_purchase)[rows]]

    quantity = ledger.get_column("quantity")[rows].astype(np.float64)
    balance = np.where(is_return[rows], -quantity, quantity)
    pair_keys = ledger.pair_keys[rows]
    if ledger.session is not None:
        session = ledger.session[rows]
        balance = np.where(session >= 0, _match_lifo(balance, [pair_keys, session]), balance)
    fraction = np.ones(len(ledger))
    fraction[rows] = _match_lifo(balance, [pair_keys]).clip(min=0) / quantity
    return fraction


def _match_lifo(quantity: Floats, group_keys: list[Ints]) -> Floats:
    """Match negative quantities to earlier positive ones in each group, last in, first out.

    Return the unmatched part of each. A purchase remains to the extent that the running total
    never falls below its level again; a return, to the extent that it sets a new minimum below 0.
    """
    total = pd.Series(quantity).groupby(group_keys).cumsum()
    total_before = total - quantity
    reversed_keys = [keys[::-1] for keys in group_keys]
    later_minimum = total[::-1].groupby(reversed_keys).cummin()[::-1]
    earlier_minimum = total_before.groupby(group_keys).cummin()
    unmatched_purchase = (later_minimum - total_before).clip(lower=0)
    unmatched_return = (total - earlier_minimum).clip(upper=0)
    return np.where(quantity > 0, unmatched_purchase, unmatched_return)
