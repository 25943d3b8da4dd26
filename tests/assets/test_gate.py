"""Bad nights in a shop: the gate in a run, in the server, and in docs/operations.md."""

import re
import shlex
import shutil
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import tastemap
from tastemap.assets.context.study import Study
from tastemap.assets.gate import BlockedError
from tastemap.assets.graph import list_assets
from tastemap.assets.materialization import Materializer
from tastemap.errors import TastemapWarning
from tastemap.pipelines import build_definitions
from tastemap.serving.access import AccessPolicy
from tastemap.serving.models import ModelStore
from tastemap.serving.server import create_app
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.blocked import read_blocked_publish
from tastemap.warehouse.store.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]

GUIDE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text("utf-8")
USER = "7"


def make_orders(seed=0):
    """Each of 100 customers buys 12 times from one of five groups of 40 products."""
    rng = np.random.default_rng(seed)
    customer = np.tile(np.arange(100), 12)
    product = customer % 5 * 40 + rng.binomial(39, 0.5, len(customer))
    product[:200] = np.arange(200)
    times = pd.date_range("2026-01-01", periods=len(customer), freq="h")
    return pd.DataFrame({"customer_id": customer, "sku": product + 1000, "ordered_at": times})


ORDERS = make_orders()
PRODUCTS = pd.DataFrame({"sku": range(1000, 1200), "in_stock": np.arange(200) % 10 > 0})
PRODUCTS["title"] = "Teapot " + PRODUCTS["sku"].astype(str)
SHUFFLED_ORDERS = ORDERS.assign(sku=np.random.default_rng(0).permutation(ORDERS["sku"]))
BAD_PRODUCTS = {
    "out of stock": (PRODUCTS.assign(in_stock=False), "the rules allowed 180 and now allow 0"),
    "cut short": (PRODUCTS[:49], "rows of the items table: 151 of 200 are gone"),
    "blank stock": (PRODUCTS.assign(in_stock=None), "'in_stock': 200 of 200 are gone"),
}


def write_table(shell, name, frame):
    frame.to_csv(shell.home / f"{name}.csv", index=False)


def run_nightly(shell):
    """Return the names of the failed checks."""
    study = Study.load(Home(shell.home), "shop")
    materializer = Materializer(study)
    try:
        materializer.materialize(list_assets([study]))
    except BlockedError:
        results = materializer.check_results
        return [result.check.name for result in results if any(result.failures.values())]
    return []


def get_published_hash(shell):
    return Manifest(Home(shell.home), "shop").published_hash


def describe_block(shell):
    return read_blocked_publish(Home(shell.home), "shop").describe()


@pytest.fixture(scope="module")
def original(create_shell, configure, no_report):
    shell = create_shell()
    write_table(shell, "orders", ORDERS)
    write_table(shell, "products", PRODUCTS)
    sources = shell.home / "orders.csv", "--items", shell.home / "products.csv"
    options = "--methods", "popular,ease", "--folds", 1, "--genres", "none", "--backtest-windows", 0
    shell("run", *sources, "--name", "shop", "--where", "in_stock=true", *options)
    configure(shell, "shop", inbox_settle_seconds=0)
    return shell


@pytest.fixture
def shop(original, create_shell, tmp_path):
    return create_shell(shutil.copytree(original.home, tmp_path / "home"))


@pytest.fixture
def get_json(shop):
    """Send a request to a server of `shop`, once it has seen the current files."""
    models = ModelStore(Home(shop.home))
    client = TestClient(create_app(models, AccessPolicy()), "http://localhost")

    def send_request(path):
        models.refresh(debounce=False)
        return client.get(path).raise_for_status().json()

    return send_request


def test_shuffled_skus_are_blocked_before_any_fit(shop):
    expected_hash = get_published_hash(shop)
    model_paths = set(shop.home.rglob("model.npz"))
    write_table(shop, "orders", SHUFFLED_ORDERS)
    assert run_nightly(shop) == ["no_lost_pairs", "no_lost_events"]
    assert get_published_hash(shop) == expected_hash
    assert set(shop.home.rglob("model.npz")) == model_paths


def test_shuffled_skus_that_are_appended_lose_the_lead(shop):
    expected_hash = get_published_hash(shop)
    noise = pd.concat([ORDERS] * 8).assign(sku=np.random.default_rng(0).integers(1000, 1200, 9600))
    write_table(shop, "orders", pd.concat([ORDERS, noise]))
    assert run_nightly(shop) == ["no_lost_lead"]
    assert "lead over popular in the folds: ease led by 0." in describe_block(shop)
    assert get_published_hash(shop) == expected_hash


@pytest.mark.parametrize("fault", BAD_PRODUCTS)
def test_a_bad_products_file_changes_nothing(shop, get_json, fault):
    products, message = BAD_PRODUCTS[fault]
    expected_hash = get_published_hash(shop)
    expected = get_json(f"/recommend?user={USER}")
    write_table(shop, "products", products)
    assert get_json(f"/recommend?user={USER}") == expected
    health = get_json("/health")
    assert health["status"] == "stale"
    assert message in health["problems"]["shop"]
    with pytest.warns(TastemapWarning, match=message):
        model = tastemap.open_model(home=shop.home)
    assert list(model.recommend(USER).item_id) == [row["item_id"] for row in expected["items"]]
    assert "no_lost_eligible_items" in run_nightly(shop)
    assert message in describe_block(shop)
    assert get_published_hash(shop) == expected_hash


def test_three_reruns_that_each_lose_30_percent_are_all_blocked(shop):
    for fraction in 0.7, 0.49, 0.343:
        write_table(shop, "orders", ORDERS[: round(fraction * len(ORDERS))])
        assert "no_lost_events" in run_nightly(shop)
    assert shop.query_column("SELECT events FROM model_versions") == [1200]


def test_losses_under_the_limit_add_up(shop, configure):
    configure(shop, "shop", max_loss=0.35)
    write_table(shop, "orders", ORDERS[:840])
    assert not run_nightly(shop)
    write_table(shop, "orders", ORDERS[:588])
    assert "no_lost_events" in run_nightly(shop)
    assert "a loss of 51% together with earlier versions" in describe_block(shop)


def test_a_rule_that_leaves_short_lists_is_refused_everywhere(shop, get_json, configure):
    expected = get_json(f"/recommend?user={USER}")
    configure(shop, "shop", exclude=list(range(1006, 1200)))
    assert get_json(f"/recommend?user={USER}") == expected
    message = "full lists: 100% of users had 10 entries, and 0% have now"
    assert message in get_json("/health")["problems"]["shop"]
    assert run_nightly(shop) == ["no_lost_full_lists"]
    assert message in describe_block(shop)


def test_a_truncated_file_of_only_is_refused(shop, configure):
    configure(shop, "shop", only="range.csv")
    write_table(shop, "range", PRODUCTS[["sku"]][:150])
    assert not run_nightly(shop)
    write_table(shop, "range", PRODUCTS[["sku"]][:30])
    with pytest.warns(TastemapWarning, match="the rules allowed 135 and now allow 27"):
        assert len(tastemap.open_model(home=shop.home).rules.only) == 150


def test_a_server_takes_a_new_rule_while_it_keeps_the_last_good_stock(shop, get_json, configure):
    def get_item_ids():
        return [row["item_id"] for row in get_json(f"/recommend?user={USER}")["items"]]

    first, second, third, *_ = get_item_ids()
    write_table(shop, "products", PRODUCTS[PRODUCTS["sku"] != int(first)])
    assert get_item_ids()[0] == second
    write_table(shop, "products", PRODUCTS.assign(in_stock=False))
    configure(shop, "shop", exclude=[second])
    assert get_item_ids()[0] == third


def test_the_inbox_publishes_and_leaves_the_record_of_a_blocked_night(shop):
    write_table(shop, "orders", SHUFFLED_ORDERS)
    assert run_nightly(shop)
    write_table(shop, "inbox/shop/new", ORDERS[:1].assign(customer_id=500))
    shop("inbox")
    assert shop.query_column("SELECT events FROM datasets") == [1201]
    assert "events: " in describe_block(shop)


def test_dagster_shows_the_failed_checks_and_accepts_the_loss(shop):
    @dg.asset(deps=["warehouse"])
    def newsletter():
        pass

    own = dg.Definitions([newsletter], jobs=[dg.define_asset_job("everything")])
    job = dg.Definitions.merge(build_definitions(shop.home), own).resolve_job_def("everything")

    def run_job(accept_loss):
        config = {"resources": {"warehouse": {"config": {"accept_loss": accept_loss}}}}
        result = job.execute_in_process(config, partition_key="shop/(all)", raise_on_error=False)
        checks = result.get_asset_check_evaluations()
        failed_checks = [check.check_name for check in checks if not check.passed]
        return result.success, bool(result.events_for_node("newsletter")[1:]), failed_checks

    write_table(shop, "products", PRODUCTS.assign(in_stock=False))
    assert run_job(accept_loss=False) == (False, False, ["no_lost_eligible_items"])
    assert run_job(accept_loss=True) == (True, True, [])


def test_the_guide_runs(shop, get_json):
    exports = {"fails": ORDERS[:600], "with the whole export": ORDERS}
    exports["with the smaller export"] = ORDERS[:600]
    outputs = []
    for line in "".join(re.findall(r"^```shell\n(.*?)^```", GUIDE, re.M | re.S)).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if comment := line.partition("# ")[2]:
            write_table(shop, "orders", exports[comment])
        if program == "curl":
            health = get_json(arguments[0].removeprefix("http://127.0.0.1:8000"))
        else:
            outputs.append(shop(*arguments, status=int(comment == "fails")).output)

    (example,) = re.findall(r"^```text\n(.*?)^```", GUIDE, re.M | re.S)
    for text in outputs[0], outputs[1], health["problems"]["shop"]:
        assert all(line in text for line in example.splitlines() if line.startswith("- "))
    assert health["status"] == "stale"
    assert health["datasets"][0]["newest_event_at"] == "2026-02-19T23:00:00Z"
    assert health["newest_event_age_seconds"] == health["datasets"][0]["newest_event_age_seconds"]
    assert "blocked" not in outputs[-1]
    assert get_json("/health")["status"] == "ok"
    assert shop.sql("SELECT status, events FROM model_versions ORDER BY model_version") == [
        {"status": "published", "events": 1200},
        {"status": "kept", "events": 600},
    ]
