"""Times as people and programs write them."""

import pandas as pd
import pytest

from tastemap import TastemapError, fit


def read_times(read_text, cells, **options):
    text = "".join(f'a,{n},1,"{cell}"\n' for n, cell in enumerate(cells))
    frame = read_text("user,item,rating,time\n" + text, **options).ratings.to_frame()
    return frame["rated_at"].tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "1706709600", "1706709600000", "1706709600000000000", "1706709600.0", "1,706,709,600",
        "20240131140000", "45322.583333333", "2024-01-31 14:00", "2024-01-31T14:00:00Z",
        "2024-01-31T19:30:00+05:30", "2024/01/31 14:00", "31/01/2024 14:00", "1/31/24 2:00 PM",
        "31.01.2024 14:00", "31 Jan 2024 14:00", "January 31st, 2024 2pm",
        "2024-01-31 14:00:00 UTC",
        "Wed, 31 Jan 2024 09:00:00 EST",
        "Wed Jan 31 2024 15:00:00 GMT+0100 (Central European Time)",
    ],
)  # fmt: skip
def test_times_as_people_write_them(read_text, cell):
    assert read_times(read_text, [cell, ""]) == [pd.Timestamp("2024-01-31 14:00"), pd.NaT]


def test_the_order_of_day_and_month_is_shown_by_the_column_or_asked_for(read_text):
    february, january = pd.Timestamp("2024-02-01"), pd.Timestamp("2024-01-02")
    assert read_times(read_text, ["01/02/2024", "13/02/2024"])[0] == february
    assert read_times(read_text, ["01/02/2024", "02/13/2024"])[0] == january
    assert read_times(read_text, ["01/02/2024", "2024-1-2"], date_order="day-first") == [
        february,
        january,
    ]
    with pytest.raises(TastemapError, match=r"line 2.*'01/02/2024'.*--date-order"):
        read_times(read_text, ["01/02/2024"])
    with pytest.raises(TastemapError, match="one way"):
        read_times(read_text, ["13/02/2024", "02/13/2024"])
    with pytest.raises(TastemapError, match="'13/02/2024' is not a date"):
        read_times(read_text, ["13/02/2024"], date_order="month-first")


@pytest.mark.parametrize("cell", ["soon", "10:30", "2024-02-30", "1e30"])
def test_a_bad_time_is_named(read_text, cell):
    with pytest.raises(TastemapError, match=f"line 3: the time '{cell}'.*--time-column none"):
        read_times(read_text, ["2024-01-01", cell])
    assert read_times(read_text, [cell], time_column="none") == [pd.NaT]


@pytest.mark.parametrize(
    "content",
    [
        "user,item,rating,date,time\na,x,5,2024-01-31,18:00\na,x,1,2024-01-31,09:00\n",
        "user;item;rating;Datum;Uhrzeit\na;x;5;31.01.2024;18:00:00\na;x;1;31.01.2024;\n",
        "a x 5 2024-01-31 18:00\na x 1 2024-01-31 9:00\n",
        "user,item,rating,time,date\na,x,5,6:00 PM,1/31/2024\na,x,1,12:30 AM,1/31/2024\n",
        "user,item,rating,time\na,x,5,202401311800\na,x,1,202401310900\n",
    ],
)
def test_a_time_of_day_counts_wherever_it_is(read_text, content):
    (row,) = read_text(content).ratings.to_frame().itertuples()
    assert (row.rating, str(row.rated_at)) == (5, "2024-01-31 18:00:00")


@pytest.mark.parametrize("day", [45322, 20240131])
def test_a_zero_among_dates_is_no_date(read_text, day):
    times = read_text(f"user,item,rating,date\na,x,5,{day}\nb,x,1,0\n").ratings.to_frame().rated_at
    assert list(map(str, times)) == ["2024-01-31 00:00:00", "NaT"]


@pytest.mark.parametrize(
    ("timestamp", "cuts"),
    [
        ("2024-01-31 10:00:00", [1, 2, 3, 4, 5]),
        ("28-02-2021 07:01", [1, 2, 4, 5]),
        ("881250949", range(1, 9)),
        ("1706709600000", [3, 5, 9, 11, 12]),
        ("20240131", range(1, 8)),
        ("45322", [1, 3, 4]),
    ],
)
def test_a_torn_last_date_is_named_and_never_1970(read_text, timestamp, cuts):
    for cut in cuts:
        with pytest.raises(TastemapError, match="line 4: the time"):
            read_text(
                f"user,item,rating,time\na,x,1,{timestamp}\nb,x,2,{timestamp}\nc,x,3,{timestamp[:cut]}"
            )


@pytest.mark.parametrize("torn", ["2020-01", "2020-0", "2020-"])
def test_a_date_that_was_cut_before_its_day_is_refused(torn, read_text):
    with pytest.raises(TastemapError, match="line 3"):
        read_times(read_text, ["2020-01-30", torn])


def test_invalid_date_without_a_header_is_reported(read_text):
    with pytest.raises(TastemapError, match="line 1: the time '2024-13-01'"):
        read_text("a,x,1,2024-13-01\n")


@pytest.mark.parametrize("first_date", ["45717", "2025-03-01"])
def test_day_numbers_in_an_items_table_are_not_compared_with_a_date(read_text, first_date):
    items = f"id,title,added\nx,Up,{first_date}\ny,Heat,45700\n"
    model = fit("popular", read_text("user,item\na,x\nb,y\n", items).ratings)
    with pytest.raises(TastemapError, match="'added'"):
        model.recommend(where={"added": {">=": "2025-02-20"}})
