"""The page in a real browser."""

import re
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.registry import METHODS
from tastemap.report.page import render_page
from tastemap.report.results import Results
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]

IS_RENDERED_SCRIPT = "() => !document.querySelector('[aria-busy=true]')"
CENTER_SCRIPT = "node => (({x, y, width, height}) => [x + width / 2, y + height / 2])(node.getBoundingClientRect())"  # noqa: E501


@pytest.fixture(scope="module")
def open_report(module_browser):
    """Opens a file offline. Any request or console message is a failure."""
    errors = []

    def open_file(path, width=1280, **device):
        viewport = {"width": width, "height": 800}
        tab = module_browser.new_page(viewport=viewport, offline=True, **device)
        tab.set_default_timeout(90_000)
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("pageerror", errors.append)
        tab.on(
            "request",
            lambda request: request.url.startswith(path.as_uri()) or errors.append(request.url),
        )
        tab.goto(path.as_uri())
        tab.wait_for_function(IS_RENDERED_SCRIPT)
        assert tab.locator(".plot svg").count() == tab.locator(".plot").count()
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        return tab

    yield open_file
    assert not errors


@pytest.fixture(scope="module")
def desktop(studied, open_report):
    return open_report(studied.home / "report.html")


@pytest.fixture(scope="module")
def results(studied):
    return Results.from_manifest(Manifest(Home(studied.home), "films"))


@pytest.fixture(scope="module")
def phone(results, open_report, tmp_path_factory):
    """A study with every section and every method, and a plugin method, in dark mode."""
    rng = np.random.default_rng(0)
    names = [*METHODS, "my_own"]

    def make_grid(**columns):
        rows = pd.DataFrame(product(*columns.values()), columns=list(columns))
        return rows.assign(value=rng.uniform(0.5, 1, len(rows)))

    genres = ["(all)", *(f"A genre with a very long name, number {n}" for n in range(20))]
    leaderboard = results.leaderboard.drop_duplicates("metric").drop(columns=["method", "value"])
    scores = make_grid(genre=genres, method=names, metric=["rmse"])
    large = replace(
        results,
        dataset="x" * 200,
        datasets=results.datasets.assign(synthetic=True),
        leaderboard=leaderboard.merge(make_grid(method=names), how="cross"),
        scores=scores.assign(
            difference=scores["value"] - 0.5, best_method="bias", tied_with_best=False
        ),
        sweeps=make_grid(
            method=["lle"], setting=["n_components"], level=["2", "14"], metric=["rmse"]
        ),
        arrivals=pd.DataFrame(
            {"method": names[:5], "rmse": 1.0, "ndcg": np.nan, "speedup": 9.0}
        ).assign(users_absorbed=50),
        waves=make_grid(method=names[:5], wave=range(1, 11), metric=["rmse", "refit_rmse"]),
        alignment=make_grid(method=names[:2], crossed=[5, 50], metric=["rmse"]),
    )
    file = tmp_path_factory.mktemp("phone") / "large.html"
    file.write_text(render_page(large), "utf-8")
    return open_report(file, 360, has_touch=True, is_mobile=True, color_scheme="dark")


@pytest.fixture(params=["desktop", "phone"])
def tab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def model(studied):
    return tastemap.open_model(home=studied.home)


def get_panel_items(tab):
    return tab.locator(".panel li").all_text_contents()


def test_summary_matches_the_warehouse(studied, desktop):
    assert desktop.locator("header").bounding_box()["height"] < 800
    (served,) = studied.sql("FROM served")
    assert desktop.inner_text("#served strong") == served["method"]
    assert served["reason"] in desktop.inner_text("#served")
    methods = desktop.locator("#served thead code").all_inner_texts()[:3]
    assert methods == [served["method"], "popular", "trending"]
    for index, segment in enumerate(["returning", "new"]):
        query = f"FROM backtest_comparisons WHERE segment = '{segment}'"
        rows = {row["method"]: row for row in studied.sql(query)}
        row = rows[served["method"]]
        cells = desktop.locator("#served tbody tr").nth(index).locator("th, td")
        users, *scores, gain = cells.all_inner_texts()
        assert users.startswith(f"{row['users']} {segment} user")
        assert scores == [f"{rows[method]['value']:.3f}" for method in methods]
        expected = "{gain:+.3f} ({gain_low:+.3f} to {gain_high:+.3f})".format(**row)
        assert gain.replace("\N{MINUS SIGN}", "-").startswith(expected)
        assert gain.endswith("may be chance") == (row["gain_low"] <= 0 <= row["gain_high"])

    leaderboard = {
        (row["method"], row["metric"]): row
        for row in studied.sql("FROM comparisons WHERE genre = '(all)'")
    }
    best = leaderboard[leaderboard["bias", "rmse"]["best_method"], "rmse"]
    assert desktop.inner_text("#best-for-ratings strong code") == best["method"]
    text = desktop.inner_text("#best-for-ratings")
    assert f"{best['value']:.3f}, over {best['users']} users" in text

    verdict_labels = {"supported": "yes", "contradicted": "no", "inconclusive": "not clearly"}
    claims = {"nonlinear_lists_beat_linear": "ndcg@10", "nonlinear_beats_linear": "rmse"}
    for index, (claim, metric) in enumerate(claims.items()):
        (finding,) = studied.sql(f"FROM findings WHERE claim = '{claim}'")
        displayed = desktop.locator("#manifolds div").nth(index)
        assert displayed.locator("strong").inner_text() == verdict_labels[finding["verdict"]]
        compared_methods = [finding["method"], finding["rival"]]
        assert (
            displayed.locator("code").all_inner_texts()[:2] == compared_methods == ["isomap", "pca"]
        )
        scores = list(map(float, re.findall(r"\d\.\d+", displayed.inner_text())[:2]))
        assert scores == pytest.approx(
            [leaderboard[m, metric]["value"] for m in compared_methods], abs=5e-4
        )


def test_concentration_matches_the_stored_lists(studied, desktop):
    counts = studied.query_column(
        "SELECT count(*) FROM recommendations WHERE user_id NOTNULL GROUP BY item_id"
    )
    (user_count,) = studied.query_column("SELECT count(DISTINCT user_id) FROM recommendations")
    text = desktop.inner_text("#concentration")
    assert f"One item is in {max(counts) / user_count:.0%} of them" in text
    assert f"{user_count} users hold {len(counts)} different items" in text


def test_genre_table_equals_the_export_that_it_names(studied, desktop, tmp_path):
    _, *arguments = desktop.inner_text("#genres kbd").partition(" --home")[0].split()
    arguments[2] = tmp_path / arguments[2]
    studied(*arguments)
    exported = pd.read_csv(arguments[2]).query("metric == 'ndcg@10' and method == 'pca'")
    row = desktop.locator(".heat").first.locator("tr", has_text="pca")
    displayed = filter(None, row.locator("td").all_text_contents())
    assert sorted(displayed) == sorted(f"{value:.3f}" for value in exported["value"])


def test_a_search_lists_and_marks_similar_items_or_says_that_nothing_matches(desktop, model):
    search_input = desktop.get_by_label("Find an item")
    search_input.fill("<b>zebra")
    assert "Nothing matches “<b>zebra”" in desktop.inner_text(".panel")
    search_input.fill("amelie")
    search_input.press("Enter")
    title = desktop.inner_text(".panel h3")
    assert title.startswith("Amelie")
    assert get_panel_items(desktop) == list(model.similar_items(title)["title"])
    assert desktop.locator("circle.marked").count() == 11
    assert "Amelie" in desktop.locator("text.marked").all_text_contents()


def test_a_search_counts_further_matches_and_labels_equal_titles(desktop, results):
    title = '<img src=x onerror="window.ran = 1">'
    items = results.item_map["items"]
    matches = [item for item in items if item["title"] == title and "x" in item]
    search_input = desktop.get_by_label("Find an item")
    search_input.fill("onerror")
    expected = [f"{title} id {item['id']} · {item['users']} users" for item in matches[:10]]
    assert get_panel_items(desktop) == expected
    assert desktop.inner_text(".panel p:last-child").startswith(f"{len(matches) - 10} more.")
    search_input.fill("schindler")
    assert get_panel_items(desktop) == ["Schindler's List (1993)"]
    assert "more" not in desktop.inner_text(".panel")


def test_a_click_chooses_an_item_and_zoom_spreads_the_map(desktop, results):
    desktop.get_by_role("button", name="All", exact=True).click()
    desktop.locator(".plane").scroll_into_view_if_needed()
    dots = desktop.locator(".plane circle")
    desktop.mouse.click(*dots.nth(3).evaluate(CENTER_SCRIPT))
    assert desktop.text_content(".panel h3") == results.item_map["items"][3]["title"]

    def measure_distance():
        return np.hypot(
            *np.subtract(dots.nth(0).evaluate(CENTER_SCRIPT), dots.nth(1).evaluate(CENTER_SCRIPT))
        )

    before = measure_distance()
    desktop.get_by_label("Zoom in").click()
    assert measure_distance() == pytest.approx(2 * before, rel=0.01)


def test_titles_are_escaped_and_no_user_or_directory_is_named(studied, desktop):
    desktop.get_by_label("Find an item").fill("img")
    desktop.locator(".panel button").first.click()
    assert desktop.inner_text(".panel h3") == '<img src=x onerror="window.ran = 1">'
    assert {"<b>x</b>", "日本 a.b"} <= set(desktop.locator(".heat th").all_text_contents())
    assert desktop.evaluate("window.ran") is None
    html = (studied.home / "report.html").read_text("utf-8")
    assert studied.home.parent.name not in html
    assert "user_id" not in html


def test_the_examples_are_the_models_own_lists(desktop, model, results):
    item_map = results.item_map
    ids = model.ratings.items.ids[np.argsort(-model.ratings.item_counts, kind="stable")]
    expected = model.recommend(history=list(ids[item_map["tastes"][0]["liked"]]), n=5)
    displayed = desktop.locator(".taste").first.locator("li").all_text_contents()
    for text, title, reason in zip(displayed, expected["title"], expected["reason"], strict=True):
        assert title in text
        assert pd.isna(reason) or reason in text


def test_a_chart_saves_as_svg_and_png(desktop):
    for image_format, magic_bytes in ("SVG", b"<svg"), ("PNG", b"\x89PNG"):
        with desktop.expect_download() as download:
            desktop.locator("#lists-figure").get_by_label(f"Save as {image_format}").click()
        assert download.value.suggested_filename == f"lists.{image_format.lower()}"
        assert download.value.path().read_bytes().startswith(magic_bytes)


def test_a_reload_lands_on_its_section(desktop):
    desktop.get_by_role("link", name="Genres").click()
    desktop.reload()
    desktop.wait_for_function(IS_RENDERED_SCRIPT)
    assert 0 <= desktop.locator("#genres").bounding_box()["y"] < 50


def test_back_returns_to_the_previous_section(tab):
    for name in "Examples", "Claims":
        tab.get_by_role("link", name=name).click()
    tab.go_back()
    tab.wait_for_function("() => Math.abs(tastes.getBoundingClientRect().top - 36) < 2")
    assert tab.url.endswith("#tastes")


def test_charts_are_drawn_again_at_their_printed_size(desktop):
    # Microtasks alone must suffice, since the browser lays out the pages before the next task.
    widths = desktop.evaluate("""async () => {
        dispatchEvent(new Event("beforeprint"));
        for (let turn = 0; turn < 10_000; turn++) await null;
        const charts = [...document.querySelectorAll(".plot svg")];
        const widths = charts.map(svg => svg.width.baseVal.value);
        dispatchEvent(new Event("afterprint"));
        return widths;
    }""")
    desktop.wait_for_function(IS_RENDERED_SCRIPT)
    assert widths == pytest.approx([330] * desktop.locator(".plot").count(), abs=10)
    assert desktop.locator("#lists-figure svg").bounding_box()["width"] > 340


def test_printed_text_is_at_least_8_points(desktop):
    desktop.emulate_media(media="print")
    points = desktop.evaluate("""[...document.querySelectorAll("body *")]
        .filter(node => node.checkVisibility() && node.firstChild?.nodeValue?.trim())
        .map(node => 0.75 * parseFloat(getComputedStyle(node).fontSize))""")
    desktop.emulate_media(media="screen")
    assert round(min(points), 2) >= 8


def test_commands_name_the_home_only_while_the_page_is_in_it(
    studied, desktop, open_report, tmp_path
):
    assert desktop.inner_text("#reproduce pre").endswith(f"--home {studied.home}")
    copy = open_report(shutil.copy(studied.home / "report.html", tmp_path / "report.html"))
    assert copy.inner_text("#reproduce pre").endswith("--home FOLDER")
    copy.close()


def test_a_tap_gives_a_tooltip_and_chooses_an_item(phone, results):
    phone.locator("#lists-figure").scroll_into_view_if_needed()
    x, y = phone.locator("#lists-figure svg").get_by_text("lle", exact=True).evaluate(CENTER_SCRIPT)
    phone.touchscreen.tap(x + 100, y)
    assert phone.inner_text("#tip:visible").startswith("lle: 0.")

    phone.locator(".plane").scroll_into_view_if_needed()
    phone.touchscreen.tap(*phone.locator(".plane circle").nth(5).evaluate(CENTER_SCRIPT))
    title = results.item_map["items"][5]["title"]
    assert phone.text_content(".panel h3") == phone.text_content("#tip:visible") == title


@pytest.mark.parametrize("selector", [".taste p button", ".plane text"])
def test_a_chosen_items_list_is_on_screen_on_a_phone(phone, selector):
    target = phone.locator(selector).first
    target.evaluate("node => (node.closest('.plane') ?? node).scrollIntoView({block: 'end'})")
    phone.touchscreen.tap(*target.evaluate(CENTER_SCRIPT))
    phone.wait_for_function(
        "() => document.querySelectorAll('.panel li')[4].getBoundingClientRect().top < 760"
    )
    assert phone.locator(".plane").bounding_box()["y"] >= 0


def test_two_fingers_zoom_the_map(phone):
    phone.locator(".plane").scroll_into_view_if_needed()
    x, y = phone.locator(".plane").evaluate(CENTER_SCRIPT)
    touch = phone.context.new_cdp_session(phone)
    for event_type, offset in (
        ("touchStart", 20),
        ("touchMove", 40),
        ("touchMove", 60),
        ("touchEnd", 0),
    ):
        touch_points = [{"x": x + side * offset, "y": y} for side in (-1, 1) if offset]
        touch.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    phone.wait_for_selector(".plane .zoomed")
    assert phone.evaluate("visualViewport.scale") == 1


def test_a_large_study_fits_a_phone_in_the_dark(phone):
    assert phone.get_by_text("Synthetic data").is_visible()
    assert phone.get_by_text("Not measured yet").count() == 0
    labels = set(phone.locator("#time-figure svg text").all_text_contents())
    assert {"atlas_time ‡", "my_own", *METHODS} - labels == {"atlas_time"}
    ink = phone.evaluate("getComputedStyle(document.body).color")
    label = phone.locator("#lists-figure svg").get_by_text("lle", exact=True)
    assert label.evaluate("node => getComputedStyle(node).fill") == ink == "rgb(230, 234, 239)"

    phone.locator("#genres .scroll").evaluate("node => node.scrollLeft = 500")
    assert phone.locator(".heat tbody th").first.bounding_box()["x"] > 0
    phone.get_by_text("What each method is").tap()
    assert phone.get_by_text("Locally linear embedding").is_visible()


def test_report_on_clicks_has_no_rating_metrics(shell):
    methods = "--methods", "pca,isomap,ease"
    shell("run", "demo:clicks:3000", *methods, "--folds", 1, "--genres", "none")
    html = (shell.home / "report.html").read_text("utf-8")
    assert "For lists: <strong>" in html
    assert "For someone who chose" in html
    assert not re.search(r"RMSE|\bMAE\b|For ratings", html)
