"""Exports of one table, to a real PostgreSQL server and to SQLite."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

import duckdb
import pyarrow as pa
import pytest
import sqlalchemy as sa

from tastemap.errors import TastemapError
from tastemap.ratings.io.sources.databases import list_table_names
from tastemap.warehouse.config.settings import write_dataset
from tastemap.warehouse.export import bulk
from tastemap.warehouse.export.tables import export_rows
from tastemap.warehouse.home import Home

pytestmark = pytest.mark.slow
TIMEOUT_SECONDS = 120
TEXTS = [
    *("", None, " 007 ", "NULL", r"\N", "\\.", "a\n\\.\nb", "a\r\nb", 'a,"b"\t', "\\", "1e5"),
    *("'); DROP TABLE lists; --", "%s %(a)s :a ?", "=1+1", "日本語 🎬", r"\u0000"),
]


@dataclass
class Target:
    url: str
    engine: sa.Engine

    def execute(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return result.all() if result.returns_rows else None

    def count_rows(self):
        """Return the row count of `lists` by data set and item."""
        rows = self.execute("SELECT dataset, item_id, count(*) FROM lists GROUP BY 1, 2")
        return {(dataset, item_id): count for dataset, item_id, count in rows}


@pytest.fixture(params=["postgresql", "postgresql+psycopg2", "sqlite"])
def target(request, tmp_path):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path / 'shop.db'}"
        return Target(url, sa.create_engine(url, poolclass=sa.NullPool))
    postgres = request.getfixturevalue("postgres")
    return Target(postgres.url_with_password.replace("postgresql", request.param), postgres.engine)


postgres_only = pytest.mark.parametrize("target", ["postgresql"], indirect=True)
each_dialect = pytest.mark.parametrize("target", ["postgresql", "sqlite"], indirect=True)


def build_query(item_id, row_count=3, dataset="films"):
    return (
        f"SELECT '{dataset}' AS dataset, range::VARCHAR AS user_id, '{item_id}' AS item_id "
        f"FROM range({row_count})"
    )


def export_query(home, target, query, name="lists", **options):
    rows = duckdb.connect().sql(query)
    return export_rows(home, rows, ["books", "films"], target.url, name, **options)


def test_text_round_trips(store, target):
    table = pa.table({"n": range(len(TEXTS)), "user_id": TEXTS, "because": [[t] for t in TEXTS]})
    export_rows(store.home, duckdb.connect().from_arrow(table), ["films"], target.url, "lists")
    rows = target.execute("SELECT user_id, CAST(because AS TEXT) FROM lists ORDER BY n")
    assert [(text, json.loads(because)) for text, because in rows] == [(t, [t]) for t in TEXTS]


@postgres_only
def test_nul_does_not_stop_postgres(store, target):
    query = "SELECT 'films' AS dataset, 'a' || chr(0) AS title, ['b' || chr(0)] AS because"
    export_query(store.home, target, query)
    assert target.execute("SELECT title, because FROM lists") == [("a\ufffd", ["b"])]


def test_types_and_unusual_names_round_trip(store, target):
    columns = """0.1::DOUBLE + 0.2 AS "a%s "":b", sum(2) AS "select", true AS flag, 1.50 AS price,
        TIMESTAMP '2020-01-02 03:04:05.678901' AS moment, '{"k": 1}'::JSON AS attributes"""
    name = 'Odd "name" 100%'
    export_query(store.home, target, f"SELECT 'films' AS dataset, {columns}", name)
    table = sa.Table(name, sa.MetaData(), autoload_with=target.engine)
    with target.engine.connect() as connection:
        *values, moment, attributes = connection.execute(table.select()).one()
    assert values == ["films", 0.1 + 0.2, 2, True, 1.5]
    assert moment.isoformat() == "2020-01-02T03:04:05.678901"
    assert attributes in ({"k": 1}, '{"k":1}')


@each_dialect
def test_export_replaces_only_its_own_dataset(store, target):
    store.publish_score(1.0, "books")
    export_query(store.home, target, f"{build_query('old')} UNION {build_query('old', 2, 'books')}")
    assert export_query(store.home, target, build_query("new", 1)) == 1
    assert target.count_rows() == {("books", "old"): 2, ("films", "new"): 1}


@each_dialect
@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_users_relation_is_refused_even_under_a_name_that_was_exported(store, target, kind):
    export_query(store.home, target, build_query("old"))
    target.execute("DROP TABLE lists")
    target.execute(f"CREATE {kind} lists AS SELECT 'films' AS dataset, 'mine' AS item_id")
    with pytest.raises(TastemapError, match="'lists' that tastemap did not create"):
        export_query(store.home, target, build_query("new"), take_over=True)
    assert target.count_rows() == {("films", "mine"): 1}


@postgres_only
def test_comment_identifies_table_where_constraints_cannot_be_listed(store, target, monkeypatch):
    def raise_not_implemented(*_):
        raise NotImplementedError

    monkeypatch.setattr(sa.Inspector, "get_check_constraints", raise_not_implemented)
    export_query(store.home, target, build_query("old"))
    export_query(store.home, target, build_query("new"))
    target.execute("COMMENT ON TABLE lists IS NULL")
    with pytest.raises(TastemapError, match="did not create"):
        export_query(store.home, target, build_query("newer"))
    assert target.count_rows() == {("films", "new"): 3}


@each_dialect
def test_copy_of_home_must_take_over_explicitly(store, target, tmp_path):
    export_query(store.home, target, build_query("original"))
    copy = Home(shutil.copytree(store.home.path, tmp_path / "copy"))
    with pytest.raises(TastemapError, match=f"another home, at {store.home.path}"):
        export_query(copy, target, build_query("copy"))
    assert target.count_rows() == {("films", "original"): 3}
    export_query(copy, target, build_query("copy"), take_over=True)
    with pytest.raises(TastemapError, match="another home"):
        export_query(store.home, target, build_query("original"))
    assert target.count_rows() == {("films", "copy"): 3}


@each_dialect
def test_other_home_at_the_same_path_is_refused(store, target):
    export_query(store.home, target, build_query("old"))
    store.home.id_file.unlink()
    with pytest.raises(TastemapError, match="another home"):
        export_query(store.home, target, build_query("new"))


@postgres_only
def test_grants_indexes_and_views_survive_an_export_that_adds_a_column(store, target):
    target.execute("CREATE SCHEMA recs")
    export_query(store.home, target, build_query("old"), "recs.lists")
    target.execute(
        "GRANT SELECT ON recs.lists TO PUBLIC; CREATE INDEX mine ON recs.lists (item_id);"
        "CREATE VIEW lists AS SELECT * FROM recs.lists"
    )
    export_query(store.home, target, f"SELECT *, 7 AS n FROM ({build_query('new')})", "recs.lists")
    assert target.count_rows() == {("films", "new"): 3}
    assert target.execute(
        "SELECT has_table_privilege('public', 'recs.lists', 'SELECT'), "
        "to_regclass('recs.mine') IS NOT NULL, sum(n) FROM recs.lists"
    ) == [(True, True, 21)]


@each_dialect
def test_reader_sees_old_rows_between_batches(store, target, monkeypatch):
    export_query(store.home, target, build_query("old"))
    observed = []

    def insert_and_read(*arguments):
        observed.append(target.count_rows())
        row_count = bulk.insert_rows(*arguments)
        observed.append(target.count_rows())
        return row_count

    monkeypatch.setattr("tastemap.warehouse.export.transaction.insert_rows", insert_and_read)
    export_query(store.home, target, build_query("new", 120_000))
    assert observed == [{("films", "old"): 3}] * 2
    assert target.count_rows() == {("films", "new"): 120_000}


@postgres_only
def test_earlier_snapshot_keeps_old_rows(store, target):
    export_query(store.home, target, build_query("old"))
    with target.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        reader.exec_driver_sql("SELECT 1")
        export_query(store.home, target, build_query("new"))
        assert reader.exec_driver_sql("SELECT item_id FROM lists").all() == [("old",)] * 3


@each_dialect
def test_concurrent_reader_sees_whole_exports_of_concurrent_writers(store, target):
    store.publish_score(1.0, "books")
    barrier = Barrier(2)

    def export_repeatedly(dataset):
        barrier.wait()  # both create the table
        for number in range(5):
            export_query(store.home, target, build_query(number, 2000, dataset))

    observed_counts = set()
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(export_repeatedly, name) for name in ("books", "films")]
        while not all(writer.done() for writer in writers):
            if sa.inspect(target.engine).has_table("lists"):
                observed_counts.update(target.count_rows().values() or [0])
            time.sleep(0.005)
    assert [writer.result() for writer in writers] == [None, None]
    assert observed_counts == {2000}
    assert target.count_rows() == {("books", "4"): 2000, ("films", "4"): 2000}


@each_dialect
def test_kill_in_the_middle_leaves_old_rows(store, target, create_shell, tmp_path):
    export_query(store.home, target, build_query("old"))

    def is_writing():
        if target.engine.name == "sqlite":
            return (tmp_path / "shop.db-journal").exists()
        return target.execute("SELECT pg_relation_size('lists') > 1e6") == [(True,)]

    arguments = "export", build_query("new", 5_000_000), target.url, "--to", "lists"
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with create_shell(store.home.path).start_process(*arguments, stdout=subprocess.PIPE) as process:
        while not is_writing() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        was_writing = is_writing()
        process.kill()
    assert was_writing
    assert target.count_rows() == {("films", "old"): 3}
    export_query(store.home, target, build_query("new"))
    assert target.count_rows() == {("films", "new"): 3}


@pytest.mark.parametrize("target", ["postgresql", "postgresql+psycopg2"], indirect=True)
def test_rejected_row_rolls_back_and_is_not_quoted(store, target):
    export_query(store.home, target, build_query("old"))
    target.execute("ALTER TABLE lists ADD CONSTRAINT mine CHECK (item_id <> 'private')")
    with pytest.raises(TastemapError, match=r'Cannot write to .* constraint "mine"\.$') as error:
        export_query(store.home, target, build_query("private"))
    assert "private" not in str(error.value)
    assert target.count_rows() == {("films", "old"): 3}


@pytest.mark.parametrize("target", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("query", "name", "message"),
    [
        (build_query("new", 0), "lists", "no rows to export"),
        ("SELECT 1 AS item_id", "lists", "Select the column dataset"),
        ("SELECT NULL AS dataset", "lists", "must name a data set; got None"),
        (build_query("new"), "recs.", "NAME or SCHEMA.NAME"),
        (build_query("new"), "LISTS", "did not create"),
        (build_query("new"), "tastemap_exports", "NAME or SCHEMA.NAME"),
    ],
)
def test_invalid_export_changes_nothing(store, target, query, name, message):
    export_query(store.home, target, build_query("old"))
    with pytest.raises(TastemapError, match=message):
        export_query(store.home, target, query, name)
    assert target.count_rows() == {("films", "old"): 3}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite://", "Name the SQLite file"),
        ("sqlite:///:memory:", "Name the SQLite file"),
        ("sqlite:///{home}/warehouse.duckdb", "part of the results"),
        ("sqlite:///{home}/source.db", "part of the input of 'films'"),
        ("sqlite:///{home}/missing/shop.db", "Cannot write to"),
        ("postgresql://ann:SECRET@:x/shop", "not valid"),
        ("nonsense://ann:SECRET@/shop", "Cannot write to nonsense://ann@/shop"),
    ],
)
def test_invalid_destination_is_refused(store, create_shell, url, message):
    write_dataset(store.home, "films", {"source": "source.db"})
    url = url.format(home=store.home.path)
    output = create_shell(store.home.path).run_expecting_error("export", "leaderboard", url)
    assert message in output
    assert "SECRET" not in output


@each_dialect
def test_exported_tables_are_not_candidates_for_a_source(store, target):
    target.execute("CREATE TABLE sales (n INTEGER)")
    export_query(store.home, target, build_query("old"), "similar_items")
    assert list_table_names(target.url) == ["sales"]


def test_password_of_a_source_on_another_server_is_not_used(store, postgres, monkeypatch, tmp_path):
    target = Target(postgres.url, postgres.engine)
    monkeypatch.setenv("TASTEMAP_DB_PASSWORD", postgres.password)
    write_dataset(store.home, "films", {"source": postgres.url})
    export_query(store.home, target, build_query("old"))
    write_dataset(store.home, "films", {"source": f"postgresql://ann@/shop?host={tmp_path}"})
    with pytest.raises(TastemapError, match="taken from TASTEMAP_EXPORT_PASSWORD"):
        export_query(store.home, target, build_query("new"))
    monkeypatch.setenv("TASTEMAP_EXPORT_PASSWORD", postgres.password)
    export_query(store.home, target, build_query("new"))
    assert target.count_rows() == {("films", "new"): 3}
