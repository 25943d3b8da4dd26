"""Restoring a kept version."""

from dataclasses import replace
from shlex import quote
from typing import NamedTuple

from tastemap.assets.context.study import Study
from tastemap.assets.inbox import has_outdated_models
from tastemap.assets.items import ensure_items_table
from tastemap.assets.ratings import ensure_ratings_table
from tastemap.assets.report import ensure_report
from tastemap.assets.source import is_source_stored
from tastemap.assets.warehouse import get_utc_now, hash_study_inputs, store_version
from tastemap.errors import TastemapError
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.storage import load_log, load_records, load_source_ratings, save_inbox
from tastemap.warehouse.publishing.build import publish_manifest
from tastemap.warehouse.publishing.reports import REPORT
from tastemap.warehouse.store.artifacts import ACTIVITY_STEPS
from tastemap.warehouse.store.history import History, VersionRow
from tastemap.warehouse.store.manifest import Manifest


class Rollback(NamedTuple):
    dataset: str
    replaced_number: int
    restored: VersionRow
    has_pending_updates: bool
    """Whether the restored models lack some of the inbox's ratings."""
    is_held: bool
    """Whether unattended runs refuse to publish the source and settings that were rolled back."""

    def describe(self) -> list[str]:
        version = self.restored
        serving = f", which is served by {version.method}" if version.method else ""
        lines = [
            f"Restored version {version.model_version} of {self.dataset!r}{serving}. "
            f"`tastemap rollback {quote(self.dataset)} --to {self.replaced_number}` undoes that."
        ]
        if self.has_pending_updates:
            lines.append(
                "Ratings from the inbox are all kept. The models are updated with the later ones "
                "by the next `tastemap inbox`, or by the sensor."
            )
        next_run = "The next nightly run reads the source again, with the settings in tastemap.toml"
        if self.is_held:
            lines.append(
                f"{next_run}. If both are still as in a version that was rolled back, it fails and "
                "publishes nothing. If either has changed at all, it publishes a new version. The "
                "inbox starts no refit until then."
            )
        else:
            lines.append(f"{next_run}, and publishes a new version if any result differs.")
        return lines


def roll_back(home: Home, dataset: str, number: int | None = None) -> Rollback:
    """Publish the kept version `number` again, by default the one before the published version.

    Nothing is fitted and no source is read. The caller holds the data set's lock.
    """
    study = Study.load_published(home, dataset)
    manifest = study.manifest
    replaced = manifest.version
    history = History.read(manifest.published)
    number = _select_version(manifest, history, number)
    version, artifacts = manifest.read_kept_version(number)
    replaced_inputs = hash_study_inputs(study)
    records, log = load_records(manifest), load_log(manifest)

    activity = {s: a for s, a in manifest.published.items() if s.step in ACTIVITY_STEPS}
    artifacts = {s: a for s, a in artifacts.items() if s.step not in ACTIVITY_STEPS}
    manifest.artifacts = artifacts | activity
    manifest.stale.clear()
    study.use_settings(version.settings)
    if not all(artifact.is_complete for artifact in artifacts.values()) or not is_source_stored(
        study
    ):
        raise TastemapError(
            f"Version {number} of {dataset!r} has lost files or holds an erased user, so it cannot "
            "be restored."
        )
    if records != load_records(manifest):
        log = log.revert_corrections(
            load_log(manifest), load_source_ratings(manifest, log.rows["user_id"])
        )
        save_inbox(manifest, study.store_result, records, log)
        ensure_ratings_table(study)
        ensure_items_table(study)

    rejected_inputs = set(replaced.rejected_inputs)
    if number in history.list_ancestors(replaced.number):
        rejected_inputs.add(replaced_inputs)
    rejected_inputs.discard(hash_study_inputs(study))
    history.versions[number] = history.versions[number]._replace(restored_at=get_utc_now())
    version = replace(
        version,
        kept_numbers=sorted({replaced.number, *replaced.kept_numbers} - {number}),
        rejected_inputs=sorted(rejected_inputs),
    )
    store_version(study, version, history)
    if REPORT in artifacts:
        ensure_report(study)
    publish_manifest(manifest, study.inputs)
    restored = history.versions[number]
    is_held = bool(rejected_inputs)
    return Rollback(dataset, replaced.number, restored, has_outdated_models(study), is_held)


def _select_version(manifest: Manifest, history: History, number: int | None) -> int:
    published_number, kept_numbers = manifest.version.number, manifest.version.kept_numbers
    if number is None:
        ancestors = history.list_ancestors(published_number)
        number = next((ancestor for ancestor in ancestors if ancestor in kept_numbers), None)
    if number in kept_numbers and number in history.versions:
        return number
    if number is None:
        problem = f"No version of {manifest.dataset!r} before {published_number} is kept."
    elif number == published_number:
        problem = f"Version {number} of {manifest.dataset!r} is already published."
    else:
        problem = f"Version {number} of {manifest.dataset!r} is not kept."
    options = f" Kept versions: {', '.join(map(str, kept_numbers))}." if kept_numbers else ""
    raise TastemapError(problem + options)
