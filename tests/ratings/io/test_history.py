"""Histories as other sites export them."""

import re

import pandas as pd
import pytest

from tastemap import TastemapError, fit, read_ratings
from tastemap.ratings.io.history import read_history
from tastemap.ratings.io.options import ReadOptions


@pytest.fixture
def history(write_file, films):
    def read(content, dataset=films, **options):
        return read_history(write_file(content), ReadOptions(**options), dataset)

    return read


def get_ratings(history):
    return dict(history.rows[["item_id", "rating"]].to_numpy())


@pytest.mark.parametrize(
    "content",
    [
        "5,5\n2,4\n",
        "808;5\nBlue Harbour;4,0\n",
        "7\t5\t5\t881250949\n7\t2\t4\t881250950\n",
        "rating,title\n5,808\n4,Blue Harbour (2004)\n,Heat\n",
        "movieId,title,rating\n5,808,5\n2,Blue Harbour,4\n",
        "Date,Name,Year,Letterboxd URI,Rating\n"
        "2024-01-05,808,2006,https://example.org/a,5\n"
        "2024-01-06,Blue Harbour,2004,https://example.org/b,4\n",
        "Book Id,Title,Author,ISBN,ISBN13,My Rating,Average Rating,Date Read,Date Added\n"
        '1,808,Ada Quill,"=""011""","=""978011""",5,3.9,,2024/01/15\n'
        '3,"Blue Harbour (Coast, #1)",Ben Nib,"=""022""","=""978022""",4,4.1,,2024/02/16\n'
        '4,Red Kite,Cy Ink,"=""""","=""""",0,4.0,,2024/03/17\n',
    ],
)
def test_a_history_in_any_form(history, content):
    assert get_ratings(history(content)) == {"5": 5, "2": 4}


def test_years_tell_remakes_apart_and_what_is_ambiguous_is_not_recommended(history):
    assert get_ratings(history("Name,Year,Rating\nRed Kite,1984,2\nRed Kite,2021,5\n")) == {
        "6": 2,
        "7": 5,
    }
    result = history("Name,Rating\nRed Kite,2\nThe Lantern,5\nHeat,3\n")
    assert (get_ratings(result), result.seen) == ({"1": 5}, ["6", "7"])
    assert re.match("1 of the history's 3.*'Heat'", result.note)


def test_a_model_takes_an_export_as_a_frame(films):
    export = pd.DataFrame({"Name": ["Red Kite", "808"], "Year": [2021, 2006], "Rating": [5, 4]})
    recommendations = fit("bias", films).recommend(history=export)
    assert set(films.items) - set(recommendations["item_id"]) == {"5", "7"}


def test_a_list_of_titles_is_a_list_of_favourites(history):
    assert get_ratings(history("title\nThe Lantern\n808\n")) == {"1": 5, "5": 5}


def test_a_history_states_its_own_scale(history, films):
    export = (
        "Const,Your Rating,Date Rated,Title,Original Title,Title Type,IMDb Rating,Year,Genres\n"
        "tt01,10,2024-01-15,Blue Harbour,Blue Harbour,Movie,7.1,2004,Drama\n"
        "tt02,1,2024-01-16,The Lantern,The Lantern,Movie,6.0,1999,Drama\n"
    )
    with pytest.raises(TastemapError, match=r"ratings.csv, line 2.*--scale 1,10"):
        history(export)
    assert get_ratings(history(export, scale="1,10")) == {"2": 5, "1": 1}
    out_of_ten = read_ratings(films.to_frame().assign(rating=films.value * 2))
    with pytest.raises(TastemapError, match="--scale 1,5"):
        history("".join(f"{id_},5\n" for id_ in films.items), out_of_ten)


def test_a_history_for_clicks_needs_no_ratings_and_learns_from_no_dislike(history, films):
    clicks = read_ratings(films.to_frame(), films.catalogue.to_frame(), rating_column="none")
    assert get_ratings(history("The Lantern\nBlue Harbour\n", clicks)) == {"1": 1, "2": 1}
    result = history("title,rating\nThe Lantern,1\nBlue Harbour,5\n", clicks)
    assert (get_ratings(result), result.seen) == ({"2": 1}, ["1"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user,item,rating\na,1,4\nb,1,3\n", "2 users"),
        ("title,rating\n808,3\n" + "".join(f"Film {n},4\n" for n in range(30)), "only 1 of.*like"),
    ],
)
def test_a_history_that_will_not_do(history, content, cause):
    with pytest.raises(TastemapError, match=cause):
        history(content)
