"""A shop's log with returns, fee lines and guests, through a run and the inbox."""

import shutil

import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapError
from tests.events import DAY, make_shop_rows

pytestmark = pytest.mark.slow

OPTIONS = "--methods", "cosine", "--folds", 1, "--genres", "none", "--backtest-windows", 0
ROWS = [
    *make_shop_rows(user_count=40, guest_count=20),
    *[(f"u{number:03}", "POST", 1, DAY, f"fee{number}") for number in range(40)],
    ("u001", "10100", 1, DAY, "wrapped"),
    ("u002", "10200", 5, DAY, "bulk"),
    ("cancelled", "10001", 9, DAY, "mistake"),
    ("cancelled", "10001", -9, DAY + 960, "credit"),
]
INBOX_FILES = {
    "first.csv": [("u002", "10200", -2, 71 * DAY, "credit2"), (None, "10001", 1, 71 * DAY, "s")],
    "second.csv": [(None, "10002", 1, 71 * DAY + 9, "s"), ("u003", "POST", 1, 71 * DAY, "t")],
    "third.csv": [("u002", "10200", -1, 72 * DAY, "credit3")],
}
TABLES = "recommendations", "neighbors", "submatrix_users"


def write_rows(path, rows):
    frame = pd.DataFrame(rows, columns=["customer_id", "sku", "quantity", "date", "order_id"])
    frame["date"] = pd.to_datetime(frame["date"], unit="s", origin="2024-01-01")
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)
    return path


def query_ratings(shell):
    return shell.sql("select user_id, item_id, weight, session_ids from ratings order by all")


@pytest.fixture(scope="module")
def shop(create_shell, without_report, configure):
    """A home that has studied `ROWS`, and then taken `INBOX_FILES`."""
    shell = create_shell()
    source = write_rows(shell.home / "shop.csv", ROWS)
    with without_report():
        shell("run", source, *OPTIONS, "--ignore-items", "10100")
        configure(shell, "shop", inbox_settle_seconds=0, refit_drift=1)
        for name, rows in INBOX_FILES.items():
            write_rows(shell.home / "inbox" / "shop" / name, rows)
        shell("inbox")
    return shell


@pytest.fixture
def shop_copy(shop, create_shell, tmp_path, no_report):
    return create_shell(shutil.copytree(shop.home, tmp_path / "home"))


def test_guests_are_stored_by_session_and_not_counted_as_users(shop):
    assert shop.sql("select users, guest_sessions from datasets") == [
        {"users": 40, "guest_sessions": 21}
    ]
    query = "select item_id from ratings where user_id is null and session_ids = ['s'] order by 1"
    assert shop.query_column(query) == ["10001", "10002"]


@pytest.mark.parametrize("table", TABLES)
def test_only_users_have_stored_results(shop, table):
    assert shop.query_column(f"select count(distinct user_id) from {table}") == [40]


def test_a_guest_is_no_known_or_similar_user(shop):
    model = tastemap.open_model(home=shop.home)
    assert set(model.similar_users("u000", 100)["user_id"]) == {f"u{n:03}" for n in range(1, 40)}
    assert model.recommend_all()["user_id"].nunique() == len(model.embedding) == 40
    assert not shop.sql("from neighbors where neighbor_id like '(guest)%'")
    with pytest.raises(TastemapError, match="Unknown user"):
        model.recommend("(guest) s")


@pytest.mark.parametrize("table", ["ratings", "items", "recommendations", "similar_items"])
def test_fees_and_ignored_items_are_in_no_table(shop, table):
    assert not shop.sql(f"from {table} where item_id in ('POST', '10100')")


def test_returns_cancel_from_the_source_and_the_inbox(shop):
    assert not shop.sql("from ratings where user_id = 'cancelled'")
    assert shop.query_column("select weight from ratings where item_id = '10200'") == [2]
    assert shop.query_column("select distinct status from inbox") == ["added"]


def test_inbox_rows_count_once_when_the_source_gains_them(shop_copy):
    expected = query_ratings(shop_copy)
    inbox_rows = [row for rows in INBOX_FILES.values() for row in rows]
    write_rows(shop_copy.home / "shop.csv", ROWS + inbox_rows)
    shop_copy("run", "--name", "shop")
    assert shop_copy.query_column("select reading->>'guest_sessions' from datasets") == ["21"]
    assert query_ratings(shop_copy) == expected


def test_a_study_of_ratings_in_memory_keeps_their_events(tmp_path, no_report):
    ratings = tastemap.read_ratings(write_rows(tmp_path / "shop.csv", ROWS), detect_fees=False)
    tastemap.study(ratings, home=tmp_path, methods=["popular"], folds=1, backtest_windows=0)
    stored = tastemap.open_model(home=tmp_path).ratings
    assert stored.to_events().to_frame().equals(ratings.to_events().to_frame())
