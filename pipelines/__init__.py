"""Dagster's definitions for a home: assets, jobs, schedules, sensors and resources."""

from typing import TYPE_CHECKING

from tastemap._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from tastemap.pipelines.assembly import build_definitions
    from tastemap.pipelines.component import TastemapComponent

__all__ = ["TastemapComponent", "build_definitions"]
__getattr__ = lazy_exports(__name__, build_definitions="assembly", TastemapComponent="component")
