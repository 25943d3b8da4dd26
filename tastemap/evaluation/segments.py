"""The uses of a list that a backtest scores. All segments of a window share one fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tastemap.evaluation.new_items import NewItemEvaluator
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import Fold, filter_test_set
from tastemap.evaluation.windows import DAY, NEW, RETURNING, SESSION, Window
from tastemap.ratings.events import EventKind, EventTable
from tastemap.ratings.sequences import SESSION_GAP, sort_events
from tastemap.ratings.table import Ratings

CART_SIZE = 3
"""The most items that a cart reveals. It never reveals more than half of its order."""
MIN_QUERIES = 20
"""A window with fewer visits, or fewer orders, lacks that segment."""
MIN_NEW_ITEMS = 5
MAX_QUERIES = 2_000
"""A window with more visits, or more orders, scores a seeded sample."""


@dataclass(frozen=True, eq=False)
class WindowData:
    """The inputs from which each segment builds its fold."""

    ratings: Ratings
    """The whole data set, including the events after the window."""
    window: Window
    reveal: int
    seed: int

    @cached_property
    def returning_fold(self) -> Fold:
        return self.window.build_returning_fold(self.ratings)

    @property
    def train(self) -> Ratings:
        return self.returning_fold.train

    @cached_property
    def recent(self) -> Ratings:
        """The window's events and the previous day's, since a visit may span the cut-off."""
        return self.ratings.take_after(self.window.cutoff - DAY, self.window.end).without_guests()

    @cached_property
    def events(self) -> pd.DataFrame:
        """The events of `recent`, labelled by their index there and sorted by user and time."""
        events = self.recent.events
        frame = pd.DataFrame(
            {name: events.get_column(name) for name in ("pair", "time", "kind", "session")}
        )
        frame["user"] = self.recent.user[events.pair]
        frame = frame.iloc[sort_events(self.recent, np.random.default_rng(self.seed))]
        continues_visit = frame.groupby("user")["time"].diff() <= SESSION_GAP
        return frame.assign(visit_start=frame["time"].mask(continues_visit).ffill())

    def sample_queries(self, candidates: pd.DataFrame) -> pd.DataFrame:
        """Return each user's last row of `candidates`, for at most `MAX_QUERIES` users."""
        queries = candidates.drop_duplicates("user", keep="last")
        return queries.sample(min(len(queries), MAX_QUERIES), random_state=self.seed)

    def take_events(self, rows: pd.DataFrame) -> Ratings:
        """Return the events of `recent` that are `rows` of `events`."""
        return self.recent.take_events(np.isin(np.arange(len(self.events)), rows.index))

    def take_histories(self, queries: pd.DataFrame, end_column: str) -> Ratings:
        """Return each user's events before their `end_column`, net of earlier returns only."""
        user_ids = self.recent.users.ids[queries["user"]]
        ratings = self.ratings
        if ratings.ledger is None:  # `take_users` saves memory, but would drop a ledger
            ratings = ratings.take_users(np.sort(ratings.users.get_rows(user_ids)))
        table = ratings.to_events()
        end_times = np.full(len(table.users), -np.inf)
        end_times[table.users.get_rows(user_ids)] = queries[end_column]
        return ratings.take_original_events(table.time < end_times[table.user])


def build_new_user_fold(data: WindowData) -> Fold:
    """Reveal the first events of the users who first appear in the window, and hold out the rest.

    Events that share a time, such as one basket, are revealed together.
    """
    ratings = data.ratings.take_after(data.window.cutoff, data.window.end).without_guests()
    ratings = ratings.take(data.train.users.get_rows(ratings.users)[ratings.user] < 0)
    user = ratings.user[ratings.events.pair]
    times = ratings.events.time
    counts = np.bincount(user, minlength=len(ratings.users))
    last_revealed = np.cumsum(counts) - counts + np.minimum(counts, data.reveal) - 1
    reveal_mask = times <= times[np.lexsort((times, user))][last_revealed][user]
    revealed = ratings.take_events(reveal_mask)
    return Fold(data.train, filter_test_set(ratings.take_events(~reveal_mask), revealed), revealed)


def build_session_fold(data: WindowData) -> Fold | None:
    """Hold out each user's last new item that continues a visit, and reveal all earlier events."""
    if data.train.feedback != "clicks":  # a rating's time is not when its item was chosen
        return None
    events = data.events
    is_untrained = data.train.find_pairs(data.recent) < 0
    is_new = is_untrained[events["pair"]] & ~events.duplicated("pair")
    is_in_visit = events["time"] > events["visit_start"].clip(lower=data.window.cutoff)
    is_in_basket = events.duplicated(["user", "time"], keep=False)
    queries = data.sample_queries(events[is_new & is_in_visit & ~is_in_basket])
    if len(queries) < MIN_QUERIES:
        return None
    revealed = replace(data.take_histories(queries, "time"), repeats=False)
    test = replace(data.take_events(queries), repeats=False)
    return Fold(data.train, filter_test_set(test, revealed), revealed, in_session=True)


def build_cart_fold(data: WindowData) -> Fold | None:
    """Reveal the first items of each user's last order as a cart, and hold out the rest."""
    if data.train.feedback != "clicks":
        return None
    lines = _find_order_lines(data.events)
    first_lines = lines[(lines["position"] == 0) & (lines["time"] > data.window.cutoff)]
    queries = data.sample_queries(first_lines[first_lines["order_size"] > 1])
    if len(queries) < MIN_QUERIES:
        return None
    lines = lines[lines["order"].isin(queries["order"])]
    is_in_cart = lines["position"] < (lines["order_size"] // 2).clip(upper=CART_SIZE)
    cart_lines = lines[is_in_cart]
    cart_events = EventTable(
        users=data.recent.users,
        items=data.recent.items,
        user=cart_lines["user"].to_numpy(),
        item=data.recent.item[cart_lines["pair"]],
        weight=np.ones(len(cart_lines)),
        time=cart_lines.groupby("order")["time"].transform("first").to_numpy(),
    )
    carts = data.recent.with_events(cart_events).compact()
    # The order's own visit is withheld, because its views and cart events name the test items.
    histories = data.take_histories(queries, "visit_start")
    revealed = replace(histories.merge(carts), repeats=True)
    test = data.take_events(lines[~is_in_cart])
    return Fold(data.train, test, revealed, in_session=True, excluded=carts)


def build_new_item_fold(data: WindowData) -> Fold | None:
    """Hold out returning users' events of the catalogue's items that first appear in the window.

    The training data gains the content of those items, and none of their events.
    """
    catalogue = data.ratings.catalogue
    window_items = data.ratings.take_after(data.window.cutoff, data.window.end).items
    new_ids = set(catalogue.list_ids()).intersection(window_items).difference(data.train.items)
    test = data.returning_fold.test
    test = test.take(np.isin(test.item, test.items.get_rows(new_ids)))
    if len(new_ids) < MIN_NEW_ITEMS or len(np.unique(test.user[test.liked])) < MIN_QUERIES:
        return None
    return Fold(
        data.train.with_catalogue(catalogue.take_content({*data.train.items, *new_ids})), test
    )


def _find_order_lines(events: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each item of each order, with `order`, `order_size` and `position`.

    An order is a user's purchases that share a session id, or else a time. Events of unknown kind
    count as purchases without a session id, provided that most of them share a time.
    """
    is_purchase = events["kind"] == EventKind.PURCHASE
    if is_purchase.any():
        lines = events[is_purchase]
    else:
        lines = events[events["kind"] == EventKind.UNKNOWN].assign(session=-1)
        if lines.duplicated(["user", "time"], keep=False).mean() < 1 / 2:
            lines = lines.iloc[:0]
    order_time = lines["time"].where(lines["session"] < 0, 0)
    order = lines.groupby(["user", "session", order_time]).ngroup()
    lines = lines.assign(order=order).drop_duplicates(["order", "pair"])
    orders = lines.groupby("order")
    return lines.assign(order_size=orders["pair"].transform("size"), position=orders.cumcount())


class Segment(NamedTuple):
    build_fold: Callable[[WindowData], Fold | None]
    """Returns None if the data does not allow the segment."""
    users_template: str
    """The name of its users, with {} for "user" or "users"."""
    title: str
    evaluator_class: type[Evaluator] = Evaluator

    def format_users(self, user_count: int) -> str:
        noun = "user" if user_count == 1 else "users"
        return f"{user_count:,} {self.users_template.format(noun)}"


SEGMENTS = {
    RETURNING: Segment(lambda data: data.returning_fold, "returning {}", "Returning users' lists"),
    NEW: Segment(build_new_user_fold, "new {}", "New users' lists"),
    SESSION: Segment(build_session_fold, "{} in a visit", "The next item of a visit"),
    "cart": Segment(build_cart_fold, "{} with a cart", "The rest of an order"),
    "new_items": Segment(
        build_new_item_fold,
        "{} who took a new item",
        "New items, ranked by content",
        NewItemEvaluator,
    ),
}
"""The tables, the terminal and the report show each of these, in this order."""
