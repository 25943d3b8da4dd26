"""A repeated event adds evidence, but one event counts once, however it arrives."""

import numpy as np
import pytest

from tastemap.warehouse.inbox.log import InboxLog
from tests.events import DAY, get_weights, make_log

UNDATED = np.nan
NOON = DAY + 43_201
HOUR = 3600


def make_clicks(times, other=None):
    """Build Ann's clicks on one item and, at the time `other`, one of Bob's."""
    other_rows = [] if other is None else [("bob", "x", 1, other)]
    return make_log([("ann", "x", 1, time) for time in times] + other_rows)


def append_files(source, *files):
    log = InboxLog()
    for number, ratings in enumerate(files, 1):
        log = log.append_file(number, ratings, source)
    return log


def merge_weights(log, source):
    return get_weights(source.merge(log.to_ratings(source)))


def get_anns_weight(log, source):
    return merge_weights(log, source)["ann", "x"]


@pytest.mark.parametrize(
    ("before", "files", "after", "expected"),
    [
        ([1], [[2], [3]], [1], 3),
        ([], [[2, 2]], [], 2),
        ([1], [[2], [3]], [1, 2], 3),
        ([1], [[2], [3]], [1, 2, 3, 4], 4),
        ([1], [[1, 2], [2, 3]], [1], 3),
        ([1], [[2]], [], 1),
        ([DAY], [[DAY], [DAY]], [DAY], 3),
        ([DAY], [[DAY], [DAY]], [DAY] * 3, 3),
        ([DAY], [[DAY]], [DAY, 2 * DAY], 3),
        ([1], [[UNDATED]], [1, 2], 2),
    ],
)
def test_with_a_dated_source(before, files, after, expected):
    log = append_files(make_clicks(before, other=0), *map(make_clicks, files))
    grown = make_clicks(after, other=0)
    assert get_anns_weight(log.mark_corrections(grown), grown) == pytest.approx(expected)


@pytest.mark.parametrize("time", [UNDATED, 5])
@pytest.mark.parametrize(("after", "expected"), [(3, 5), (4, 5), (5, 5), (9, 9)])
def test_what_an_undated_source_gains_is_taken_to_be_the_inboxs(time, after, expected):
    def make_source(count):
        return make_clicks([UNDATED] * count, other=UNDATED)

    log = InboxLog().append_file(1, make_clicks([time]), make_source(2))
    log = log.append_file(2, make_clicks([time + 1] * 2), make_source(3))
    assert get_anns_weight(log, make_source(after)) == pytest.approx(expected)


def test_an_event_that_two_files_hold_outlives_the_first():
    source = make_clicks([], other=0)
    log = (
        InboxLog()
        .append_file(1, make_clicks([1, 2]), source)
        .append_file(2, make_clicks([2, 3]), source)
    )
    assert len(log.to_ratings(source, [2]).events) == 1
    assert get_anns_weight(log.select_files([2]), source) == pytest.approx(2)


@pytest.mark.parametrize(
    ("before", "files", "after", "expected"),
    [
        ([DAY], [[DAY]], [DAY], 1),
        ([], [[DAY, NOON], [DAY]], [], 2),
        ([], [[DAY], [DAY, NOON]], [DAY, NOON], 2),
        ([], [[DAY]], [NOON], 1),
        ([NOON], [[DAY]], [NOON], 2),
        ([], [[NOON + 0.123456]], [NOON], 1),
        ([], [[NOON + 0.623456]], [NOON], 1),
        ([], [[NOON + 0.623456]], [NOON + 1], 1),
        ([], [[NOON + 0.123456]], [NOON + 0.123], 1),
        ([], [[NOON + 0.2, NOON + 0.4]], [NOON, NOON], 2),
        ([], [[NOON, NOON]], [NOON + 0.2, NOON + 0.4], 2),
        ([], [[NOON + 0.2], [NOON]], [], 1),
        ([NOON + 0.2], [[NOON + 0.4]], [NOON + 0.2], 2),
    ],
)
def test_midnight_and_lost_precision_in_a_source_with_times_of_day(before, files, after, expected):
    log = append_files(make_clicks(before, other=1), *map(make_clicks, files))
    assert get_anns_weight(log, make_clicks(after, other=1)) == expected


@pytest.mark.parametrize(("other", "truncated"), [(0, DAY), (60, NOON - 1)])
def test_a_source_that_keeps_only_dates_or_minutes_absorbs_a_timed_event(other, truncated):
    log = append_files(make_clicks([], other), make_clicks([NOON]))
    assert get_anns_weight(log, make_clicks([truncated], other)) == 1


def record_events(source, events):
    rows = events.to_events().to_frame().assign(file=1, is_time_estimated=False)
    return InboxLog().append_events(rows, source)


@pytest.mark.parametrize(
    ("before", "recorded", "after", "expected"),
    [
        pytest.param([], [0], [0.001], 1, id="clock skew"),
        pytest.param([], [0], [-8], 1, id="time zone"),
        pytest.param([], [0], [0.001, 2], 2, id="repeat in the source"),
        pytest.param([], [0, 2], [0.001], 2, id="recorded repeat"),
        pytest.param([], [0], [25], 2, id="repeat on a later day"),
        pytest.param([-1], [0], [-1], 2, id="repeat of an event in the source"),
        pytest.param([-1], [0], [-1, 0.001], 2, id="copy of that repeat"),
        pytest.param([-1], [-1, 0], [-1, 0.001], 2, id="backfill and repeat"),
        pytest.param([], [0, 2], [2], 2, id="exact copy of the second event"),
        pytest.param([], range(0, 60, 6), range(5, 65, 6), 10, id="constant offset"),
    ],
)
@pytest.mark.parametrize("target", ["source", "file"])
def test_a_recorded_event_and_its_copy_count_once(before, recorded, after, expected, target):
    def make_hourly_clicks(hours):
        return make_clicks([NOON + hour * HOUR for hour in hours], other=1)

    source = make_hourly_clicks(before)
    log = record_events(source, make_hourly_clicks(recorded))
    if target == "file":
        log = log.append_file(2, make_hourly_clicks(after), source)
        assert get_anns_weight(log, source) == expected
    assert get_anns_weight(log, make_hourly_clicks(after)) == expected


def test_a_source_of_dates_may_have_a_recorded_event_on_the_previous_date():
    log = record_events(make_clicks([], other=0), make_clicks([2 * DAY + HOUR]))
    assert get_anns_weight(log, make_clicks([DAY], other=0)) == 1


def test_a_row_with_another_weight_is_no_copy_of_a_recorded_event():
    log = record_events(make_clicks([], other=1), make_log([("ann", "x", 0.2, NOON)]))
    assert get_anns_weight(log, make_clicks([NOON + 300])) == pytest.approx(1.2)


@pytest.mark.parametrize("time", [DAY, UNDATED])
def test_order_ids_identify_events_without_a_time_of_day(time):
    def make_orders(*orders):
        return make_log([("ann", "x", 1, time, order) for order in orders])

    source = make_orders("a")
    log = append_files(source, make_orders("a", "b"), make_orders("b", "c"))
    assert get_anns_weight(log, source) == 3
    assert get_anns_weight(log, make_orders("a", "b", "d")) == 4


def test_a_return_cancels_a_purchase_of_the_source_once():
    purchase = ("ann", "x", 5, 1)
    refund = ("ann", "x", -2, 2)
    source = make_log([purchase])
    log = append_files(source, make_log([refund]), make_log([refund]))
    assert get_anns_weight(log, source) == 3
    assert get_anns_weight(log, make_log([purchase, refund])) == 3
    assert get_anns_weight(log.select_files([]), source) == 5


def test_a_purchase_that_the_source_has_cancelled_does_not_come_back():
    source = make_log([("ann", "x", 5, 1), ("ann", "x", -5, 2), ("bob", "x", 1, 3)])
    log = append_files(source, make_log([("ann", "x", 5, 1)]))
    assert merge_weights(log, source) == {("bob", "x"): 1}


def test_files_give_the_same_rows_merged_together_or_one_by_one():
    source = make_log([("ann", "x", 1, 1)])
    files = [
        [("dee", "z", -1, 2), ("cy", "y", 1, 2)],
        [("cy", "y", -1, 3), ("bob", "x", 1, 3)],
        [("dee", "z", 1, 4)],
    ]
    log = append_files(source, *map(make_log, files))
    stepwise = source
    for number in log.file_numbers:
        stepwise = stepwise.merge(log.to_ratings(source, [number]))
    together = source.merge(log.to_ratings(source))
    assert list(stepwise.users) == list(together.users) == ["ann", "cy", "bob", "dee"]
    assert stepwise.to_frame().equals(together.to_frame())


def test_a_guest_session_across_two_files_is_one_guest_also_in_the_source():
    rows = [("ann", "x", 1, 1, "a"), (None, "x", 1, 2, "s"), (None, "y", 1, 3, "s")]
    source = make_log(rows[:1])
    log = append_files(source, make_log(rows[1:2]), make_log(rows[2:]))
    expected = get_weights(make_log(rows))
    assert merge_weights(log, source) == merge_weights(log, make_log(rows)) == expected


def test_stored_rows_of_an_item_that_is_now_ignored_are_left_out():
    source = make_log([("ann", "x", 1, 1)])
    log = append_files(source, make_log([("ann", "y", 1, 2)]))
    assert merge_weights(log, source.without_items(["y"])) == {("ann", "x"): 1}
