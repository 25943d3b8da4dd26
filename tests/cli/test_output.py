import json

import duckdb

from tastemap.cli.output import print_rows


def test_json_keeps_columns_of_one_name(capsys):
    print_rows(["a", "a", "a_1", "a"], [(1, 2, 3, 4)], "json")
    assert json.loads(capsys.readouterr().out) == [{"a": 1, "a_2": 2, "a_1": 3, "a_3": 4}]


def test_a_query_plan_keeps_its_lines(capsys):
    plan = duckdb.connect().execute("explain select * from range(3)")
    columns = [column[0] for column in plan.description]
    rows = plan.fetchall()
    print_rows(columns, rows)
    assert capsys.readouterr().out.splitlines() == rows[0][1].splitlines()
    print_rows(columns, rows, "json")
    assert json.loads(capsys.readouterr().out)[0]["explain_value"] == rows[0][1]


def test_table_aligns_numbers_right_and_keeps_empty_cells(capsys):
    print_rows(["name", "n"], [(None, None), ("日本", 1), (None, 100), ("a", None), (None, None)])
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["name    n", "----- ---", "", "日本    1", "      100", "a", ""]


def test_table_prints_text_without_markup_wrapping_or_truncation(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    title = "[red]:smile:[/bold] " + "word " * 500 + "end"
    print_rows(["[b]title", "n"], [(title, 1)])
    header, _, line = capsys.readouterr().out.splitlines()
    assert header.split() == ["[b]title", "n"]
    assert line == f"{title}  1"


def test_table_without_rows_has_only_a_header(capsys):
    print_rows(["a"], [])
    assert capsys.readouterr().out == "a\n-\n"
