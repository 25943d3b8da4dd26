"""One table in several files."""

import pandas as pd
import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.sources.locations import compute_fingerprint, derive_dataset_name

FRAME = read_ratings("demo:600").to_frame()


def assert_equals_demo(ratings):
    pd.testing.assert_frame_equal(ratings.to_frame(), FRAME)


def test_spark_parts_and_a_glob_are_one_table(write_file, tmp_path):
    write_file("", "out/_SUCCESS"), write_file("", "out/part-00003-c000.csv")
    for n in range(3):
        columns = FRAME.columns[:: -1 if n == 1 else 1]
        write_file(FRAME[n::3][columns].to_csv(index=False), f"out/part-0000{n}-c000.csv")
    for source in tmp_path / "out", tmp_path / "out/part-*.csv":
        assert_equals_demo(read_ratings(source))
        assert derive_dataset_name(source) == "out"
    before = compute_fingerprint(tmp_path / "out")
    write_file("user_id,item_id,rating,rated_at\n1,1,good,\n", "out/part-00004-c000.csv")
    assert compute_fingerprint(tmp_path / "out") != before
    with pytest.raises(TastemapError, match=r"part-00004-c000.csv, line 2: the rating 'good'"):
        read_ratings(tmp_path / "out")


def test_hive_folders_give_columns(tmp_path):
    FRAME.assign(year=FRAME.rated_at.dt.year).to_parquet(
        tmp_path, partition_cols=["year", "rating"]
    )
    assert_equals_demo(read_ratings(tmp_path))
    assert_equals_demo(read_ratings(tmp_path / "**/*.parquet"))


def test_files_that_are_not_one_table_are_refused(write_file, tmp_path):
    write_file("user,item,rating\na,x,1\n", "1.csv"), write_file("id,title\nx,Up\n", "2.csv")
    for source, cause in (
        ("*.csv", "are not those of"),
        ("*.tsv", "No file matches"),
        ("", "pattern"),
    ):
        with pytest.raises(TastemapError, match=cause):
            read_ratings(tmp_path / source)
