"""Which rating of a pair counts, given the order in which they arrive."""

from io import BytesIO

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings
from tastemap.warehouse.inbox.log import InboxLog

UNDATED = np.nan


def make_ratings(*rows, feedback="ratings", **catalogue):
    """Build ratings from (user, item, value, time) rows."""
    user, item, value, time = zip(*rows, strict=True)
    users, items = (Vocabulary.from_ids(dict.fromkeys(ids)) for ids in (user, item))
    columns = (
        users.get_rows(user),
        items.get_rows(item),
        np.array(value, float),
        np.array(time, float),
    )
    return Ratings.from_rows(users, items, *columns, Catalogue(**catalogue), feedback)


def make_rating(value, time):
    return make_ratings(("ann", "x", value, time))


def make_source(*rating):
    return make_ratings(("bob", "y", 1, 0), *([("ann", "x", *rating)] if rating else []))


def build_log(source, *files):
    log = InboxLog()
    for number, file in enumerate(files, 1):
        log = log.append_file(number, file, source)
    return log


def get_merged_rating(log, source):
    merged = source.merge(log.to_ratings(source))
    return merged.value[merged.find_pairs(make_rating(0, 0))[0]]


@pytest.mark.parametrize(
    ("before", "files", "after", "expected"),
    [
        ((), [(5, UNDATED), (1, UNDATED), (5, UNDATED)], (), 5),
        ((3, 10), [(1, UNDATED)], (3, 10), 1),
        ((3, 10), [(1, 10)], (3, 10), 1),
        ((3, 10), [(1, 5)], (3, 10), 3),
        ((), [(5, 20), (1, 10)], (), 5),
        ((3, 10), [(1, UNDATED), (2, 5)], (3, 10), 1),
        # The source changes after the files have arrived.
        ((3, 10), [(1, UNDATED)], (4, 20), 4),
        ((3, 10), [(1, UNDATED)], (3, 20), 3),
        ((), [(1, UNDATED)], (4, 20), 4),
        ((3, UNDATED), [(1, UNDATED)], (4, UNDATED), 4),
        ((3, 10), [(1, 30)], (4, 20), 1),
        ((3, 10), [(1, UNDATED)], (), 1),
    ],
)
def test_the_later_arrival_wins_unless_it_is_dated_earlier(before, files, after, expected):
    log = build_log(make_source(*before), *(make_rating(*file) for file in files))
    assert get_merged_rating(log, make_source(*after)) == expected


def test_a_correction_stands_when_the_source_changes_back_but_not_against_a_later_file():
    first = make_source(3, UNDATED)
    log = build_log(first, make_rating(1, UNDATED)).mark_corrections(make_source(4, UNDATED))
    assert get_merged_rating(log, first) == 3
    assert get_merged_rating(log.append_file(2, make_rating(2, UNDATED), first), first) == 2


def test_files_merged_one_by_one_or_together_give_the_same_rows():
    rng = np.random.default_rng(0)

    def draw_ratings():
        times = rng.choice([UNDATED, 1, 2, 3], 6)
        return make_ratings(*((*map(str, rng.integers(6, size=2)), rng.random(), t) for t in times))

    for _ in range(5):
        stepwise = source = draw_ratings()
        log = InboxLog()
        for number in range(1, 5):
            log = log.append_file(number, draw_ratings(), source)
            stepwise = stepwise.merge(log.to_ratings(source, [number]))
        assert stepwise.to_frame().equals(source.merge(log.to_ratings(source)).to_frame())


def test_titles_and_genres_only_fill_gaps_and_leave_with_their_file():
    source = make_ratings(("bob", "y", 1, 0), titles={"y": "Y"}, genres={"y": ("Drama",)})
    rows = ("ann", "x", 2, 0), ("ann", "y", 2, 0)
    first = make_ratings(*rows, titles={"x": "X", "y": "Wrong"}, genres={"y": ("Wrong",)})
    log = build_log(
        source, first, make_ratings(*rows, titles={"x": "Later"}, genres={"x": ("War",)})
    )
    catalogue = source.merge(log.to_ratings(source)).catalogue
    assert catalogue.titles == {"x": "X", "y": "Y"}
    assert catalogue.genres == {"x": ("War",), "y": ("Drama",)}
    assert source.merge(log.select_files([2]).to_ratings(source)).catalogue.titles["x"] == "Later"


def test_a_repeated_click_adds_evidence():
    source = make_ratings(("ann", "x", 1, 0), feedback="clicks")
    log = build_log(
        source, *(make_ratings(("ann", "x", 1, time), feedback="clicks") for time in (1, 2))
    )
    merged = source.merge(log.to_ratings(source))
    assert (merged.events.time.tolist(), merged.value.tolist()) == ([0, 1, 2], [2])


def test_the_log_is_written_as_a_ratings_file(tmp_path):
    file = make_ratings(("007", "x", 4.5, 86400), ("ann", "y", 2, UNDATED), titles={"x": 'A, "b"'})
    log = build_log(make_source(), file)
    stored = InboxLog(
        *(pd.read_parquet(BytesIO(frame.to_parquet())) for frame in (log.rows, log.items))
    )
    (tmp_path / "kept.csv").write_bytes(stored.to_csv())
    restored = tastemap.read_ratings(tmp_path / "kept.csv")
    assert restored.to_frame().equals(file.to_frame())
    assert restored.catalogue.titles == file.catalogue.titles
