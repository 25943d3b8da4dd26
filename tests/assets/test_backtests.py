"""Backtests and the served method, as a study stores them."""

from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.assets.embeddings import embeddings
from tastemap.assets.metrics import metrics
from tastemap.assets.ratings import prepare_input, ratings
from tastemap.assets.served import served
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import generate
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.artifacts import Step
from tastemap.warehouse.store.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def write_trending_log(path, days):
    """Users like their own kind of item, among those that came out in the last few weeks."""
    rng = np.random.default_rng(0)
    size = 60 * 130
    day = np.arange(size) / 60
    user = rng.integers(400, size=size)
    user = np.where(rng.random(size) < 0.1, 400 + day // 2, user).astype(int)
    item = 2 * (day // 7 - rng.integers(4, size=size) + 3) + user % 2
    item = 5 * item + rng.integers(5, size=size)
    frame = pd.DataFrame(
        {
            "user": [f"user-{index}" for index in user],
            "item": item.astype(int),
            "rating": rng.choice([1, 2, 3, 4, 5], size, p=[0.02, 0.02, 0.06, 0.4, 0.5]),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D").round("s"),
        }
    )
    frame.drop_duplicates(["user", "item"]).query(f"index < {60 * days}").to_csv(path, index=False)
    return path


def run_assets(home, source, **settings):
    """Run the assets up to `served` without Dagster. Returns a function that reads a table."""
    (home / "store").mkdir(parents=True, exist_ok=True)
    settings = {"source": str(source), "folds": 1} | settings
    study = Study(Home(home), "d", DatasetSettings.parse(settings, "test"), run_id=str(uuid4()))
    ratings(study, [ALL])
    prepare_input(study)
    embeddings(study, [ALL])
    metrics(study, [ALL])
    served(study, [ALL])
    study.manifest.commit()
    return lambda read_table: read_frame(study.manifest.artifacts.values(), read_table)


@pytest.fixture(scope="module")
def shop(create_shell, tmp_path_factory):
    """A study of a log in which what is new sells. Do not change it."""
    shell = create_shell()
    path = write_trending_log(tmp_path_factory.mktemp("source") / "shop.csv", 115)
    methods = "--methods", "popular,trending,ease"
    return shell, shell(
        "run", path, *methods, "--genres", "none", "--folds", 1, "--backtest-days", 7
    ).stdout


def test_the_backtest_winner_is_served_and_reported(shop):
    shell, output = shop
    (row,) = shell.sql("from served")
    assert (row["method"], row["chosen_by"]) == ("trending", "backtest")
    assert shell.query_column("select distinct method from recommendations") == ["trending"]
    assert tastemap.open_model(home=shell.home).name == "trending"
    lines = output.rpartition("\n\n")[2].splitlines()
    assert lines[0] == f"Serving trending. {row['reason']}"
    assert lines[-2:] == [row["going_forward"], row["disagreement"]]
    (gain,) = shell.sql(
        "from backtest_comparisons where (method, segment) = ('trending', 'returning')"
    )
    interval = "{gain:+.3f} ({gain_low:+.3f} to {gain_high:+.3f})".format(**gain)
    assert (
        f"  Gain in nDCG@10 for {row['users']} returning users: {interval}, clearly better."
        in lines
    )
    assert f"For {row['users']} returning users" in row["going_forward"]
    assert "clearly above popular" in row["going_forward"]
    assert "On the folds, ease scores" in row["disagreement"]


def test_the_tables_agree_with_each_other(shop):
    shell, _ = shop
    assert shell.query_column("select distinct cut_at::date from backtests order by 1") == [
        "2024-04-01",
        "2024-04-08",
        "2024-04-15",
    ]
    assert set(shell.query_column("select segment from backtests")) == {"returning", "new"}
    assert {"catalogue_coverage", "popular_share"} < set(
        shell.query_column("select metric from backtests")
    )
    pooled = "select sum(value * users) / sum(users) from backtests where metric = 'ndcg@10'"
    lists = "select avg(ndcg) from backtest_user_metrics"
    compared = "select any_value(value) from backtest_comparisons"
    first, *others = (
        shell.query_column(f"{query} group by segment, method order by segment, method")
        for query in (pooled, lists, compared)
    )
    assert len(first) == 6
    assert others == [pytest.approx(first)] * 2


def test_window_artifacts_contain_no_user_id(shop):
    for artifact in Manifest(Home(shop[0].home), "shop").get_artifacts(Step.BACKTEST_WINDOW):
        for file in artifact.directory.iterdir():
            assert not any(
                "user-".encode(encoding) in file.read_bytes() for encoding in ("ascii", "utf-32le")
            )


def test_finished_windows_are_reused_as_the_log_grows(tmp_path):
    def run_windows(days):
        source = write_trending_log(tmp_path / "shop.csv", days)
        read_table = run_assets(tmp_path, source, methods="ease", backtest_days=7)
        assert (
            read_table("served").method[0] == "ease"
        )  # the baselines are tested, but not asked for
        artifacts = Manifest(Home(tmp_path), "d").get_artifacts(Step.BACKTEST_WINDOW)
        return {(artifact.slot, artifact.record.run_id) for artifact in artifacts}, read_table(
            "backtests"
        )

    first, _ = run_windows(115)
    later, rows = run_windows(122)
    assert (len(first), len(later), len(first & later)) == (9, 9, 6)
    read_fresh_table = run_assets(
        tmp_path / "anew", tmp_path / "shop.csv", methods="ease", backtest_days=7
    )
    keep_mask = ~rows.metric.str.endswith("seconds")
    assert rows[keep_mask].equals(read_fresh_table("backtests")[keep_mask])


def test_sessions_choose_the_served_method_where_no_user_returns(create_shell, tmp_path):
    """Each visitor views two of ten related items, and then buys two more of them."""
    rng = np.random.default_rng(0)
    steps = [("view", 0), ("view", 60), ("purchase", 120), ("purchase", 120)]
    rows = [
        (f"v{visit}", 10 * (visit % 8) + item, event, 1_704_067_800 + 1_800 * visit + seconds)
        for visit in range(700)
        for item, (event, seconds) in zip(rng.permutation(10), steps, strict=False)
    ]
    source = tmp_path / "visits.csv"
    pd.DataFrame(rows, columns=["user", "item", "event", "time"]).to_csv(source, index=False)
    shell = create_shell()
    options = "--methods", "popular,ease", "--folds", 1, "--backtest-days", 1, "--store-held-out"
    output = shell("run", source, *options).stdout

    (row,) = shell.sql("from served")
    assert (row["method"], row["chosen_by"]) == ("ease", "backtest")
    assert f"({row['users']} users in a visit)" in row["reason"]
    assert "The backtest needs" not in row["going_forward"]
    assert "session, cart: nDCG@10 over the lists of" in output
    for table in "backtests", "backtest_user_metrics", "backtest_comparisons", "backtest_lists":
        assert set(shell.query_column(f"select segment from {table}")) == {"session", "cart"}


def test_dropping_a_few_ratings_does_not_change_the_served_method(tmp_path):
    frame = generate(n_users=100, n_items=60, n_ratings=2500).to_frame().drop(columns="rated_at")
    source = tmp_path / "films.csv"
    leaders = set()
    for dropped in range(0, 18, 3):
        frame.iloc[dropped:].to_csv(source, index=False)
        for home in tmp_path / "nightly", tmp_path / f"first {dropped}":
            read_table = run_assets(home, source, methods="svd,iterative_pca")
            (row,) = read_table("served").itertuples()
            assert (row.method, row.chosen_by) == ("iterative_pca", "folds")
        leaders.add(
            read_table("metrics").query("metric == 'ndcg@10'").set_index("method").value.idxmax()
        )
    assert len(leaders) == 2
    assert "no times" in row.going_forward
    assert read_table("backtests").empty


def test_the_served_method_stays_until_it_is_beaten_or_overruled(tmp_path, source):
    def choose_method(**settings):
        (row,) = run_assets(tmp_path, source, **settings)("served").to_dict("records")
        return row["method"], row.get("previous_method"), row["chosen_by"] == "setting"

    assert choose_method(methods="svd_foldin") == ("svd_foldin", None, False)
    # svd gives the same lists, and has the better record.
    assert choose_method(methods="svd,svd_foldin", seed=1) == ("svd_foldin", "svd_foldin", False)
    assert choose_method(methods="ease") == ("ease", "svd_foldin", False)
    assert choose_method(recommend_with="als", methods="ease") == ("als", "ease", True)


# The independent measurement has no guests, keeps fees, and does not cancel returned purchases.
PURCHASES = {
    "query": "FROM online_retail WHERE Quantity > 0 AND CustomerID IS NOT NULL",
    "detect_fees": False,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "settings", "lists", "ndcg"),
    [
        ("movietweetings-100k", {"method": {"popular": {"unliked_weight": 1}}}, 4985, 0.051),
        ("online-retail", PURCHASES, 2148, 0.030),
        ("online-retail", PURCHASES | {"repeats": True}, 2378, 0.075),
    ],
)
def test_popular_matches_an_independent_measurement(
    tmp_path, real_data, source, settings, lists, ndcg
):
    backtest_settings = {"backtest_days": 14, "backtest_end": "last"}
    read_table = run_assets(
        tmp_path, real_data / source, methods="popular", **backtest_settings, **settings
    )
    rows = read_table("backtest_user_metrics").query(
        "method == 'popular' and segment == 'returning'"
    )
    assert (len(rows), rows.ndcg.mean()) == (lists, pytest.approx(ndcg, abs=6e-4))
