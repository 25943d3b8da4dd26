"""The items table: titles, genres and other columns."""

import json

import pytest

from tastemap import TastemapError, fit, read_ratings
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read_catalogue

RATINGS = "user,item,rating\na,1,4\na,2,3\nb,3,5\n"
TEN_ITEMS = "user,item,rating\n" + "".join(f"u,{n},{n % 5 + 1}\n" for n in range(1, 11))
TITLES = {"1": "Amélie", "2": "<script>", "3": "=1+1"}
GENRES = {"1": ("Comedy", "Romance"), "2": ("Comedy",)}
ITEM_LINES = "1,Amélie,Comedy|Romance\n2,<script>,Comedy\n3,=1+1,(no genres listed)\n"


@pytest.mark.parametrize(
    "items",
    [
        ITEM_LINES,
        ITEM_LINES.replace(",", "::").encode("latin-1"),
        "Catalogue\n\nmovieId,title,genres\n" + ITEM_LINES,
        'Genre,Name,ID\n"Romance, Comedy",Amélie,1\nComedy,<script>,2\n,=1+1,3\n',
        "id;title;genres\n1;Amélie;['Comedy', 'Romance']\n"
        "2;<script>;[{'name': 'Comedy'}]\n3;=1+1;[]\n",
        "id,title,adult,Comedy,genre_Romance\n1,Amélie,0,1,x\n2,<script>,1,TRUE,\n3,=1+1,0,0,\n",
        "item,title,genre\n1,Amélie,Comedy\n1,Amélie,Romance\n2,<script>,comedy\n2,,Comedy\n3,=1+1,\n",
        "id,title,genre1,genre2\n1,Amélie,Comedy,Romance\n2,<script>,Comedy,\n3,=1+1,,\n",
    ],
)
def test_every_form_gives_the_same_catalogue(read_text, items):
    catalogue = read_text(RATINGS, items).ratings.catalogue
    assert (catalogue.titles, catalogue.genres) == (TITLES, GENRES)


def test_genres_in_the_ratings_file(read_text):
    text = "user,item,rating,title,genre\na,1,4,Up,Comedy|Romance\nb,1,3,Up,\nb,2,3,Heat,Comedy\n"
    catalogue = read_text(text).ratings.catalogue
    assert (catalogue.titles, catalogue.genres) == ({"1": "Up", "2": "Heat"}, GENRES)


@pytest.mark.parametrize(
    "content",
    [
        "user,asin,rating,title\na,1,4,Great\nb,1,1,Awful\n",
        "user,asin,rating,title,text\na,1,4,Great,It flies\nb,2,1,Awful,It broke\n",
        "user,asin,rating,title\n" + "".join(f"u{n},{n % 9},4,Hi {n}\n" for n in range(10)),
    ],
)
def test_a_reviews_headline_is_never_a_title(read_text, content):
    reviews = read_text(content)
    assert reviews.ratings.catalogue.titles == {}
    assert "title" in reviews.to_dict()["unused_columns"]
    assert read_text(content, title_column="title").ratings.catalogue.titles


@pytest.mark.parametrize("title", [" Blue mug ", "Blue\xa0mug"])
def test_a_title_with_other_spacing_is_no_headline(read_text, title):
    text = f"user,item,rating,title\na,1,4,Blue mug\nb,1,3,{title}\n"
    assert read_text(text).ratings.catalogue.titles == {"1": "Blue mug"}


def test_a_title_beside_a_review_counts_if_an_items_rows_agree(read_text):
    text = "user,item,rating,title,review\na,1,4,Up,Fine\nb,1,3,Up,Long\nc,1,5,Up,Good\n"
    assert read_text(text).ratings.catalogue.titles == {"1": "Up"}


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("id,title\n" + "".join(f"{n},F{n}\n" for n in range(5, 700, 70)), "another kind"),
        ("1,2003,Up\n2,2004,Heat\n3,1994,Salt, Sand\n4,1999,Jaws\n", "line 3: 4 cells"),
    ],
)
def test_an_implausible_items_table_stops(read_text, items, cause):
    with pytest.raises(TastemapError, match=cause):
        read_text(TEN_ITEMS, items)


def test_odd_genre_names_stay_whole(read_text):
    names = ["Children's", "Sci-Fi", "a/b", "../x", "x,y", "日本"]
    ratings = read_text(RATINGS, f'id,genres\n1,"{"|".join(names)}"\n').ratings
    assert list(ratings.genre_items) == sorted(names)


def test_ids_that_match_nothing_are_an_error_and_unlisted_items_are_counted(read_text):
    with pytest.raises(TastemapError, match=r"'001'.*'1'"):
        read_text(RATINGS, "id,title\n001,Up\n")
    summary = read_text(RATINGS, "id,title\n1,Up\n").to_dict()
    assert summary["items_table"]["rated_items_not_listed"] == 2


@pytest.mark.parametrize("price", ["1250.5", "$1,250.50", "1 250,5 €", "1.2505E+03"])
def test_a_price_is_a_number(read_text, price):
    items = f'id,title,price\n1,Up,"{price}"\n'
    assert read_text(RATINGS, items).ratings.catalogue.columns["price"] == {"1": 1250.5}


def test_columns_can_be_named(read_text):
    items = "ref,shelf,label\n1,Comedy,Up\n"
    assert list(read_text(RATINGS, items, genre_column="shelf").ratings.genre_items) == ["Comedy"]
    assert list(read_text(RATINGS, items, genre_column=2).ratings.genre_items) == ["Comedy"]
    with pytest.raises(TastemapError, match="no table has a column 'aisle'"):
        read_text(RATINGS, items, genre_column="aisle")


def test_an_items_file_that_lost_its_zeros_still_gives_titles(read_text):
    catalogue = read_text(
        "user,item,rating\na,037,5\na,111,4\n", items="item,title\n37,Heat\n111,Up\n"
    ).ratings.catalogue
    assert (catalogue.get_title("037"), catalogue.get_title("111")) == ("Heat", "Up")


def test_the_key_that_both_tables_share_is_the_item(read_text):
    reviews = [
        {"rating": 3, "title": f"Hi {n}", "asin": f"v{n}", "parent_asin": f"p{n % 2}", "user": n}
        for n in range(6)
    ]  # fmt: skip
    items = "shop,title,parent_asin\nA,Kite,p0\nA,Ball,p1\n"
    ratings = read_text("\n".join(map(json.dumps, reviews)), items).ratings
    assert (list(ratings.items), ratings.catalogue.titles) == (
        ["p0", "p1"],
        {"p0": "Kite", "p1": "Ball"},
    )


def test_spaces_inside_a_quoted_cell_stay(read_text):
    assert read_text(RATINGS, 'id,title\n1,"A, ""b"""\n').ratings.catalogue.titles == {
        "1": 'A, "b"'
    }


@pytest.mark.parametrize(
    "items",
    [
        '{"id": 1, "categories": [["Toys", "Kites"], ["Toys"]]}',
        "id,categories\n1,['Toys' 'Kites']\n",
        "item_id:token\tclass:token_seq\n1\tToys Kites\n",
    ],
)
def test_lists_in_cells_are_parsed(read_text, items):
    assert read_text(RATINGS, items).ratings.catalogue.genres == {"1": ("Kites", "Toys")}


def test_the_items_file_can_be_read_alone(write_file, tmp_path):
    write_file("user,item\na,x\n")
    rated = read_ratings(tmp_path).items
    assert read_catalogue(tmp_path, None, ReadOptions(), rated) is None
    write_file("item,stock\nx,3\n", "items.csv")
    assert read_catalogue(tmp_path, None, ReadOptions(), rated).columns == {"stock": {"x": 3}}


def test_every_column_of_the_items_table_is_kept(read_text):
    items = "sku,in_stock,price,code,colour\nx,yes,3.5,007,Red\ny,no,4,12,\nz,,n/a,13,None\n"
    assert read_text(
        "user,item\na,x\na,y\nb,z\n", items, title_column="none"
    ).ratings.catalogue.columns == {
        "in_stock": {"x": True, "y": False},
        "price": {"x": 3.5, "y": 4},
        "code": {"x": "007", "y": "12", "z": "13"},
        "colour": {"x": "Red", "z": "None"},
    }


def test_postgres_booleans_are_booleans_but_capital_letters_are_codes(read_text):
    columns = read_text(
        RATINGS, "id,title,active,fit\n1,Up,t,F\n2,Heat,f,F\n"
    ).ratings.catalogue.columns
    assert columns["active"] == {"1": True, "2": False}
    assert columns["fit"] == {"1": "F", "2": "F"}


def test_written_dates_can_be_filtered(read_text):
    items = "id,title,added\n1,Up,01/03/2025\n2,Heat,20/02/2025\n3,Jaws,14/02/2025\n"
    model = fit("popular", read_text(RATINGS, items).ratings)
    assert set(model.recommend(where={"added": {">=": "2025-02-20"}})["item_id"]) == {"1", "2"}


def test_category_name_is_the_genre_and_not_the_title(read_text):
    items = "product_id,product_category_name,product_weight_g\n1,toys,300\n2,garden,370\n"
    result = read_text(RATINGS, items)
    assert (result.ratings.catalogue.titles, list(result.ratings.genre_items)) == (
        {},
        ["garden", "toys"],
    )
    assert result.describe()["other item columns"] == "product_weight_g"


def test_abbreviated_product_name_is_the_title(read_text):
    items = "product_id,prod_name,product_type_name\n1,Shirt,Vest\n"
    assert read_text(RATINGS, items).ratings.catalogue.titles == {"1": "Shirt"}


def test_row_of_units_does_not_make_a_price_text(read_text):
    items = "id,title,price\n,,EUR\n1,Up,9.5\n"
    assert read_text(RATINGS, items).ratings.catalogue.columns["price"] == {"1": 9.5}


@pytest.mark.parametrize("separator", [",", "::"])
def test_genre_lists_of_equal_length_are_not_columns(read_text, separator):
    items = "1,Up,A|B|C|D\n2,Heat,A|B|C|E\n".replace(",", separator)
    assert read_text(RATINGS, items).ratings.catalogue.titles == {"1": "Up", "2": "Heat"}
