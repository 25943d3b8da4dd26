"""The report's search, against the shared queries and against the Python search."""

from importlib.resources import files

import pytest
from search_cases import QUERIES, TITLES

from tastemap.ratings.title_search import SearchTerms, TitleSearch
from tastemap.ratings.titles import parse_title

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]

PARSED_TITLES = {id_: parse_title(title) for id_, title in TITLES.items()}


@pytest.fixture(scope="module")
def search_ids(module_browser):
    page = module_browser.new_page()
    page.add_script_tag(path=files("tastemap.report") / "templates" / "search.js")
    items = [
        {"id": id_, "terms": SearchTerms.from_title(id_, title)._asdict()}
        for id_, title in PARSED_TITLES.items()
    ]
    script = """([items, queries]) =>
        queries.map((query) => searchItems(items, query).map((item) => item.id))"""
    return lambda queries: dict(zip(queries, page.evaluate(script, [items, queries]), strict=True))


def test_each_query_gives_the_expected_items_first(search_ids):
    results = search_ids(list(QUERIES))
    assert {query: ids[: len(QUERIES[query]) or None] for query, ids in results.items()} == QUERIES


def test_all_results_equal_those_of_the_python_search(search_ids):
    queries = [
        variant
        for query in QUERIES
        for index in range(len(query))
        for variant in (query[: index + 1], query[:index] + query[index + 1 :])
    ]
    index = TitleSearch(PARSED_TITLES)
    expected = {query: [list(TITLES)[row] for row in index.search(query)] for query in queries}
    assert search_ids(queries) == expected
