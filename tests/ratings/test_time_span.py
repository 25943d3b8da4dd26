"""No single user or mistyped date sets the end of a log."""

import pytest

from tastemap.evaluation.windows import BacktestSettings, plan_windows
from tastemap.ratings.synthetic import generate_demo
from tastemap.ratings.synthetic_clicks import generate_demo_clicks
from tests.events import DAY, make_log, make_shop_rows

ROWS = make_shop_rows()
YEAR = 365 * DAY
STRAY_ROWS = {
    "one order in a far year": [("u001", f"{item}", 1, 80 * YEAR) for item in range(25)],
    "one order in the next month": [("u001", "10001", 1, 100 * DAY)],
    "one order in an early year": [("u001", f"{item}", 1, -40 * YEAR) for item in range(25)],
    "three typos": [(f"u00{number}", "10001", 1, number * YEAR) for number in (1, 2, 3)],
    "one date for many users": [(f"u0{number}", "10001", 1, 9 * YEAR) for number in range(10, 25)],
    "a bot that runs on": [("bot", "10001", 1, 60 * DAY + 300 * step) for step in range(20_000)],
}


@pytest.mark.parametrize("case", STRAY_ROWS)
def test_stray_events_do_not_extend_the_span(case):
    expected = make_log(ROWS).time_span
    assert make_log(ROWS + STRAY_ROWS[case]).time_span == pytest.approx(expected, abs=DAY)


@pytest.mark.parametrize("end", [None, "last"])
def test_a_mistyped_order_does_not_move_backtest_windows(end):
    settings = BacktestSettings(backtest_end=end, backtest_days=7)
    mistyped = make_log(ROWS + STRAY_ROWS["one order in a far year"])
    assert plan_windows(mistyped, settings) == plan_windows(make_log(ROWS), settings)


@pytest.mark.parametrize(
    "make_ratings", [generate_demo, generate_demo_clicks, lambda: make_log(ROWS)]
)
def test_a_clean_log_spans_all_its_events(make_ratings):
    ratings = make_ratings()
    assert ratings.time_span == (ratings.events.time.min(), ratings.events.time.max())


def test_a_shop_that_reopens_after_a_pause_moves_on():
    reopened = [(f"new{number}", "10001", 1, 150 * DAY + number) for number in range(10)]
    assert make_log(ROWS + reopened).time_span[1] == 150 * DAY + 9
