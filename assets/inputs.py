"""The root of the lineage, whose events mark stale results as unsynced in Dagster."""

from typing import Any

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.warehouse.store.artifacts import Artifact


def inputs(study: Study, genres: list[str]) -> None:
    """The settings, data and code that every result must match.

    It gets an event when a change in them makes a result stale, which then shows as unsynced.
    """


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    current = study.configured.model_dump(mode="json", exclude_unset=True)
    published = study.manifest.version.settings or current
    changed = [name for name in current | published if current.get(name) != published.get(name)]
    return {"file": study.home.settings, "changed settings": ", ".join(sorted(changed)) or "none"}


ASSET = Asset(inputs, "input", (), metadata=_build_metadata)
