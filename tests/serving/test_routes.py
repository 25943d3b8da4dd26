"""The HTTP interface, on a real server."""

import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from fastapi.testclient import TestClient

import tastemap
from tastemap.serving import schemas
from tastemap.serving.access import AccessPolicy
from tastemap.serving.models import ModelStore
from tastemap.serving.server import create_app
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serving")]


def to_records(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def assert_same_rows(actual, expected_rows):
    assert len(actual) == len(expected_rows) > 0
    for name in actual[0]:
        expected = [row[name] for row in expected_rows]
        exact = not isinstance(expected[0], float)
        assert [row[name] for row in actual] == (expected if exact else pytest.approx(expected))


def test_all_four_interfaces_give_the_same_list(shop, client):
    model = tastemap.open_model(home=shop.shell.home)
    for user in None, *model.ratings.users.ids[-3:]:
        expected = to_records(model.recommend(user))
        flags = [] if user is None else ["--user", user]
        assert_same_rows(
            json.loads(shop.shell("recommend", *flags, "--format", "json").stdout), expected
        )
        assert_same_rows(client.get("/recommend", params={"user": user}).json()["items"], expected)
        assert_same_rows(client.post("/recommend", json={"user": user}).json()["items"], expected)
        condition = "IS NULL" if user is None else f"= '{user}'"
        columns = "item_id, score, because, reason"
        query = f"SELECT {columns} FROM recommendations WHERE user_id {condition} ORDER BY rank"
        assert_same_rows(shop.shell.sql(query), expected)
        assert not {"1", "2"} & {row["item_id"] for row in expected}


def test_all_four_interfaces_give_the_same_similar_items(shop, client):
    similar = tastemap.open_model(home=shop.shell.home).similar_items("1")
    assert_same_rows(
        json.loads(shop.shell("similar", "--item", 1, "--format", "json").stdout),
        to_records(similar),
    )
    expected = to_records(similar.rename(columns={"similarity": "score"}))
    assert_same_rows(
        schemas.SimilarItems(**client.get("/similar?item=1").json()).model_dump()["items"], expected
    )
    query = "SELECT similar_id item_id, score FROM similar_items s WHERE s.item_id = '1'"
    assert [row["item_id"] for row in shop.shell.sql(f"{query} ORDER BY rank")] == list(
        similar.item_id
    )


def test_a_requests_rules_mean_the_same_everywhere(shop, client):
    only = [str(id_) for id_ in range(10, 70)]
    request = {
        "user": shop.user,
        "history": ["7", "8"],
        "n": 4,
        "only": only,
        "exclude": ["11", "12"],
    }
    request |= {"genre": ["Drama", "Comedy"], "where": ["price>=5"], "diversity": 0.4}
    expected = to_records(tastemap.open_model(home=shop.shell.home).recommend(**request))
    assert_same_rows(client.post("/recommend", json=request).json()["items"], expected)
    assert_same_rows(
        client.get("/recommend", params=request | {"exclude": "11,12"}).json()["items"], expected
    )
    arguments = "--item 7,8 -n 4 --exclude 11,12 --genre drama --genre comedy --where price>=5"
    arguments += f" --user {shop.user} --only {','.join(only)} --diversity 0.4 --format json"
    assert_same_rows(json.loads(shop.shell("recommend", *arguments.split()).stdout), expected)


def test_a_history_has_three_forms(client):
    events = [{"item_id": 7, "rating": 5}, {"item_id": "8", "rating": 5}]
    responses = [
        client.post("/recommend", json={"history": history}).json()
        for history in ([7, "8"], {"7": 5, "8": 5}, events)
    ]
    assert responses[0] == responses[1] == responses[2]
    assert schemas.Recommendations(**responses[0]).fallback is None


def test_unknown_user_gets_the_anonymous_list_and_a_note(shop, client):
    anonymous, unknown = (client.get(f"/recommend?user={user}").json() for user in ("", "nobody"))
    assert unknown["items"] == anonymous["items"]
    assert (unknown["fallback"], unknown["known_user"]) == ("trending", False)
    assert "'nobody' is unknown" in unknown["notes"][0]
    assert client.get("/recommend", params={"user": shop.user}).json()["known_user"]


def test_unknown_items_in_a_request_are_ignored_and_named(client):
    response = client.post("/recommend", json={"history": ["7", "new"], "exclude": ["gone"]}).json()
    assert len(response["items"]) == 10
    assert ["'gone'" in response["notes"][0], "'new'" in response["notes"][1]] == [True, True]


def test_a_request_cannot_name_a_file(shop, client):
    response = client.post("/recommend", json={"only": str(shop.directory / "items.csv")}).json()
    assert response["items"] == []


def test_titles_are_searched(shop, client):
    result = schemas.Items(**client.get("/items", params={"search": "sons"}).json())
    assert (result.items[0].item_id, result.items[0].title) == ("5", shop.markup)


def test_search_counts_the_matches_past_n(shop, client):
    result = client.get("/items", params={"n": 2}).json()
    assert (len(result["items"]), result["total"]) == (2, len(shop.items))


def test_health_gives_the_version_and_age(client):
    health = schemas.Health(**client.get("/health").json())
    assert (health.status, health.version) == ("ok", client.get("/recommend").json()["version"])
    assert 0 < health.age_seconds < 3600


def test_openapi_describes_every_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {
        "/health",
        "/recommend",
        "/similar",
        "/audience",
        "/items",
        "/events",
        "/metrics",
    }
    required = {
        parameter["name"]: parameter["required"]
        for parameter in paths["/similar"]["get"]["parameters"]
    }
    assert (required["item"], required["where"]) == (True, False)
    assert "Recommendations" in str(paths["/recommend"]["post"]["responses"]["200"])


@pytest.mark.parametrize(
    ("target", "body", "status", "message"),
    [
        ("/recommend?n=0", None, 422, "'n': Input should be greater"),
        ("/recommend?n=1001", None, 422, "1000"),
        ("/recommend?usr=7", None, 422, "'usr': there is no such argument"),
        ("/recommend?genre=Dramma", None, 422, "Close matches: 'Drama'"),
        ("/recommend?where=colour=red", None, 422, "Unknown column 'colour'"),
        ("/recommend?diversity=nan", None, 422, "'diversity'"),
        ("/recommend?dataset=other", None, 404, "Unknown data set"),
        ("/similar?item=nothing", None, 404, "Unknown item"),
        ("/similar", None, 422, "'item': Field required"),
        ("/similar?item=3&item=4", None, 422, "'item' takes one value"),
        ("/recommend?user=3&user=4", None, 422, "'user' takes one value"),
        ("/items?search=a&search=b", None, 422, "'search' takes one value"),
        ("/health?dataset=other&dataset=shop", None, 422, "'dataset' takes one value"),
        ("/recommend", '{"user": 3, "user": 4}', 422, "'user' takes one value"),
        ("/nowhere", None, 404, "Not Found"),
        ("/health", "{}", 405, "Not Allowed"),
        ("/recommend", '{"user": ', 400, "not JSON"),
        ("/recommend", "[1]", 422, "JSON object"),
        ("/recommend", '{"user": true}', 422, "'user'"),
        ("/recommend", '{"history": {"7": 50}}', 422, "off the scale"),
        ("/recommend", '{"history": {"7": NaN}}', 422, "'history'"),
        pytest.param("/recommend", json.dumps({"history": [1] * 5001}), 422, "5,000", id="long"),
        pytest.param("/recommend", " " * 2_000_001, 413, "2,000,000 bytes", id="large"),
        pytest.param("/recommend", [b" " * 1_000_001] * 2, 413, "2,000,000 bytes", id="chunked"),
    ],
)
def test_errors_are_json_with_the_cause(client, target, body, status, message):
    headers = {"Content-Type": "application/json"}
    content = iter(body) if isinstance(body, list) else body
    response = client.request("POST" if body else "GET", target, content=content, headers=headers)
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_form_body_is_rejected(client):
    assert client.post("/recommend", data={"user": 7}).status_code == 415


def test_other_sites_cannot_read_a_list(client):
    assert client.get("/recommend", headers={"Host": "shop.example"}).status_code == 400
    assert client.get("/recommend", headers={"Host": "localhost:1"}).status_code == 200
    response = client.get("/recommend", headers={"Origin": "https://shop.example"})
    assert "access-control-allow-origin" not in response.headers


def test_another_host_needs_a_token(shop, monkeypatch):
    monkeypatch.delenv("TASTEMAP_TOKEN", raising=False)
    assert "TASTEMAP_TOKEN" in shop.shell.run_expecting_error("serve", "--host", "0.0.0.0")

    policy = AccessPolicy("0.0.0.0", "secret", ("recs.example",), ("https://shop.example",))
    client = TestClient(
        create_app(ModelStore(Home(shop.shell.home)), policy), "http://recs.example"
    )
    for path in "/recommend", "/similar?item=1", "/items", "/health":
        authorizations = "", "Bearer wrong", "secret", "Bearer secret"
        responses = [
            client.get(path, headers={"Authorization": authorization})
            for authorization in authorizations
        ]
        assert [response.status_code for response in responses] == [401, 401, 401, 200]
    assert client.get("/").status_code == 200
    assert client.get("/", headers={"Host": "192.0.2.1:8000"}).status_code == 200
    assert client.get("/", headers={"Host": "other.example"}).status_code == 400
    preflight = {"Origin": "https://shop.example", "Access-Control-Request-Method": "POST"}
    allowed = client.options("/recommend", headers=preflight).headers["access-control-allow-origin"]
    assert allowed == "https://shop.example"


def test_startup_errors_name_their_cause(shop, create_shell):
    assert "no results" in create_shell().run_expecting_error("serve", "--port", 0)
    assert "no isomap model" in shop.shell.run_expecting_error(
        "serve", "--port", 0, "--method", "isomap"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Cannot listen" in shop.shell.run_expecting_error(
            "serve", "--port", listener.getsockname()[1]
        )


def test_sigterm_stops_the_server_while_a_request_is_incomplete(shop, start_server):
    with (
        start_server(shop.shell, stderr=subprocess.PIPE) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port)) as connection,
    ):
        headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 99"
        connection.sendall(f"POST /recommend HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
        client.get("/health")  # the server has now read the first request's headers
        client.process.terminate()
        _, stderr = client.process.communicate(timeout=60)
    assert "Traceback" not in stderr


@pytest.mark.parametrize(
    ("slow_function", "path"),
    [
        ("tastemap.ratings.title_search.TitleSearch.search", "/items?search=a"),
        ("tastemap.ratings.title_search.TitleSearch.search", "/similar?item=mistyped"),
        ("tastemap.ratings.titles.TitleIndex.match", "/recommend?exclude=mistyped"),
    ],
)
def test_slow_request_blocks_no_other(shop, create_client, monkeypatch, slow_function, path):
    started = Event()
    released = Event()

    def block_until_released(*_):
        started.set()
        assert released.wait(30), "the other requests were blocked"
        return []

    with create_client(ModelStore(Home(shop.shell.home))) as client, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(slow_function, block_until_released)
        slow_response = pool.submit(client.get, path)
        assert started.wait(30)
        for other_path in "/health", f"/recommend?user={shop.user}", "/recommend?history=7":
            assert client.get(other_path).status_code == 200
        released.set()
        assert slow_response.result().status_code < 500


def test_serving_imports_no_dagster():
    script = "import sys, tastemap.serving.server; sys.exit('dagster' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_home_with_several_data_sets_needs_one_named(shop, create_client, tmp_path):
    home = Home(shutil.copytree(shop.shell.home, tmp_path / "home"))
    models = ModelStore(home)
    client = create_client(models)
    other = shutil.copytree(home.store / "shop", home.store / "other")
    (other / "name").write_text("other")
    models.refresh(debounce=False)
    assert "other, shop" in client.get("/recommend").json()["detail"]
    assert client.get("/recommend?dataset=other").json()["dataset"] == "other"
    assert len(client.get("/health").json()["datasets"]) == 2

    shutil.rmtree(other)
    models.refresh()
    assert client.get("/recommend?dataset=other").status_code == 404
    assert client.get("/recommend").json()["dataset"] == "shop"
