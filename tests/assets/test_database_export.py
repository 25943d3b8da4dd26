"""`export_url`, on a real PostgreSQL server."""

import shutil
from urllib.parse import quote

import pytest

from tastemap.assets import database_export
from tastemap.assets.context.study import Study
from tastemap.assets.graph import list_assets
from tastemap.assets.materialization import Materializer
from tastemap.errors import TastemapError
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
LISTS_QUERY = """
SELECT 'user' AS kind, user_id, rank, item_id, score, model_version FROM recommendations
UNION ALL SELECT 'item', item_id, rank, similar_id, score, model_version FROM similar_items
"""


def load_study(shell):
    return Study.load(Home.resolve(shell.home), "films")


def run_nightly(shell):
    study = load_study(shell)
    Materializer(study).materialize(list_assets([study]), every_genre=True)


def read_exported(postgres):
    return set(map(tuple, postgres.execute(LISTS_QUERY)))


def read_published(shell):
    rows = {tuple(row.values()) for row in shell.sql(LISTS_QUERY)}
    assert rows
    return rows


def set_read_only(postgres, is_read_only):
    postgres.execute(
        f"BEGIN READ WRITE; ALTER DATABASE {postgres.name} "
        f"SET default_transaction_read_only = {is_read_only}; COMMIT"
    )


def drop_inbox_file(shell):
    path = shell.home / "inbox" / "new.csv"
    path.write_text("user_id,item_id,rating\nnewcomer,1,5\nnewcomer,2,4\n")
    return path


@pytest.fixture(scope="module")
def two_versions(copy_of_study, configure):
    shell = copy_of_study()
    configure(shell, top_n=5)
    run_nightly(shell)
    return shell


@pytest.fixture
def unexported(two_versions, create_shell, tmp_path):
    return create_shell(shutil.copytree(two_versions.home, tmp_path / "home"))


@pytest.fixture
def shell(unexported, configure, postgres, monkeypatch):
    """A home whose version 2 is exported."""
    monkeypatch.setenv("TASTEMAP_DB_PASSWORD", postgres.password)
    configure(unexported, export_url=postgres.url)
    unexported("export")
    return unexported


def test_run_exports_and_stores_no_password(unexported, postgres):
    output = unexported("run", "--export-url", postgres.url_with_password).output
    assert read_exported(postgres) == read_published(unexported)
    assert load_study(unexported).manifest.version.number == 2
    assert load_study(unexported).settings.export_url == postgres.url
    files = [path for path in unexported.home.rglob("*") if path.is_file()]
    contents = [output.encode(), *(path.read_bytes() for path in files)]
    for secret in postgres.password, quote(postgres.password, safe=""):
        assert not any(secret.encode() in content for content in contents)


def test_nightly_exports_a_new_version(shell, postgres, configure):
    configure(shell, top_n=4)
    run_nightly(shell)
    assert read_exported(postgres) == read_published(shell)
    assert postgres.execute("SELECT DISTINCT model_version FROM tastemap_exports") == [(3,)]
    assert not shell.sql("FROM provenance WHERE settings LIKE '%export_url%'")


def test_unchanged_run_rewrites_only_a_table_that_lost_rows(shell, postgres):
    transactions_query = "SELECT DISTINCT xmin::text FROM recommendations"
    transaction_ids = postgres.execute(transactions_query)
    postgres.execute("DELETE FROM similar_items WHERE rank = 1")
    run_nightly(shell)
    assert read_exported(postgres) == read_published(shell)
    assert postgres.execute(transactions_query) == transaction_ids


def test_asset_alone_exports_the_published_version(unexported, configure):
    configure(unexported, export_url="sqlite:///shop.db", export_prefix="shop_", top_n=4)
    study = load_study(unexported)
    materializer = Materializer(study)
    materializer.materialize([database_export.ASSET])
    assert set(materializer.materialized) == {"database_export"}
    metadata = database_export.ASSET.metadata(study, [])
    (row_count,) = unexported.query_column("SELECT count(*) FROM recommendations")
    assert (metadata["version"], metadata["rows in shop_recommendations"]) == (2, row_count)
    assert (unexported.home / "shop.db").exists()


def test_failure_in_one_table_leaves_both_and_the_next_run_retries(shell, postgres, configure):
    old_rows = read_exported(postgres)
    postgres.execute("ALTER TABLE similar_items ADD CONSTRAINT mine CHECK (model_version < 3)")
    configure(shell, top_n=4)
    assert "Version 3 of 'films' is published, but was not" in shell.run_expecting_error("run")
    assert read_exported(postgres) == old_rows != read_published(shell)
    assert database_export.has_pending_export(load_study(shell))
    postgres.execute("ALTER TABLE similar_items DROP CONSTRAINT mine")
    run_nightly(shell)
    assert read_exported(postgres) == read_published(shell)
    assert not database_export.has_pending_export(load_study(shell))


def test_inbox_takes_its_file_despite_a_failed_export_and_retries(shell, postgres):
    path = drop_inbox_file(shell)
    set_read_only(postgres, True)
    assert "read-only transaction" in shell.run_expecting_error("inbox")
    assert not path.exists()
    set_read_only(postgres, False)
    shell("inbox")
    assert read_exported(postgres) == read_published(shell)
    assert postgres.execute("SELECT 1 FROM recommendations WHERE user_id = 'newcomer'")


def test_rollback_is_exported(shell, postgres):
    shell("rollback", "films")
    assert read_exported(postgres) == read_published(shell)
    assert postgres.execute("SELECT DISTINCT model_version FROM recommendations") == [(1,)]


def test_held_nightly_run_retries_the_export_of_a_rollback(shell, postgres):
    set_read_only(postgres, True)
    result = shell("rollback", "films", status=1)
    assert "Restored version 1" in result.stdout
    assert "was not exported" in result.stderr
    set_read_only(postgres, False)
    with pytest.raises(TastemapError, match="was rolled back"):
        run_nightly(shell)
    assert read_exported(postgres) == read_published(shell)


def test_erasure_is_exported_and_names_other_exports(shell, postgres):
    shell("export", "ratings", postgres.url)
    output = shell("forget", "films", "--user", "7").output
    assert read_exported(postgres) == read_published(shell)
    assert not postgres.execute("SELECT 1 FROM recommendations WHERE user_id = '7'")
    assert output.count("may hold an erased user") == output.count("The table 'ratings'") == 1


def test_erased_user_is_deleted_even_if_the_refit_fails(shell, postgres, monkeypatch):
    def raise_error(*_):
        raise TastemapError("The refit failed.")

    old_rows = read_exported(postgres)
    monkeypatch.setattr(Materializer, "_compute_assets", raise_error)
    shell.run_expecting_error("forget", "films", "--user", "7")
    assert old_rows > read_exported(postgres) == {r for r in old_rows if r[:2] != ("user", "7")}


def test_unexported_erasure_fails_until_it_is_exported(shell, postgres):
    set_read_only(postgres, True)
    for arguments in ["forget", "films", "--user", "7"], ["inbox"]:
        assert "still has the list of an erased user" in shell.run_expecting_error(*arguments)
    set_read_only(postgres, False)
    shell("export")
    assert read_exported(postgres) == read_published(shell)


def test_moved_home_takes_over_with_replace(shell, postgres, create_shell, tmp_path):
    moved = create_shell(shell.home.rename(tmp_path / "moved"))
    assert "another home" in moved.run_expecting_error("rollback", "films")
    moved("export", "--dataset", "films", "--replace")
    assert read_exported(postgres) == read_published(moved)


def test_command_exports_a_query_under_a_name(unexported, postgres):
    query = "SELECT user_id, item_id FROM recommendations WHERE rank = 1"
    assert "--to" in unexported.run_expecting_error("export", query, postgres.url_with_password)
    output = unexported("export", query, postgres.url_with_password, "--to", "picks").output
    row_count = len(unexported.sql(query))
    assert output == f"Wrote {row_count} rows to picks in {postgres.url}\n"
    assert postgres.execute("SELECT dataset FROM picks") == [("films",)] * row_count


def test_command_without_arguments_needs_export_url(unexported):
    assert "export_url" in unexported.run_expecting_error("export")


@pytest.mark.parametrize(
    ("url", "message"),
    [("postgresql://ann:SECRET@/shop", "contains a password"), ("SECRET", "a database's URL")],
)
def test_invalid_setting_is_refused_without_being_quoted(url, message):
    with pytest.raises(TastemapError, match=message) as error:
        DatasetSettings.parse({"source": "demo", "export_url": url}, "films")
    assert "SECRET" not in str(error.value)
