"""A row for each user or item: pivot tables, forms and Jester."""

import pytest

from tastemap import TastemapError

FILMS = "Rate [Up],Rate [Heat],Rate [Jaws],Rate [Rope]"


def build_form(extra, answers, ratings="3,5,,2"):
    lines = [f"3/{13 + n}/2024 16:05,{answer}{ratings}\n" for n, answer in enumerate(answers)]
    return f"Timestamp,{extra}{FILMS}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (build_form("", [""] * 8), {}),
        (build_form("Gender,", ["F,", "M,"] * 4), {}),
        (build_form("Gender,", ["F,", "M,"] * 4), {"layout": "wide"}),
        (build_form("", [""] * 8, "3 - Good,5 - Great,Not seen,2 - Poor"), {}),
        (build_form("", [""] * 8, "3,5,Skipped,2"), {"not_rated": "skipped", "layout": "wide"}),
    ],
)
def test_each_answer_to_a_form_is_a_user(read_text, content, options):
    ratings = read_text(content, **options).ratings
    assert (ratings.shape, len(ratings), ratings.scale) == ((8, 3), 24, (2, 5))


def test_the_answers_to_a_form(read_rows):
    text = "Timestamp,Who,Up,Heat\n2024-01-01,ann,1,\n2024-01-02,bo,2,3\n"
    assert read_rows(text) == [("ann", "Up", 1), ("bo", "Heat", 3), ("bo", "Up", 2)]


def test_jesters_marker_is_known_only_with_its_count_column(read_text):
    lines = [[10, 99, 99, 0, *range(1, 10)], [11, -9.5, 99, *range(-5, 5)]]
    ratings = read_text("\n".join(",".join(map(str, line)) for line in lines)).ratings
    assert (len(ratings), ratings.scale, list(ratings.users)) == (21, (-9.5, 9), ["1", "2"])
    with pytest.raises(TastemapError, match="--not-rated 99"):
        read_text("\n".join(",".join(map(str, line[1:])) for line in lines), layout="wide")


@pytest.mark.parametrize("margin", ["Gesamtergebnis", "Average score", "Median", "All"])
def test_a_pivot_tables_margins_are_no_users_or_items(read_text, margin):
    ratings = read_text(f"user,A,B,{margin}\nann,4,5,4.5\nbo,1,3,2\n{margin},2.5,4,3.25\n").ratings
    assert (list(ratings.users), list(ratings.items)) == (["ann", "bo"], ["A", "B"])


def test_another_question_is_no_item(read_text):
    with pytest.raises(TastemapError, match="'Films a month'"):
        read_text(build_form("Films a month,", ["0,", "2,", "12,", "20,"]))
