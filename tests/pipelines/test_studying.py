"""`tastemap.study`, with a DataFrame and a user's own methods, and the home that it leaves."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.decomposition import PCA

import tastemap
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.pipelines import build_definitions
from tastemap.ratings.synthetic import generate
from tastemap.ratings.synthetic_clicks import generate_demo_clicks
from tastemap.warehouse.dataframes import convert_ratings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]

MODULE = """
from typing import Annotated
import numpy as np
from tastemap.methods.base import Method
from tastemap.methods.settings import Search, Settings

class CrowdSettings(Settings):
    pull: Annotated[float, Search(0.01, 1)] = 0.1

class Crowd(Method[CrowdSettings]):
    Settings = CrowdSettings

    def rate(self, queries, pairs):
        return self.baseline(queries, pairs)

    def rank(self, queries):
        scores = self.biases.item + self.settings.pull * np.log2(self.ratings.item_counts)
        return np.tile(scores, (len(queries), 1))

class Rare(Method):
    def rank(self, queries):
        return np.tile(-self.ratings.item_counts, (len(queries), 1))
"""
FRAME = generate(n_users=150, n_items=60, n_ratings=3000).to_frame()
FRAME = FRAME.assign(user_id=("person-" + FRAME.user_id + "-x").astype("category"))
SETTINGS = {"folds": 2, "cutoffs": "20, 3", "store_held_out": True, "tune": 2, "waves": 2}
SETTINGS |= {"arrival_methods": ["crowd", "my_pca"], "inbox_settle_seconds": 0, "arrival_reveal": 3}
RUN_IDS_QUERY = "select distinct method, run_id from provenance where table_name = 'metrics'"


@pytest.fixture(scope="module")
def studied(tmp_path_factory, no_report):
    directory = tmp_path_factory.mktemp("studied")
    (directory / "mine.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr("sys.path", list(sys.path))
        patch.setattr("tastemap.plugins.registry._plugins", {})
        methods = ["mine:Crowd", "mine:Rare", PCA(3), "bias"]
        yield tastemap.study(FRAME, methods, directory / "home", **SETTINGS)


@pytest.fixture
def copied(studied, tmp_path, monkeypatch, create_shell, reset_plugins):
    """A copy of the home for someone else, beside a module that they have not named."""
    monkeypatch.chdir(tmp_path)
    sys.path.insert(0, str(tmp_path))
    (tmp_path / "mine.py").write_text(MODULE)
    return create_shell(shutil.copytree(studied.home, tmp_path / "moved"))


def get_run_ids(shell):
    return {row["method"]: row["run_id"] for row in shell.sql(RUN_IDS_QUERY)}


def test_plugin_methods_are_in_every_result(studied):
    plugins = {"crowd", "rare", "my_pca"}
    for table in "leaderboard", "comparisons", "backtests", "held_out_lists", "backtest_lists":
        assert plugins < set(studied.sql(f"select method from {table}").method), table
    assert set(studied.sql("select method from trials").method) >= {"crowd", "my_pca"}
    leaderboard = studied.leaderboard.set_index("method")
    assert list(leaderboard.ndcg) == pytest.approx(list(leaderboard["ndcg@10"]))
    assert leaderboard.rmse["crowd"] == pytest.approx(leaderboard.rmse["bias"], abs=0.02)
    assert np.isnan(leaderboard.rmse["rare"])
    assert leaderboard["ndcg@20"]["rare"] < leaderboard["ndcg@20"]["crowd"]
    assert "<td>my_pca</td>" in studied._repr_html_()
    assert "ndcg@3" in repr(studied)
    with pytest.raises(TastemapError, match="nowhere"):
        studied.sql("from nowhere")


def test_result_displays_the_first_screen(studied):
    (method,) = studied.sql("select method from served").method
    assert studied.answers["What is being served?"].startswith(f"{method}. ")
    assert "<br>Gain in nDCG@10" in studied._repr_html_()
    assert "`" not in studied._repr_html_()
    for text in repr(studied), studied._repr_html_():
        assert all(question in text for question in studied.answers)


def test_leaderboard_plot_shows_the_stored_scores(studied):
    rows = studied.plot_leaderboard("RMSE").spec["data"]["values"]
    expected = studied.sql(
        "select method, value from comparisons where (genre, metric) = ('(all)', 'rmse')"
    )
    assert {row["method"]: row["value"] for row in rows} == pytest.approx(
        dict(expected.values), abs=1e-6
    )
    with pytest.raises(TastemapError, match="Unknown metric 'mae'"):
        studied.plot_leaderboard("mae")


@pytest.mark.parametrize(
    ("stored", "lists", "pairs", "keys"),
    [
        ("metrics", "held_out_lists", "held_out_pairs", "genre, fold"),
        ("backtests", "backtest_lists", "backtest_pairs", "cut_at, segment"),
    ],
)
@pytest.mark.parametrize("k", [3, 10, 20])
def test_every_list_metric_follows_from_the_stored_rows(studied, stored, lists, pairs, keys, k):
    rows = studied.sql(f"""
        with liked as (from {pairs} where liked),
        liked_counts as (select {keys}, user_id, count(*) n from liked group by all),
        hits as (
            select method, {keys}, user_id, count(liked) hits, min(rank) filter (liked) top,
                sum(if(liked, 1 / log2(rank + 1), 0)) gain
            from {lists} left join liked using ({keys}, user_id, item_id)
            where rank <= {k} group by all),
        recomputed as (unpivot (
            select method, {keys}, avg(hits / {k}) "precision@{k}", avg(hits / n) "recall@{k}",
                avg(coalesce(1 / top, 0)) "mrr@{k}", avg(sign(hits)) "hit_rate@{k}",
                avg(gain / list_sum([1 / log2(r + 2) for r in range(least(n, {k}))])) "ndcg@{k}"
            from hits join liked_counts using ({keys}, user_id) group by all
        ) on columns('@') into name metric value recomputed)
        select value, recomputed from {stored} left join recomputed using (method, {keys}, metric)
        where metric like '%@{k}'""")
    assert len(rows) >= 40
    np.testing.assert_allclose(rows.recomputed, rows.value, atol=1e-12)


def test_errors_follow_from_the_stored_predictions(studied):
    rows = studied.sql("""
        select value, sqrt(avg((rating - predicted) ** 2)) recomputed
        from metrics left join held_out_predictions using (genre, method, fold)
        where metric = 'rmse' group by genre, method, fold, value""")
    assert len(rows) == 6
    np.testing.assert_allclose(rows.recomputed, rows.value, atol=1e-12)


def test_a_home_opens_and_reruns_without_importing_what_it_names(copied):
    initial = get_run_ids(copied)
    assert "TASTEMAP_METHODS=mine:Crowd" in copied("run").stderr
    assert get_run_ids(copied) == initial
    assert "give mine:Crowd" in copied.run_expecting_error("recommend", "--method", "crowd")
    assert "in a notebook" in copied.run_expecting_error("recommend", "--method", "my_pca")
    specs = build_definitions(copied.home).resolve_all_asset_specs()
    assert "embeddings/crowd" in {spec.key.to_user_string() for spec in specs}
    assert "mine" not in sys.modules
    assert (
        "By crowd" in copied("recommend", "--user", "person-7-x", "--method", "mine:Crowd").stderr
    )


def test_a_homes_dagster_settings_name_no_code_either(copied):
    settings = copied.home / "dagster/dagster.yaml"
    settings.write_text(settings.read_text().replace("tastemap.pipelines.runtime.launcher", "mine"))
    assert "names the module mine" in copied.run_expecting_error("run")
    assert "mine" not in sys.modules


def test_an_edit_reruns_only_that_method_and_a_crash_spares_the_rest(copied, tmp_path, monkeypatch):
    initial = get_run_ids(copied)
    (tmp_path / "mine.py").write_text(MODULE.replace("np.tile(-self", "np.tile(1 / 0 * self"))
    monkeypatch.setenv("TASTEMAP_METHODS", "mine:Crowd,mine:Rare")
    with pytest.warns(TastemapWarning, match=r"rare crashed. ZeroDivisionError.*mine.py, line 22"):
        tastemap.study(home=copied.home, progress=False)
    assert get_run_ids(copied) == {name: run for name, run in initial.items() if name != "rare"}


def test_waves_and_the_inbox_reach_plugin_methods(studied, copied):
    tastemap.open_model(method=PCA(3), home=copied.home)
    tastemap.open_model(method="mine:Crowd", home=copied.home)
    copied("arrive")
    waves = copied.sql("select method, wave from arrival_waves where rmse > 0")
    assert len(waves) == 4
    rows = replace(studied, home=copied.home).plot_waves("rmse").spec["data"]["values"]
    assert {(row["method"], int(row["level"])) for row in rows} == {
        tuple(wave.values()) for wave in waves
    }
    new = FRAME[FRAME.user_id == "person-7-x"].assign(user_id="newcomer")
    new.to_csv(copied.home / "inbox/dataframe/new.csv", index=False)
    assert "rare could not be updated" in copied("inbox").stderr
    for method in "crowd", "my_pca":
        assert len(tastemap.open_model(method=method, home=copied.home).recommend("newcomer")) == 10
    assert (
        "TASTEMAP_METHODS"
        in copied.query_column("select reason from skipped where method = 'rare'")[0]
    )


def test_an_erased_user_is_in_no_copy_or_stored_row_even_if_passed_again(copied):
    user = copied.query_column("select user_id from backtest_lists")[0]
    copied("forget", "dataframe", "--user", user)
    with pytest.warns(TastemapWarning, match="Skipped"):
        tastemap.study(FRAME, "bias", copied.home, progress=False)
    files = list(copied.home.rglob("*.parquet"))
    assert {"source", "held_out_lists", "backtest_lists"} < {file.stem for file in files}
    assert [file for file in files if user in pq.read_table(file).to_pandas().to_csv()] == []
    assert copied.query_column("select users from datasets") == [149]
    copied("forget", "dataframe")
    assert list(copied.home.rglob("*.parquet")) == [
        copied.home / "dataframes/dataframe/source.parquet"
    ]


def test_another_or_a_bad_table_replaces_nothing(copied):
    copy = copied.home / "dataframes/dataframe/source.parquet"
    initial = copy.read_bytes()
    for table, options, message in [
        (FRAME[5:], {}, "already names another table"),
        (FRAME[:500], {"name": "dataframe"}, "are gone"),
        (FRAME, {"cutoffs": [0]}, "cutoffs"),
        (FRAME, {"genres": ["Drama"]}, "have no genres"),
        (FRAME, {"cutof": 5}, "Unknown setting 'cutof'"),
        (FRAME, {"methods": [PCA(2), PCA(3)]}, "Two methods are called my_pca"),
        ([1, 2], {}, "Expected a path"),
    ]:
        with pytest.raises(TastemapError, match=message):
            tastemap.study(table, home=copied.home, progress=False, **options)
        assert list(copy.parent.iterdir()) == [copy]
        assert copy.read_bytes() == initial


@pytest.mark.parametrize("ratings", [generate(40, 30, 500), generate_demo_clicks(2000)], ids=repr)
def test_ratings_that_were_read_are_copied_completely(ratings):
    recomputed = tastemap.read_ratings(**convert_ratings(ratings)).sort_ids()
    pd.testing.assert_frame_equal(recomputed.to_frame(), ratings.sort_ids().to_frame())
    assert recomputed.catalogue.genres == ratings.catalogue.genres
    assert len(recomputed.events) == len(ratings.events)
