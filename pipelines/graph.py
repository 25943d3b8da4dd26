"""A home's asset graph in Dagster's terms: keys, partitions and dependencies."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from tastemap.assets import inputs
from tastemap.assets.arrivals import format_wave_name
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.graph import list_assets
from tastemap.assets.source import list_genres
from tastemap.assets.submatrices import Submatrix
from tastemap.errors import TastemapError
from tastemap.pipelines.partitions import format_partition_key
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import GENRES
from tastemap.warehouse.config.settings import DatasetSettings, HomeSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.artifacts import Slot, Step
from tastemap.warehouse.store.inputs import INPUT
from tastemap.warehouse.store.manifest import list_datasets

DEFAULT_FRESHNESS_HOURS = 48


@dataclass(frozen=True)
class HomeGraph:
    """A snapshot of the home at first access. `dataclasses.replace` returns a new snapshot."""

    home: Home
    key_prefix: tuple[str, ...] = ()
    upstream: Mapping[str, dg.AssetKey] = field(default_factory=dict)
    """By data set, the user's asset that writes its source."""
    freshness_hours: float = DEFAULT_FRESHNESS_HOURS
    preloaded: Mapping[str, Study] = field(default_factory=dict)
    """The study of a command or a Python call, whose settings may not be stored yet."""

    def get_key(self, asset_name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, *asset_name.split("/")])

    def add_prefix(self, name: str) -> str:
        """Return the full name of a job, op, schedule, sensor, group or resource."""
        return "_".join([*self.key_prefix, name]).replace("-", "_")

    @property
    def resource_keys(self) -> set[str]:
        return {self.add_prefix("compute"), self.add_prefix("warehouse")}

    @cached_property
    def studies(self) -> dict[str, Study]:
        """Each data set with its staged results, or the demo if the home has none."""
        names = {*HomeSettings.from_home(self.home).datasets, *self.preloaded} or {"demo"}
        return {name: self.preloaded.get(name) or self._load_study(name) for name in sorted(names)}

    @cached_property
    def assets(self) -> list[Asset]:
        return [inputs.ASSET, *list_assets(self.studies.values())]

    @property
    def executable_assets(self) -> list[Asset]:
        """A job has one partitions definition, so the waves are an external asset."""
        return [asset for asset in self.assets if asset.partitioned_by != "wave"]

    @cached_property
    def parents(self) -> dict[str, list[Asset]]:
        """By asset name. Dagster shows the child of a missing partition as unsynced, so a method
        that only some of the data sets use has no children.
        """
        methods = [set(study.all_methods) for study in self.studies.values()]
        shared_methods = {"", *set.intersection(*methods)}
        candidates = [asset for asset in self.assets if asset.method in shared_methods]
        return {
            asset.name: [
                parent
                for parent in candidates
                if parent.family in asset.deps or (parent is inputs.ASSET and asset.steps)
            ]
            for asset in self.assets
        }

    @cached_property
    def partitions(self) -> dict[str, dict[str, list[str]]]:
        """The genres or waves of each data set, by `Asset.partitioned_by`."""
        studies = self.studies.items()
        return {
            "dataset": {name: [ALL] for name in self.studies},
            "genre": {name: [ALL, *_list_genres(study)] for name, study in studies},
            "wave": {
                name: [format_wave_name(index + 1) for index in range(study.settings.waves)]
                for name, study in studies
            },
        }

    def build_partitions_def(self, partitioned_by: str) -> dg.StaticPartitionsDefinition | None:
        if partitioned_by == "dataset":
            return None
        partitions = self.partitions[partitioned_by]
        keys = [
            format_partition_key(dataset, name)
            for dataset, names in partitions.items()
            for name in names
        ]
        return dg.StaticPartitionsDefinition(list(dict.fromkeys(keys)))

    def _load_study(self, name: str) -> Study:
        """Invalid settings must fail only their own data set's runs, so they become defaults."""
        try:
            study = Study.load(self.home, name)
        except TastemapError:
            return Study(self.home, name, DatasetSettings.parse({"source": ""}, name))
        study.manifest.load_staged()
        return study


def list_published_datasets(home: Home) -> list[str]:
    return sorted(set(list_datasets(home)) & set(HomeSettings.from_home(home).datasets))


def _list_genres(study: Study) -> list[str]:
    """List the selected genres that are not known to be too small. Until the source has been read,
    only the demo's and those that the settings name are known.
    """
    selection = study.settings.genres
    if INPUT not in study.manifest.artifacts:
        if not isinstance(selection, str):
            return list(selection)
        return list(GENRES) if study.settings.source == "demo" and selection != "none" else []
    artifacts = study.manifest.stale | study.manifest.artifacts
    genres = []
    with suppress(TastemapError):
        for genre in list_genres(study):
            submatrix = artifacts.get(Slot(Step.SUBMATRICES, genre))
            if not (submatrix and submatrix.get_state(Submatrix).too_small):
                genres.append(genre)
    return genres
