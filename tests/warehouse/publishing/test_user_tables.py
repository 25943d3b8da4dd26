"""Objects that users create in warehouse.duckdb survive every publish."""

import shutil

import duckdb
import pytest

from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.build import sync_warehouse

pytestmark = pytest.mark.slow
USER_OBJECTS_SQL = """
CREATE SCHEMA "my work"; CREATE SEQUENCE ids; CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE "my work".notes (
    id INT PRIMARY KEY DEFAULT nextval('ids'), mood mood, n INT AS (id + 1));
INSERT INTO "my work".notes (mood) VALUES ('glad');
CREATE INDEX moods ON "my work".notes (mood); COMMENT ON TABLE "my work".notes IS 'Mine';
CREATE MACRO plus(a, b := 10) AS a + b; CREATE MACRO errors() AS TABLE SELECT rmse FROM leaderboard;
CREATE VIEW best AS SELECT plus(min(rmse)) FROM errors()
"""


def assert_user_objects_intact(store, latest, caplog):
    assert store.query_column("FROM best") == [latest + 10]
    assert store.query_column('SELECT mood || n FROM "my work".notes') == ["glad2"]
    assert store.query_column("SELECT comment FROM duckdb_tables() WHERE table_name = 'notes'") == [
        "Mine"
    ]
    assert store.query_column("SELECT index_name FROM duckdb_indexes()") == ["moods"]
    assert not caplog.messages
    assert not store.home.kept.exists()


def assert_no_snapshots(home):
    assert not home.warehouse.is_symlink()
    assert not list(home.path.rglob("*.wal")) + list(home.snapshots.glob("*"))


def query_kept_file(home, query):
    (file,) = home.kept.glob("*.duckdb")
    with duckdb.connect(file, read_only=True) as database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("end", ["close", "kill"])
def test_a_notebooks_work_survives_whether_done_before_the_swap_or_after(
    store, open_notebook, when, end, caplog
):
    writer = open_notebook(store.home)
    if when == "before":
        writer(USER_OBJECTS_SQL)
    assert store.query_column() == [1]
    store.publish_score(2.0)
    if when == "after":
        writer(USER_OBJECTS_SQL)
    assert writer("SELECT rmse FROM leaderboard") == "[(1.0,)]"
    other = open_notebook(store.home, read_only=True)
    assert other("SELECT rmse FROM leaderboard") == "[(2.0,)]"
    assert_user_objects_intact(store, 2, caplog)
    getattr(writer, end)()
    store.publish_score(3.0)
    assert_user_objects_intact(store, 3, caplog)
    assert_no_snapshots(store.home)


@pytest.mark.parametrize("reader", [False, True])
def test_log_of_killed_notebook_is_replayed(store, open_notebook, reader, caplog):
    writer = open_notebook(store.home)
    writer(USER_OBJECTS_SQL)
    writer.kill()
    assert list(store.home.path.glob("*.wal"))
    if reader:
        open_notebook(store.home, read_only=True)
    store.publish_score(2.0)
    assert open_notebook(store.home, read_only=True)("FROM best") == "[(12.0,)]"
    assert_user_objects_intact(store, 2, caplog)
    assert_no_snapshots(store.home)


def test_late_writes_are_merged_once(store, open_notebook):
    writer = open_notebook(store.home)
    writer("CREATE TABLE a AS SELECT 1 n; CREATE TABLE gone AS SELECT 1 n")
    store.publish_score(2.0)
    writer("INSERT INTO a VALUES (2); DROP TABLE gone; CHECKPOINT")
    store.publish_score(3.0)
    writer("INSERT INTO a VALUES (3); CREATE TABLE big AS FROM range(300000)")
    writer.kill()
    assert store.query_column("FROM a ORDER BY n") == [1, 2, 3]
    assert store.query_column("SELECT sum(range) FROM big") == [sum(range(300000))]
    assert "gone" not in store.query_column("SHOW TABLES")


def test_two_notebooks_are_merged_and_a_conflict_keeps_the_file(store, open_notebook, caplog):
    first = open_notebook(store.home)
    first("CREATE TABLE shared AS SELECT 0 n")
    store.publish_score(2.0)
    second = open_notebook(store.home)
    first("CREATE TABLE a AS SELECT 'a'; UPDATE shared SET n = 1")
    second("CREATE TABLE b AS SELECT 'b'; UPDATE shared SET n = 2")
    store.publish_score(3.0)
    first.close()
    second.close()
    assert store.query_column("SELECT concat(*COLUMNS(*)) FROM a, b, shared") == ["ab2"]
    (message,) = caplog.messages
    assert "shared could not be carried over" in message
    assert query_kept_file(store.home, "FROM shared") == [(1,)]
    assert_no_snapshots(store.home)


def test_a_connection_in_the_publishing_process_counts_too(store, caplog):
    with duckdb.connect(store.home.warehouse) as database:
        store.publish_score(2.0)
        assert store.query_column() == [2]
        database.execute(USER_OBJECTS_SQL)
    assert_user_objects_intact(store, 2, caplog)


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE TABLE ratings AS SELECT 'me' AS user_id",
        "INSERT INTO ratings (user_id) VALUES ('me')",
    ],
)
def test_table_with_reserved_name_is_moved_to_kept(store, change, caplog):
    with duckdb.connect(store.home.warehouse) as database:
        database.execute(f"{change}; CREATE TABLE mine AS SELECT 7")
    store.publish_score(2.0)
    store.publish_score(3.0)
    (message,) = caplog.messages
    assert "ratings" in message
    assert str(store.home.kept) in message
    assert query_kept_file(store.home, "SELECT user_id FROM ratings") == [("me",)]
    assert (store.query_column("FROM mine"), store.query_column("FROM ratings")) == ([7], [])


def test_a_home_copied_while_a_notebook_is_open_has_its_work(
    store, open_notebook, tmp_path, caplog
):
    writer = open_notebook(store.home)
    store.publish_score(2.0)
    writer(USER_OBJECTS_SQL)
    original = store.home.path
    for links in (True, False):
        store.home = Home.resolve(shutil.copytree(original, tmp_path / str(links), symlinks=links))
        assert_user_objects_intact(store, 2, caplog)


def test_unreadable_log_is_moved_to_kept(store, open_notebook, caplog):
    writer = open_notebook(store.home)
    writer("CREATE TABLE mine AS SELECT 7; CHECKPOINT; CREATE TABLE other AS SELECT 8")
    writer.kill()
    (log,) = store.home.path.glob("*.wal")
    log.write_bytes(log.read_bytes().replace(b"other", b"OTHER"))
    assert store.query_column("FROM mine") == [7]
    assert "cannot read the log" in caplog.text
    assert len(list(store.home.kept.glob("*.wal"))) == 1


def test_the_file_stays_small_and_in_the_format_of_duckdb_1(store):
    with duckdb.connect(store.home.warehouse) as database:
        database.execute(USER_OBJECTS_SQL)
    sizes = []
    for value in range(2, 8):
        store.publish_score(float(value))
        sizes.append(store.home.warehouse.stat().st_size)
        assert store.home.warehouse.read_bytes()[8:20] == b"DUCK" + (64).to_bytes(8, "little")
    assert max(sizes[3:]) <= max(sizes[:3])


def test_erasing_keeps_a_users_work_and_no_byte_of_the_old_results(store, caplog):
    store.publish_score(2.0, "zq81xw")
    with duckdb.connect(store.home.warehouse) as database:
        database.execute(USER_OBJECTS_SQL)
        database.execute("""
            CREATE TABLE replies (note INT); CREATE TABLE parent (id INT PRIMARY KEY);
            CREATE TABLE child (id INT REFERENCES parent);
            INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1);
            CREATE VIEW broken AS FROM replies; DROP TABLE replies
        """)
    shutil.rmtree(store.home.store / "zq81xw")
    sync_warehouse(store.home, erase=True)
    assert_user_objects_intact(store, 1, caplog)
    assert store.query_column("FROM child") == [1]
    assert b"zq81xw" not in store.home.warehouse.read_bytes()
    with duckdb.connect(store.home.warehouse) as database:
        assert database.sql("SELECT nextval('ids')").fetchall() == [(2,)]
