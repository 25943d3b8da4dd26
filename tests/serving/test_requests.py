"""Carts, repeats, pages, complements and audiences are the same in every interface."""

import json

import pytest
from fastapi.testclient import TestClient

import tastemap
from tastemap.serving.access import AccessPolicy
from tastemap.serving.models import ModelStore
from tastemap.serving.server import create_app
from tastemap.warehouse.erasure.users import ErasedUsers, hash_id
from tastemap.warehouse.home import Home
from tests.events import make_log, make_shop_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("requests")]
USER = "u007"
ITEM = "10004"


@pytest.fixture(scope="module")
def shell(create_shell, tmp_path_factory):
    events = make_log(make_shop_rows()).to_events().to_frame()
    events["event"] = ["purchase", "purchase", "view"] * (len(events) // 3)
    events["user_id"] = events.user_id.mask(events.user_id.str.startswith("(guest)"))
    path = tmp_path_factory.mktemp("events") / "events.csv"
    events[["user_id", "item_id", "session_id", "event"]].to_csv(path, index=False)
    shell = create_shell()
    shell("run", path, "--methods", "ease", "--folds", 1, "--genres", "none")
    return shell


@pytest.fixture(scope="module")
def model(shell):
    return tastemap.open_model(home=shell.home)


@pytest.fixture(scope="module")
def models(shell):
    return ModelStore(Home.resolve(shell.home))


@pytest.fixture(scope="module")
def client(models, create_client):
    return create_client(models)


def get_column(rows, name):
    return [row[name] for row in rows]


def run_command(shell, *arguments):
    return json.loads(shell(*arguments, "--format", "json").stdout)


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ({"cart": [ITEM, "10005"]}, ["--cart", ITEM, "--cart", "10005"]),
        ({"cart": ["10024"], "repeats": False}, ["--cart", "10024", "--no-repeats"]),
        ({"repeats": True}, ["--repeats"]),
        ({"repeats": "unpurchased"}, ["--repeats", "unpurchased"]),
        ({"offset": 5}, ["--offset", 5]),
    ],
)
def test_a_list_is_the_same_in_every_interface(shell, model, client, arguments, flags):
    expected = model.recommend(USER, **arguments)
    assert expected.item_id.tolist() != model.recommend(USER).item_id.tolist()
    request = arguments | {"user": USER}
    for rows in (
        run_command(shell, "recommend", "--user", USER, *flags),
        client.get("/recommend", params=request).json()["items"],
        client.post("/recommend", json=request).json()["items"],
    ):
        assert get_column(rows, "item_id") == expected.item_id.tolist()
        assert get_column(rows, "because") == expected.because.tolist()


def test_complements_are_the_same_in_every_interface(shell, model, client):
    expected = model.similar_items(ITEM, relation="bought_together").item_id.tolist()
    assert expected != model.similar_items(ITEM).item_id.tolist()
    query = (
        f"SELECT other_id item_id FROM bought_together b WHERE b.item_id = '{ITEM}' ORDER BY rank"
    )
    for rows in (
        run_command(shell, "similar", "--item", ITEM, "--relation", "bought_together"),
        client.get(f"/similar?item={ITEM}&relation=bought_together").json()["items"],
        shell.sql(query),
    ):
        assert get_column(rows, "item_id") == expected != []


def test_an_audience_is_the_same_in_every_interface(shell, model, client):
    expected = model.recommend_users(ITEM, 5, repeats="unpurchased")
    for rows in (
        run_command(shell, "audience", "--item", ITEM, "-n", 5, "--repeats", "unpurchased"),
        client.get(f"/audience?item={ITEM}&n=5&repeats=unpurchased").json()["users"],
    ):
        assert get_column(rows, "user_id") == expected.user_id.tolist()
        assert get_column(rows, "score") == pytest.approx(expected.score.tolist())


def test_an_audience_omits_a_user_whose_erasure_is_pending(
    shell, model, create_client, monkeypatch
):
    erased_id, *expected = model.recommend_users(ITEM, 4).user_id
    erased_users = ErasedUsers("salt", frozenset([hash_id("salt", erased_id)]), (erased_id,))
    monkeypatch.setattr(ErasedUsers, "load", lambda *_: erased_users)
    client = create_client(ModelStore(Home.resolve(shell.home)))
    users = client.get(f"/audience?item={ITEM}&n=3").json()["users"]
    assert get_column(users, "user_id") == expected
    assert list(tastemap.open_model(home=shell.home).recommend_users(ITEM, 3).user_id) == expected


def test_an_audience_needs_the_token(models):
    client = TestClient(create_app(models, AccessPolicy(token="secret")), "http://localhost")
    assert client.get(f"/audience?item={ITEM}").status_code == 401
    headers = {"Authorization": "Bearer secret"}
    assert client.get(f"/audience?item={ITEM}", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/audience?item=nothing", 404, "Unknown item 'nothing'"),
        ("/audience", 422, "'item'"),
        ("/recommend?offset=10001", 422, "10000"),
        ("/recommend?repeats=sometimes", 422, "'repeats'"),
        (f"/similar?item={ITEM}&relation=other", 422, "bought_together"),
    ],
)
def test_an_invalid_request_names_its_cause(client, url, status, message):
    response = client.get(url)
    assert response.status_code == status
    assert message in response.json()["detail"]
