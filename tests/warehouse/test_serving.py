"""A data set's rules never fail open."""

import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.ratings.synthetic import generate

pytestmark = pytest.mark.slow

RATINGS = generate(n_users=40, n_items=30, n_ratings=400, seed=1)


def write_items(directory, sold_out=()):
    items = pd.DataFrame({"item_id": RATINGS.items.ids}).assign(title=lambda f: "No. " + f.item_id)
    items["in_stock"] = ~items.item_id.isin(sold_out)
    items.to_csv(directory / "data" / "items.csv", index=False)


def run_study(directory, **settings):
    return tastemap.study(
        directory / "data", "popular", home=directory / "home", folds=1, genres="none",
        progress=False, **settings,
    )  # fmt: skip


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rules")
    (directory / "data").mkdir()
    RATINGS.to_frame().to_csv(directory / "data" / "ratings.csv", index=False)
    write_items(directory)
    run_study(directory, where={"in_stock": True}, exclude=["3"])
    return directory


def test_a_mistyped_exclusion_fails_a_run(directory):
    with pytest.raises(TastemapError, match=r"`exclude`.*Unknown item 'No. 4x'.*'No. 4'"):
        run_study(directory, exclude=["3", "No. 4x"])


def test_a_mistyped_exclusion_in_the_settings_file_is_reported(directory):
    path = directory / "home" / "tastemap.toml"
    settings = path.read_text()
    path.write_text(settings.replace('"3"', '"3x"'))
    try:
        with pytest.warns(TastemapWarning, match="Unknown item '3x'"):
            tastemap.open_model(home=directory / "home")
    finally:
        path.write_text(settings)


def test_a_missing_items_file_does_not_bring_sold_out_items_back(directory):
    write_items(directory, sold_out=["5"])
    assert "5" not in set(tastemap.open_model(home=directory / "home").recommend(n=30).item_id)
    (directory / "data" / "items.csv").unlink()
    try:
        with pytest.raises(TastemapError, match="items file cannot be read"):
            tastemap.open_model(home=directory / "home")
        with pytest.raises(TastemapError, match=r"in_stock|titles"):
            run_study(directory, accept_loss=True)
    finally:
        write_items(directory)
