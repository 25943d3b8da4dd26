"""One product, from no events to fifty, in Python, the command line, HTTP and the tables."""

import json

import pandas as pd
import pytest

import tastemap
from tastemap.serving.models import ModelStore
from tastemap.warehouse.home import Home
from tastemap.warehouse.query import open_warehouse
from tests.shop import make_items, make_log, make_sales

pytestmark = pytest.mark.slow
PRODUCT = "new-tea"
N = 25


def is_tea(item_ids):
    return len(item_ids) > 0 and all(item_id.startswith("tea") for item_id in item_ids)


def test_a_product_is_followed_from_no_events_to_fifty(shell, create_client, tmp_path):
    log_path, items_path = tmp_path / "sales.csv", tmp_path / "products.csv"
    make_log().to_csv(log_path, index=False)
    make_items({}).to_csv(items_path, index=False)
    options = "--methods", "item_knn", "--folds", 1, "--genres", "none", "--backtest-windows", 0
    shell("run", log_path, "--items", items_path, "--name", "shop", *options)
    home = Home.resolve(shell.home)
    models = ModelStore(home)
    client = create_client(models)

    def request_ids(command, flags, **parameters):
        """Return the ids on which the command line and HTTP agree."""
        rows = json.loads(shell(command, *flags, "-n", parameters["n"], "--format", "json").stdout)
        reply = client.get(f"/{command}", params=parameters).json()
        assert [row["item_id"] for row in rows] == [row["item_id"] for row in reply["items"]]
        assert not reply["notes"]
        return [row["item_id"] for row in rows]

    def check_interfaces():
        """Return the product's rank in each list that holds it."""
        models.refresh(debounce=False)
        model = tastemap.open_model(home=shell.home)
        lists = model.recommend_all(N)
        ranks = lists[lists.item_id == PRODUCT].set_index("user_id")["rank"]
        user = ranks.idxmin()
        item_ids = request_ids("recommend", ["--user", user], user=user, n=N)
        assert item_ids == lists.item_id[lists.user_id == user].tolist()
        assert is_tea(request_ids("similar", ["--item", PRODUCT], item=PRODUCT, n=4))
        assert is_tea(request_ids("recommend", ["--item", PRODUCT], history=PRODUCT, n=4))
        assert is_tea(request_ids("recommend", ["--cart", PRODUCT], cart=PRODUCT, n=4))
        assert request_ids("recommend", ["--only", PRODUCT], only=PRODUCT, n=4) == [PRODUCT]
        assert (model.recommend_users(PRODUCT, n=3).user_id.astype(int) % 3 == 0).all()
        return ranks

    def ingest_sales(user_ids):
        make_sales(PRODUCT, user_ids).to_csv(
            home.path / "inbox" / "shop" / f"{len(user_ids)}.csv", index=False
        )
        shell("inbox")

    def query_table(sql):
        with open_warehouse(home) as database:
            return [row[0] for row in database.sql(sql).fetchall()]

    trained_at = models.served["shop"].trained_at
    make_items({PRODUCT: "tea"}).to_csv(items_path, index=False)
    unsold_ranks = check_interfaces()
    assert models.served["shop"].trained_at == trained_at
    shell("run", "--name", "shop")
    assert is_tea(query_table(f"SELECT similar_id FROM similar_items WHERE item_id = '{PRODUCT}'"))

    ingest_sales(["buyer"])
    assert (check_interfaces()[unsold_ranks.index] <= unsold_ranks).all()
    assert is_tea(
        query_table("SELECT item_id FROM recommendations WHERE user_id = 'buyer' AND rank < 5")
    )

    ingest_sales([*range(0, 120, 3), *(f"visitor{index}" for index in range(9))])
    sold_ranks = check_interfaces()
    other_fans = pd.Index(map(str, range(120, 150, 3)))
    assert (sold_ranks[other_fans] <= 3).all()
    listed_users = query_table(f"SELECT user_id FROM recommendations WHERE item_id = '{PRODUCT}'")
    assert set(other_fans) <= set(listed_users)
