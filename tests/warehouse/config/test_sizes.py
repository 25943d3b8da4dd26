"""Reduced defaults for large data sets."""

import pytest

from tastemap.warehouse.config import sizes
from tastemap.warehouse.config.settings import DatasetSettings


def test_explicit_settings_are_not_reduced():
    settings = DatasetSettings.parse({"source": "demo", "folds": 5}, "test")
    assert sizes.get_reduced_defaults(settings, 1_000_000) == {}
    assert sizes.get_reduced_defaults(settings, 10**7) == {"genres": "none", "backtest_windows": 1}


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_reduced_defaults_are_reported_and_not_stored(shell, source, monkeypatch):
    monkeypatch.setattr(sizes, "SMALLER_DEFAULTS", {1000: {"folds": 1, "genres": "none"}})
    monkeypatch.setattr(sizes, "MAX_USER_COUNTS", {"pearson": 100, "cosine": 100})
    monkeypatch.setattr("tastemap.evaluation.tasks.MAX_SEARCHED_USERS", 100)
    default_methods = ["pearson", "cosine", "svd"]
    monkeypatch.setattr(
        "tastemap.assets.context.study.list_default_methods", lambda *_: default_methods
    )
    messages = shell("run", source, "--methods", "default,cosine").stderr
    assert "folds = 1; genres = none; methods without pearson." in messages
    assert shell.query_column(
        "select distinct concat_ws(' ', genre, method, fold) from metrics order by 1"
    ) == [
        "(all) cosine 1",
        "(all) svd 1",
    ]
    assert shell.query_column("select distinct method from neighbors") == ["cosine"]
    assert "folds" not in (shell.home / "tastemap.toml").read_text()
    shell("run", "--folds", 5)
    assert shell.query_column("select max(fold) from metrics") == [5]
    recorded = "select distinct settings->>'folds' from provenance where table_name = 'metrics'"
    assert shell.query_column(recorded) == ["5"]
