"""Content features, the map to the manifold, and the reading of their columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import random_array

import tastemap
from tastemap.content import space
from tastemap.content.features import build_fields
from tastemap.errors import TastemapError
from tastemap.ratings.catalogue import Catalogue
from tests.shop import KINDS, make_items, make_log

NEW_ITEMS = {f"new-{kind}": kind for kind in KINDS}


@pytest.mark.parametrize(
    "titles",
    [
        ("Hot-water BOTTLE", "<b>bottle</b>, knitted", "<b>garden</b> spade"),
        ("ｂｏｔｔｌｅ Größe", "GRÖSSE", "Spaten"),  # noqa: RUF001
        ("ふわふわの湯たんぽ", "湯たんぽカバー", "園芸用スコップ"),
        ("保暖热水袋", "热水袋套", "花园铁锹"),
        ("गरम पानी की बोतल", "नीली बोतल", "बीत कुदाल"),
        ("กระเป๋าน้ำร้อน", "ถุงน้ำร้อน", "พลั่ว"),
    ],
)
def test_texts_that_share_a_word_are_similar_in_any_script(titles):
    (field,) = build_fields(Catalogue(dict(zip("abc", titles, strict=True))), "abc")
    cosines = (field @ field.T).toarray()
    assert cosines[0, 1] > 0
    assert cosines[0, 2] == cosines[1, 2] == 0


def test_ridge_equals_the_closed_form():
    rng = np.random.default_rng(0)
    features = random_array((40, 15), density=0.2, dtype=np.float32, rng=rng).tocsr()
    targets = rng.standard_normal((40, 3), np.float32)
    dense = features.toarray()
    expected = np.linalg.solve(
        dense.T @ dense + space.RIDGE_PENALTY * np.eye(15), dense.T @ targets
    )
    np.testing.assert_allclose(space.solve_ridge(features, targets), expected, atol=0.01)


def make_column(name):
    """Return a column that reveals each item's kind."""
    rng = np.random.default_rng(0)
    kind = np.append(np.repeat([0, 1, 2], 20), [0, 1, 2])
    return {
        "brand": np.array(["Acme", "Bolt", "Core"])[kind],
        "price": 10.0**kind + rng.random(len(kind)),
        "copy": make_items(NEW_ITEMS).description,
        "vector": list(np.eye(200)[kind] + 0.02 * rng.standard_normal((len(kind), 200))),
    }[name]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("brand", {}),
        ("price", {}),
        ("copy", {"text_columns": "copy"}),
        ("vector", {"embedding_column": "vector"}),
    ],
)
def test_each_kind_of_content_places_a_new_item_despite_a_random_column(name, options, tmp_path):
    items = make_items(NEW_ITEMS).drop(columns="description")
    items[name] = make_column(name)
    items["colour"] = np.random.default_rng(1).choice(["red", "blue", "green"], len(items))
    tastemap.fit("popular", tastemap.read_ratings(make_log(), items, **options)).save(
        tmp_path / "m"
    )
    model = tastemap.load(tmp_path / "m")
    for item_id, kind in NEW_ITEMS.items():
        assert model.similar_items(item_id, n=5).item_id.str.startswith(kind).all()


def test_columns_that_change_with_sales_are_not_content():
    items = make_items({}).assign(
        brand="Acme", price=3, stock=4, units=7, sale_rank="top", active=True, added="2024-01-02"
    )
    catalogue = tastemap.read_ratings(make_log(), items).catalogue
    assert catalogue.text_columns == ("description",)
    assert catalogue.attribute_columns == ("brand", "price")
    assert not tastemap.read_ratings(make_log(), items, text_columns="none").catalogue.text_columns


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, two]", "not a list of finite numbers"),
        ("[1, NaN]", "not a list of finite numbers"),
        ("1 2 3", "3 numbers, and earlier items have 2"),
    ],
)
def test_an_invalid_vector_is_refused_with_its_item(cell, message):
    items = make_items({}).assign(vector=pd.Series(["[0.5, -1]", "", cell]))
    with pytest.raises(TastemapError, match=f"'tea2' has .*{message}"):
        tastemap.read_ratings(make_log(), items, embedding_column="vector")


def test_an_unknown_text_column_is_refused():
    with pytest.raises(TastemapError, match="description"):
        tastemap.read_ratings(make_log(), make_items({}), text_columns=["descripton"])


@pytest.mark.parametrize("option", ["text_columns", "embedding_column"])
def test_a_content_option_without_an_items_table_is_refused(option):
    with pytest.raises(TastemapError, match=f"{option}.* needs an items table"):
        tastemap.read_ratings(make_log(), **{option: "description"})
