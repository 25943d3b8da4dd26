"""How an asset is declared. `tastemap.pipelines` turns these declarations into Dagster's."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from inspect import getdoc
from typing import Any, Literal

from tastemap.assets.context.display import format_summaries
from tastemap.assets.context.study import Study
from tastemap.methods.registry import METHODS
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step
from tastemap.warehouse.store.code_version import get_code_version


@dataclass(frozen=True)
class Check:
    find_failures: Callable[[Study, list[Artifact]], list[str]]
    """Returns the failure messages for one partition's artifacts. They must name no user.

    The function's name and docstring are the check's name and description.
    """
    blocking: bool = True
    """Whether a failure stops the run before it publishes. If not, it is a warning."""

    @property
    def name(self) -> str:
        return self.find_failures.__name__


@dataclass(frozen=True)
class Asset:
    materialize: Callable[..., object]
    """Takes a study and a list of genres, and adds artifacts to the study's manifest.

    The function's name and docstring are the asset's name and description.
    """
    group: str
    steps: tuple[Step, ...]
    """The steps that hold its artifacts."""
    _: KW_ONLY
    deps: tuple[str, ...] = ()
    """The assets whose artifacts it reads."""
    partitioned_by: Literal["dataset", "genre", "wave"] = "dataset"
    """With `dataset`, the single result is in the partition `(all)`."""
    is_by_method: bool = False
    """Whether it computes an independent result for each of `study.methods`."""
    metadata: Callable[[Study, list[Artifact]], Mapping[str, Any]] = format_summaries
    """Returns what the UI shows of one partition. It must hold no user's id and no rating."""
    checks: tuple[Check, ...] = ()
    enabled: Callable[[DatasetSettings], bool] = lambda settings: True
    method: str = ""
    """Set where each method is a separate asset."""

    @property
    def family(self) -> str:
        """The name without the method."""
        return self.materialize.__name__

    @property
    def name(self) -> str:
        return f"{self.family}/{self.method}" if self.method else self.family

    @property
    def description(self) -> str:
        prefix = f"{METHODS[self.method].summary}. " if self.method in METHODS else ""
        return prefix + (getdoc(self.materialize) or "")

    @property
    def code_version(self) -> str:
        return get_code_version()

    def applies_to(self, study: Study) -> bool:
        return self.enabled(study.settings) and (not self.method or self.method in study.methods)

    def get_partition(self, slot: Slot) -> str:
        """Return the genre or wave that `slot` belongs to. `(combined)` belongs to `(all)`."""
        return (
            ALL
            if self.partitioned_by == "dataset" or slot.partition == COMBINED
            else slot.partition
        )

    def group_by_partition(self, artifacts: Mapping[Slot, Artifact]) -> dict[str, list[Artifact]]:
        """Return those of `artifacts` that are this asset's, including skipped ones."""
        partitions: dict[str, list[Artifact]] = {}
        for slot in sorted(slot for slot in artifacts if slot.step in self.steps):
            if self.method in ("", slot.method):
                partitions.setdefault(self.get_partition(slot), []).append(artifacts[slot])
        return partitions

    def get_artifacts(self, study: Study) -> dict[str, list[Artifact]]:
        return self.group_by_partition(study.manifest.artifacts)
