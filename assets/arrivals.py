"""Waves of simulated new users. Each wave's artifacts depend on the previous wave's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_image, format_summaries
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.studies.arrivals import WaveResult, WaveTask, run_wave
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.evaluation.studies.update_strategies import (
    get_update_strategy,
    list_default_strategies,
)
from tastemap.report import charts, rendering
from tastemap.report.style import AXIS_TITLES
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step
from tastemap.warehouse.store.files import remove_path

STATE_FILE = "state.npz"
SUMMARY_FIELDS = (
    "rmse",
    "refit_rmse",
    NDCG,
    f"refit_{NDCG}",
    "update_seconds",
    "refit_seconds",
    "drift",
)
CHARTS = {
    "rmse": ("error by wave", AXIS_TITLES["rmse"]),
    NDCG: ("list quality by wave", AXIS_TITLES[NDCG]),
    "update_seconds": ("update time by wave", "Seconds to absorb the wave, on a log scale"),
}
"""The metadata key and the title of each metric's chart."""


def format_wave_name(wave: int) -> str:
    return f"wave-{wave:02}"


def list_remaining_waves(study: Study) -> range:
    """Return the waves from the first one that any strategy lacks under the current settings."""
    study.mark_stale()
    waves = range(1, study.settings.waves + 1)
    strategies = _list_strategies(study)
    for wave in waves:
        if any(_get_slot(wave, name) not in study.manifest.artifacts for name in strategies):
            return range(wave, waves.stop)
    return range(waves.stop, waves.stop)


def arrival_metrics(study: Study, waves: range) -> None:
    """Each method is tested on a wave of new users, absorbs them, and is compared with a refit.

    Waves come in order, so they are made by the job `arrive` or the schedule `waves`.
    """
    timeline = Timeline(study.ratings, study.settings.extract_base(Waves), study.settings.seed)
    for wave in waves:
        _ensure_wave(study, timeline, wave)


def _list_strategies(study: Study) -> Sequence[str]:
    """A plugin that is not loaded is left out, and catches up in a run that loads it."""
    defaults = [*list_default_strategies(study.feedback), *study.plugins.references]
    names = study.settings.arrival_methods or defaults
    return [name for name in names if name not in study.plugins.missing]


def _ensure_wave(study: Study, timeline: Timeline, wave: int) -> None:
    tasks = {}
    for name in _list_strategies(study):
        method = get_update_strategy(name).method
        previous = [study.manifest.artifacts[_get_slot(wave - 1, name)]] if wave > 1 else []
        inputs = "input", "seed", Waves, f"method.{method}"
        cache_key = study.build_cache_key(_get_slot(wave, name), *inputs, uses=previous)
        task = WaveTask(name, study.settings.method.get(method, {}), wave)
        if previous and not study.manifest.reuse(cache_key):
            state = study.manifest.reuse(_get_state_key(name, previous[0].key))
            task = task._replace(
                before=(state.directory / STATE_FILE).read_bytes() if state else None
            )
        tasks[cache_key] = [task]
    artifacts = study.ensure_artifacts(
        f"Wave {wave}", tasks, run_wave, partial(_finish_wave, study, wave), data=timeline
    )
    for artifact in artifacts:
        # A killed run may have stored the wave's state along with its results.
        study.manifest.reuse(_get_state_key(artifact.slot.method, artifact.key))


def _finish_wave(study: Study, wave: int, cache_key: CacheKey, results: list[WaveResult]) -> Result:
    (result,) = results
    state_key = _get_state_key(cache_key.slot.method, cache_key.digest)
    previous = study.manifest.artifacts.get(state_key.slot)
    study.store_result(state_key, Result(files={STATE_FILE: result.after} if result.after else {}))
    # Models are large, so a run deletes its own superseded states without waiting for the commit.
    if previous and previous.key != state_key.digest and previous.record.run_id == study.run_id:
        remove_path(previous.directory)
    rows = [
        {"wave": wave, "metric": name, "value": value} for name, value in result.metrics.items()
    ]
    wave_column = {"wave": [wave] * len(result.by_user.get("user_id", ()))}
    return Result(
        {"arrival_metrics": rows, "arrival_user_metrics": result.by_user | wave_column},
        summary={name: result.metrics[name] for name in SUMMARY_FIELDS if name in result.metrics},
    )


def _get_slot(wave: int, method: str) -> Slot:
    return Slot(Step.ARRIVALS, format_wave_name(wave), method)


def _get_state_key(method: str, wave_key: str) -> CacheKey:
    """All waves share one slot, so only a method's latest model is kept."""
    return CacheKey(Slot(Step.ARRIVAL_STATE, method=method), upstream_keys=(wave_key,))


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    """The latest wave, which the UI opens on, also has charts of all waves."""
    metadata = format_summaries(study, artifacts)
    all_artifacts = study.manifest.get_artifacts(Step.ARRIVALS)
    if not all_artifacts or all_artifacts[-1].slot.partition != artifacts[0].slot.partition:
        return metadata
    for metric, rows in read_frame(all_artifacts, "arrival_metrics").groupby("metric"):
        if metric in CHARTS:
            key, title = CHARTS[str(metric)]
            chart = charts.plot_waves(rows, title, log_scale=metric == "update_seconds")
            metadata[key] = format_image(rendering.render_preview(chart))
    return metadata


ASSET = Asset(
    arrival_metrics,
    "studies",
    (Step.ARRIVALS,),
    deps=("ratings",),
    partitioned_by="wave",
    metadata=_build_metadata,
)
