import numpy as np
import pandas as pd
import pytest

from tastemap.errors import TastemapError
from tastemap.ratings.events import EventKind
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read
from tastemap.warehouse.events.parsing import EventParser, to_event_table

PAIRS = {"user_id": ["007", "ann", "bob"], "item_id": ["mug", "pot", "mug"]}
SOURCES = {
    "ratings": {"rating": [1, 5, 3]},
    "clicks": {},
    "purchases": {"quantity": [1, 2, 1]},
    "kinds": {"event": ["view", "purchase", "cart"]},
}


def parse_posted(source, *changes, **options):
    options = ReadOptions(**options)
    reading = read(pd.DataFrame(PAIRS | SOURCES[source]), options=options)
    posted = [
        {"event_id": index, "user_id": "ann", "item_id": "mug"} | fields
        for index, fields in enumerate(changes)
    ]
    return EventParser(reading.ratings, options, reading.schema).parse_batch(posted)


@pytest.mark.parametrize(
    ("source", "fields", "weight"),
    [
        ("clicks", {}, 1),
        ("clicks", {"event": "purchase", "count": 2.0}, 2),
        ("purchases", {"count": 3.0}, 3),
        ("purchases", {"event": "Purchase"}, 1),
        ("purchases", {"event": "view"}, 0.2),
        ("purchases", {"count": -1.0}, -1),
        ("kinds", {"event": "purchase", "count": 2.0}, 10),
        ("kinds", {"event": "refund"}, -1),
        ("kinds", {"event": "remove_from_cart"}, 0),
        ("ratings", {"rating": 4.0}, 1),
        ("ratings", {"event": "click"}, 0),
    ],
)
def test_an_event_weighs_what_its_row_would_in_the_source(source, fields, weight):
    assert parse_posted(source, fields)[0].weight == pytest.approx(weight)


def test_the_setting_event_weights_applies():
    assert parse_posted("kinds", {"event": "VIEW"}, event_weights={"view": 0.5})[0].weight == 0.5


def test_a_refund_has_negative_revenue():
    (event,) = parse_posted("purchases", {"event": "refund", "revenue": 9.5})
    assert (event.kind, event.revenue) == (EventKind.RETURN, -9.5)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rating": 9.0}, "off the scale of 1 to 5"),
        ({"rating": None}, "give a rating"),
        ({"rated_at": "last Tuesday"}, "last Tuesday"),
        ({"user_id": " "}, "names no user"),
        ({"user_id": 7}, "where the data set has '007'"),
        ({"item_id": "MUG", "user_id": "bob"}, "where the data set has 'mug'"),
        ({"item_id": "1.23E+11"}, "rounded by a spreadsheet"),
        ({"event_id": ""}, "event_id is blank"),
        ({"event_id": 0, "rating": 2.0}, "different event has this event_id"),
    ],
)
def test_an_invalid_event_is_refused_with_its_index(fields, cause):
    valid = {"rating": 4.0, "item_id": "pot", "rated_at": "2026-03-02T10:15:00Z"}
    with pytest.raises(TastemapError, match=rf"^events\[1\]: .*{cause}"):
        parse_posted("ratings", valid, valid | fields)


def test_times_may_be_spelled_differently_within_a_batch():
    spellings = "2026-03-02T10:15:00Z", "2026-03-02T11:15:00+01:00", "2026-03-02 10:15", 1772446500
    events = parse_posted("clicks", *({"rated_at": time} for time in spellings), {})
    assert [event.rated_at for event in events] == [1772446500] * 4 + [None]


def test_rows_that_look_like_a_footer_or_a_header_are_events():
    events = parse_posted("ratings", {"user_id": "Total", "item_id": 5, "rating": 4.0})
    assert (events[0].user_id, events[0].item_id, events[0].weight) == ("Total", "5", 1)


def test_only_a_data_set_with_times_gets_the_time_of_receipt():
    events = parse_posted("clicks", {}, {})
    assert np.diff(to_event_table(events, has_times=True).time) > 0
    assert np.isnan(to_event_table(events, has_times=False).time).all()
