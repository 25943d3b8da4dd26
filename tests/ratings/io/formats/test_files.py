"""Every format, packed or not, in folders and in files of several tables."""

import gzip
import json
import shutil
import subprocess
import sys
import zipfile
from decimal import Decimal

import duckdb
import openpyxl
import pandas as pd
import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read, read_hashed
from tastemap.ratings.io.sources import files

DEMO = read_ratings("demo:600")
FRAME, ITEMS = DEMO.to_frame(), DEMO.catalogue.to_frame()
CSV = "user,item,rating\na,1,4\n"


def to_duckdb(path, **tables):
    with duckdb.connect(path) as connection:
        for name, frame in tables.items():
            connection.from_df(frame).create(name)


WRITERS = {
    **dict.fromkeys(["r.csv.gz", "r.zip", "r.csv.bz2", "r.csv.xz", "r.tar.gz"], FRAME.to_csv),
    "r.xlsx": FRAME.to_excel,
    "r.parquet": FRAME.to_parquet,
    "r.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "r.json": lambda path: FRAME.to_json(path, orient="records", indent=2, date_format="iso"),
    "it's.duckdb": lambda path: to_duckdb(path, t=FRAME),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_ratings(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for source in tmp_path / name, tmp_path:
        pd.testing.assert_frame_equal(read_ratings(source).to_frame(), FRAME)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(TastemapError):
        read_ratings(path)


@pytest.mark.parametrize("query", [None, "from reviews"])
def test_parquet_decimal_ids_have_no_decimals(tmp_path, query):
    columns = {"user": ["1.00", "10.00"], "item": ["7.0", "8.0"], "rating": ["4.125", "3.000"]}
    pd.DataFrame(columns).map(Decimal).to_parquet(tmp_path / "reviews.parquet")
    frame = read_ratings(tmp_path / "reviews.parquet", query=query).to_frame()
    assert frame.iloc[:, :3].to_numpy().tolist() == [["1", "7", 4.125], ["10", "8", 3]]


def test_many_json_lines(write_file):
    lines = [json.dumps({"user": n, "item": "007", "stars": 2 + n % 2}) for n in range(6000)]
    for last in (
        '{"user": 6000, "item": "7", "stars": 1.5}',
        '{"user": "x", "item": 7, "stars": "1.5"}',
    ):
        ratings = read_ratings(write_file("\n".join([*lines, last])))
        assert (len(ratings), list(ratings.items), ratings.scale) == (6001, ["007", "7"], (1.5, 3))


def test_json_wrapped_in_an_object(write_file):
    records = FRAME.to_json(orient="records", date_format="iso")
    assert len(read_ratings(write_file(f'// export\n{{"page": 1, "data": {records}}}'))) == 600


def test_sheets_and_tables_are_chosen_or_asked_for(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Our ratings"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        ITEMS.to_excel(book, sheet_name="Movies", index=False)
    ratings = read_ratings(tmp_path / "book.xlsx")
    assert (len(ratings), ratings.catalogue.genres) == (600, DEMO.catalogue.genres)
    to_duckdb(tmp_path / "two.duckdb", old=FRAME, new=FRAME[:9])
    with pytest.raises(TastemapError, match=r"new, old.*--table"):
        read_ratings(tmp_path / "two.duckdb")
    assert len(read_ratings(tmp_path / "two.duckdb", table="new")) == 9


def test_a_movielens_folder_and_its_zip(write_file, tmp_path):
    write_file("1\t1\t5\t881250949\n", "ml/u.data")
    write_file("1\t1\t3\t881250949\n", "ml/u1.base")
    write_file("1|Up|01-Jan-1995||url|1|1" + "|0" * 16 + "|1\n", "ml/u.item")
    for source in tmp_path / "ml", shutil.make_archive(tmp_path / "ml", "zip", tmp_path, "ml"):
        ratings = read_ratings(source)
        assert (ratings.value[0], ratings.catalogue.genres) == (5, {"1": ("Action", "Western")})
        assert read_ratings(source, table="u1.base").value[0] == 3


def test_two_ratings_files_are_never_taken_for_ratings_and_items(write_file, tmp_path):
    write_file("1,1,4\n", "books.tsv"), write_file("1,1,2\n", "music.tsv")
    with pytest.raises(TastemapError, match=r"books.tsv, music.tsv.*--table"):
        read_ratings(tmp_path)
    ratings = read_ratings(tmp_path, table="music")
    assert (ratings.value[0], ratings.catalogue.titles) == (2, {})


def test_an_archive_writes_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in/a.zip", "w") as archive:
        archive.writestr("../ratings.csv", CSV)
    assert len(read_ratings(tmp_path / "in/a.zip")) == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "in"]


def test_limits(write_file, tmp_path, monkeypatch):
    with pytest.raises(TastemapError, match="line 3: the line is longer than the limit"):
        read_ratings(write_file(CSV + "x" * 5_000_000))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(TastemapError, match="XFD1048576"):
        read_ratings(tmp_path / "far.xlsx")

    packed = write_file(gzip.compress(CSV.encode() * 100), "big.gz")
    assert len(read_ratings(packed)) == 1
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    FRAME.to_csv(tmp_path / "big.zip"), FRAME.to_csv(tmp_path / "big.tar.gz")
    for name in "big.gz", "big.zip", "big.tar.gz":
        with pytest.raises(TastemapError, match=r"limit.*unpack it yourself"):
            read_ratings(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "counts", "genres"),
    [
        ("ml-100k", (100_000, 943, 1682), 18),
        ("ml-1m", (1_000_209, 6040, 3706), 18),
        ("ml-latest-small", (100_836, 610, 9724), 19),
        ("movietweetings-100k", (100_000, 16_554, 10_506), 25),
        ("douban/books.tsv", (96_041, 2110, 6777), 0),
        ("jester", (1_810_455, 24_983, 100), 0),
    ],
)
def test_public_sets_read_as_they_are(real_data, name, counts, genres):
    summary = json.loads(json.dumps(read(real_data / name).to_dict(), allow_nan=False))
    assert (summary["ratings"], summary["users"], summary["items"]) == counts
    assert len(summary["genres"]) == genres


def test_a_published_fold_with_its_items(real_data):
    ratings = read_ratings(real_data / "ml-100k/u1.base", real_data / "ml-100k/u.item")
    assert (len(ratings), len(ratings.genre_items)) == (80_000, 18)
    assert any("é" in title for title in ratings.catalogue.titles.values())


def test_a_database_that_the_caller_has_open_stays_locked(tmp_path):
    path = tmp_path / "my.duckdb"
    with duckdb.connect(path) as mine:
        mine.execute("create table t as select 1 as user, 2 item, 4 rating, 'infinity'::date ends")
        assert read_hashed(path, None, ReadOptions()).ratings.value.tolist() == [4]
        code = f"import duckdb; duckdb.connect({str(path)!r})"
        other = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
        assert b"lock" in other.stderr


def test_a_second_ratings_file_is_mentioned(write_file, tmp_path):
    write_file(CSV), write_file(CSV, "ratings_2.csv")
    assert "ratings_2.csv" in read(tmp_path).describe()["note"]
