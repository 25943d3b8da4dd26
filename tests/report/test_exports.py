import csv

import duckdb
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import Markup

from tastemap.report.exports import write_rows

pytestmark = pytest.mark.xdist_group("report")


def export_texts(tmp_path, name, *texts):
    rows = duckdb.connect().from_df(pd.DataFrame({"text": texts}))
    write_rows(rows, tmp_path / name)
    return (tmp_path / name).read_text("utf-8")


@pytest.mark.slow
def test_csv_and_parquet_hold_the_tables_numbers_in_full(studied, tmp_path):
    stored = studied.query_column("SELECT coalesce(rmse, -1) FROM leaderboard")
    studied("export", "leaderboard", tmp_path / "board.CSV")
    studied("export", "Leaderboard", tmp_path / "board", "--format", "parquet")
    assert (
        list(map(float, pd.read_csv(tmp_path / "board.CSV", dtype=str).rmse.fillna("-1"))) == stored
    )
    assert list(pd.read_parquet(tmp_path / "board").rmse.fillna(-1)) == stored


@pytest.mark.slow
def test_the_leaderboard_has_its_best_in_bold_and_its_ties_marked(studied, tmp_path):
    for name in "a.md", "a.tex":
        studied("export", "FROM leaderboard WHERE genre = '(all)'", tmp_path / name)
    markdown, latex = ((tmp_path / name).read_text("utf-8") for name in ("a.md", "a.tex"))
    assert markdown.startswith("| method | RMSE | MAE | nDCG@10 |")
    lines = {line.split()[1]: line.split(" | ") for line in markdown.splitlines() if "|" in line}
    comparisons = studied.sql("FROM comparisons WHERE genre = '(all)'")
    for row in comparisons:
        cell = lines[row["method"]][1 if row["metric"] == "rmse" else 3]
        best = row["method"] == row["best_method"]
        assert cell.startswith("**") == best == (rf"\textbf{{{cell.strip('*')}}}" in latex)
        assert cell.endswith("†") == (row["tied_with_best"] and not best)
    assert latex.count(r"$^\dagger$") == markdown.count("†") > 1
    assert latex.isascii()


@pytest.mark.slow
def test_query_is_accepted_as_the_table(studied, tmp_path):
    query = (
        "SELECT method, 0.123456::DOUBLE AS x FROM leaderboard WHERE genre = '(all)' ORDER BY 1;"
    )
    studied("export", query, tmp_path / "a.md")
    studied("export", query, tmp_path / "a.tex")
    assert (tmp_path / "a.md").read_text().splitlines()[:3] == [
        "| method | x |",
        "| --- | ---: |",
        "| bias | 0.1235 |",
    ]
    assert (tmp_path / "a.tex").read_text().splitlines()[:5] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"method & x \\",
        r"\midrule",
        r"bias & 0.1235 \\",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "parquet", "md", "tex"])
def test_lists_times_nulls_and_no_rows_export(studied, tmp_path, extension):
    query_with_rare_types = "SELECT [1.5] AS a, now() AS a, NULL, {'k': 1}, sum(1), 1.50, true"
    for source in ("items", "sweeps", query_with_rare_types):
        studied("export", source, tmp_path / f"out.{extension}")
        assert (tmp_path / f"out.{extension}").stat().st_size


def test_csv_escapes_formulas(tmp_path):
    text = export_texts(
        tmp_path, "a.csv", "=1+1", "@SUM(A1)", " -2+3", "-2", "007", 'a,"b"\nc', None
    )
    cells = [row[0] if row else "" for row in csv.reader(text.splitlines(keepends=True))]
    assert cells == ["text", "'=1+1", "'@SUM(A1)", "' -2+3", "-2", "007", 'a,"b"\nc', ""]


def test_markdown_renders_as_the_text_it_was(tmp_path):
    texts = ["<b>a</b>", "a|b", "*a* _b_ c_d", "[a](b)", "`a` \\", "~~a~~ &amp;", "http://a.b"]
    html = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render(export_texts(tmp_path, "a.md", *texts))
    )
    cells = [line[4:-5] for line in html.splitlines() if line.startswith("<td>")]
    assert "<" not in "".join(cells)
    assert [Markup(cell).unescape() for cell in cells] == texts


def test_latex_escapes_commands(tmp_path):
    lines = export_texts(tmp_path, "a.tex", r"\input{a}", "[5%] $a_b^c$ & #--\n\n~").splitlines()
    assert lines[4:6] == [
        r"\textbackslash{}input\{a\} \\",
        r"{[}5\%{]} \$a\_b\textasciicircum{}c\$ \& \#-{}- \textasciitilde{} \\",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["leaderbord", "a.csv"], "Close matches: 'leaderboard'"),
        (["metrics", "a.xlsx"], "or give --format"),
        (["metrics", "none/a.csv"], "There is no directory"),
        (["metrics", "a.csv", "--dataset", "flims"], "Unknown data set"),
        (["SELECT 1; DROP TABLE metrics", "a.csv"], "one query that reads"),
        (["SELECT title::INT FROM items", "a.csv"], "Could not convert"),
    ],
)
def test_failed_export_leaves_the_file_unchanged(
    studied, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("mine")
    assert message in studied.run_expecting_error("export", *arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_source_and_warehouse_are_not_overwritten(studied):
    (source,) = studied.query_column("SELECT source FROM datasets")
    assert "the input of 'films'" in studied.run_expecting_error(
        "export", "ratings", f"{source}/ratings.csv"
    )
    warehouse = studied.home / "warehouse.duckdb"
    assert "the results" in studied.run_expecting_error(
        "export", "ratings", warehouse, "--format", "csv"
    )
