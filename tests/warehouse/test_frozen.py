"""Every release opens, whole, what earlier ones stored. `frozen/freeze.py` makes the archives."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.build import sync_warehouse
from tastemap.warehouse.query import open_warehouse
from tastemap.warehouse.serving import open_model

pytestmark = pytest.mark.slow
FROZEN = Path(__file__).with_name("frozen")
HOMES = [
    *(path.name for path in sorted(FROZEN.glob("format-?.tar.xz"))),
    "format-1-arrivals.tar.xz",
]


def parametrize_archives(pattern):
    return pytest.mark.parametrize("name", sorted(path.name for path in FROZEN.glob(pattern)))


@pytest.fixture
def frozen(name, tmp_path):
    with tarfile.open(FROZEN / name) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path, json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture(autouse=True)
def dislikes_as_in_format_1(name, monkeypatch):
    """Disable the down-weighting of dislikes, which format 1 did not have."""
    if not name.startswith("format-1"):
        return
    for module in "clustered.eigentaste", "knn.user_knn", "ranking_method":
        target = f"tastemap.methods.{module}.find_dislikes"
        monkeypatch.setattr(target, lambda histories, _: np.zeros(len(histories), dtype=bool))


def assert_predictions(model, expected, archive):
    def approximate(values):
        return pytest.approx(values, rel=1e-3, abs=1e-3)

    scores = model.recommend(user=expected["user"], n=5)["score"].tolist()
    if model.name.startswith("atlas") and archive.startswith("format-1"):  # it has new lists
        assert len(set(scores)) == len(expected["scores"])
    else:
        assert scores == approximate(expected["scores"])
    if "pairs" in expected:
        assert model.predict(pd.DataFrame(expected["pairs"])).tolist() == approximate(
            expected["predicted"]
        )
        predicted = model.predict_new(expected["history"], expected["items"])
        assert predicted.tolist() == approximate(expected["predicted_new"])


@pytest.mark.parametrize("name", HOMES)
def test_a_frozen_home_is_published_again_with_every_row(frozen, name):
    directory, expected = frozen
    home = Home.resolve(directory / "home")
    sync_warehouse(home, force=True)
    with open_warehouse(home) as database:
        for table_name, table in expected["tables"].items():
            rows = database.table(table_name).select(
                ", ".join(f'"{column}"' for column in table["columns"])
            )
            assert sorted(map(repr, rows.fetchall())) == table["rows"], table_name
    assert HomeSettings.from_home(home).get_dataset("frozen").methods[:2] == ("bias", "svd")
    assert_predictions(open_model(home=home.path), expected["served"], name)


@parametrize_archives("*.tar.xz")
def test_frozen_models_reproduce_their_predictions(frozen, name):
    directory, expected = frozen
    for model, predictions in expected["models"].items():
        assert_predictions(tastemap.load(directory / "models" / f"{model}.npz"), predictions, name)


@parametrize_archives("format-[3-9].tar.xz")
def test_a_frozen_partitioned_home_serves_its_users(frozen):
    directory, expected = frozen
    model = open_model(home=directory / "partitioned")
    for user, items in expected["partitioned"].items():
        assert model.recommend(user, n=30)["item_id"].tolist() == items
