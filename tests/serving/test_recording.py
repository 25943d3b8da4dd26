"""`serve --record` in this process: events, impressions, experiments and metrics."""

import json
import shutil

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import tastemap
from tastemap.serving import recording
from tastemap.serving.access import AccessPolicy
from tastemap.serving.models import ModelStore
from tastemap.serving.schemas import MAX_EVENTS
from tastemap.serving.server import create_app
from tastemap.warehouse.erasure.users import add_erased_users
from tastemap.warehouse.events.database import SqliteDatabase, StoreError
from tastemap.warehouse.events.store import IMPRESSIONS, EventStore, Impression
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("recording")]
USER = "user-1"


@pytest.fixture
def home(purchase_home, tmp_path):
    return Home(shutil.copytree(purchase_home, tmp_path / "home"))


@pytest.fixture
def open_client(home):
    def create_client(settings="", record=True):
        with home.settings.open("a") as file:
            file.write(settings)
        app = create_app(ModelStore(home), AccessPolicy(), record)
        return TestClient(app, "http://localhost")

    return create_client


@pytest.fixture
def client(open_client):
    with open_client() as client:
        yield client


def post_events(client, *changes):
    events = [
        {"event_id": index, "user_id": USER, "item_id": "item-1"} | fields
        for index, fields in enumerate(changes)
    ]
    return client.post("/events", json={"events": events})


def get_item_ids(client, user=USER, **arguments):
    reply = client.post("/recommend", json={"user": user, **arguments}).raise_for_status().json()
    return [item["item_id"] for item in reply["items"]]


def read_impressions(home):
    store = EventStore(home, "shop")
    rows = (row for batch in store.open_batches(0) for row in store.read_batch(IMPRESSIONS, batch))
    return {row[0]: Impression(*row) for row in rows}


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples}


def test_without_record_the_server_only_reads(home, open_client):
    with open_client(record=False) as client:
        assert "--record" in post_events(client, {}).json()["detail"]
        assert client.get("/recommend").json()["request_id"] is None
    assert not home.events.exists()


@pytest.mark.parametrize("user", [USER, "new-user"])
def test_the_next_list_is_that_of_the_model_given_the_event(client, home, user):
    first, second, *_ = get_item_ids(client, user)
    post_events(client, {"user_id": user, "item_id": first}, {"user_id": user, "item_id": "new"})
    model = tastemap.open_model(home=home.path)
    known_user = user if user == USER else None
    assert get_item_ids(client, user) == model.recommend(known_user, [first]).item_id.tolist()
    expected = model.recommend(known_user, [first, second]).item_id.tolist()
    assert get_item_ids(client, user, history=[second]) == expected


def test_a_return_cancels_a_purchase_in_the_training_data(client, home):
    orders = pd.read_csv(home.path / "orders.csv").query("user_id == @USER")
    item_id = orders.drop_duplicates("item_id", keep=False)["item_id"].iloc[0]
    assert item_id not in get_item_ids(client, n=100)
    post_events(client, {"item_id": item_id, "event": "refund"})
    assert item_id in get_item_ids(client, n=100)


def test_a_rating_changes_the_next_list(shop, tmp_path):
    home = Home(shutil.copytree(shop.shell.home, tmp_path / "home"))
    with TestClient(
        create_app(ModelStore(home), AccessPolicy(), True), "http://localhost"
    ) as client:
        item_id = get_item_ids(client, shop.user)[0]
        expected = get_item_ids(client, shop.user, history={item_id: 1.0})
        post_events(client, {"user_id": shop.user, "item_id": item_id, "rating": 1})
        assert get_item_ids(client, shop.user) == expected


def test_a_retry_counts_once(client):
    assert post_events(client, {}).json() == {"accepted": 1, "duplicate": 0, "erased": 0}
    assert post_events(client, {}, {}).json() == {"accepted": 1, "duplicate": 1, "erased": 0}
    assert read_metrics(client)["tastemap_events_total", "accepted"] == 2


def test_a_bad_batch_is_refused_whole(client):
    for changes, cause in [
        ([{}, {"rated_at": "soon"}], "events[1]: the time 'soon'"),
        ([{}, {"revenue": "9,99"}], "'events[1].revenue'"),
        ([{}, {"price": 1}], "'events[1].price': there is no such argument"),
        ([{}, {"item_id": None}], "'events[1].item_id'"),
        ([{}, {"user_id": "x" * 257}], "256"),
        ([{}] * (MAX_EVENTS + 1), "at most 5000"),
    ]:
        response = post_events(client, *changes)
        assert response.status_code == 422
        assert cause in response.json()["detail"]
    assert post_events(client, {}).json()["accepted"] == 1


def test_a_form_of_another_site_cannot_post_events(client):
    body = json.dumps({"events": [{"event_id": 1, "user_id": USER, "item_id": "item-1"}]})
    for headers in {"Content-Type": "text/plain"}, {}:
        assert client.post("/events", content=body, headers=headers).status_code == 415


def test_an_erased_user_is_not_recorded_even_before_a_reload(home, open_client):
    with open_client() as client:
        add_erased_users(home, "shop", [USER])
        assert post_events(client, {}).json()["erased"] == 1
        get_item_ids(client)
    assert EventStore(home, "shop").list_user_ids() == []


def test_a_full_store_refuses_events_and_still_serves(open_client, monkeypatch):
    monkeypatch.setattr(recording, "MAX_WAITING_ROWS", 0)
    with open_client() as client:
        assert post_events(client, {}).status_code == 503
        assert get_item_ids(client)
    assert read_metrics(client)["tastemap_impressions_total", "dropped"] == 1


def test_a_failed_store_loses_no_list_and_no_impression(home, open_client, monkeypatch):
    def raise_store_error(*arguments):
        raise StoreError("The disk is full.")

    with open_client() as client, monkeypatch.context() as patch:
        patch.setattr(SqliteDatabase, "execute", raise_store_error)
        reply = client.get(f"/recommend?user={USER}").json()
        assert post_events(client, {}).status_code == 503
    assert "unavailable" in reply["notes"][0]
    assert list(read_impressions(home)) == [reply["request_id"]]


def test_each_list_is_logged_under_its_request_id(home, open_client):
    targets = f"/recommend?user={USER}&offset=2", "/recommend", "/similar?item=item-1"
    with open_client() as client:
        replies = [client.get(target).json() for target in targets]
    logged = [read_impressions(home)[reply["request_id"]] for reply in replies]
    assert [(row.route, row.user_id, row.first_rank) for row in logged] == [
        ("recommend", USER, 3),
        ("recommend", None, 1),
        ("similar", None, 1),
    ]
    assert json.loads(logged[0].item_ids) == [item["item_id"] for item in replies[0]["items"]]


def test_each_user_gets_the_method_of_their_arm(home, open_client):
    settings = "experiment = { name = 'trial', arms = { ease = 0.5, popular = 0.5 } }\n"
    with open_client(settings) as client:
        replies = [client.get(f"/recommend?user=user-{n % 10}").json() for n in range(20)]
        anonymous = client.get("/recommend").json()
    impressions = read_impressions(home)
    methods = [reply["method"] for reply in replies]
    assert methods[:10] == methods[10:]
    assert set(methods) == {"ease", "popular"}
    assert [impressions[reply["request_id"]].arm for reply in replies] == methods
    assert impressions[anonymous["request_id"]].experiment is None


def test_an_arm_without_a_model_stops_the_experiment_but_not_the_lists(open_client):
    with open_client("experiment = { name = 'trial', arms = { ease = 1, ials = 9 } }\n") as client:
        assert client.get(f"/recommend?user={USER}").json()["method"] == "ease"
        assert "--methods ials" in client.get("/health").json()["problems"]["shop"]
        assert read_metrics(client)["tastemap_model_stale", "shop"] == 1


def test_metrics_have_no_label_from_a_request(client):
    for target in f"/recommend?user={USER}", "/recommend?n=0", "/private-path":
        client.get(target)
    metrics = read_metrics(client)
    assert metrics["tastemap_requests_total", "/recommend", "422"] == 1
    assert metrics["tastemap_requests_total", "other", "404"] == 1
    assert metrics["tastemap_request_duration_seconds_count", "/recommend"] == 2
    assert USER not in str(metrics)
