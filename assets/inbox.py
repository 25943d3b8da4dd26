"""Adding and withdrawing inbox files, and updating the whole-matrix models between refits.

A file is added exactly once: `ingest_files` changes the manifest, the run commits it, and only then
does `move_files` move the files. A run killed before the commit has changed nothing. After the
commit, the next run recognizes the files by their records and only moves them.
"""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tastemap._utils.progress import log_stage
from tastemap.assets import events
from tastemap.assets.context.study import Study
from tastemap.assets.embeddings import build_embedding_result
from tastemap.assets.items import ensure_items_table
from tastemap.assets.neighbors import build_neighbor_result
from tastemap.assets.ratings import ensure_ratings_table, prepare_input
from tastemap.assets.recommendations import recommendations
from tastemap.assets.similar_items import similar_items
from tastemap.assets.warehouse import commit_version
from tastemap.errors import TastemapError
from tastemap.evaluation.studies.freshness import measure_growth, measure_item_drift
from tastemap.evaluation.tasks import EmbeddingResult, Fit
from tastemap.persistence import archive
from tastemap.plugins.errors import wrap_plugin_errors
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.inbox.backup import back_up_inbox
from tastemap.warehouse.inbox.files import (
    InboxFile,
    list_waiting_files,
    replace_undecodable,
    select_ready_files,
)
from tastemap.warehouse.inbox.intake import Intake, move_processed_files
from tastemap.warehouse.inbox.records import FileRecord
from tastemap.warehouse.inbox.storage import (
    load_log,
    load_records,
    load_sample_log,
    load_source_ratings,
    save_inbox,
)
from tastemap.warehouse.models import load_fit
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step, hash_json
from tastemap.warehouse.store.history import Trigger
from tastemap.warehouse.store.inputs import (
    INPUT,
    RATINGS_FILE,
    UpdateState,
    get_input_state,
    list_added_files,
)
from tastemap.warehouse.store.manifest import Manifest

logger = logging.getLogger(__name__)

FRESHNESS = Slot(Step.FRESHNESS)


class Freshness(NamedTuple):
    growth: float
    drift: float
    failed: list[str]
    """The methods whose models could not be updated."""


def list_files(study: Study) -> list[InboxFile]:
    """List the waiting files. A home's only data set also reads those in `inbox/` itself."""
    is_only_dataset = HomeSettings.from_home(study.home).names == [study.name]
    return list_waiting_files(study.home, study.name, include_root=is_only_dataset)


def ingest_files(study: Study) -> None:
    """Add the files that are ready and the recorded events, and update the whole-matrix models."""
    signatures = {record.mark for record in load_records(study.manifest)}
    files = select_ready_files(list_files(study), study.settings.inbox_settle_seconds)
    files = [file for file in files if file.signature not in signatures]
    batches = events.read_batches(study)
    ratings = None
    if files or batches.events:
        intake = Intake(
            study.manifest, study.settings.extract_base(ReadOptions), study.folds.splitter
        )
        initial_log = intake.log
        for file in files:
            intake.process_file(file)
        if batches.events:
            batches.add_to_intake(intake)
        changed_log = None if intake.log is initial_log else intake.log
        save_inbox(study.manifest, study.store_result, intake.records, changed_log)
        ratings = None if intake.is_sampled else intake.ratings
    events.log_activity(study, batches)
    ensure_ratings_table(study, ratings)
    ensure_items_table(study, ratings)
    update_models(study)


def move_files(study: Study) -> None:
    """Move the files whose records are committed. A file that has since changed stays waiting."""
    events.close_batches(study)
    if files := list_files(study):
        move_processed_files(
            study.manifest, files, study.settings.extract_base(ReadOptions), study.ratings
        )


def find_added_file(manifest: Manifest, file_name: str) -> FileRecord | None:
    """Find the latest added file whose original name, or name in `done/`, is `file_name`."""
    name = Path(replace_undecodable(file_name)).name
    for record in reversed(load_records(manifest)):
        if record.status == "added" and name in (record.file, Path(record.moved_to).name):
            return record
    return None


def withdraw_file(study: Study, record: FileRecord) -> str:
    """Remove an added file's rows and commit. Returns a message. The caller must then refit."""
    log = load_log(study.manifest)
    log = log.select_files(set(log.file_numbers) - {record.number})
    message = back_up_inbox(study.manifest, [record.number])
    records = load_records(study.manifest)
    records[records.index(record)] = record._replace(status="withdrawn", reason="It was withdrawn.")
    save_inbox(study.manifest, study.store_result, records, log)
    prepare_input(study)
    commit_version(study, Trigger.INBOX)
    return f"Withdrew {record.file}. {message}"


def has_outdated_models(study: Study) -> bool:
    """Whether a model has yet to be updated with an added file, or refitted after an erasure."""
    if study.manifest.stale:
        return True
    numbers = set(list_unstudied_files(study))
    return any(not numbers.issubset(fit.get_state(UpdateState).files) for fit in _list_fits(study))


def get_refit_reason(study: Study) -> str | None:
    """Return why the study must be run again, or None."""
    if _uses_withdrawn_file(study):
        return "a file was withdrawn"
    if study.manifest.version.rejected_inputs:  # a refit would undo the rollback
        return None
    for method in study.plugins.available:  # editing a plugin's code discards its model
        if Slot(Step.EMBEDDINGS, ALL, method) not in study.manifest.artifacts:
            return f"{method} has no model"
    if FRESHNESS not in study.manifest.artifacts:
        return None
    state = study.manifest.artifacts[FRESHNESS].get_state(Freshness)
    settings = study.settings
    if state.failed:
        return f"{', '.join(state.failed)} could not be updated"
    if state.growth > settings.refit_growth:
        return f"growth of {state.growth:.1%} is past refit_growth = {settings.refit_growth:g}"
    if state.drift > settings.refit_drift:
        return f"drift of {state.drift:.3g} is past refit_drift = {settings.refit_drift:g}"
    return None


def update_models(study: Study) -> None:
    manifest = study.manifest
    numbers = list_unstudied_files(study)
    is_current = FRESHNESS in manifest.artifacts and not has_outdated_models(study)
    if not numbers or is_current or _uses_withdrawn_file(study):
        return
    log = load_sample_log(manifest)
    source = load_source_ratings(manifest)
    new_ratings = log.to_ratings(source, numbers)
    merged = study.ratings.merge(new_ratings)
    # Every updated model contains `merged`, so it is stored once.
    merged_artifact = study.ensure_artifact(
        CacheKey(
            Slot(Step.UPDATED_RATINGS),
            upstream_keys=(manifest.artifacts[INPUT].key,),
            variant=hash_json(numbers),
        ),
        lambda: Result(files={RATINGS_FILE: archive.dumps(merged)}),
    )
    state = UpdateState(merged_artifact.key, numbers)
    fits = [fit for fit in _list_fits(study) if fit.get_state(UpdateState).served != state.served]
    failed_methods = []
    with log_stage("Updating the models", len(fits)) as stage:
        for fit in stage.track(fits):
            missing_numbers = set(numbers).difference(fit.get_state(UpdateState).files)
            try:
                with wrap_plugin_errors(fit.slot.method):
                    _update_fit(study, fit, log.to_ratings(source, missing_numbers), state, merged)
            except TastemapError as error:
                logger.warning("%s could not be updated: %s", fit.slot.method, error)
                failed_methods.append(fit.slot.method)
    if manifest.get_artifacts(Step.RECOMMENDATIONS) and not failed_methods:
        recommendations(study, [ALL])
        similar_items(study, [ALL])

    def measure_freshness() -> Result:
        row = {
            "files": len(numbers),
            "ratings": len(new_ratings),
            "new_users": merged.user_count - study.ratings.user_count,
            "growth": measure_growth(study.ratings, new_ratings, merged),
            "drift": measure_item_drift(study.ratings, merged, study.settings.seed),
        }
        freshness = Freshness(row["growth"], row["drift"], failed_methods)
        return Result({"freshness": [row]}, summary=row, state=freshness)

    cache_key = study.build_cache_key(FRESHNESS, uses=[merged_artifact, *_list_fits(study)])
    study.ensure_artifact(cache_key, measure_freshness)


def _update_fit(
    study: Study, fit: Artifact, new_ratings: Ratings, state: UpdateState, merged: Ratings
) -> None:
    """Replace `fit` with an updated model. Artifacts derived from `fit` stay valid."""

    def build_result() -> Result:
        model = load_fit(study.manifest, fit.slot.method, study.ratings).update(new_ratings)
        content = archive.dumps(model, without=model.ratings)
        fit_info = Fit(fit.summary["fit_seconds"], {}, model.notes, [])
        result = build_embedding_result(
            EmbeddingResult.from_method(model.method, fit_info, content)
        )
        tables = {
            **result.tables,
            "fits": fit.read_table("fits"),
            "trials": fit.read_table("trials"),
        }
        return replace(result, tables=tables, state=state, replaces=fit.original_key)

    artifact = study.ensure_artifact(
        CacheKey(fit.slot, fit.record.inputs, (str(state.served),)), build_result
    )
    neighbors_slot = fit.slot._replace(step=Step.NEIGHBORS)
    if neighbors_slot in study.manifest.artifacts:
        cache_key = study.build_cache_key(neighbors_slot, uses=[artifact])
        study.ensure_artifact(cache_key, partial(build_neighbor_result, artifact, merged))


def _list_fits(study: Study) -> list[Artifact]:
    return study.manifest.get_artifacts(Step.EMBEDDINGS, ALL)


def list_unstudied_files(study: Study) -> list[int]:
    """List the numbers of the files added since the last refit."""
    studied_numbers = set(get_input_state(study.manifest).files)
    return [number for number in list_added_files(study.manifest) if number not in studied_numbers]


def _uses_withdrawn_file(study: Study) -> bool:
    """Whether a model was trained on a withdrawn file, which only a refit can undo."""
    numbers = {number for fit in _list_fits(study) for number in fit.get_state(UpdateState).files}
    return not numbers.union(get_input_state(study.manifest).files).issubset(
        list_added_files(study.manifest)
    )
