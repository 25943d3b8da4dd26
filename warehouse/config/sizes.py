"""Reduced defaults for large data sets. An explicit setting always takes precedence."""

from typing import Any

from tastemap.warehouse.config.settings import DEFAULT_METHOD_SET, DatasetSettings, ExportSettings
from tastemap.warehouse.store.inputs import InputState

SMALLER_DEFAULTS: dict[int, dict[str, Any]] = {
    1_500_000: {"folds": 1},
    5_000_000: {"genres": "none", "backtest_windows": 1},
}
"""Keyed by the rating count above which they apply."""
MAX_USER_COUNTS = {"pearson": 50_000, "cosine": 200_000, "isomap": 200_000, "lle": 200_000}
"""These methods use an exact neighbour search, whose time is quadratic in the user count."""


def _get_size_defaults(rating_count: int) -> dict[str, Any]:
    tiers = [values for limit, values in SMALLER_DEFAULTS.items() if rating_count > limit]
    return {name: value for values in tiers for name, value in values.items()}


def get_reduced_defaults(settings: DatasetSettings, rating_count: int) -> dict[str, Any]:
    defaults = _get_size_defaults(rating_count)
    return {name: defaults[name] for name in defaults if name not in settings.model_fields_set}


def get_reproduction_settings(settings: DatasetSettings, rating_count: int) -> dict[str, Any]:
    """Return the settings that reproduce a run, including those with size-dependent defaults."""
    size_dependent = set(_get_size_defaults(rating_count))
    values = settings.dump_non_defaults() | settings.model_dump(mode="json", include=size_dependent)
    return {name: values[name] for name in values if name not in ExportSettings.model_fields}


def is_too_slow(method: str, user_count: int) -> bool:
    """Return whether the method is excluded from the default set."""
    return user_count > MAX_USER_COUNTS.get(method, user_count)


def describe_reduced_defaults(
    settings: DatasetSettings, default_methods: list[str], state: InputState
) -> str:
    """Return a message about the sample and the reduced defaults, or "" if there are none."""
    reduced = get_reduced_defaults(settings, state.total_ratings)
    changes = [f"{name} = {value}" for name, value in reduced.items()]
    excluded = [
        method
        for method in default_methods
        if is_too_slow(method, state.users) and method not in settings.methods
    ]
    if excluded and DEFAULT_METHOD_SET in settings.methods:
        changes.append(f"methods without {', '.join(excluded)}")
    size = f"{state.ratings:,} ratings by {state.users:,} users"
    sentences = []
    if state.sample_fraction < 1:
        sentences.append(
            f"The methods are compared on a sample of {state.sample_fraction:.1%} of the users: "
            f"{size}. Every user gets a list."
        )
        size = f"about {state.total_ratings:,} ratings in all"
    if changes:
        sentences.append(
            f"With {size}, the defaults are smaller: {'; '.join(changes)}. "
            "Set these yourself to run more."
        )
    return " ".join(sentences)
