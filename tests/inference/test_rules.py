"""Business rules, variety, and lists for visitors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.inference.top_k import _select_top
from tastemap.ratings.synthetic import generate

FILMS = generate(n_users=90, n_items=120, n_ratings=2500, seed=3)
ITEMS = pd.DataFrame({"item_id": FILMS.items.ids}).assign(
    title=lambda f: f.item_id.map(FILMS.catalogue.get_title),
    genres=lambda f: ["|".join(FILMS.catalogue.genres[id_]) for id_ in f.item_id],
    in_stock=lambda f: np.where(f.index % 3 == 0, "yes", "no"),
    price=lambda f: np.where(f.index % 10 == 0, np.nan, f.index / 2),
    brand=lambda f: np.array(["Acme", "Bolt", "Cove", None])[f.index % 4],
    units=lambda f: f.index % 5,
)
USER = FILMS.users.ids[FILMS.user_counts.argmin()]


@pytest.fixture(scope="module")
def model():
    return tastemap.fit("ease", tastemap.read_ratings(FILMS.to_frame(), ITEMS))


def get_ids(result):
    return list(result.item_id)


@pytest.mark.parametrize(
    ("rules", "expected_mask"),
    [
        ({"where": {"in_stock": True}}, ITEMS.in_stock == "yes"),
        ({"where": "In_Stock = no"}, ITEMS.in_stock == "no"),
        ({"where": {"units": True}}, ITEMS.units > 0),
        ({"where": {"price": {">=": 10, "<": 30}}}, (ITEMS.price >= 10) & (ITEMS.price < 30)),
        ({"where": {"price": None}}, ITEMS.price.isna()),
        ({"where": {"brand": ["acme", "Bolt"]}}, ITEMS.brand.isin(["Acme", "Bolt"])),
        ({"where": ["brand=Acme", "brand=Bolt"]}, ITEMS.brand.isin(["Acme", "Bolt"])),
        ({"where": ["brand!=Acme", "units>2"]}, (ITEMS.brand != "Acme") & (ITEMS.units > 2)),
        ({"genre": ["drama", "Comedy"]}, ITEMS.genres.str.contains("Drama|Comedy")),
        ({"where": "genres!=Drama"}, ~ITEMS.genres.str.contains("Drama")),
        (
            {"only": ITEMS.item_id[:40], "exclude": ITEMS.title[:20]},
            (ITEMS.index >= 20) & (ITEMS.index < 40),
        ),
    ],
)
def test_rules_filter_and_then_the_list_is_cut(model, rules, expected_mask):
    expected = set(ITEMS.item_id[expected_mask])

    def take_top(result):
        return [id_ for id_ in get_ids(result) if id_ in expected][:5]

    assert len(take_top(model.recommend(USER, n=999))) == 5
    assert get_ids(model.recommend(USER, n=5, **rules)) == take_top(model.recommend(USER, n=999))
    assert get_ids(model.recommend(n=5, **rules)) == take_top(model.recommend(n=999))
    item = ITEMS.item_id[0]
    all_lists = model.recommend_all(5, **rules)
    assert get_ids(model.similar_items(item, 5, **rules)) == take_top(
        model.similar_items(item, 999)
    )
    assert get_ids(all_lists[all_lists.user_id == USER]) == take_top(model.recommend(USER, n=999))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"instock": True}}, "Unknown column 'instock'. Close matches: 'in_stock'"),
        ({"where": {"price": "cheap"}}, "holds numbers"),
        ({"where": {"price": {"~": 3}}}, "Unknown operator"),
        ({"where": {"price": {"<": [1, 2]}}}, "needs one value"),
        ({"where": "in_stock"}, "is not a condition"),
        ({"diversity": 2}, "from 0 to 1"),
        ({"exclude": ["no such film"]}, "Unknown item"),
    ],
)
def test_a_bad_rule_is_named(model, rules, message):
    with pytest.raises(TastemapError, match=message):
        model.recommend(USER, **rules)


@pytest.mark.parametrize("text", ["{}\n{}\n", "item_id\r\n{}\r\n{}", "left;SKU\n4;{}\n\n9;{}\n"])
def test_only_may_be_a_file(model, tmp_path, text):
    expected = get_ids(model.recommend(USER, n=50))[-2:]
    (path := tmp_path / "stock.csv").write_text(text.format(*expected))
    for only in path, str(path):
        assert get_ids(model.recommend(USER, only=only)) == expected


def test_only_passes_over_unknown_items_and_an_empty_one_allows_none(model):
    (best,) = get_ids(model.recommend(USER, n=1))
    with pytest.warns(TastemapWarning, match="'new arrival'"):
        assert get_ids(model.recommend(USER, only=[best, "new arrival"])) == [best]
    with pytest.warns(TastemapWarning, match="nothing to recommend"):
        assert model.recommend(USER, only=[]).empty


def test_diversity_spreads_lists_over_more_and_rarer_items(model):
    counts = dict(zip(model.ratings.items, model.ratings.item_counts, strict=True))
    lists = [model.recommend_all(5, diversity=level) for level in (0, 0.4, 1)]
    pd.testing.assert_frame_equal(lists[0], model.recommend_all(5))
    popularity = [result.item_id.map(counts).mean() for result in lists]
    assert popularity[0] > popularity[1] > popularity[2]
    assert lists[1].item_id.nunique() > lists[0].item_id.nunique()

    varied = get_ids(model.recommend(USER, n=999, diversity=0.4))
    assert sorted(varied) == sorted(get_ids(model.recommend(USER, n=999)))
    assert varied[:5] == get_ids(lists[1][lists[1].user_id == USER])


@pytest.mark.parametrize("dated", [False, True])
def test_an_anonymous_visitor_gets_what_is_popular(dated):
    frame = FILMS.to_frame() if dated else FILMS.to_frame().drop(columns="rated_at")
    fallback = tastemap.fit("trending" if dated else "popular", frame)
    model = tastemap.fit("als", frame)
    for result in model.recommend(), model.recommend(history=[]):
        assert (
            list(result.score)
            == sorted(fallback.method.rank(fallback.method.training_queries)[0])[:-11:-1]
        )
        assert set(result.reason) == {"Popular lately" if dated else "Popular"}


def test_a_visit_adds_to_what_is_known_of_a_user(model):
    frame = FILMS.to_frame()
    history = frame[frame.user_id == USER].set_index("item_id").rating.to_dict()
    visit = get_ids(model.recommend(USER, n=2))
    result = model.recommend(USER, visit)
    pd.testing.assert_frame_equal(
        result, model.recommend(history=history | dict.fromkeys(visit, 5))
    )
    assert not set(get_ids(result)) & {*visit, *history}


def test_with_repeats_a_list_may_hold_what_was_bought_before():
    rows = [(user, item) for user in range(6) for item in ("milk", "milk", f"rare {user % 2}")]
    log = pd.DataFrame(rows, columns=["user_id", "item_id"])
    once, again = (tastemap.fit("popular", log, repeats=repeats) for repeats in (False, True))
    assert (
        get_ids(once.recommend(0))
        == get_ids(once.recommend(history=["milk", "rare 0"]))
        == ["rare 1"]
    )
    assert get_ids(again.recommend(0)) == get_ids(again.recommend(history={"milk": 3}))
    assert get_ids(again.recommend(0))[0] == again.recommend_all(1).item_id[0] == "milk"
    with pytest.raises(TastemapError, match="above 0"):
        again.recommend(history={"milk": -1})


def test_a_disliked_item_is_never_repeated():
    frame = pd.DataFrame({"user_id": 1, "item_id": ["good", "bad"], "rating": [5, 1]})
    assert get_ids(tastemap.fit("bias", frame, repeats=True).recommend(1)) == ["good"]


@pytest.mark.parametrize(
    "rules",
    [{}, {"n": 8}, {"n": 9}, {"where": "units>0"}, {"where": "units=1"}, {"diversity": 0.5}],
)
def test_precomputed_lists_change_no_answer(model, rules):
    precomputed = replace(model, precomputed=model.recommender.precompute_lists(8))
    rules = {"n": 4} | rules
    for user in FILMS.users.ids[FILMS.user_counts < 90][:10]:
        result = precomputed.recommend(user, **rules)
        pd.testing.assert_frame_equal(result, model.recommend(user, **rules), rtol=1e-4)
    pd.testing.assert_frame_equal(precomputed.recommend_all(**rules), model.recommend_all(**rules))


def test_a_precomputed_list_is_only_looked_up(model, monkeypatch):
    precomputed = replace(model, precomputed=model.recommender.precompute_lists(8))
    best = model.recommend(USER)
    monkeypatch.setattr(type(model.method), "rank", None)
    assert get_ids(precomputed.recommend(USER, n=5, exclude=best.item_id[0])) == get_ids(best)[1:6]


@pytest.mark.parametrize(("rows", "width", "levels"), [(1, 7, 3), (30, 4001, 50), (9, 4001, 10**6)])
def test_the_best_items_are_those_of_a_full_sort(rows, width, levels):
    rng = np.random.default_rng(0)
    scores = rng.integers(levels, size=(rows, width)).astype("f")
    rank = rng.permutation(width)
    scores[0, -1] = levels
    order = np.lexsort((np.tile(rank, (rows, 1)), -scores))
    for n in 1, 5, 7:
        np.testing.assert_array_equal(_select_top(scores, n, rank)[0], order[:, :n])


def test_what_an_export_dislikes_stays_out_of_a_list_from_clicks():
    clicks = tastemap.read_ratings(FILMS.to_frame()[["user_id", "item_id"]], ITEMS)
    model = tastemap.fit("ease", clicks)
    liked = ITEMS.title[0]
    best, *remaining = model.recommend(history=[liked], n=11).title
    export = pd.DataFrame({"Name": [liked, best], "Rating": [5, 1]})
    with pytest.warns(TastemapWarning, match="match"):
        assert list(model.recommend(history=export).title) == remaining


def filter_cells(cells, where, **options):
    log = pd.DataFrame({"user": list("aab"), "item": list("xyz")})
    items = pd.DataFrame({"item": list("xyz"), "title": list("XYZ"), "c": cells})
    model = tastemap.fit("popular", tastemap.read_ratings(log, items, **options))
    return "".join(sorted(get_ids(model.recommend(where=where))))


@pytest.mark.parametrize(
    ("cells", "where", "message"),
    [
        (["5", "100", "#REF!"], "c<20", "read as text: it holds '#ref!'"),
        (["5", "0", "#REF!"], "c=true", "read as text: it holds '#ref!'"),
        (["5", "100", "1.200"], "c<20", "'1.200'. Give --decimal"),
        (["5", "100", "1,200"], "c<20", "'1,200'. Give --decimal"),
        (["01/02/2026", "02/01/2025", ""], "c<2026-01-01", "it holds '01/02/2026'"),
        (["2026-02-01", "2025-01-02", ""], "c<1/1/2026", "holds dates"),
    ],
)
def test_a_column_that_was_read_as_text_gives_no_wrong_list(cells, where, message):
    with pytest.raises(TastemapError, match=message):
        filter_cells(cells, where)


def test_cells_are_compared_as_they_were_meant():
    assert filter_cells(["5", "100", "1.200"], "c<20", decimal="comma") == "x"
    assert filter_cells(["5", "100", "1.200"], "c<20", decimal="point") == "xz"
    assert filter_cells(["5.5", "100", "1.200"], "c<20") == "xz"
    assert filter_cells([5, 100, 1.125], "c<20", decimal="comma") == "xz"
    assert filter_cells(["2026-02-01", "2025-01-02", ""], "c<2026") == "y"
    assert filter_cells(["yes", "no", "#REF!"], "c=true") == "x"
