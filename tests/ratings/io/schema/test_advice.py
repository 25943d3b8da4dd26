"""A nested, basket or multi-table layout is refused with a query that reads it."""

import json
import shlex

import pandas as pd
import pytest

from tastemap import TastemapError, read_ratings

EXPECTED_PAIRS = [(str(user), f"N{user + n}") for user in range(1, 7) for n in range(user + 1)]
ITEMS_BY_USER = pd.DataFrame(EXPECTED_PAIRS).groupby(0)[1].agg(list).to_dict()


def follow_advice(source, query_source=None, query_number=1):
    with pytest.raises(TastemapError, match=r"--query .") as error:
        read_ratings(source)
    query = shlex.split(str(error.value).split("--query ")[query_number].partition(" or, ")[0])[0]
    return read_ratings(query_source or source, query=query)


def list_pairs(ratings):
    return sorted(ratings.to_frame()[["user_id", "item_id"]].itertuples(index=False, name=None))


def to_json_line(user, key, elements):
    return json.dumps({"session": user, key: elements})


@pytest.mark.parametrize(
    ("header", "build_line"),
    [
        ("", lambda user, items: to_json_line(user, "events", [{"aid": i} for i in items])),
        ("", lambda user, items: to_json_line(user, "items", items)),
        ("user_id\titems\n", lambda user, items: f"{user}\t{' '.join(items)}"),
        ("user_id,Products\n", lambda user, items: f'{user},"{", ".join(items)}"'),
        ("user_id;item\n", lambda user, items: f"{user};{items}"),
        (
            "user_id\titems\n",
            lambda user, items: f"{user}\t{json.dumps([{'sku': i} for i in items])}",
        ),
        ("", lambda user, items: " ".join([user, *items])),
        ("", lambda user, items: " ".join([str(len(items)), *items])),
        ("", lambda user, items: ",".join(items)),
    ],
)
def test_query_for_a_row_of_several_items(write_file, header, build_line):
    lines = (build_line(user, items) + "\n" for user, items in ITEMS_BY_USER.items())
    path = write_file(header + "".join(lines), "my-log.txt")
    assert list_pairs(follow_advice(path)) == sorted(EXPECTED_PAIRS)


def test_query_for_sequences_gives_each_item_its_position_from_the_end_as_its_hour(write_file):
    lines = (" ".join([user, *items]) + "\n" for user, items in ITEMS_BY_USER.items())
    path = write_file("".join(lines), "sequences.txt")
    assert not follow_advice(path).has_times
    frame = follow_advice(path, query_number=2).to_frame().sort_values("rated_at")
    assert frame.groupby("user_id").item_id.agg(list).to_dict() == ITEMS_BY_USER
    hours = (frame.rated_at - frame.rated_at.max()) / pd.Timedelta(hours=1)
    assert hours[frame.user_id == "2"].tolist() == [-2, -1, 0]


def test_query_for_analytics_events_unnests_the_items_and_not_the_parameters(write_file):
    events = [
        {
            "event_timestamp": "1740000000000000",
            "event_name": "purchase",
            "event_params": [{"key": "page", "value": "/"}],
            "user_id": None,
            "user_pseudo_id": user,
            "is_active_user": user == "1",
            "items": [{"item_id": item, "quantity": 2} for item in items],
        }
        for user, items in ITEMS_BY_USER.items()
    ]
    ratings = follow_advice(write_file("\n".join(map(json.dumps, events)), "events.jsonl"))
    assert list_pairs(ratings) == sorted(EXPECTED_PAIRS)
    assert set(ratings.events.weight) == {10}


def test_query_for_rows_under_headings(write_file):
    path = write_file(
        "1:\n706,3,2005-08-13\n708,2,2005-06-17\n2:\n706,1,2005-01-11\n", "blocks.txt"
    )
    ratings = follow_advice(path)
    assert list_pairs(ratings) == [("706", "1"), ("706", "2"), ("708", "1")]
    assert ratings.value.tolist() == [3, 1, 2]


@pytest.mark.parametrize("source_name", ["", "order_products.csv"])
@pytest.mark.parametrize("order_key", ["order_id", "id"])
def test_query_for_order_lines_and_their_orders(write_file, tmp_path, source_name, order_key):
    orders = "".join(f"70{user},{user},2025-03-0{user}\n" for user in ITEMS_BY_USER)
    write_file(f"{order_key},user_id,ordered_at\n{orders}", "orders.csv")
    lines = "".join(f"70{user},{item},9.5\n" for user, item in EXPECTED_PAIRS)
    write_file(f"order_id,product_id,price\n{lines}", "order_products.csv")
    ratings = follow_advice(tmp_path / source_name, tmp_path)
    assert (list_pairs(ratings), ratings.has_times) == (sorted(EXPECTED_PAIRS), True)


@pytest.mark.parametrize(
    ("header", "two_lines", "one_line", "item_ids"),
    [
        (
            "Product Item 1 Name,Product Item 1 id,Product Item 1 Quantity,"
            "Product Item 2 Name,Product Item 2 id,Product Item 2 Quantity",
            "Mug,31,1,Tea,32,2",
            "Tea,32,3,,,",
            ["31", "32"],
        ),
        (
            "Item # #1,SKU #1,Item Name #1,Quantity #1,Item # #2,SKU #2,Item Name #2,Quantity #2",
            "1,,Card,1,2,tea,Tea,2",
            "1,tea,Tea,3,,,,",
            ["Card", "tea"],
        ),
        (
            "line_item_1,line_item_2",
            "name:Mug|product_id:31|quantity:1,name:Tea|product_id:32|quantity:2",
            "name:Tea|product_id:32|quantity:3,",
            ["31", "32"],
        ),
        (
            "line_items",
            "id:7|product_id:31|quantity:1|total:9;id:8|product_id:32|quantity:2|total:8",
            "id:9|product_id:32|quantity:3|total:12",
            ["31", "32"],
        ),
        (
            "Product(s),Items sold",
            '"1\xd7 Mug, 12 oz, 2\xd7 Tea, green",3',
            '"3\xd7 Tea, green",3',
            ["Mug, 12 oz", "Tea, green"],
        ),
    ],
)
def test_query_for_woocommerce_orders(write_file, header, two_lines, one_line, item_ids):
    content = (
        f"order_id,order_date,status,customer_id,order_total,{header}\n"
        f"100,2025-03-01,completed,1,18,{two_lines}\n"
        f"101,2025-03-02,completed,2,12,{one_line}\n"
        f"102,2025-03-03,cancelled,3,12,{one_line}\n"
    )
    frame = follow_advice(write_file(content, "orders.csv")).to_frame()
    mug, tea = item_ids
    assert frame.iloc[:, :3].to_numpy().tolist() == [["1", mug, 1], ["1", tea, 2], ["2", tea, 3]]


def test_list_in_a_dataframe_is_not_an_id():
    frame = pd.DataFrame({"user": list(ITEMS_BY_USER), "item": list(ITEMS_BY_USER.values())})
    with pytest.raises(TastemapError, match=r"holds lists.*Reshape"):
        read_ratings(frame)


@pytest.mark.parametrize(("key", "options"), [("itemId", {}), ("ref", {"item_column": "data.ref"})])
def test_nested_key_is_a_column(write_file, key, options):
    lines = [json.dumps({"userId": user, "data": {key: item}}) for user, item in EXPECTED_PAIRS]
    assert list_pairs(read_ratings(write_file("\n".join(lines)), **options)) == sorted(
        EXPECTED_PAIRS
    )


def test_titles_with_spaces_or_commas_are_not_lists(read_text):
    titles = ["Up", "Salt, Sand", "Red Kite", "One, Two, Three", "Blue Harbour"]
    content = "user,movie\n" + "".join(f'a,"{title}"\n' for title in titles)
    assert list(read_text(content).ratings.items) == sorted(titles)
