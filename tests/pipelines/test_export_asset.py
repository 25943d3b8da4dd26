"""The asset `database_export` in Dagster."""

import pytest

pytestmark = pytest.mark.slow


def test_failed_export_fails_the_run_and_the_sensor_retries_it(deployment):
    deployment.edit_settings("folds = 1", 'folds = 1\nexport_url = "sqlite:///lists/shop.db"')
    result = deployment.materialize("database_export", partition_key=None)
    assert "is published, but was not exported" in deployment.get_error(result)
    assert not deployment.list_materialized(result)

    (deployment.shell.home / "lists").mkdir()
    assert deployment.run_sensor()[0] == "inbox"
    (row_count,) = deployment.shell.query_column("SELECT count(*) FROM recommendations")
    assert deployment.get_metadata("database_export")["rows in recommendations"] == row_count
