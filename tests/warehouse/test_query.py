"""`tastemap sql` and `tastemap export` read the warehouse, and nothing else."""

import pandas as pd
import pytest


@pytest.fixture
def shell(store, create_shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_shell(store.home.path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_no_statement_writes_a_file(shell, tmp_path):
    (tmp_path / "keep.csv").write_text("mine")
    before = read_files(tmp_path)
    for statement in [
        "COPY (SELECT 1) TO 'keep.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'keep.csv'",
        f"COPY (SELECT 1) TO '{shell.home}/warehouse.duckdb' (FORMAT csv)",
        "EXPORT DATABASE 'dump'",
        "ATTACH 'new.duckdb'",
        "CREATE TABLE mine AS SELECT 1",
        "SET enable_external_access = true",
        "SET temp_directory = '.'",
        "SET log_query_path = 'keep.csv'",
        "PRAGMA profiling_output = 'keep.csv'; PRAGMA enable_profiling; SELECT 1",
        "FROM enable_logging(storage = 'file', storage_path = 'logs')",
    ]:
        shell.run_expecting_error("sql", statement)
        shell.run_expecting_error("export", statement, "out.csv")
    assert read_files(tmp_path) == before
    assert "only reads" in shell.run_expecting_error("sql", "DELETE FROM metrics")


def test_reads_of_every_kind_work(shell):
    assert shell.query_column("SET TimeZone = 'UTC'; SELECT rmse FROM leaderboard") == [1]
    assert shell.query_column("CREATE TEMP TABLE t AS FROM leaderboard; SELECT rmse FROM t") == [1]
    for query in "SHOW TABLES", "SUMMARIZE metrics", "PIVOT metrics ON metric USING avg(value)":
        assert shell.sql(query)
    assert shell.sql("SELECT 1 AS a, 2 AS a") == [{"a": 1, "a_1": 2}]
    assert len(shell("sql", "EXPLAIN ANALYZE FROM leaderboard").stdout.splitlines()) > 10
    shell("export", "SELECT rmse AS a, method AS a FROM leaderboard", "out.parquet")
    assert pd.read_parquet("out.parquet").to_numpy().tolist() == [[1, "bias"]]


def test_duckdb_keeps_within_the_limits_of_memory_and_cores(shell, monkeypatch):
    monkeypatch.setenv("TASTEMAP_MEMORY_GB", str(2**28 / 1e9))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (limits,) = shell.sql("SELECT current_setting('memory_limit'), current_setting('threads')")
    assert list(limits.values()) == ["256.0 MiB", 1]
