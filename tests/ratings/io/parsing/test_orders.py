"""Shops' order exports: order fields, statuses, guests and returns."""

import pytest

from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read_user_cells

SHOPIFY = """\
Name,Email,Financial Status,Paid at,Accepts Marketing,Total,Created at,Lineitem quantity,\
Lineitem name,Lineitem price,Lineitem sku,Billing Name,Note Attributes,Cancelled at,Id,Risk Level
#1001,ann@example.com,paid,{time},yes,25.00,{time},1,Mug,12.50,MG,Ann,"Gift wrap: no
Parcel count: 1",,501,Low
#1001,{second_email},,,,,{time},2,Tea,4.50,TE,,,,,
#1002,bo@example.com,refunded,{time},no,17.00,{time},1,Mug,12.50,MG,Bo,,,502,Low
#1002,{second_email},,,,,{time},1,Tea,4.50,TE,,,,,
#1003,bo@example.com,pending,,no,4.50,{time},1,Tea,4.50,TE,Bo,,{time},503,High
#1004,cy@example.com,partially_refunded,{time},no,9.00,{time},1,Card,9.00,,Cy,,,504,Low
#1005,,paid,{time},no,12.50,{time},1,Mug,12.50,MG,,,,505,Low
"""
WOOCOMMERCE_EXPORT = """\
"Order Number","Order Status","Order Date","Customer Note","First Name (Billing)",\
"Email (Billing)","Item #",SKU,"Item Name","Quantity (- Refund)","Item Cost"
100,Completed,2025-03-01 10:00,,Ann,ann@example.com,1,MG,Mug,1,10
100,Completed,2025-03-01 10:00,,Ann,ann@example.com,2,TE,Tea,2,4
101,Failed,2025-03-02 10:00,,Bo,bo@example.com,1,MG,Mug,1,10
102,Processing,2025-03-03 10:00,,Bo,bo@example.com,1,TE,Tea,1,4
103,Cancelled,2025-03-04 10:00,,Ann,ann@example.com,1,MG,Mug,1,10
"""
WOOCOMMERCE_LOOKUP_TABLE = """\
order_item_id,order_id,product_id,variation_id,customer_id,date_created,product_qty,coupon_amount
1,100,31,0,1,2025-03-01 10:00:00,1,0
2,100,32,0,1,2025-03-01 10:00:00,2,0
4,101,32,0,2,2025-03-02 10:00:00,1,0
"""
WOOCOMMERCE_LINE_ITEMS = """\
order_id,order_number,date,status,order_total,customer_id,billing_email,item_id,item_product_id,\
item_name,item_sku,item_quantity,item_total
100,100,2025-03-01 10:00:00,completed,18,1,ann@example.com,51,31,Mug,MG,1,10
100,100,2025-03-01 10:00:00,completed,18,1,ann@example.com,52,32,Tea,TE,2,8
101,101,2025-03-02 10:00:00,refunded,10,2,bo@example.com,54,31,Mug,MG,1,10
102,102,2025-03-03 10:00:00,completed,4,2,bo@example.com,56,32,Tea,TE,1,4
103,103,2025-03-04 10:00:00,failed,4,1,ann@example.com,58,32,Tea,TE,1,4
"""


def get_quantities(result):
    frame = result.ratings.to_frame()
    return {(user[:3], item): count for user, item, count in frame.iloc[:, :3].to_numpy()}


@pytest.mark.parametrize("second_email", ["", "ann@example.com"])
def test_shopify_export_needs_no_option(read_text, second_email):
    result = read_text(SHOPIFY.format(time="2025-03-01 10:15:00 -0400", second_email=second_email))
    assert get_quantities(result) == {
        ("ann", "MG"): 1, ("ann", "TE"): 2, ("cy@", "Card"): 1, ("(gu", "MG"): 1,
    }  # fmt: skip
    assert result.ratings.catalogue.titles == {"MG": "Mug", "TE": "Tea", "Card": "Card"}
    assert (result.columns["session"], result.columns["time"]) == ("Name", "Created at")
    assert (result.dropped["returns"], result.ratings.is_purchase_log) == (3, True)


def test_erasure_finds_every_line_of_a_users_order(write_file):
    path = write_file(SHOPIFY.format(time="2025-03-01", second_email=""))
    assert list(read_user_cells(path, ReadOptions()))[:2] == ["ann@example.com"] * 2


def test_woocommerce_export_needs_no_option_and_a_cancelled_order_cancels_no_other(read_text):
    expected = {("ann", "MG"): 1, ("ann", "TE"): 2, ("bo@", "TE"): 1}
    assert get_quantities(read_text(WOOCOMMERCE_EXPORT)) == expected
    assert get_quantities(read_text(WOOCOMMERCE_EXPORT, event_column="Order Status")) == expected
    assert read_text(WOOCOMMERCE_EXPORT, status_column="none").ratings.event_count == 5


@pytest.mark.parametrize("content", [WOOCOMMERCE_LOOKUP_TABLE, WOOCOMMERCE_LINE_ITEMS])
def test_woocommerce_line_id_is_not_the_item(read_text, content):
    expected = {("1", "31"): 1, ("1", "32"): 2, ("2", "32"): 1}
    assert get_quantities(read_text(content)) == expected


def test_negated_status_is_kept(read_text):
    result = read_text("user,item,return_status\na,x,Not Returned\na,y,Returned\n")
    assert (list(result.ratings.items), result.dropped["returns"]) == (["x"], 1)


def test_line_status_is_not_copied_to_the_orders_other_lines(read_text):
    content = "order_id,user,item,return_status\n1,a,x,Returned\n1,a,y,\n2,a,y,\n2,a,z,Returned\n"
    assert get_quantities(read_text(content)) == {("a", "y"): 2}


@pytest.mark.parametrize("no_user", ["", "NA", "0"])
def test_rows_without_a_user_become_guest_sessions(read_text, no_user):
    lines = "".join(f"{n // 3},{200 + n // 3 if n < 30 else no_user},{n % 7}\n" for n in range(90))
    content = "basket_ref,user_id,item_id\n" + lines
    summary = read_text(content, session_column="basket_ref").to_dict()
    assert (summary["users"], summary["guest_sessions"], summary["events"]) == (10, 20, 90)


def test_return_cancels_its_purchase_but_a_cart_removal_does_not(read_text):
    content = (
        "user,item,event,date\na,x,purchase,2025-03-01\na,y,purchase,2025-03-01\n"
        "a,x,refund,2025-03-02\na,y,remove_from_cart,2025-03-02\n"
    )
    result = read_text(content)
    assert list(result.ratings.items) == ["y"]
    assert (result.dropped["returns"], result.dropped["returned"]) == (2, 1)


def test_fee_lines_and_ignored_items_are_counted(read_text):
    content = "invoice,customer,sku,description\n1,a,101,Mug\n1,a,POST,Postage\n2,b,102,Tea\n"
    summary = read_text(content, ignore_items=102).to_dict()
    assert (summary["events"], summary["entries_read"]) == (1, 3)
    assert (summary["dropped"]["fees"], summary["dropped"]["ignored_items"]) == (1, 1)
    assert read_text(content, detect_fees=False).ratings.event_count == 3


def test_orders_at_a_till_are_guests_and_not_one_user(read_text):
    header = "Name,Email,Lineitem name,Lineitem sku,Device ID,Receipt Number\n"
    result = read_text(header + "#1,ann@example.com,Mug,MG,,\n#2,,Mug,MG,7,1-2\n#3,,Tea,TE,7,1-3\n")
    assert (result.ratings.user_count, result.ratings.guest_count) == (1, 2)
    assert result.columns["session"] == "Name"
