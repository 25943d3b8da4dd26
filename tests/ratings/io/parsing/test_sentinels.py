"""Values that stand for no rating."""

import pandas as pd
import pytest

from tastemap import TastemapError

STARS = {1: 10, 2: 20, 3: 50, 4: 70, 5: 40}


def build_csv(counts):
    values = [value for value, count in counts.items() for _ in range(count)]
    return "".join(f"u{n % 7},i{n},{value}\n" for n, value in enumerate(values))


@pytest.mark.parametrize(
    ("counts", "marker"),
    [
        (STARS | {99: 1}, 99),
        (STARS | {99: 900}, 99),
        (STARS | {9: 20}, 9),
        (STARS | {-999: 5}, -999),
        (STARS | {-1: 3}, -1),
        (STARS | {0: 100}, 0),
        (STARS | {0: 5, -1: 100}, -1),
        ({4: 1, 5: 1, 99: 1}, 99),
    ],
)
def test_a_marker_stops_the_run_until_it_is_settled(read_text, counts, marker):
    with pytest.raises(
        TastemapError, match=f"line .*--not-rated.{marker} .*--real-rating.{marker}"
    ):
        read_text(build_csv(counts))
    total = sum(counts.values())
    assert len(read_text(build_csv(counts), real_rating=marker).ratings) == total
    assert len(read_text(build_csv(counts), not_rated=marker).ratings) == total - counts[marker]


@pytest.mark.parametrize(
    "counts",
    [
        STARS | {0: 8},
        STARS | {0.5: 3, 4.5: 9},
        {0: 150, 1: 50},
        {0: 90, 0.25: 5, 0.5: 5, 1: 50},
        {-1: 90, 0: 10, 1: 90},
        {-2: 9, -1: 50, 0: 90, 1: 10, 2: 5, 3: 5},
        dict.fromkeys(range(100), 2),
        {20: 1, 90: 1, 95: 1, 99: 1},
        {3: 200},
        {0: 1},
    ],
)
def test_any_scale_is_kept_as_it_is(read_text, counts):
    values = read_text(build_csv(counts)).ratings.value
    assert pd.Series(values).value_counts().to_dict() == counts


def test_a_companion_file_is_judged_by_the_known_scale(read_text):
    dataset = read_text(build_csv(STARS | {0: 8})).ratings
    assert (
        len(read_text(build_csv(STARS | {0: 100}), dataset=dataset, user_column="who").ratings)
        == 290
    )
    assert len(read_text(build_csv({1: 200}), dataset=dataset).ratings) == 200
    with pytest.raises(TastemapError, match="99 looks like a marker"):
        read_text("a,x,99\n", dataset=dataset)
