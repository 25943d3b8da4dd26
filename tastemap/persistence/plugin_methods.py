"""Saving a plugin method, with neither code nor pickle.

Attributes that are arrays, scalars or containers of them are saved directly. A method that holds
anything else, such as a fitted scikit-learn estimator, is refitted and updated again on loading.
"""

import warnings
from functools import reduce
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.errors import TastemapWarning
from tastemap.methods.base import Method, get_state
from tastemap.persistence.migrations import rename_attributes
from tastemap.persistence.tags import has_tag
from tastemap.plugins.errors import wrap_plugin_errors
from tastemap.plugins.fitting import compute_scores, fit_method
from tastemap.plugins.registry import get_plugin

SCALAR_TYPES = type(None), bool, int, float, str, np.float64, np.int64


def export_plugin(method: Method[Any]) -> dict[str, Any]:
    """Return the record from which `restore_plugin` rebuilds `method`."""
    state = get_state(method)
    batches = state.pop("training_batches", ())
    settings = state.pop("settings").model_dump(mode="json")
    record = {"settings": settings, "sample": _score_first_user(method)}
    if _is_serializable(state, type(method)):
        return record | {"state": state}
    return record | {"ratings": method.ratings, "seed": method.seed, "learned_from": batches}


def restore_plugin(reference: str, record: dict[str, Any], format_version: int) -> Method[Any]:
    """Rebuild a method, and warn if its scores differ from those at the time of saving."""
    plugin = get_plugin(reference)
    cls = plugin.method_class
    with wrap_plugin_errors(plugin.name):
        if "state" in record:
            method = object.__new__(cls)
            settings = cls.Settings.parse(record["settings"], plugin.name)
            state = rename_attributes(cls, record["state"], format_version)
            vars(method).update(state, settings=settings, training_batches=())
        else:
            initial_ratings, *updates = record["learned_from"] or [record["ratings"]]
            method = fit_method(plugin.name, initial_ratings, record["seed"], record["settings"])
            method = reduce(cls.with_new_ratings, updates, method)
            method.ratings = record["ratings"]
        actual = _score_first_user(method)
    expected = record["sample"]
    tolerance = 1e-3 * np.ptp(expected)
    if actual.shape != expected.shape or not np.allclose(actual, expected, atol=tolerance):
        warnings.warn(
            f"{plugin.name} does not score as it did when it was saved. Either its code has "
            "changed, so fit it again, or it draws random numbers without using `self.seed`.",
            TastemapWarning,
            stacklevel=2,
        )
    return method


def _score_first_user(method: Method[Any]) -> Floats:
    return compute_scores(method, method.training_queries.take(np.array([0])))


def _is_serializable(value: Any, method_class: type) -> bool:
    """Return whether saving and loading would preserve both `value` and its type."""
    from scipy.sparse import csr_array

    cls = type(value)
    if cls is dict:
        return _is_serializable([*value, *value.values()], method_class)
    if cls in (list, tuple):
        return all(_is_serializable(element, method_class) for element in value)
    if cls is np.ndarray:
        return value.dtype != object or all(type(element) is str for element in value)
    return cls in (*SCALAR_TYPES, csr_array, method_class) or has_tag(cls)
