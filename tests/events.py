"""Builders of small event logs."""

import numpy as np
import pandas as pd

from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.events import EventKind, EventTable
from tastemap.ratings.table import Ratings

DAY = 86_400
COLUMNS = ["user_id", "item_id", "quantity", "time", "session_id"]


def make_log(rows, kind=EventKind.PURCHASE, titles=None):
    """Build clicks from (user, item, quantity, time[, session]). A user of None is a guest."""
    frame = pd.DataFrame([(*row, None)[:5] for row in rows], columns=COLUMNS)
    frame = frame.assign(
        weight=frame["quantity"], quantity=frame["quantity"].abs(), rating=np.nan, kind=kind
    )
    return Ratings.from_events(EventTable.from_frame(frame), Catalogue(titles or {}))


def get_weights(ratings):
    """Return each pair's total weight, keyed by (user id, item id)."""
    frame = ratings.to_frame()
    pairs = zip(frame["user_id"], frame["item_id"], strict=True)
    return dict(zip(pairs, frame["count"].round(4), strict=True))


def make_shop_rows(user_count=40, guest_count=20, item_count=30, days=70, seed=0):
    """Return rows of four-line orders: four for each user, and one for each guest."""
    rng = np.random.default_rng(seed)
    customers = [f"u{number:03}" for number in range(user_count)] * 4 + [None] * guest_count
    times = rng.integers(days * DAY, size=len(customers))
    return [
        (customer, f"{10_000 + item}", 1, time, f"order{order}")
        for order, (customer, time) in enumerate(zip(customers, times, strict=True))
        for item in rng.choice(item_count, 4, replace=False)
    ]
