"""The plugin methods that this process may run.

Code is imported only if the user has specified it in a call, on the command line or in the
environment, or if it is an installed entry point. A reference in a file is never imported.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from inspect import isabstract
from pathlib import Path
from pkgutil import resolve_name as import_object
from typing import TYPE_CHECKING, Any

from tastemap.errors import CannotFitHere, TastemapError, resolve_name
from tastemap.methods.registry import METHODS
from tastemap.plugins import references
from tastemap.plugins.errors import describe_error
from tastemap.plugins.fingerprint import Fingerprint, compute_fingerprint
from tastemap.plugins.references import (
    MAIN_MODULE,
    get_method_name,
    is_reference,
    normalize_method_name,
)

if TYPE_CHECKING:
    from tastemap.methods.base import Method

BUILTIN_NAMES_BY_PATH = {spec.path: name for name, spec in METHODS.items()}


@dataclass(frozen=True)
class Plugin:
    reference: str
    method_class: type[Method[Any]]
    """Its `__name__` normalises to the plugin's name."""

    @property
    def name(self) -> str:
        return get_method_name(self.reference)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return compute_fingerprint(self.method_class)


_plugins: dict[str, Plugin] = {}
_task_plugin: ContextVar[Plugin | None] = ContextVar("task_plugin", default=None)


def register_method(method: object) -> str:
    """Register a method from the user, and return its name or, for a plugin, its reference.

    `method` is a name, `module:Class`, a subclass of `Method`, or a scikit-learn transformer.
    """
    if isinstance(method, str) and not is_reference(method):
        if ":" in method:
            raise TastemapError(f"{method!r} is not of the form module:Class, as in mine:Crowd.")
        return method
    if isinstance(method, type) and not is_plugin_class(method):
        return BUILTIN_NAMES_BY_PATH[_get_class_path(method)]
    plugin = _import_plugin(method) if isinstance(method, str) else _create_plugin(method)
    _plugins[plugin.name] = plugin
    return plugin.reference


def resolve_method_name(method: object) -> str:
    """Register `method`, and return its canonical name."""
    return resolve_name(
        "method", get_method_name(register_method(method)), [*METHODS, *list_plugins()]
    )


def invalidate_fingerprints() -> None:
    """Clear the cached fingerprints, since a notebook may have changed what a class uses."""
    _plugins.update({name: replace(plugin) for name, plugin in _plugins.items()})


def list_plugins() -> dict[str, str]:
    """Return the references of the plugins that may be run, by name."""
    entries = references.split_method_list(os.environ.get(references.METHODS_VARIABLE, ""))
    for entry in entries:
        if not is_reference(entry):
            raise TastemapError(
                f"{references.METHODS_VARIABLE}: {entry!r} is not of the form module:Class."
            )
    from_environment = {get_method_name(entry): entry for entry in entries}
    registered = {name: plugin.reference for name, plugin in _plugins.items()}
    return references.list_entry_points() | from_environment | registered


def get_plugin(entry: str) -> Plugin:
    """Look up a plugin. Only the name in a reference is used, so `entry` may come from a file."""
    name = get_method_name(entry)
    task_plugin = _task_plugin.get()
    if task_plugin and task_plugin.name == name:
        return task_plugin
    if name not in _plugins:
        if name not in list_plugins():
            raise CannotFitHere(references.format_registration_hint(entry))
        _plugins[name] = _import_plugin(list_plugins()[name])
    return _plugins[name]


def get_method_class(name: str) -> type[Method[Any]]:
    return METHODS[name].load() if name in METHODS else get_plugin(name).method_class


def is_plugin_class(cls: type) -> bool:
    return _get_class_path(cls) not in BUILTIN_NAMES_BY_PATH


def get_reference(cls: type[Method[Any]]) -> str:
    """Return the reference of a plugin class, and register it so its saved models can be loaded."""
    for plugin in [*_plugins.values(), _task_plugin.get()]:
        if plugin and plugin.method_class is cls:
            return plugin.reference
    reference = _build_reference(cls)
    _plugins.setdefault(normalize_method_name(cls.__name__), Plugin(reference, cls))
    return reference


@contextmanager
def use_plugin(plugin: Plugin) -> Iterator[None]:
    """Register `plugin` for the current task only, since a worker may serve several users."""
    with _task_plugin.set(plugin):
        yield


def _create_plugin(method: Any, reference: str | None = None) -> Plugin:
    # These load Numba, which commands that only list methods do not need.
    from tastemap.methods.base import Method
    from tastemap.plugins.transformers import from_transformer, is_transformer

    if is_transformer(method):
        cls = from_transformer(method)
    elif isinstance(method, type) and issubclass(method, Method):
        cls = method
    else:
        raise TastemapError(
            f"{reference or repr(method)} is not a method: expected a subclass of "
            "tastemap.methods.base.Method, or a scikit-learn transformer."
        )
    if isabstract(cls):
        missing = " and ".join(f"`{name}`" for name in sorted(cls.__abstractmethods__))
        raise TastemapError(f"{cls.__name__} must define {missing}.")
    reference = reference or _build_reference(cls)
    name = get_method_name(reference)
    if normalize_method_name(cls.__name__) != name:
        cls = type(name, (cls,), {"__module__": MAIN_MODULE, "__doc__": cls.__doc__})
    return Plugin(reference, cls)


def _import_plugin(reference: str) -> Plugin:
    target = reference.rpartition("=")[2]
    package = target.partition(":")[0].partition(".")[0]
    with suppress(ValueError):  # The module has no spec, as in a notebook.
        if not find_spec(package):
            sys.path.append(str(Path.cwd()))  # Last, so that it shadows no installed package.
    try:
        method = import_object(target)
    except (Exception, SystemExit) as error:
        raise CannotFitHere(f"Cannot import {target}. {describe_error(error)}") from error
    return _create_plugin(method, reference)


def _build_reference(cls: type) -> str:
    reference = f"{cls.__module__}:{cls.__qualname__}"
    if is_reference(reference) and cls.__module__ != MAIN_MODULE:
        return reference
    return f"{MAIN_MODULE}:{normalize_method_name(cls.__name__)}"


def _get_class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
