"""A shop's log through the whole pipeline."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tastemap.assets.context.study import Study
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.ratings.synthetic_clicks import generate_clicks
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
METHODS = "popular,bias,cosine,pca,isomap"
NEW_EVENTS = (
    "user_id,item_id,time\n7,1,2021-01-01 10:00\n7,1,2021-01-01 11:00\nann,2,2021-01-01 12:00\n"
)


@pytest.fixture(scope="module")
def shop(create_shell, configure):
    """The shell of a studied home, and what the run printed."""
    shell = create_shell()
    log = generate_clicks(90, 60, 3000)
    rows = log.to_frame().iloc[log.events.pair][["user_id", "item_id"]]
    rows["genres"] = np.where(rows.item_id.astype(int) > 5, "Kitchen", "Garden")
    rows.assign(time=pd.to_datetime(log.events.time, unit="s")).to_csv(
        shell.home / "shop.csv", index=False
    )
    options = "--methods", METHODS, "--folds", "1", "--backtest-windows", "0"
    output = shell("run", shell.home / "shop.csv", *options).output
    strategies = ["svd_foldin", "svd_zha_simon", "ease"]
    configure(shell, "shop", waves=2, arrival_methods=strategies, inbox_settle_seconds=0)
    return shell, output


@pytest.fixture
def shop_copy(shop, create_shell):
    return create_shell(shutil.copytree(shop[0].home, create_shell().home / "copy"))


def test_the_tables_hold_counts_and_no_scale(shop):
    shell, _ = shop
    (dataset_row,) = shell.sql("SELECT feedback, events, repeats, lowest, liked_from FROM datasets")
    assert list(dataset_row.values()) == ["clicks", 3000, False, None, None]
    totals = shell.sql("SELECT count(rating) a, sum(events) b, sum(weight) c FROM ratings")
    assert totals == [{"a": 0, "b": 3000, "c": 3000}]
    assert shell.sql("SELECT method, reason FROM skipped WHERE genre = '(all)'") == [
        {"method": "bias", "reason": "bias needs ratings, and these are clicks."}
    ]


def test_a_genre_has_lists_embeddings_and_neighbours_of_its_own(shop):
    where = "WHERE method = 'isomap' ORDER BY 1"
    for table in "comparisons", "embeddings", "neighbors", "diagnostics":
        assert shop[0].query_column(f"SELECT DISTINCT genre FROM {table} {where}") == [
            "(all)",
            "Kitchen",
        ]


def test_claims_are_decided_by_lists_or_say_that_they_need_ratings(shop):
    findings = {row["claim"]: row for row in shop[0].sql("FROM findings")}
    for claim in "reduction_helps", "nonlinear_lists_beat_linear":
        assert findings[claim]["measure"] == "nDCG@10 gained"
    for claim in "nonlinear_beats_linear", "false_neighbors", "genres_help":
        assert findings[claim]["summary"] == "This needs ratings, and the data are clicks."
        assert findings[claim]["command"] is None


def test_no_rating_error_metric_is_shown(shop, shop_copy):
    output = (
        shop[1]
        + shop_copy("arrive").output
        + shop_copy("align", shop_copy.home / "shop.csv").output
    )
    assert "nDCG@10 in system B" in output
    findings = shop_copy.sql(
        "SELECT claim, measure, summary FROM findings WHERE verdict != 'not_run'"
    )
    decided = {row["claim"] for row in findings}
    assert {"zha_simon_beats_folding_in", "alignment_below_gold"} <= decided
    tables = "metrics", "comparisons", "arrival_metrics", "alignment_metrics"
    metrics = [shop_copy.query_column(f"SELECT DISTINCT metric FROM {table}") for table in tables]
    assert all("ndcg@10" in names for names in metrics)
    with open_instance(Home.resolve(shop_copy.home)) as instance:
        latest = instance.get_latest_materialization_events(instance.all_asset_keys()).values()
        metadata = [str(event.asset_materialization.metadata) for event in latest if event]
    assert any("ndcg@10" in text for text in metadata)
    assert "rmse" not in json.dumps([output, findings, metrics, metadata]).lower()


def test_the_default_methods_follow_the_feedback(shop_copy, configure):
    configure(shop_copy, "shop", methods=["default"])
    methods = set(Study.load(Home.resolve(shop_copy.home), "shop").methods)
    assert {"popular", "trending", "ials", "lle"} <= methods
    assert not {"als", "pearson"} & methods


def test_inbox_events_count_once_and_can_be_withdrawn(shop_copy):
    def count_events():
        return shop_copy.query_column("SELECT sum(events) FROM ratings")[0]

    (shop_copy.home / "inbox" / "news.csv").write_text(NEW_EVENTS)
    assert "Added news.csv: 3 events, 1 new user," in shop_copy("inbox").stdout
    assert count_events() == 3003
    assert "2" not in shop_copy.query_column(
        "SELECT item_id FROM recommendations WHERE user_id = 'ann'"
    )

    with (shop_copy.home / "shop.csv").open("a") as source:
        source.write("7,1,Garden,2021-01-01 10:00:00\n")
    shop_copy("run")
    assert count_events() == 3003
    assert "who had 1 clicked item." in shop_copy("forget", "shop", "--user", "ann").stdout
    assert count_events() == 3002
    assert "2 events from the inbox are removed" in shop_copy("inbox", "--undo", "news.csv").stdout
    assert count_events() == 3001
