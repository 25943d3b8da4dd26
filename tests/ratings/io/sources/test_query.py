"""DuckDB SQL over a file or a directory of files."""

import gzip
import json
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import duckdb
import pandas as pd
import pytest

import tastemap
from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources import locations
from tastemap.ratings.io.sources.locations import compute_fingerprint
from tastemap.ratings.io.sources.query_tables import format_table_name

JOIN = "select user_id, product_id, ordered_at from order_products join orders using (order_id)"
JOINED_PAIRS = [("007", "0417"), ("007", "417"), ("7", "417")]
ORDERS = "order_id,user_id,ordered_at\n1,007,2025-03-01\n2,7,2025-03-02\n"
ORDER_PRODUCTS = "order_id,product_id,quantity,price\n1,0417,10,2.5\n1,417,9,12\n2,417,1,0.75\n"


@pytest.fixture
def shop(tmp_path):
    directory = tmp_path / "shop"
    directory.mkdir()
    (directory / "orders.csv").write_text(ORDERS)
    (directory / "order_products.csv").write_text(ORDER_PRODUCTS)
    (directory / "products.csv").write_text("product_id,title\n0417,Mug\n417,Tea\n")
    (directory / "notes.csv").write_text("a,b\n1,2\n")
    return directory


def read_pairs(source, query, **options):
    frame = read_ratings(source, query=query, **options).to_frame()
    return sorted(zip(frame["user_id"], frame["item_id"], strict=True))


def write_json_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def test_join_keeps_leading_zeros_and_finds_the_items_file(shop):
    assert read_pairs(shop, JOIN) == JOINED_PAIRS
    assert read_ratings(shop, query=JOIN).catalogue.titles == {"0417": "Mug", "417": "Tea"}


def test_archive_is_queried_like_a_directory(shop, tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path, "shop")
    assert read_pairs(archive, JOIN) == JOINED_PAIRS


def test_tables_may_have_different_formats_and_encodings(shop):
    (shop / "orders.csv").unlink()
    text = "Orders, März\n\n" + ORDERS.replace(",", ";")
    (shop / "Orders.csv.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    lines = shop / "order_products.csv"
    pd.read_csv(lines, dtype={"product_id": str}).to_parquet(lines.with_suffix(".parquet"))
    lines.unlink()
    assert read_pairs(shop, JOIN) == JOINED_PAIRS


@pytest.mark.parametrize("condition", ["quantity > 9", "price between 1 and 3"])
def test_numeric_columns_compare_as_numbers(shop, condition):
    assert read_pairs(shop, f"{JOIN} where {condition}") == [("007", "0417")]


@pytest.mark.parametrize(
    "item_ids", [["1.10", "1.20"], ["1.1", "1.10"], ["1e3", "2"], ["1" * 30, "2"], ["+1", "1"]]
)
def test_ids_that_look_like_numbers_are_unchanged(tmp_path, item_ids):
    path = tmp_path / "log.csv"
    path.write_text("user_id,item_id\n" + "".join(f"ann,{item_id}\n" for item_id in item_ids))
    assert read_pairs(path, "from log") == [("ann", item_id) for item_id in item_ids]


@pytest.mark.parametrize(("key", "condition"), [("sku", "using (sku)"), ("code", "on sku = code")])
def test_join_compares_ids_as_text(tmp_path, key, condition):
    (tmp_path / "sales.csv").write_text("user_id,sku\nann,417\n")
    (tmp_path / "variants.csv").write_text(f"{key},item_id\n0417,mug\n417,tea\nA1,jam\n")
    query = f"select user_id, item_id from sales join variants {condition}"
    assert read_pairs(tmp_path, query) == [("ann", "tea")]


def test_list_of_events_is_unnested(tmp_path):
    events = [{"aid": aid, "ts": 1740000000000, "type": "clicks"} for aid in (702, 704)]
    path = write_json_lines(tmp_path / "sessions.jsonl", [{"session": 0, "events": events}])
    query = "select session as user_id, unnest(events, recursive := true) from sessions"
    assert read_pairs(path, query, item_column="aid") == [("0", "702"), ("0", "704")]


@pytest.mark.parametrize("item_ids", [["0417", "417"], ["01-02-03", "04-05-06"], [1, "A1"]])
def test_nested_json_ids_are_unchanged(tmp_path, item_ids):
    record = {"user": {"id": "v0"}, "items": [{"item_id": item_id} for item_id in item_ids]}
    path = write_json_lines(tmp_path / "events.json", [record])
    query = "select events.user.id as user_id, unnest(items).item_id as item_id from events"
    assert read_pairs(path, query) == [("v0", str(item_id)) for item_id in item_ids]


def test_baskets_are_split_from_lines(tmp_path):
    path = tmp_path / "baskets.csv"
    path.write_bytes(b"eggs,007\r\nmilk")
    query = "select line_number as user_id, unnest(split(line, ',')) as item_id from lines.baskets"
    assert read_pairs(path, query) == [("1", "007"), ("1", "eggs"), ("2", "milk")]


@pytest.mark.parametrize("source", ["", "logs", "logs/*/*.csv"])
def test_directory_of_parts_is_one_table(tmp_path, source):
    for day, text in enumerate(["user_id,item_id\nann,1\n", "item_id,user_id\n01,bo\n", ""]):
        (tmp_path / f"logs/day={day}").mkdir(parents=True)
        (tmp_path / f"logs/day={day}/part.csv").write_text(text)
    query = "select user_id, item_id from logs where day < 2"
    assert read_pairs(tmp_path / source, query) == [("ann", "1"), ("bo", "01")]


def test_tables_inside_a_file_are_named_directly_or_after_the_file(shop):
    with duckdb.connect(shop / "site.duckdb") as connection:
        connection.execute("create table sales as select 'ann' as user_id, '01' as item_id")
    assert read_pairs(shop / "site.duckdb", "from sales") == [("ann", "01")]
    assert read_pairs(shop, "from site.sales", items_table="none") == [("ann", "01")]


@pytest.mark.parametrize("file_name", ["orders.csv.gz", "my orders.csv", "order.csv", "2024.csv"])
def test_formatted_table_name_is_valid_in_a_query(tmp_path, file_name):
    (tmp_path / file_name).write_text("user_id,item_id\nann,mug\n")
    query = f"with rows as (from {format_table_name(file_name)}) from rows"
    assert read_pairs(tmp_path, query) == [("ann", "mug")]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from read_csv('{outside}')", "cannot open other files"),
        ("from '{outside}'", "Unknown table"),
        ("from orders, read_csv('{outside}')", "disabled"),
        ("from orders, read_text('{shop}/notes.csv')", "disabled"),
        ("copy orders to '{outside}'", "single SELECT"),
        ("from orders; from orders", "single SELECT"),
        ("selec 1", "not valid SQL"),
        ("from ordres", "Close matches: 'orders'"),
        ("select usr_id from orders", "usr_id.*user_id"),
    ],
)
def test_invalid_query_is_refused(shop, tmp_path, query, message):
    outside = tmp_path / "outside.csv"
    outside.write_text(ORDERS)
    with pytest.raises(TastemapError, match=message):
        read_ratings(shop, query=query.format(outside=outside, shop=shop))
    assert outside.read_text() == ORDERS


def test_files_with_the_same_stem_need_their_full_name(shop):
    (shop / "orders.tsv").write_text("a\tb\n")
    with pytest.raises(TastemapError, match=r"orders\.csv and orders\.tsv"):
        read_ratings(shop, query=JOIN)
    assert read_pairs(shop, JOIN.replace("join orders", 'join "orders.csv"')) == JOINED_PAIRS


@pytest.mark.parametrize("name", ["orders", "order_products", "products", "notes"])
def test_fingerprint_covers_exactly_the_files_that_are_read(shop, name):
    options = ReadOptions(query=JOIN)
    initial = compute_fingerprint(shop, None, options)
    with (shop / f"{name}.csv").open("a") as file:
        file.write("3,3\n")
    assert (compute_fingerprint(shop, None, options) == initial) == (name == "notes")


def test_fingerprint_changes_daily_if_the_query_uses_the_date(shop, monkeypatch):
    queries = [JOIN, f"{JOIN} where ordered_at::date > current_date - 90"]
    options = [ReadOptions(query=query) for query in queries]
    initial = [compute_fingerprint(shop, None, option) for option in options]
    monkeypatch.setattr(
        locations, "datetime", SimpleNamespace(now=lambda _: datetime(2001, 1, 1, tzinfo=UTC))
    )
    assert compute_fingerprint(shop, None, options[0]) == initial[0]
    assert compute_fingerprint(shop, None, options[1]) != initial[1]


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_query_is_stored_and_rerun_when_a_joined_file_changes(shell, source):
    user_ids = pd.read_csv(source / "ratings.csv")["user_id"].unique()
    users = source / "users.csv"
    pd.DataFrame({"user_id": user_ids[:100]}).to_csv(users, index=False)
    query = "from ratings semi join users using (user_id)"
    tastemap.study(source, "bias", shell.home, query=query, genres="none", folds=1)
    assert query in (shell.home / "tastemap.toml").read_text()
    pd.DataFrame({"user_id": user_ids[:110]}).to_csv(users, index=False)
    shell("run")
    assert shell.query_column("select count(distinct user_id) from ratings") == [110]
