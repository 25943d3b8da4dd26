from uuid import uuid4

import dagster as dg
import pytest

from tastemap.pipelines import build_definitions


def test_sensor_gives_its_skip_reason(shell, create_deployment):
    deployment = create_deployment(shell)
    assert "add_dataset" in deployment.evaluate_sensor().skip_message
    shell.home.mkdir(exist_ok=True)
    (shell.home / "tastemap.toml").write_text('[datasets.films]\nsource = "later.csv"\n')
    assert "wait for its first study" in deployment.evaluate_sensor().skip_message


@pytest.mark.slow
def test_new_instance_is_told_what_the_store_holds(films, create_deployment):
    deployment = create_deployment(films)
    assert deployment.run_sensor() == ["refresh_status"]
    assert not deployment.find_unsynced()
    tick = deployment.evaluate_sensor()
    assert "No file is waiting" in tick.skip_message
    deployment.edit_settings("folds = 1", "folds = 2")
    assert deployment.evaluate_sensor(cursor=tick.cursor).run_requests


@pytest.mark.slow
def test_no_run_is_added_while_one_is_waiting_to_start(films, create_deployment):
    deployment = create_deployment(films)
    (request,) = deployment.evaluate_sensor().run_requests
    job = deployment.definitions.resolve_job_def(request.job_name)
    deployment.instance.create_run_for_job(job, tags={**job.run_tags, **request.tags})
    assert "waiting to start" in deployment.evaluate_sensor().skip_message
    schedule = deployment.definitions.resolve_schedule_def("waves")
    assert (
        "waiting to start" in schedule(dg.build_schedule_context(deployment.instance)).skip_message
    )


@pytest.mark.slow
def test_sensor_never_fails_a_run(films, create_deployment, monkeypatch):
    monkeypatch.setattr("tastemap.pipelines.runtime.instance.START_TIMEOUT_SECONDS", -1)
    deployment = create_deployment(films)
    tags = deployment.definitions.resolve_job_def("study").run_tags
    run = dg.DagsterRun("study", str(uuid4()), status=dg.DagsterRunStatus.STARTED, tags=tags)
    deployment.instance.add_run(run)
    (films.home / f"store/.locks/run-{run.run_id}.lock").touch()
    deployment.evaluate_sensor()
    assert not deployment.instance.get_run_by_id(run.run_id).is_finished


def test_each_upstream_update_requests_one_study(shell, create_deployment):
    deployment = create_deployment(shell)
    definitions = build_definitions(shell.home, upstream={"demo": "export"})
    cursor = None
    requested_keys = []
    for is_updated in (False, True, False, True):
        if is_updated:
            deployment.instance.report_runless_asset_event(dg.AssetMaterialization("export"))
        tick = deployment.evaluate_sensor("upstream_watch", definitions, cursor)
        cursor = tick.cursor
        requested_keys.append([request.partition_key for request in tick.run_requests])
    assert requested_keys == [[], ["demo/(all)"], [], ["demo/(all)"]]
