"""The incremental update strategies that the waves compare."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tastemap.errors import TastemapError, resolve_name
from tastemap.methods.registry import get_method_spec


@dataclass(frozen=True)
class UpdateStrategy:
    method: str
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The settings that select its update rule. They overrule the user's."""


UPDATE_STRATEGIES = {
    "svd_foldin": UpdateStrategy("svd_foldin"),
    "svd_zha_simon": UpdateStrategy("svd_zha_simon"),
    "local_pca": UpdateStrategy("local_pca", {"means": "updated"}),
    "local_pca_frozen": UpdateStrategy("local_pca", {"means": "frozen"}),
    "iterative_pca": UpdateStrategy("iterative_pca"),
    "eigentaste": UpdateStrategy("eigentaste"),
    "als": UpdateStrategy("als"),
    "isomap": UpdateStrategy("isomap", {"incremental": False}),
    "isomap_incremental": UpdateStrategy("isomap", {"incremental": True}),
    "lle": UpdateStrategy("lle"),
    "atlas": UpdateStrategy("atlas"),
    "ials": UpdateStrategy("ials"),
    "ease": UpdateStrategy("ease"),
    "graph_filter": UpdateStrategy("graph_filter"),
}


def get_update_strategy(name: str) -> UpdateStrategy:
    """A plugin method has one strategy, which its `absorb` defines."""
    return UPDATE_STRATEGIES.get(name) or UpdateStrategy(name)


def list_default_strategies(feedback: str) -> list[str]:
    """List the strategies that predict ratings or, for clicks, that need no ratings."""
    excluded_tag = "ranks_only" if feedback == "ratings" else "needs_ratings"
    return [
        name
        for name, strategy in UPDATE_STRATEGIES.items()
        if excluded_tag not in get_method_spec(strategy.method).tags
    ]


def parse_strategy_names(value: Any, plugin_names: Iterable[str] = ()) -> Any:
    """Parse a list or `a,b` into known names, in registry order."""
    if not isinstance(value, str | list | tuple):
        return value
    names = value.split(",") if isinstance(value, str) else map(str, value)
    all_names = [*UPDATE_STRATEGIES, *plugin_names]
    requested = {resolve_name("arrival method", name, all_names) for name in names if name.strip()}
    if not requested:
        raise TastemapError("Name at least one arrival method.")
    return tuple(name for name in all_names if name in requested)
