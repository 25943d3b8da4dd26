"""A home through its life: moved, rerun, replaced and forgotten."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tastemap.warehouse.home import to_directory_name

RUN_OPTIONS = "--backtest-windows", "0", "--genres", "none", "--folds", "1", "--methods"
RUN_ID_QUERY = "SELECT DISTINCT run_id FROM provenance WHERE method = 'bias' AND dataset = 'films'"
METHODS_QUERY = "SELECT method FROM leaderboard WHERE dataset = 'films' ORDER BY 1"


@pytest.mark.slow
def test_a_home_is_moved_rerun_replaced_and_forgotten(shell, create_shell, write_source, tmp_path):
    shell("run", write_source(shell.home / "films"), *RUN_OPTIONS, "bias")
    run_ids = shell.query_column(RUN_ID_QUERY)
    shell = create_shell(shell.home.rename(tmp_path / 'it\'s "my" [a] * b=c #5% é'))
    shell.home.joinpath("warehouse.duckdb").unlink()
    shell("run", "--name", "films", "--methods", "item_mean")
    assert (shell.query_column(METHODS_QUERY), shell.query_column(RUN_ID_QUERY)) == (
        ["bias", "item_mean"],
        run_ids,
    )
    assert len(list(tmp_path.iterdir())) == 1
    assert shell(
        "recommend", "--user", shell.query_column("SELECT min(user_id) FROM ratings")[0]
    ).stdout

    copy = create_shell(shutil.copytree(shell.home, tmp_path / "copy"))
    write_source(shell.home / "films", n_ratings=3000)
    shell("run", "--name", "films", "--methods", "item_mean", "--accept-loss")
    assert (shell.query_column(METHODS_QUERY), copy.query_column(METHODS_QUERY)) == (
        ["bias", "item_mean"],
        ["bias", "item_mean"],
    )
    assert [home.query_column("SELECT ratings FROM datasets") for home in (shell, copy)] == [
        [3000],
        [4000],
    ]
    assert shell.query_column("SELECT count(DISTINCT input_hash) FROM provenance") == [1]

    assert "--replace" in copy.run_expecting_error("run", "demo:2000", "--name", "films")
    copy("run", "demo:2000", "--name", "films", "--replace", *RUN_OPTIONS, "bias")
    assert (
        copy.query_column(METHODS_QUERY),
        copy.query_column("SELECT synthetic FROM datasets"),
    ) == (
        ["bias"],
        [True],
    )

    assert "'films'" in shell.run_expecting_error("forget", "flims")
    shell("forget", "films")
    assert shell.sql("FROM provenance") == shell.sql("FROM ratings") == []
    assert "films" not in (shell.home / "tastemap.toml").read_text()
    assert [path.name for path in shell.home.rglob("*films*")] == ["films"]  # the source
    history = filter(Path.is_file, shell.home.glob("dagster/**/*"))
    assert not [file for file in history if b"films" in file.read_bytes()]


@pytest.mark.slow
def test_changed_settings_recompute_every_method(shell, source):
    shell("run", source, *RUN_OPTIONS, "bias,item_mean")
    shell("run", source, "--folds", "2", "--methods", "bias")
    assert shell.sql("SELECT method, max(fold) folds FROM metrics GROUP BY 1 ORDER BY 1") == [
        {"method": "bias", "folds": 2},
        {"method": "item_mean", "folds": 2},
    ]


@pytest.mark.slow
def test_hostile_names_stay_inside_the_home(shell, source, tmp_path):
    genres, name = ["../../x", "/a'b c", "日本, *"], "../../a'b\"|.x"
    items = pd.read_csv(source / "items.csv", dtype=str)
    items["genres"] = "|".join(genres)
    items.to_csv(source / "items.csv", index=False)
    shell("run", source, "--name", name, "--folds", "1", "--methods", "bias")
    assert set(shell.query_column("SELECT genre FROM submatrices")) == {"(all)", *genres}
    assert shell.query_column("SELECT dataset FROM datasets") == [name]
    assert sorted(tmp_path.iterdir()) == [source, shell.home]
    shell("forget", name)
    assert shell.sql("FROM datasets") == []


@pytest.mark.parametrize("name", ["..", ".", "/", "a/b", "a\\b", "NUL", "nul", "é" * 200, ".locks"])
def test_directory_names_are_portable_and_distinct_ignoring_case(name):
    directory = to_directory_name(name)
    assert directory.replace(".", "").replace("-", "").isalnum()
    assert directory.isascii()
    assert len(directory) < 64
    assert directory.partition(".")[0] not in ("", "nul")
    assert to_directory_name(name + "a") != to_directory_name(name + "A").lower()
