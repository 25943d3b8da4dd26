"""Newer models, stock and rules, while the server runs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import tastemap
from tastemap.errors import TastemapError
from tastemap.pipelines.deletion import erase_users
from tastemap.serving.models import ModelStore
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.manifest import Manifest

pytestmark = pytest.mark.slow
MAX_REQUESTS = 50_000


def get_item_ids(rows):
    return [row["item_id"] for row in rows]


@pytest.mark.extended
def test_no_request_fails_through_a_rerun_and_an_inbox_update(create_shop, start_server):
    shop = create_shop().run_study()
    done = Event()
    bodies = {"user": shop.user}, {"history": ["7", "8"]}

    def send_requests(body):
        responses = set()
        for _ in range(MAX_REQUESTS):
            is_last = done.wait(0.01)
            response = client.post("/recommend", json=body).raise_for_status()
            responses.add((response.json()["version"], response.text))
            if is_last:
                return responses
        pytest.fail("the updates never ended")

    def wait_for_new_version(old):
        deadline = time.monotonic() + 120
        while (new := client.get("/health").json()["version"]) == old:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        return new

    with start_server(shop.shell) as client, ThreadPoolExecutor() as pool:
        first = wait_for_new_version(None)
        futures = [pool.submit(send_requests, body) for body in bodies]
        try:
            shop.ratings.iloc[20:].to_csv(shop.directory / "ratings.csv", index=False)
            shop.shell("run")
            second = wait_for_new_version(first)
            shop.add_user("newcomer")
            third = wait_for_new_version(second)
        finally:
            done.set()
        assert client.get("/recommend?user=newcomer").json()["known_user"]
        for future in futures:
            responses = future.result()
            assert sorted(version for version, _ in responses) == sorted([first, second, third])


@pytest.fixture
def served(create_shop, create_client):
    shop = create_shop().run_study("--where", "in_stock=true")
    models = ModelStore(Home(shop.shell.home))
    client = create_client(models)

    def get(path):
        models.refresh()
        models.refresh()
        return client.get(path).raise_for_status().json()

    return shop, get


def test_new_stock_and_rules_need_no_refit(served):
    shop, get = served
    home = shop.shell.home
    path = f"/recommend?user={shop.user}"

    def get_fit_keys():
        artifacts = Manifest(Home(home), "shop").artifacts.values()
        return {
            artifact.key
            for artifact in artifacts
            if artifact.slot.method or artifact.slot.step == "backtests"
        }

    def recommend_via_all_interfaces():
        item_ids = get_item_ids(get(path)["items"])
        stdout = shop.shell("recommend", "--user", shop.user, "--format", "json").stdout
        frame = tastemap.open_model(home=home).recommend(shop.user)
        assert item_ids == get_item_ids(json.loads(stdout)) == list(frame.item_id)
        return item_ids

    before = recommend_via_all_interfaces()
    fit_keys = get_fit_keys()
    shop.items.loc["new"] = ["A new arrival", "Drama", True, 3]
    shop.write_stock(sold_out=["1", "2", *before[:2]])
    assert recommend_via_all_interfaces()[:8] == before[2:]
    shop.write_stock(sold_out=before[2:4])
    assert set(before[:2]) <= set(recommend_via_all_interfaces())

    with (home / "tastemap.toml").open("a") as settings:
        settings.write(f'exclude = ["{before[0]}"]\ndiversity = 0.3\nsimilar_for = 9\n')
    after = recommend_via_all_interfaces()
    assert not {before[0], *before[2:4]} & set(after)
    shop.shell("run")
    assert get_fit_keys() == fit_keys
    sold_out = shop.shell.query_column(
        "SELECT item_id FROM items WHERE attributes->>'in_stock' = 'false'"
    )
    assert sorted(sold_out) == sorted(before[2:4])
    query = f"SELECT item_id FROM recommendations WHERE user_id = '{shop.user}' ORDER BY rank"
    assert shop.shell.query_column(query) == recommend_via_all_interfaces() == after
    assert shop.shell.query_column("SELECT count(DISTINCT item_id) FROM similar_items") == [9]
    assert not set(before[2:4]) & set(
        shop.shell.query_column("SELECT similar_id FROM similar_items")
    )


def test_what_cannot_be_loaded_leaves_the_old_model_serving(served):
    shop, get = served
    path = f"/recommend?user={shop.user}"
    shop.write_stock(sold_out=get_item_ids(get(path)["items"])[:1])
    before = get(path)

    (shop.directory / "items.csv").write_text("")
    assert get(path) == before
    assert "items file cannot be read" in get("/health")["problems"]["shop"]
    with pytest.raises(TastemapError, match="items file cannot be read"):
        tastemap.open_model(home=shop.shell.home)
    (shop.directory / "items.csv").unlink()
    assert get(path) == before
    assert get("/health")["status"] == "stale"
    shop.items.to_csv(shop.directory / "items.csv")
    assert get("/health")["status"] == "ok"

    shop.add_user("newcomer")
    for model in shop.shell.home.glob("store/shop/*/model.npz"):
        model.write_bytes(model.read_bytes()[:99])
    assert get(path) == before
    assert get("/health")["status"] == "stale"

    # An erased user is unknown at once, before any model without them exists.
    erase_users(Home(shop.shell.home), "shop", [shop.user])
    assert not get(path)["known_user"]
