"""Roles are inferred only on strong evidence, and a stored schema carries over to later files."""

import json

import pytest

from tastemap import TastemapError, read_ratings
from tastemap._utils.option_names import use_option_style
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read
from tastemap.ratings.io.schema.model import Schema


def build_csv(header, build_row, row_count=60):
    lines = [",".join(map(str, build_row(index))) for index in range(row_count)]
    return "\n".join([header, *lines] if header else lines) + "\n"


@pytest.mark.parametrize(
    ("header", "build_row", "role", "expected"),
    [
        ("user,Item #,SKU", lambda n: (n // 2, n % 2 + 1, f"s{n % 7}"), "item", "SKU"),
        (
            "user,item_id,product_id",
            lambda n: (n // 2, 900 + 2 * n, n % 7 * 5),
            "item",
            "product_id",
        ),
        ("user,sku,product_id", lambda n: (n // 2, f"s{n % 7}", n % 7 * 5), "item", "product_id"),
        (
            "user_id:token,products:float,item_id:token",
            lambda n: (n % 5, 40 + 31 * n, n % 7),
            "item",
            "item_id:token",
        ),
        (
            "event_date,event_timestamp,user_id,item_id",
            lambda n: (20250301, f"2025-03-01 10:{n:02}:15", n % 5, n % 7),
            "time",
            "event_timestamp",
        ),
        (
            "user_pseudo_id,session_id,item_id",
            lambda n: (f"v{n % 6}", n // 2, n % 7),
            "user",
            "user_pseudo_id",
        ),
        (
            "user_id,user_pseudo_id,item_id",
            lambda n: ("" if n % 6 else "m1", f"v{n % 6}", n % 7),
            "user",
            "user_pseudo_id",
        ),
    ],
)
def test_values_decide_between_similar_names(read_text, header, build_row, role, expected):
    result = read_text(build_csv(header, build_row), feedback="clicks")
    assert (result.columns[role], result.ratings.event_count) == (expected, 60)


def test_advice_names_the_likeliest_column(read_text):
    content = build_csv("user,restaurant,product_id", lambda n: (n % 5, f"r{n % 3}", n % 7 * 3))
    with pytest.raises(TastemapError, match="--item-column product_id"):
        read_text(content)


@pytest.mark.parametrize(
    ("style", "expected"),
    [("argument", "date_order='day-first'"), ("setting", 'date_order = "day-first"')],
)
def test_error_names_the_option_in_the_callers_style(write_file, style, expected):
    with use_option_style(style), pytest.raises(TastemapError, match=expected) as error:
        read_ratings(write_file("user,item,date\na,x,01/02/2024\n"))
    assert "--" not in str(error.value)


@pytest.mark.parametrize("feedback", [None, "clicks"])
def test_column_constant_within_items_is_neither_rating_nor_count(read_text, feedback):
    def build_row(n):
        return (
            n // 5,
            800 + n % 7,
            41_870 * (n % 7 % 3 + 1),
            ["pv", "buy"][n % 2],
            1_740_000_000 + n,
        )

    summary = read_text(build_csv("", build_row), feedback=feedback).to_dict()
    assert (summary["feedback"], summary["events"]) == ("clicks", 60)
    assert (summary["columns"]["event"], summary["unused_columns"]) == ("column 4", ["column 3"])


def test_items_average_rating_is_not_a_users_rating(read_text):
    content = build_csv("user,item,rating", lambda n: (n // 5, n % 7, f"4.{n % 7}"))
    with pytest.raises(TastemapError, match=r"never varies.*--rating-column none"):
        read_text(content)
    assert read_text(content, rating_column="none").ratings.feedback == "clicks"
    assert read_text(content, rating_column="rating").ratings.feedback == "ratings"


def test_constant_fourth_column_is_unused(read_text):
    summary = read_text(build_csv("", lambda n: (n // 7, 10 + n % 7, n % 5 + 1.5, 1), 42)).to_dict()
    assert (summary["ratings"], summary["unused_columns"]) == (42, ["column 4"])


@pytest.mark.parametrize("categories", [("S", "0", "0"), ("shelf_1", "shelf_2", "shelf_3")])
def test_advice_for_a_headerless_log_works(read_text, categories):
    def build_row(n):
        return n // 4, f"2025-03-01T10:{n:02}:00.000Z", 2140 + n % 8, categories[n % 3]

    content = build_csv("", build_row, 40)
    options = {"user_column": 1, "item_column": 3, "time_column": 2}
    with pytest.raises(TastemapError, match="--rating-column none"):
        read_text(content, **options)
    ratings = read_text(content, rating_column="none", **options).ratings
    assert (ratings.event_count, ratings.user_count) == (40, 10)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("user_type", ("New Visitor", "Returning Visitor")),
        ("department", ("Cartridges", "Displays")),
    ],
)
def test_unrelated_column_is_not_the_event(read_text, name, values):
    result = read_text(build_csv(f"user,item,{name}", lambda n: (n % 5, n % 7, values[n % 2])))
    assert (result.ratings.event_count, "event" in result.columns) == (60, False)


@pytest.mark.parametrize(
    ("event", "expected_weight"),
    [
        *((name, -1) for name in ("delete_from_cart", "unfavorite", "purchase_failed", "hide")),
        *((name, -1) for name in ("not_interested", "downvote", "removefromcart", "thumbsDown")),
        *((name, 1) for name in ("preview", "returning_visit", "notification_click", "pageview")),
        ("add_to_playlist", 2),
        ("addtocart", 3),
        ("Order Completed", 5),
    ],
)
def test_default_event_weight(read_text, event, expected_weight):
    result = read_text(f"user,item,event\na,x,view\nb,x,{event}\n")
    assert result.schema.event_weights[event] == expected_weight
    assert result.ratings.event_count == 1 + (expected_weight > 0)


@pytest.mark.parametrize("marker", ["NA", "NULL", "0", r"\N", "NaN", "None", "undefined"])
def test_frequent_marker_is_no_user(read_text, marker):
    content = build_csv("user_id,item_id", lambda n: (marker if n % 3 else 200 + n % 10, n % 7), 90)
    summary = read_text(content).to_dict()
    assert (summary["users"], summary["events"], summary["dropped"]["without_id"]) == (10, 30, 60)


@pytest.mark.parametrize("user_id", ["NA", "0"])
def test_marker_with_an_ordinary_row_count_is_a_user(read_text, user_id):
    content = build_csv("user_id,item_id", lambda n: (n % 3 or user_id, n % 7))
    assert user_id in read_text(content).ratings.users


def reload_schema(result):
    return Schema.model_validate(json.loads(json.dumps(result.to_dict()))["schema"])


def test_later_file_uses_the_stored_date_order_decimal_mark_and_guest_marker(read_text, write_file):
    def build_row(n):
        return "NULL" if n % 3 else n, n % 7, '"1,5"', f"{n % 28 + 1}/02/2024"

    source = read_text(build_csv("user,item,hours,date", build_row))
    path = write_file(
        "user;item;hours;date\n3;1;1,250;01/03/2024\nNULL;1;2;01/03/2024\n", "day.csv"
    )
    with pytest.raises(TastemapError, match="--decimal"):
        read(path, dataset=source.ratings)
    later = read(path, dataset=source.ratings, schema=reload_schema(source))
    (row,) = later.ratings.to_frame().to_dict("records")
    assert (row["count"], str(row["rated_at"].date())) == (1.25, "2024-03-01")


def test_later_file_that_proves_another_date_order_keeps_its_own(read_text, write_file):
    source = read_text("user,item,date\na,x,13/02/2024\n")
    path = write_file("user,item,date\na,x,03/01/2024\na,y,03/13/2024\n", "day.csv")
    later = read(path, dataset=source.ratings, schema=reload_schema(source))
    assert later.schema.date_order == "month-first"


def test_later_file_uses_the_stored_columns(read_text, write_file):
    source = read_text(build_csv("user,Item #,SKU", lambda n: (n // 2, n % 2 + 1, f"s{n % 7}")))
    path = write_file("SKU,user,Item #\ns1,5,1\n", "day.csv")
    later = read(path, None, ReadOptions(), source.ratings, reload_schema(source))
    assert list(later.ratings.items) == ["s1"]


def test_query_is_refused_for_a_synthetic_source():
    with pytest.raises(TastemapError, match="--query needs files"):
        read_ratings("demo:600", query="select 1")
