"""The jobs `add_dataset`, `arrive` and `inbox`."""

import traceback

import dagster as dg
import pytest

from tastemap.pipelines import build_definitions
from tastemap.warehouse.config.settings import DatasetSettings


def build_config(job_name="add_dataset", **config):
    return {"ops": {f"run_{job_name}": {"config": config}}}


def test_add_dataset_accepts_every_setting(tmp_path):
    job = build_definitions(tmp_path).resolve_job_def("add_dataset")
    settings = DatasetSettings(source="demo").model_dump(mode="json")
    resolved = dg.validate_run_config(job, build_config(**settings))
    assert settings.keys() < resolved["ops"]["run_add_dataset"]["config"].keys()


def test_url_with_a_password_is_rejected_before_the_run_is_stored(tmp_path):
    job = build_definitions(tmp_path).resolve_job_def("add_dataset")
    url = f"postgresql://ann:s3cret@/shop?host={tmp_path}"
    instance = dg.DagsterInstance.ephemeral()
    with pytest.raises(dg.DagsterError) as error:
        job.execute_in_process(build_config(source=url), instance)
    assert not instance.get_runs()
    details = "".join(traceback.format_exception(error.value))
    assert "TASTEMAP_DB_PASSWORD" in details
    assert "s3cret" not in details


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_add_dataset_errors_name_settings_that_it_accepts(shell, source, create_deployment):
    deployment = create_deployment(shell)
    path = source / "ratings.csv"
    path.write_text(path.read_text() + "".join(f"{user},x,-99,\n" for user in range(1, 30)))
    config = {"source": str(path), "methods": ["bias"], "folds": 2, "backtest_windows": 0}
    error = deployment.get_error(deployment.run_job("add_dataset", build_config(**config)))
    assert "the setting not_rated" in error

    result = deployment.run_job("add_dataset", build_config(**config, not_rated=[-99], name="a"))
    messages = [entry.user_message for entry in deployment.instance.all_logs(result.run_id)]
    assert {"Scoring: 2 tasks", "Publishing"} < set(messages)
    assert not deployment.find_unsynced()

    result = deployment.run_job("add_dataset", build_config(source="demo:2k", name="a"))
    assert "the setting replace" in deployment.get_error(result)


@pytest.mark.slow
def test_inbox_reports_each_file_without_ids_or_ratings(films, deployment):
    contents = {"new.csv": "4.125", "same.csv": "4.125", "word.csv": "zqbad", "high.csv": "77.125"}
    for name, rating in contents.items():
        (films.home / "inbox/films" / name).write_text(f"user,item,rating\nzqann,1,{rating}\n")
    result = deployment.run_job("inbox")
    events = result.get_asset_observation_events()
    outcomes = [event.asset_observation_data.asset_observation.description for event in events]
    assert sorted(outcome.split()[0] for outcome in outcomes) == ["Added", "Set", "Set", "Set"]
    table = deployment.get_metadata("ratings")["inbox"]
    assert all(text in table for text in [*contents, "duplicate", "rejected", "scale"])
    (evaluation,) = (check for check in result.get_asset_check_evaluations() if not check.passed)
    assert "word.csv" in evaluation.description
    text = str([outcomes, table, evaluation, deployment.instance.all_logs(result.run_id)])
    assert not [value for value in ("zqann", "zqbad", "4.125,", "77.125 ") if value in text]


@pytest.mark.slow
def test_latest_wave_has_one_chart_for_each_metric(deployment):
    deployment.run_job("arrive", build_config("arrive", waves=2))
    metadata = deployment.get_metadata("arrival_metrics")
    charts = {key for key, value in metadata.items() if str(value).startswith("![")}
    assert charts == {"error by wave", "list quality by wave", "update time by wave"}
    assert not deployment.find_unsynced()
