"""Publishing a complete candidate as the data set's next version."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from shlex import quote
from typing import Any

from tastemap._utils.progress import log_stage
from tastemap.assets import gate, report
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import LIVE_SETTINGS, Study
from tastemap.errors import TastemapError
from tastemap.warehouse.config.settings import HomeSettings, write_dataset
from tastemap.warehouse.inbox.files import get_inbox_directory
from tastemap.warehouse.publishing.build import publish_manifest
from tastemap.warehouse.publishing.reports import REPORT
from tastemap.warehouse.store.artifacts import ACTIVITY_STEPS, Artifact, Slot, Step, hash_json
from tastemap.warehouse.store.history import LISTS, History, Trigger, VersionRow
from tastemap.warehouse.store.inputs import get_data_inputs
from tastemap.warehouse.store.manifest import Version, list_datasets

DERIVED_STEPS = Step.HISTORY, Step.REPORT, Step.PLOTS, Step.ITEM_MAP, *ACTIVITY_STEPS
"""They describe a version, so a change in them alone does not make a new one."""


def warehouse(study: Study, genres: list[str]) -> None:
    """Recomputes a data set's stale results, and publishes them all at once as its next version.

    Until then, no table, model or report changes. Its checks block a version that has lost too much
    of the published one. Put your own assets downstream of this one.
    """
    # `Materializer` publishes after the other assets, so there is nothing to compute here.


def check_candidate(study: Study, trigger: Trigger) -> None:
    """Raise TastemapError unless the candidate may replace the published version.

    The candidate is `study.manifest.artifacts`, and is complete. The published version is
    `study.manifest.published`, which is empty for a new or replaced data set.
    """
    _check_served_method(study)
    if trigger != Trigger.INBOX:
        _check_not_rolled_back(study)
    gate.check_losses(study, trigger)


def commit_version(study: Study, trigger: Trigger, with_plots: bool = False) -> None:
    """Publish `study.manifest` without its stale artifacts, and without any check.

    `Trigger.ERASURE` also deletes every other version, and all staged or unfinished work. The
    next run to publish recomputes the stale results.
    """
    manifest = study.manifest
    is_erasure = trigger == Trigger.ERASURE
    study.mark_stale()
    history = History.read(manifest.published)
    number = manifest.version.number
    if is_erasure or number not in history.versions or _has_new_results(study):
        previous_number = number if number in history.versions else None
        number = max([number, *history.versions]) + 1
        row = VersionRow(number, get_utc_now(), trigger, study.run_id, previous_number)
        history.append(row, manifest.artifacts, manifest.published)
    keep_count = 1 if is_erasure else study.settings.keep_versions
    version = Version(
        number,
        study.configured.model_dump(mode="json", exclude_unset=True),
        history.select_kept(number, keep_count),
        manifest.version.rejected_inputs if trigger != Trigger.STUDY else [],
        manifest.version.carried_losses,
    )
    store_version(study, version, history)
    study.mark_stale()
    if with_plots:
        report.report(study, [])
    elif REPORT in manifest.stale | manifest.artifacts and not is_erasure:
        report.ensure_report(study)
    study.mark_stale()
    if not is_erasure:
        manifest.stale.clear()  # the settings no longer call for them
    with log_stage("Publishing"):
        publish_manifest(manifest, study.inputs, partial(_write_settings, study), erase=is_erasure)
        get_inbox_directory(study.home, study.name).mkdir(parents=True, exist_ok=True)


def store_version(study: Study, version: Version, history: History) -> None:
    """Make `version` the identity of the candidate, and add `history` to its artifacts."""
    study.manifest.version = version
    history.set_statuses(version.number, version.kept_numbers)
    cache_key, result = history.to_result()
    study.ensure_artifact(cache_key, lambda: replace(result, summary={"version": version.number}))


def hash_study_inputs(study: Study) -> str:
    """Return a hash of the source as it was read, and of the settings that shape a study."""
    settings = study.configured.dump_non_defaults()
    values = {name: value for name, value in settings.items() if name not in LIVE_SETTINGS}
    origin = dict(get_data_inputs(study.manifest).get("origin", {}))
    origin.pop("erased", None)  # an erasure must not release the hold after a rollback
    return hash_json([origin, values])


def get_utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _check_served_method(study: Study) -> None:
    """A served method that cannot run here, for lack of its code or of memory, is not replaced."""
    lists = study.manifest.published.get(LISTS)
    if lists is None or study.settings.recommend_with:
        return
    method = lists.summary["method"]
    for step in (Step.EMBEDDINGS, Step.METRICS):
        artifact = study.manifest.artifacts.get(Slot(step, method=method))
        if artifact and artifact.skipped and method in study.configured_methods:
            raise TastemapError(
                f"{study.name!r} is served by {method}, which was skipped: {artifact.skipped} "
                f"Version {study.manifest.version.number} stays published. To serve another "
                f"method, set recommend_with or remove {method} from methods in tastemap.toml."
            )


def _check_not_rolled_back(study: Study) -> None:
    """An unattended run does not publish again what a rollback has just removed."""
    version = study.manifest.version
    if study.new_settings is None and hash_study_inputs(study) in version.rejected_inputs:
        raise TastemapError(
            f"{study.name!r} was rolled back, and its source and settings are still those of a "
            f"version that was rejected. Version {version.number} stays published. To publish them "
            f"anyway, run `tastemap run --name {quote(study.name)}`."
        )


def _has_new_results(study: Study) -> bool:
    candidate_keys, published_keys = (
        {artifact.key for slot, artifact in artifacts.items() if slot.step not in DERIVED_STEPS}
        for artifacts in (study.manifest.artifacts, study.manifest.published)
    )
    return candidate_keys != published_keys


def _write_settings(study: Study) -> None:
    if study.new_settings is not None:
        write_dataset(study.home, study.name, study.new_settings)
    elif study.name not in HomeSettings.from_home(study.home).datasets:
        write_dataset(study.home, study.name, {"source": study.settings.source})


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    return {
        "version": study.manifest.version.number,
        "file": study.home.warehouse,
        "data sets": ", ".join(list_datasets(study.home)),
    }


ASSET = Asset(
    warehouse, "publishing", (Step.HISTORY,), metadata=_build_metadata, checks=gate.CHECKS
)
