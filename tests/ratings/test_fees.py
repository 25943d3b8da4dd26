"""Fee lines and `ignore_items` are left out, and products with similar titles are not."""

import pytest

from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.events import EventKind
from tastemap.ratings.fees import find_fee_items, remove_ignored_items
from tastemap.ratings.io.reading import read
from tests.events import make_log

PRODUCTS = {f"{85_100 + number}": f"MUG NUMBER {number}" for number in range(30)}


def make_shop(item_id, title, kind=EventKind.PURCHASE):
    titles = PRODUCTS | ({item_id: title} if title else {})
    return make_log([("ann", id_, 1, 1) for id_ in {*titles, item_id}], kind, titles)


@pytest.mark.parametrize(
    ("item_id", "title"),
    [
        ("POST", "POSTAGE"),
        ("POST", None),
        ("DOT", "DOTCOM POSTAGE"),
        ("C2", "CARRIAGE"),
        ("M", "Manual"),
        ("D", "Discount"),
        ("BANK CHARGES", "Bank Charges"),
        ("CRUK", "CRUK Commission"),
        ("B", "Adjust bad debt"),
        ("85200", "Next Day Carriage"),
        ("85200", "Shipping & Handling"),
        ("85200", "Standard shipping (2-3 days)"),
        ("85200", "Versandkosten"),
        ("shipping_fee", None),
    ],
)
def test_a_fee_line_is_detected(item_id, title):
    assert find_fee_items(make_shop(item_id, title)) == {item_id}


@pytest.mark.parametrize(
    "title",
    [
        "FRENCH CARRIAGE LANTERN",
        "BLACK BAROQUE CARRIAGE CLOCK",
        "POSTAGE STAMP ALBUM",
        "The Postman",
        "The Shipping News",
        "Discount",
        "The Post",
        "Coffee",
        "Post Card",
        "Discount Card",
        "Service Manual",
        "Shipping Boxes",
        "Overnight Delivery (1998)",
    ],
)
def test_a_product_is_kept(title):
    assert not find_fee_items(make_shop("85200", title))


@pytest.mark.parametrize("title", ["Discount", "Shipping", "Service Charge"])
def test_a_song_is_kept_whether_it_has_an_id_or_not(title):
    assert not find_fee_items(make_shop("85200", title, EventKind.UNKNOWN))
    plays = make_log([("ann", song, 1, 1) for song in (title, "Yesterday")], EventKind.UNKNOWN)
    assert not find_fee_items(plays)


def test_removed_items_are_counted_and_leave_the_catalogue():
    shop, counts = remove_ignored_items(make_shop("POST", "POSTAGE"), ["85100", "85101"])
    assert counts == {"ignored_items": 2, "fees": 1}
    assert set(shop.items) == set(shop.catalogue.titles) == set(PRODUCTS) - {"85100", "85101"}
    assert shop.catalogue.ignored["POST"] == "POSTAGE"


def test_a_mistyped_ignored_id_is_reported(caplog):
    remove_ignored_items(make_shop("POST", "POSTAGE"), ["8510O"])
    assert "ignore_items: Unknown item '8510O'. Close matches" in caplog.text


@pytest.mark.parametrize(("detect_fees", "expected"), [(True, []), (False, ["DOT", "SHIP"])])
def test_a_later_file_follows_the_data_set(detect_fees, expected):
    known, _ = remove_ignored_items(make_shop("DOT", "DOTCOM POSTAGE"), detect_fees=detect_fees)
    later = make_log([("bo", "DOT", 1, 2), ("bo", "SHIP", 1, 2)], titles={"SHIP": "Shipping"})
    assert list(remove_ignored_items(later, known=known)[0].items) == expected


def test_a_reloaded_items_file_brings_no_fee_back():
    shop, _ = remove_ignored_items(make_shop("POST", "POSTAGE"), ["85100"])
    items_file = Catalogue(PRODUCTS | {"POST": "POSTAGE", "SHIP": "Shipping", "85300": "NEW MUG"})
    reloaded, _ = remove_ignored_items(shop.with_catalogue(items_file), known=shop)
    assert set(reloaded.catalogue.titles) == {*shop.items, "85300"}


@pytest.mark.slow
def test_online_retail_loses_its_fees_and_cancelled_order_but_no_product(real_data):
    reading = read(real_data / "online-retail" / "online_retail.csv.gz")
    shop = reading.ratings
    assert {"POST", "DOT", "C2", "M", "D", "BANK CHARGES"} <= shop.catalogue.ignored.keys()
    assert len(shop.catalogue.ignored) == 13
    assert "FRENCH CARRIAGE LANTERN" in shop.catalogue.titles.values()
    assert "12346" not in shop.users
    assert reading.to_dict()["entries_read"] == 541_909
