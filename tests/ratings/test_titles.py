"""Titles as people write them."""

import pytest

from tastemap.ratings.titles import TitleIndex


@pytest.fixture
def index(films):
    return TitleIndex(films.catalogue, films.items)


@pytest.mark.parametrize(
    ("text", "year", "ids"),
    [
        ("The Lantern", 1999, ["1"]),
        ("lantern", None, ["1"]),
        ("\u201cThe Lantern\u201d (2000)", None, ["1"]),
        ("The Lantern", 1950, []),
        ("The Blue Harbour", 2003, []),
        ("LE CAFE D\u2019ETE", None, ["3"]),
        ("Summer and Smoke", 2011, ["3"]),
        ("Blue Harbour (The Coast, #2)", None, ["2"]),
        ("Iron Valley", 1987, ["4"]),
        ("Iron Valley", None, []),
        ("808", None, ["5"]),
        ("Red Kite", None, ["6", "7"]),
        ("Red Kite", 2021, ["7"]),
        ("Mug (Large)", None, []),
        ("Cup (Small)", None, []),
        ("日本の夜", 1960, ["9"]),
        ("", None, []),
    ],
)
def test_a_title_matches_its_variants(index, text, year, ids):
    assert index.match(text, year) == ids


def test_a_number_is_a_title_among_titles_and_an_id_among_ids(index):
    assert index.resolve(["808", "Blue Harbour"]) == [["5"], ["2"]]
    assert index.resolve(["808", "2", "nothing"]) == [["808"], ["2"], []]
