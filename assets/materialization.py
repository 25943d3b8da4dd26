"""Materializing a data set's assets and publishing the result. Dagster is not involved."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tastemap.assets import database_export, embeddings, gate, graph, ratings, report, warehouse
from tastemap.assets.arrivals import arrival_metrics, format_wave_name, list_remaining_waves
from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.study import Study
from tastemap.assets.inbox import move_files, update_models
from tastemap.assets.source import is_source_stored, list_genres
from tastemap.errors import TastemapError
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step
from tastemap.warehouse.store.history import Trigger

logger = logging.getLogger(__name__)


class CheckResult(NamedTuple):
    asset: Asset
    check: Check
    failures: dict[str, list[str]]
    """The failure messages for each genre or wave. A partition that passed has none."""


class PartitionStatus(NamedTuple):
    published: list[Artifact]
    """The partition's artifacts in the published version, including skipped ones."""
    staged: list[Artifact]
    """Its artifacts that are up to date but not published."""
    is_stale: bool
    """Whether a setting, the data or an upstream result has changed since it was computed."""
    is_reused: bool
    """Whether none of its artifacts was computed by the run `study.run_id`."""


def get_partition_statuses(study: Study, asset: Asset) -> dict[str, PartitionStatus]:
    """Return the status of each genre or wave that has a result of `asset`. Reads no source.

    Call `study.manifest.load_staged()` first, unless `study` comes from a run.
    """
    study.mark_stale()
    manifest = study.manifest
    is_source_stale = not is_source_stored(study)
    published = asset.group_by_partition(manifest.published)
    stale = asset.group_by_partition(manifest.stale)
    candidate = asset.group_by_partition(manifest.artifacts)
    statuses = {}
    for partition in published | stale | candidate:
        artifacts = candidate.get(partition, [])
        published_artifacts = published.get(partition, [])
        statuses[partition] = PartitionStatus(
            published=published_artifacts,
            staged=[artifact for artifact in artifacts if artifact not in published_artifacts],
            is_stale=is_source_stale or partition in stale,
            is_reused=all(artifact.record.run_id != study.run_id for artifact in artifacts),
        )
    return statuses


def explain_missing_result(study: Study, asset: Asset, genre: str) -> str | None:
    """Return why a run has left `asset` without a result in `genre`, or None if it has one."""
    partition = genre if asset.partitioned_by == "genre" else ALL
    if not asset.steps or partition in asset.get_artifacts(study):
        return None
    if asset.method and asset.method not in study.methods:
        return f"{study.name!r} does not use {asset.method}: it is not in the setting methods."
    if not asset.enabled(study.settings):
        return f"The settings of {study.name!r} do not call for {asset.name}."
    return (
        f"{asset.name} has no result in {study.name}/{partition}, since it needs "
        f"{', '.join(asset.deps)}. Materialize those too."
    )


@dataclass
class Materializer:
    """One run on one data set. The caller holds the data set's lock."""

    study: Study
    raise_if_cancelled: Callable[[], None] = lambda: None
    """Called just before the commit."""
    materialized: dict[str, set[str]] = field(default_factory=dict)
    """By asset name, the genres or waves that the run brought up to date."""
    check_results: list[CheckResult] = field(default_factory=list)
    """The checks that were run, including one whose failure ended the run."""

    def materialize(
        self, assets: Collection[Asset], genres: Iterable[str] = (ALL,), every_genre: bool = False
    ) -> None:
        """Compute `assets` in `genres`, together with the stale results that they depend on.

        If `assets` includes `warehouse`, every stale result is recomputed and the version is
        published. Otherwise the new results are staged, and the published version is unchanged.
        `every_genre` adds the genres that the settings select in the source as it is now.
        """
        is_publishing = any(asset.materialize is warehouse.warehouse for asset in assets)
        if stored_assets := [asset for asset in assets if asset is not database_export.ASSET]:
            with database_export.retry_export_on_failure(self.study):
                self._materialize_stored(stored_assets, genres, every_genre)
        if database_export.ASSET in assets and not is_publishing:
            self._export_version()

    def advance_waves(self, wave_count: int) -> None:
        """Compute and publish the next `wave_count` waves. Staged results stay staged."""
        ratings.prepare_input(self.study)
        waves = list_remaining_waves(self.study)[:wave_count]
        arrival_metrics(self.study, waves)
        self.materialized.setdefault("arrival_metrics", set()).update(map(format_wave_name, waves))
        self.publish(Trigger.WAVES)

    def publish(self, trigger: Trigger) -> None:
        """Recompute the stale results of `study.manifest`, and publish it."""
        with database_export.retry_export_on_failure(self.study):
            self._publish_version(trigger, [], set())

    def run_checks(self, assets: Iterable[Asset]) -> None:
        """Add to `check_results`, and raise TastemapError if a blocking check fails."""
        for asset in assets:
            for check in asset.checks:
                failures = {
                    partition: check.find_failures(self.study, artifacts)
                    for partition, artifacts in asset.get_artifacts(self.study).items()
                }
                self.check_results.append(CheckResult(asset, check, failures))
                for partition, messages in failures.items():
                    # A gate's check reports an earlier run's block, which must not fail this run.
                    if messages and check.blocking and check not in gate.CHECKS:
                        raise TastemapError(
                            f"The check {check.name} failed on {asset.name} in "
                            f"{self.study.name}/{partition}: {messages[0]}. Nothing was published."
                        )

    def _materialize_stored(
        self, assets: Collection[Asset], genres: Iterable[str], every_genre: bool
    ) -> None:
        study = self.study
        study.manifest.load_staged()
        if ratings.ASSET in assets:  # the genres and the default methods depend on the data
            ratings.ratings(study, [ALL])
        ratings.prepare_input(study)
        with self._report_blocked_checks():
            gate.check_input_losses(study)
        if study.size_note:
            logger.info(study.size_note)
        selected = [asset for asset in assets if asset.applies_to(study)]
        genres = {*genres, ALL, *list_genres(study)} if every_genre else set(genres)
        if any(asset.materialize is warehouse.warehouse for asset in selected):
            self._publish_version(Trigger.STUDY, selected, genres)
        else:
            self._compute_assets(_list_ancestors(selected), selected, genres)
            study.manifest.stage()

    def _publish_version(self, trigger: Trigger, selected: list[Asset], genres: set[str]) -> None:
        study = self.study
        # The report comes after the version's history, in `commit_version`.
        assets = [asset for asset in graph.ASSETS if asset is not report.ASSET]
        # An inbox run has updated the results that depend on its models. The others stay valid.
        baseline = dict(study.manifest.artifacts) if trigger == Trigger.INBOX else None
        computed_families = self._compute_assets(assets, selected, genres, baseline)
        if trigger != Trigger.INBOX or embeddings.ASSET.family in computed_families:
            update_models(study)
        with self._report_blocked_checks():
            warehouse.check_candidate(study, trigger)
        self.raise_if_cancelled()
        warehouse.commit_version(study, trigger, with_plots=report.ASSET in selected)
        gate.clear_blocked_publish(study, trigger)
        self._run_gate_checks()
        for asset in (report.ASSET, warehouse.ASSET):
            if asset.get_artifacts(study):
                self.materialized[asset.name] = {ALL}
        if trigger == Trigger.INBOX:  # before the export, which may fail
            move_files(study)
        self._export_version()

    def _export_version(self) -> None:
        if database_export.ASSET.applies_to(self.study):
            database_export.export_lists(self.study)
            self.materialized[database_export.ASSET.name] = {ALL}

    @contextmanager
    def _report_blocked_checks(self) -> Iterator[None]:
        try:
            yield
        except gate.BlockedError:
            self._run_gate_checks()
            raise

    def _run_gate_checks(self) -> None:
        assets = graph.list_assets([self.study])  # their `warehouse` has its dependencies
        self.run_checks(asset for asset in assets if asset.checks is gate.CHECKS)

    def _compute_assets(
        self,
        assets: list[Asset],
        selected: list[Asset],
        genres: set[str],
        baseline: Mapping[Slot, Artifact] | None = None,
    ) -> set[str]:
        """Compute those of `assets` that are selected or stale, and return their families.

        An asset that aggregates its dependencies is also computed where they differ from
        `baseline`, by default the published version, as when a method has been added.
        """
        study = self.study
        baseline = study.manifest.published if baseline is None else baseline
        for asset in assets:
            study.mark_stale()
            requested = [other for other in selected if other.family == asset.family]
            requested_genres = genres if requested else set()
            if asset.partitioned_by == "wave":
                self._replay_stale_waves(asset)
            elif asset.is_by_method:
                methods = [other.method for other in requested if other.method] or study.methods
                self._compute_asset(asset, requested_genres, methods)
                self._recompute_stale_methods(asset)
            elif (
                asset is ratings.ASSET
            ):  # `prepare_input` has computed it without reading the source
                self._record(asset, requested_genres)
            else:
                self._compute_asset(asset, requested_genres | _find_changed(study, asset, baseline))
        study.mark_stale()
        computed = [
            asset for asset in graph.list_assets([study]) if asset.name in self.materialized
        ]
        self.run_checks(computed)
        return {asset.family for asset in computed}

    def _compute_asset(self, asset: Asset, genres: set[str], methods: Iterable[str] = ()) -> None:
        if not genres:
            return
        with self.study.restrict_methods(methods):
            asset.materialize(self.study, sorted(genres, key=lambda genre: (genre != ALL, genre)))
        self._record(asset, genres, methods)

    def _record(self, asset: Asset, genres: set[str], methods: Iterable[str] = ()) -> None:
        if not genres:
            return
        is_per_method = asset is embeddings.ASSET
        names = (
            [f"{asset.family}/{method}" for method in methods] if is_per_method else [asset.name]
        )
        partitions = genres if asset.partitioned_by == "genre" else {ALL}
        for name in names:
            self.materialized.setdefault(name, set()).update(partitions)

    def _recompute_stale_methods(self, asset: Asset) -> None:
        """Recompute the stale results of the methods and genres that the settings still list."""
        study = self.study
        if not asset.enabled(study.settings):
            return
        study.mark_stale()
        stale = asset.group_by_partition(study.manifest.stale)
        genres_by_methods: dict[tuple[str, ...], set[str]] = {}
        for genre in (ALL, *list_genres(study)):
            stale_methods = {artifact.slot.method for artifact in stale.get(genre, [])}
            methods = tuple(name for name in study.configured_methods if name in stale_methods)
            if methods:
                genres_by_methods.setdefault(methods, set()).add(genre)
        for methods, genres in genres_by_methods.items():
            self._compute_asset(asset, genres, methods)

    def _replay_stale_waves(self, asset: Asset) -> None:
        stale = asset.group_by_partition(self.study.manifest.stale)
        remaining = list_remaining_waves(self.study)
        last_wave = max((wave for wave in remaining if format_wave_name(wave) in stale), default=0)
        if waves := range(remaining.start, last_wave + 1):
            arrival_metrics(self.study, waves)
            self.materialized.setdefault(asset.name, set()).update(map(format_wave_name, waves))


def _list_ancestors(selected: Iterable[Asset]) -> list[Asset]:
    """Return the families of `selected` and all that they depend on, in execution order."""
    families = {asset.family for asset in selected}
    for asset in reversed(graph.ASSETS):
        if asset.family in families:
            families.update(asset.deps)
    return [asset for asset in graph.ASSETS if asset.family in families]


def _find_changed(study: Study, asset: Asset, baseline: Mapping[Slot, Artifact]) -> set[str]:
    """Return the genres in which `asset` is stale, or its dependencies differ from `baseline`."""
    manifest = study.manifest
    stale = asset.group_by_partition(manifest.stale)
    if not asset.enabled(study.settings) or not (stale or asset.get_artifacts(study)):
        return set()
    changed_slots = {
        slot
        for slot, artifact in manifest.artifacts.items()
        if slot not in baseline or baseline[slot].original_key != artifact.original_key
    }
    partitions = set(stale)
    for dependency in graph.ASSETS:
        if dependency.family in asset.deps:
            steps = (Step.INPUT,) if dependency.group == "input" else dependency.steps
            partitions |= {
                asset.get_partition(slot) for slot in changed_slots if slot.step in steps
            }
    return partitions & {ALL, *list_genres(study)}
