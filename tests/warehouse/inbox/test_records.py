import pytest

from tastemap.warehouse.inbox.records import FileRecord


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("7.csv, line 12: the rating 'it' is 4.5.", "7.csv, line 12: the rating … is …."),
        ("""the user's id "o'b" or 'a\\'b' is -1e+20""", "the user's id … or … is …"),
        ("the first row (ann, Up (2009), 4) repeats", "the first row (…) repeats"),
        ("99 means 'not rated': 2 time(s) in 'ann'", "… means 'not rated': … time(s) in …"),
    ],
)
def test_masked_reason_has_no_value_from_the_file(reason, expected):
    assert FileRecord(1, "7.csv", "", "", reason=reason).mask_values().reason == expected
