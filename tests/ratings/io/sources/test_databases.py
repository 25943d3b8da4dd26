"""Database sources, against SQLite and a real PostgreSQL server."""

import os
import sys
from types import SimpleNamespace
from uuid import uuid4

import pandas as pd
import pytest
import sqlalchemy as sa

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read, read_hashed
from tastemap.ratings.io.sources.locations import compute_fingerprint
from tastemap.ratings.io.sources.urls import PASSWORD_VARIABLE

DEMO = read_ratings("demo:600")
FRAME = DEMO.to_frame()
QUICK = "--genres", "none", "--folds", 1, "--methods", "bias"
DRIVERS = [pytest.param(driver, marks=pytest.mark.slow) for driver in ("psycopg", "psycopg2")]

postgres_only = pytest.mark.parametrize("database", DRIVERS, indirect=True)


@pytest.fixture(autouse=True)
def unset_password_variable(monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)


def create_tables(engine):
    FRAME.to_sql("My Stars", engine, index=False)
    FRAME[:9].to_sql("old", engine, index=False)
    DEMO.catalogue.to_frame().iloc[:, :2].to_sql("products", engine, index=False)


@pytest.fixture(params=["sqlite", *DRIVERS])
def database(request, tmp_path, monkeypatch):
    """A database with the tables "My Stars" (600 ratings), "old" (9 of them) and "products"."""
    url = f"sqlite:///{tmp_path}/site.db"
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    if request.param != "sqlite":
        postgres = request.getfixturevalue("postgres")
        monkeypatch.setenv(PASSWORD_VARIABLE, postgres.password)
        url = postgres.url.replace("://", f"+{request.param}://")
        engine = postgres.engine
    create_tables(engine)

    def execute(statement):
        with engine.begin() as connection:
            connection.exec_driver_sql(statement)

    return SimpleNamespace(url=url, execute=execute)


@pytest.mark.parametrize(
    "options",
    [
        {"table": "my stars"},
        {"query": """select * from "My Stars" where user_id like '%' or item_id = ':x';"""},
    ],
    ids=["table", "query"],
)
def test_rows_are_read_with_the_items_table(database, options):
    ratings = read_ratings(database.url, **options)
    pd.testing.assert_frame_equal(ratings.to_frame(), FRAME)
    assert ratings.catalogue.titles == DEMO.catalogue.titles


def test_ambiguous_table_is_an_error(database):
    with pytest.raises(TastemapError, match=r"My Stars, old.*table='My Stars'"):
        read_ratings(database.url)


def test_empty_result_is_an_error(database):
    with pytest.raises(TastemapError, match="no rows"):
        read_ratings(database.url, query="select * from old where 1 = 0")


def test_fingerprint_depends_on_the_selected_rows(database):
    options = ReadOptions(table="old")
    initial = read_hashed(database.url, None, options).fingerprint
    database.execute('update "My Stars" set rating = 1')
    assert compute_fingerprint(database.url, None, options) == initial
    database.execute("update old set rating = 1")
    assert compute_fingerprint(database.url, None, options) != initial


@pytest.mark.parametrize(
    "query", ["delete from old returning *", "select * from old; commit; delete from old; commit"]
)
def test_query_cannot_write(database, query):
    with pytest.raises(TastemapError, match="Cannot read"):
        read_ratings(database.url, query=query)
    assert len(read_ratings(database.url, table="old")) == 9


@postgres_only
def test_materialized_view_is_read(database):
    database.execute("create materialized view recent as select * from old")
    assert len(read_ratings(database.url, table="recent")) == 9


@postgres_only
def test_unused_columns_may_hold_values_that_python_cannot_represent(database):
    database.execute(
        "create table purchases as select 'ann' as user_id, 'mug' as item_id, "
        "timestamptz '2024-01-31 12:00:00.5+02' as created_at, timestamptz 'infinity' as a, "
        "date '-infinity' as b, timestamp '0044-03-15 BC' as c, time '24:00' as d, "
        "array[date 'infinity'] as e, numeric 'NaN' as f"
    )
    url = f"{database.url}&options=-c DateStyle%3DGerman -c TimeZone%3DAsia/Kolkata"
    ratings = read_ratings(url, table="purchases", items_table="none", time_column="created_at")
    assert ratings.time.tolist() == [pd.Timestamp("2024-01-31 10:00:00.5Z").timestamp()]


@postgres_only
def test_numeric_ids_have_no_decimals(database):
    database.execute(
        "create table reviews (user_id numeric(30, 2), item_id numeric, rating numeric(4, 3));"
        "insert into reviews values (1, 7.0, 4.125), (123456789012345678901, 8, 3)"
    )
    ratings = read_ratings(database.url, table="reviews", items_table="none")
    assert ratings.to_frame().iloc[:, :3].to_numpy().tolist() == [
        ["1", "7", 4.125],
        ["123456789012345678901", "8", 3],
    ]


def test_sqlite_file_is_read_by_path(tmp_path):
    FRAME.to_sql("t", sa.create_engine(f"sqlite:///{tmp_path}/a.db", poolclass=sa.NullPool))
    assert len(read_hashed(tmp_path / "a.db", None, ReadOptions()).ratings) == 600


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(TastemapError, match="unable to open"):
        read_ratings(f"sqlite:///{tmp_path}/b.db")
    assert not list(tmp_path.iterdir())


def test_missing_driver_gives_the_install_command_for_a_clone(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(TastemapError, match=r"pip install '\.\[postgres\]'"):
        read_ratings(f"postgresql+psycopg:///shop?host={tmp_path}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameter", ["sslpassword=k3y", "application_name=a@b"], ids=["sslpassword", "at_sign"]
)
def test_parameter_does_not_replace_the_password(postgres, parameter):
    create_tables(postgres.engine)
    url = f"{postgres.url_with_password}&{parameter}"
    summary = str(read(url, None, ReadOptions(table="public.old")).to_dict())
    assert "s3cret" not in summary
    assert "k3y" not in summary


@pytest.mark.slow
def test_rejected_password_is_not_echoed(postgres):
    with pytest.raises(TastemapError, match=PASSWORD_VARIABLE) as error:
        read_ratings(postgres.url_with_password.replace("s3cret", "wr0ng"), table="old")
    assert "wr0ng" not in str(error.value)


@pytest.mark.slow
def test_run_keeps_a_typed_password_to_itself(shell, postgres, monkeypatch):
    create_tables(postgres.engine)
    user = f"{uuid4().hex}@corp"
    postgres.execute(f"""create user "{user}" superuser password 'hunt3r'""")
    url = postgres.url.replace("shop@", f"{user}:hunt3r@") + "&sslpassword=hunt3r-key"
    output = shell("run", url, "--table", "My Stars", "--name", "shop", *QUICK).output
    assert not any("hunt3r" in value for value in os.environ.values())
    assert "TASTEMAP_DB_SSLPASSWORD" in shell.run_expecting_error("run")

    monkeypatch.setenv("TASTEMAP_DB_SSLPASSWORD", "hunt3r-key")
    assert PASSWORD_VARIABLE in shell.run_expecting_error("run")
    monkeypatch.setenv(PASSWORD_VARIABLE, "hunt3r")
    postgres.execute("""insert into "My Stars" values ('new', '1', 5, null)""")
    output += shell("run").output
    assert shell.query_column("select count(*) from ratings") == [601]
    assert "hunt3r" not in output
    files = [path for path in shell.home.rglob("*") if path.is_file()]
    assert shell.home / "report.html" in files
    assert [path for path in files if b"hunt3r" in path.read_bytes()] == []


@pytest.mark.parametrize("arguments", [(), ("demo", "--name", "shop")])
def test_password_in_the_settings_file_is_refused_without_echo(shell, tmp_path, arguments):
    shell.home.mkdir()
    url = f"postgresql://ann@corp:s3cret@/shop?host={tmp_path}"
    (shell.home / "tastemap.toml").write_text(f"[datasets.shop]\nsource = '{url}'")
    message = shell.run_expecting_error("run", *arguments)
    assert arguments or PASSWORD_VARIABLE in message
    assert "s3cret" not in message


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_relative_sqlite_path_is_stored_as_absolute(shell, database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell("run", "sqlite:///site.db", "--query", 'select * from "My Stars"', *QUICK)
    monkeypatch.chdir(shell.home)
    assert "Synthetic" in shell("recommend", "--user", 1).stdout
    shell("run", "--name", "site")
