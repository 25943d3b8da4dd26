from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pytest

from tastemap.errors import CannotFit
from tastemap.evaluation.windows import DAY, BacktestSettings, Window, plan_windows, to_datetime
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

NEW_YEAR = 1_704_067_200  # Monday 1 January 2024


def parse_log(rows, repeats=False):
    """Build clicks from tokens such as `ax3`: user a, item x, at time 3."""
    user, item, time = zip(*((row[0], row[1], float(row[2:])) for row in rows.split()), strict=True)
    users, items = Vocabulary.from_ids(sorted(set(user))), Vocabulary.from_ids(sorted(set(item)))
    columns = users.get_rows(user), items.get_rows(item), np.ones(len(user)), np.array(time)
    return replace(Ratings.from_rows(users, items, *columns, feedback="clicks"), repeats=repeats)


def format_pairs(ratings):
    return " ".join(ratings.users.ids[ratings.user] + ratings.items.ids[ratings.item])


def make_steady_log(days, users=3_000, events_per_day=300):
    """A log in which any user may come on any day."""
    rng, size = np.random.default_rng(0), int(days * events_per_day)
    ids = Vocabulary.from_ids(map(str, range(users)))
    user, item = rng.integers(users, size=(size, 2)).T
    time = NEW_YEAR + np.arange(size) * DAY / events_per_day
    return Ratings.from_rows(ids, ids, user, item, np.ones(size), time, feedback="clicks")


def list_cutoffs(ratings, **settings):
    return [
        to_datetime(window.cutoff) for window in plan_windows(ratings, BacktestSettings(**settings))
    ]


@pytest.mark.parametrize(("repeats", "relevant"), [(False, "az"), (True, "ax az")])
def test_returning_users_are_judged_on_what_they_did_in_the_window(repeats, relevant):
    fold = Window(5, 10).build_returning_fold(
        parse_log("ax1 by5 ax6 az10 bz11 cx7 dxnan dy8", repeats)
    )
    assert (format_pairs(fold.train), format_pairs(fold.test)) == ("ax by", relevant)
    assert fold.train.value.tolist() == [1, 1]  # the later click on x adds nothing
    assert list(fold.train.items) == ["x", "y"]


def test_cutoffs_are_stable_as_the_log_grows():
    mondays = [datetime(2024, 3, day) for day in (4, 11, 18, 25)]
    assert list_cutoffs(make_steady_log(86)) == list_cutoffs(make_steady_log(90)) == mondays[:3]
    assert list_cutoffs(make_steady_log(93)) == mondays[1:]


@pytest.mark.parametrize(
    ("sizes", "days"),
    [
        ({"days": 200}, 7),
        ({"days": 300, "events_per_day": 40}, 14),
        ({"days": 300, "users": 200, "events_per_day": 20}, 28),
        ({"days": 10}, 1),
        ({"days": 0.5, "events_per_day": 2000}, 1 / 24),
    ],
)
def test_the_horizon_is_sized_from_the_data(sizes, days):
    windows = plan_windows(make_steady_log(**sizes), BacktestSettings())
    assert [window.horizon / DAY for window in windows] == pytest.approx([days] * 3)


def test_a_mistyped_year_moves_no_window():
    ratings = make_steady_log(90)
    time = ratings.events.time.copy()
    time[:4] = 0, 3e9, 3.1e9, 4e9
    mistyped = replace(ratings, log=replace(ratings.events, time=time))
    assert list_cutoffs(mistyped) == list_cutoffs(ratings)


def test_windows_can_be_set():
    ratings = make_steady_log(90)
    last = ratings.time.max()
    settings = BacktestSettings(backtest_days=14, backtest_windows=2, backtest_end="last")
    assert plan_windows(ratings, settings) == [
        Window(last - 28 * DAY, last - 14 * DAY),
        Window(last - 14 * DAY, last),
    ]
    # Only two windows have anything before them.
    assert list_cutoffs(ratings, backtest_days=10, backtest_end=date(2024, 1, 25)) == [
        datetime(2024, 1, 5),
        datetime(2024, 1, 15),
    ]


def test_a_window_without_events_is_skipped():
    ratings = parse_log(
        " ".join(f"a{item}{day * DAY}" for item, day in zip("wxyz", (1, 2, 7, 8), strict=True))
    )
    windows = plan_windows(ratings, BacktestSettings(backtest_days=1, backtest_end="last"))
    assert [window.cutoff / DAY for window in windows] == [1, 6, 7]


@pytest.mark.parametrize(
    ("rows", "settings", "reason"),
    [
        ("ax0 by0", {}, "no times"),
        ("axnan bynan", {}, "no times"),
        ("ax1 ay2 aznan bxnan bynan", {}, "Only 2 of the 5"),
        ("ax1 ay2 az3", {}, "do not allow 3 windows"),
        ("ax1 ay2 az3", {"backtest_days": 5}, "No window of 5 days"),
        ("ax1 ay2 az3", {"backtest_windows": 0}, "is 0"),
    ],
)
def test_without_usable_times_there_is_a_reason(rows, settings, reason):
    with pytest.raises(CannotFit, match=reason):
        plan_windows(parse_log(rows), BacktestSettings(**settings))


def test_training_catalogue_excludes_later_items():
    ratings = parse_log("ax1 ay6").with_catalogue(Catalogue({"x": "X", "y": "Y"}, {"y": ("New",)}))
    catalogue = Window(5, 10).build_returning_fold(ratings).train.catalogue
    assert (catalogue.titles, catalogue.genres) == ({"x": "X"}, {})
