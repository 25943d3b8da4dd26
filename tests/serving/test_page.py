"""The console and the API docs in a real browser, on one server that needs a token."""

import re
import socket
from threading import Thread

import httpx2
import pytest
import uvicorn
from playwright.sync_api import expect

import tastemap
from tastemap.serving.access import AccessPolicy
from tastemap.serving.models import ModelStore
from tastemap.serving.recording import Recorder
from tastemap.serving.server import create_app
from tastemap.warehouse.erasure.users import ErasedUsers, hash_id
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.blocked import BlockedPublish

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serving")]

TOKEN = "secret"
SETTINGS = """
[datasets.shop]
source = '{source}'
methods = 'popular,ease'
recommend_with = 'ease'
folds = 1
genres = 'none'
backtest_windows = 0
experiment = {{ name = 'spring', arms = {{ ease = 3, popular = 1 }} }}
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def shop(create_shop, without_report):
    shop = create_shop()
    shop.items.loc[["6", "7"], "title"] = "Twin Kettle"
    shop.write_stock(sold_out=[])
    (shop.shell.home / "tastemap.toml").write_text(SETTINGS.format(source=shop.directory))
    with without_report():
        shop.shell("run")
    return shop


@pytest.fixture(scope="module")
def models(shop):
    return ModelStore(Home(shop.shell.home))


@pytest.fixture(scope="module")
def model(models):
    return models.served["shop"].model


@pytest.fixture(scope="module")
def client(models):
    app = create_app(models, AccessPolicy(token=TOKEN), record=True)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        yield httpx2.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=60,
            trust_env=False,
        )
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module", params=[1200, 360], ids=["desktop", "phone"])
def signed_in_page(module_browser, client, request):
    """A script error, or a request to another origin, fails the tests."""
    page = module_browser.new_page(viewport={"width": request.param, "height": 700}, has_touch=True)
    page.set_default_timeout(60_000)
    errors = []
    page.on("pageerror", errors.append)
    page.on(
        "request",
        lambda request: request.url.startswith(str(client.base_url)) or errors.append(request.url),
    )
    page.goto(str(client.base_url))
    page.fill("#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#lists li")).to_have_count(10)
    yield page
    page.close()
    assert not errors


@pytest.fixture
def page(signed_in_page):
    page = signed_in_page
    page.evaluate("location.hash = ''")
    expect(page.locator("#heading")).to_have_text("For a new visitor")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.locator("#options").evaluate("details => details.open = true")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator("img").count() == 0


def expect_list(page, frame, index=0):
    titles = page.locator("#lists section").nth(index).locator(".title")
    expect(titles).to_have_text(list(frame["title"]))


def look_up_customer(page, user_id):
    page.fill("#user", user_id)
    page.keyboard.press("Enter")


def test_customer_has_a_history_beside_the_list_of_their_arm(page, shop, client):
    look_up_customer(page, shop.user)
    expected = client.get("recommend", params={"user": shop.user}).json()
    expect(page.locator("#lists .title")).to_have_text([row["title"] for row in expected["items"]])
    expect(page.locator("#lists h3")).to_contain_text("experiment arm")
    history = shop.ratings[shop.ratings.user_id == shop.user].nlargest(10, "rated_at")
    expect(page.locator("#history .title")).to_have_text(list(shop.items.title[history.item_id]))
    expect(page.locator("#history li").first).to_contain_text(f"rated {history.rating.iloc[0]:g}")


def test_liked_match_changes_the_list_and_its_title_stays_text(page, shop, model):
    page.fill("#search", "onerorr sons")
    expect(page.locator("#matches .title")).to_have_text([shop.markup])
    page.locator("#matches .like").tap()
    expected = model.recommend(history={"5": 5})
    expect_list(page, expected)
    expect(page.locator("#lists .reason")).to_contain_text(list(expected["reason"]))
    expect(page.locator("#like-items .title")).to_have_text(shop.markup)
    page.get_by_role("button", name="Clear all").press("Enter")
    expect_list(page, model.recommend())


def test_search_tells_equal_titles_apart_and_counts_the_rest(page, model):
    page.fill("#search", "twin kettles")
    for item_id in "6", "7":
        expect(page.locator("#matches li", has_text=f"id {item_id} ")).to_contain_text("Kettle")
    match_count = len(model.recommender.items.search_rows("s"))
    page.fill("#search", "s")
    page.get_by_role("button", name=f"({match_count - 5} more)").press("Enter")
    expect(page.locator("#matches li")).to_have_count(min(10, match_count))


def test_row_opens_similar_and_bought_together_items(page, model):
    item_id = model.recommend().item_id[0]
    page.locator("#lists .title").first.press("Enter")
    expect_list(page, model.similar_items(item_id))
    expect_list(page, model.similar_items(item_id, relation="bought_together"), 1)
    expect(page.locator("#heading")).to_be_focused()
    page.go_back()
    expect_list(page, model.recommend())


def test_cart_changes_the_list(page, model):
    page.locator("#lists .cart").first.press("Enter")
    expect_list(page, model.recommend(cart=model.recommend().item_id[0]))
    page.locator("#cart-items button").press("Enter")
    expect_list(page, model.recommend())


def test_filters_and_comparison_are_restored_from_the_url(page, shop, model):
    look_up_customer(page, shop.user)
    page.select_option("#method", "ease")
    page.select_option("#compare", "popular")
    page.select_option("#genre", "Drama")
    page.select_option("#column", "price")
    page.select_option("#operator", "<")
    page.fill("#value", "60")
    page.keyboard.press("Enter")
    page.reload()
    arguments = {"user": shop.user, "genre": "Drama", "where": "price<60"}
    first = model.recommend(**arguments)
    second = tastemap.open_model("shop", "popular", shop.shell.home).recommend(**arguments)
    expect_list(page, first)
    expect_list(page, second, 1)
    shared_count = len(set(first.item_id) & set(second.item_id))
    expect(page.locator("#lists .badge")).to_have_count(2 * shared_count)
    assert TOKEN not in page.url


def test_focus_stays_in_the_list_after_like(page):
    page.locator("#lists .like").nth(2).press("Enter")
    expect(page.locator("#lists h3")).to_have_text("By ease")
    expect(page.locator("#lists .like").nth(2)).to_be_focused()


def test_double_tap_acts_once(page):
    page.locator("#lists .dislike").first.dblclick()
    expect(page.locator("#dislike-items li")).to_have_count(1)
    assert page.url.count("dislike=") == 1


def test_failed_request_replaces_the_list_with_one_visible_error(page):
    with page.route("**/console/*", lambda route: route.abort()):
        page.locator("#lists .like").last.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("The server does not respond.")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        assert page.locator("#lists li").count() == 0
    page.get_by_role("button", name="Try again").press("Enter")
    expect(page.locator("#lists li")).to_have_count(10)


def test_unknown_item_is_reported_without_actions(page):
    page.evaluate("location.hash = 'item=absent'")
    expect(page.get_by_role("alert")).to_contain_text("Unknown item 'absent'")
    expect(page.get_by_role("button", name=re.compile("Like|Try again"))).to_have_count(0)


def test_status_has_the_version_the_experiment_and_a_blocked_publish(page, models, monkeypatch):
    status = page.locator("#status")
    for text in "Healthy", models.served["shop"].version, "“spring” is running: ease 75%":
        expect(status).to_contain_text(text)
    record = BlockedPublish("shop", "2026-01-01", "run", {"rows": ["half of the rows are gone"]})
    with monkeypatch.context() as patch:
        patch.setattr("tastemap.serving.routes.read_blocked_publish", lambda *_: record)
        page.reload()
        expect(status).to_contain_text("Stale")
        expect(status).to_contain_text("half of the rows are gone")
        expect(status.locator("code")).to_contain_text("--accept-loss")
    page.reload()
    expect(status).to_contain_text("Healthy")


def test_api_docs_send_an_example_from_the_data_with_the_token(page):
    page.get_by_role("link", name="API docs").press("Enter")
    operation = page.locator("#operations-default-similar")
    operation.locator(".opblock-summary-control").click()
    with page.expect_response(lambda response: "/similar?" in response.url) as request:
        operation.get_by_role("button", name="Execute").click()
    assert len(request.value.json()["items"]) == 10
    page.go_back()


def test_wrong_token_is_reported(module_browser, client):
    page = module_browser.new_page()
    page.goto(str(client.base_url))
    page.fill("#token", "wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
    expect(page.locator("main")).to_be_hidden()
    page.close()


@pytest.mark.parametrize("route", ["overview", "items", "history", "similar", "recommend"])
def test_console_route_needs_the_token(client, route):
    assert client.get(f"console/{route}", headers={"Authorization": ""}).status_code == 401


def test_preview_logs_no_impression(shop, client, monkeypatch):
    impressions = []
    monkeypatch.setattr(Recorder, "log_impression", lambda *arguments: impressions.append(1))
    client.post("console/recommend", json={"user": shop.user}).raise_for_status()
    client.get("console/similar?item=3").raise_for_status()
    assert not impressions
    client.get("recommend")
    assert impressions


def test_history_has_recorded_events(client):
    event = {"event_id": "1", "user_id": "new", "item_id": "3", "rating": 4}
    client.post("events", json={"events": [event]}).raise_for_status()
    (item,) = client.get("console/history?user=new").json()["items"]
    assert (item["item_id"], item["rating"]) == ("3", 4)


def test_erased_user_has_no_history_and_is_no_example(client, models, monkeypatch):
    user_id = client.get("console/overview").json()["examples"]["user"]
    erased_users = ErasedUsers("salt", frozenset([hash_id("salt", user_id)]), (user_id,))
    monkeypatch.setitem(models.erased, "shop", erased_users)
    assert client.get("console/history", params={"user": user_id}).json()["total"] == 0
    assert client.get("console/overview").json()["examples"]["user"] != user_id


def test_unknown_method_is_an_input_error(client):
    response = client.post("console/recommend", json={"method": "populr"})
    assert response.status_code == 422
    assert "Close matches: 'popular'" in response.json()["detail"]
