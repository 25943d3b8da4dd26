"""Charts and summaries, as a notebook displays them."""

from dataclasses import replace

import pytest

import tastemap
from helpers import make_ratings_frame
from tastemap.errors import TastemapError
from tastemap.ratings.synthetic import generate


@pytest.fixture(scope="module")
def model():
    return tastemap.fit("item_knn", generate(n_users=40, n_items=20, n_ratings=400))


@pytest.fixture(scope="module")
def chart(model):
    return tastemap.plot_map(model)


def test_model_summary_has_its_data_and_settings_as_text(model):
    html = replace(model, name="<b>")._repr_html_()
    assert "&lt;b&gt;" in html
    assert f"{len(model.ratings)} ratings by 40 users" in html
    assert all(f"{name}=" in html for name in model.settings)


def test_map_has_a_point_for_each_item_with_five_users(model, chart):
    counts = model.ratings.item_counts
    actual = [row["users"] for row in chart.spec["data"]["values"]]
    assert actual == sorted(counts[counts >= 5], reverse=True)


def test_map_of_too_few_items_is_refused():
    model = tastemap.fit("popular", make_ratings_frame([(1, "x", 5), (1, "y", 2), (2, "x", 4)]))
    with pytest.raises(TastemapError, match="at least 3 items"):
        tastemap.plot_map(model)


@pytest.mark.slow
def test_chart_displays_as_png_at_its_own_width(chart):
    image, metadata = chart._repr_png_()
    assert image.startswith(b"\x89PNG")
    assert metadata["width"] == pytest.approx(chart.spec["width"], abs=30)


@pytest.mark.slow
def test_chart_saves_by_extension_or_names_the_cause(chart, tmp_path):
    chart.save(tmp_path / "map.SVG")
    assert "Items, as item_knn relates them" in (tmp_path / "map.SVG").read_text("utf-8")
    with pytest.raises(TastemapError, match=r"end in \.svg or \.png"):
        chart.save(tmp_path / "map.pdf")
    with pytest.raises(TastemapError, match="Cannot write"):
        chart.save(tmp_path / "missing" / "map.svg")
