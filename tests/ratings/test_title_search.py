import pytest
from search_cases import QUERIES, TITLES

from tastemap.ratings.title_search import TitleSearch
from tastemap.ratings.titles import parse_title


def search_ids(query, titles=TITLES):
    index = TitleSearch({id_: parse_title(title) for id_, title in titles.items()})
    return [list(titles)[row] for row in index.search(query)]


@pytest.mark.parametrize(("query", "expected"), QUERIES.items())
def test_query_gives_the_expected_items_first(query, expected):
    assert search_ids(query)[: len(expected) or None] == expected


def test_exact_word_suppresses_matches_by_typo():
    assert search_ids("toy") == ["25"]


@pytest.mark.parametrize("titles", [{}, {"1": ""}, {"1": "Thaw"}])
def test_catalogue_without_word_pairs_is_searchable(titles):
    assert search_ids("glass tower", titles) == []
