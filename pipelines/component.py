"""`build_definitions` as a Dagster Component."""

from pathlib import Path

import dagster as dg

from tastemap.pipelines.assembly import build_definitions
from tastemap.pipelines.graph import DEFAULT_FRESHNESS_HOURS


class TastemapComponent(dg.Component, dg.Model, dg.Resolvable):
    """Compares recommenders on the data sets of a tastemap home, and publishes their lists.

    The attributes are the arguments of `build_definitions`. A relative `home` is resolved against
    the project's root directory.

    Examples:
        >>> from tastemap.pipelines import TastemapComponent
        >>> TastemapComponent(home="results", key_prefix="recs").key_prefix
        'recs'
    """

    home: str
    key_prefix: str = ""
    upstream: dict[str, str] | None = None
    rerun_on_upstream: bool = False
    freshness_hours: float = DEFAULT_FRESHNESS_HOURS

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        home = context.project_root / Path(self.home).expanduser()
        return build_definitions(home, **self.model_dump(exclude={"home"}))
