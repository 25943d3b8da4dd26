import csv
import io
import os
from contextlib import suppress

import pyarrow as pa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.history import read_history
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.values.cells import InvalidValue
from tastemap.ratings.io.values.numbers import parse_numbers
from tastemap.ratings.io.values.times import parse_times

fuzz = settings(
    max_examples=int(os.environ.get("TASTEMAP_FUZZ_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
WORDS = [
    "user", "item", "rating", "date", "genres", "title", "id", "event", "count",
    "Total", "", "", "1", "1", "2", "3",
    "0", "-1", "99", "4,5", "1.250", "NA", "x", "é", '"', '"a,b"', "2024-01-31", "1/2/24", "[1]",
    "881250949", "1e999", "²", "a|b", "view", " ", "\0", '{"user":1}',
]  # fmt: skip
DATASET = read_ratings("demo:600")
cells = st.sampled_from(WORDS)
tables = st.builds(
    lambda head, read_rows, mark, end: end.join(mark.join(row) for row in [*head, *read_rows]),
    st.lists(
        st.lists(st.sampled_from(WORDS[:11]), min_size=2, max_size=5, unique=True), max_size=1
    ),
    st.lists(st.lists(cells, min_size=3, max_size=4) | st.lists(cells, max_size=6), max_size=6),
    st.sampled_from([",", ";", "\t", "::", " ", "|"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)


@fuzz
@given(tables | st.binary(max_size=60), st.sampled_from([None, None, "wide"]))
def test_any_file_is_read_and_counted_or_refused_clearly(read_text, write_file, content, layout):
    with suppress(TastemapError):
        read = read_text(content, layout=layout)
        summary = read.to_dict()
        assert read.describe()
        assert summary["layout"] == "wide" or summary["rows_read"] == summary["entries_read"]
    with suppress(TastemapError):
        assert read_history(write_file(content), ReadOptions(), DATASET).note
    with suppress(TastemapError):
        assert len(read_text("a,1,4\nb,x,3\n", items=content).ratings) == 2


ids = st.text("ab01é,;|\t\" :'", min_size=1, max_size=6).map(str.strip).filter(bool)


@fuzz
@given(
    st.dictionaries(st.tuples(ids, ids), st.integers(2, 10), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(read_rows, ratings, mark, quoting):
    expected = sorted((user, item, value / 2) for (user, item), value in ratings.items())
    text = io.StringIO()
    csv.writer(text, delimiter=mark, quoting=quoting).writerows(
        [("user", "item", "stars"), *expected]
    )
    assert read_rows(text.getvalue()) == expected


@fuzz
@given(st.lists(cells | st.text("0123456789/-.,: TZ+eJan", max_size=22), max_size=4))
def test_any_text_is_a_value_or_is_named(texts):
    for convert in (
        lambda texts: parse_numbers(texts, None),
        lambda texts: parse_times(pa.array(texts, pa.string())),
    ):
        try:
            assert len(convert(texts)) == len(texts)
        except InvalidValue as bad:
            invalid_text = texts[bad.index]
            assert invalid_text.strip()
